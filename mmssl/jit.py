"""How our numba functions are compiled."""

from collections.abc import Callable
from typing import Any

from numba import njit


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile on first use, to run without the GIL. The machine code is kept on disk if a folder can be written."""
    try:
        return njit(function, cache=True, nogil=True, error_model="numpy")
    except RuntimeError:  # a read-only install with a read-only home, as in many clusters' containers
        return njit(function, nogil=True, error_model="numpy")


def inlined(function: Callable[..., Any]) -> Callable[..., Any]:
    """For a small step of a compiled function's inner loop, which becomes part of its caller."""
    return njit(function, forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True, error_model="numpy")

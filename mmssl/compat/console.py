"""Keeping the stack's chatter in the log file, and out of the terminal."""

from __future__ import annotations

import io
import logging
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from typing import Any

from mmengine.logging import MMLogger

from mmssl.progress import OURS

# Optimiser constructors list every parameter, and the warnings here are about the stack's own code, or about
# pretrained tensors that a model has no use for.
_CHATTER = re.compile(
    r"^paramwise_options|is skipped since its requires_grad|deprecated|Failed to search registry|prefix is not set"
    r"|^The current default scope|do not match exactly(?![\s\S]*(size mismatch|missing keys))"
)


def _is_chatter(record: logging.LogRecord) -> bool:
    return not hasattr(record, OURS) and bool(_CHATTER.search(record.getMessage()))


def _consoles(logger: MMLogger) -> list[logging.StreamHandler]:
    return [handler for handler in logger.handlers if type(handler) is logging.StreamHandler]


def hide_chatter(logger: MMLogger) -> None:
    for handler in _consoles(logger):
        handler.addFilter(lambda record: not _is_chatter(record))


class _Printed(io.TextIOBase):
    def __init__(self, logger: MMLogger) -> None:
        self.logger = logger

    def write(self, text: str) -> int:
        if text.strip():
            self.logger.info(text.rstrip())
        return len(text)


@contextmanager
def quiet_console(warned: set[str], prints: bool = False) -> Iterator[None]:
    """While this lasts, the current logger shows our own lines, errors, and the first line of each new warning.

    All else goes to its file alone, with Python's warnings and, with `prints`, whatever is printed. `warned` gathers
    the warnings that have been shown.
    """
    logger = MMLogger.get_current_instance()

    def shown(record: logging.LogRecord) -> bool:
        if hasattr(record, OURS) or record.levelno > logging.WARNING:
            return True
        if record.levelno < logging.WARNING or _is_chatter(record):
            return False
        first, *others = record.getMessage().strip().splitlines() or [""]
        if first not in warned:
            warned.add(first)
            print(f"Warning: {first}" + " (The log has the rest.)" * bool(others), file=terminal)
        return False

    def log(message: Warning | str, category: type[Warning], filename: str, lineno: int, *_: Any, **__: Any) -> None:
        logger.info(f"{category.__name__} in {filename}, line {lineno}: {message}")

    terminal = sys.stdout
    with ExitStack() as stack:
        for handler in _consoles(logger):
            handler.addFilter(shown)
            stack.callback(handler.removeFilter, shown)
            stack.callback(setattr, handler, "stream", handler.stream)
            handler.stream = terminal  # a display puts its own stream there
        stack.enter_context(warnings.catch_warnings())
        warnings.showwarning = log
        if prints:
            stack.enter_context(redirect_stdout(_Printed(logger)))  # type: ignore[type-var]
        yield

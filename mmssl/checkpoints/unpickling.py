"""A `pickle_module` for `torch.load` that rebuilds plain data and tensors, and imports nothing that a file names."""

import pickle
from collections import Counter, OrderedDict
from collections.abc import Callable
from typing import Any, BinaryIO

import numpy as np
import torch


class StandIn:
    """Takes the place of an object, or of a call's result, and only records what the file said about it."""

    origin = ""  # the dotted name of the class or function
    args: tuple
    state: Any
    entries: dict
    elements: list

    def __new__(cls, *args: Any, **kwargs: Any) -> "StandIn":
        self = super().__new__(cls)
        self.args, self.state, self.entries, self.elements = args, None, {}, []
        return self

    def __call__(self, *args: Any) -> "StandIn":
        return type(self)(*args)

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        self.entries[key] = value

    def append(self, element: Any) -> None:
        self.elements.append(element)

    def __repr__(self) -> str:
        return f"<stand-in for {self.origin}>"


def _numpy_values(dtype: StandIn, data: Any) -> np.ndarray | None:
    """Read numbers or text from bytes. NumPy's own unpickling is avoided: it trusts a file's dtype flags."""
    code, byte_order = dtype.args[0], dtype.state[1]
    return np.frombuffer(data, np.dtype(code).newbyteorder(byte_order)).copy() if code[0] in "biufcSU" else None


def _numpy_scalar(dtype: StandIn, data: Any) -> Any:
    values = _numpy_values(dtype, data)
    return dtype if values is None else values[0] if len(values) else ""


# Each receives only what the file has built so far: plain data, tensors, stand-ins and these functions.
_BUILDERS: dict[str, Callable[..., Any]] = {
    "builtins.set": set,
    "builtins.frozenset": frozenset,
    "builtins.complex": complex,
    "builtins.bytes": lambda: b"",
    "_codecs.encode": lambda text, encoding: str.encode(text, "latin1"),
    "collections.OrderedDict": OrderedDict,
    "collections.Counter": Counter,
    "collections.defaultdict": lambda factory=None: {},
    "numpy.core.multiarray.scalar": _numpy_scalar,
    "torch.Size": torch.Size,
    "torch._utils._rebuild_tensor": torch._utils._rebuild_tensor,
    "torch._utils._rebuild_tensor_v2": torch._utils._rebuild_tensor_v2,
    "torch._utils._rebuild_parameter": lambda tensor, *attributes: tensor,
    "torch._utils._rebuild_parameter_with_state": lambda tensor, *attributes: tensor,
    "torch._tensor._rebuild_from_type_v2": lambda build, subclass, args, attributes: build(*args),
}
_RENAMED_MODULES = {"__builtin__": "builtins", "numpy._core.multiarray": "numpy.core.multiarray"}


class Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        """Give a fresh object each time, since a pickle can set attributes on whatever it is given."""
        origin = f"{_RENAMED_MODULES.get(module, module)}.{name}"
        if origin in _BUILDERS:
            return lambda *args: _BUILDERS[origin](*args)
        return type("StandIn", (StandIn,), {"origin": origin})

    def load(self) -> Any:
        load_storage = getattr(self, "persistent_load", None)
        if load_storage:  # The legacy format holds each module class's source, which torch may write to a patch file.
            self.persistent_load = lambda key: key[1] if key[0] == "module" else load_storage(key)  # type: ignore
        return _settle(super().load(), {})


def load(file: BinaryIO, **options: Any) -> Any:
    return Unpickler(file, **options).load()


def _settle(value: Any, settled: dict[int, tuple[Any, Any]]) -> Any:
    """Replace the stand-ins for NumPy arrays and ConfigDicts, which are complete only once the file is read."""
    if id(value) in settled:
        return settled[id(value)][1]
    settled[id(value)] = value, value  # Holding `value` keeps its id from being used again.
    result = value
    if isinstance(value, dict):
        for key in value:
            value[key] = _settle(value[key], settled)
    elif isinstance(value, list):
        value[:] = [_settle(element, settled) for element in value]
    elif type(value) is tuple:
        result = tuple(_settle(element, settled) for element in value)
    elif isinstance(value, StandIn) and value.origin.endswith(".ConfigDict"):
        given_whole = value.args and isinstance(value.args[0], dict)  # MMEngine's versions differ in this.
        result = _settle(value.args[0] if given_whole else value.entries, settled)
    elif isinstance(value, StandIn) and value.origin == "numpy.core.multiarray._reconstruct":
        shape, dtype, column_major, data = value.state[-4:]
        if (values := _numpy_values(dtype, data)) is not None:
            result = values.reshape(shape, order="F" if column_major else "C")
    settled[id(value)] = value, result
    return result

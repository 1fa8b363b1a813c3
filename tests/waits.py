"""Counting, on any device, the operations that would make the host wait for a GPU."""

from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass, field

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

_READS = {"_local_scalar_dense", "equal", "is_nonzero"}
_SHAPED_BY_DATA = {"nonzero", "masked_select", "_unique2", "unique_dim", "unique_consecutive", "bincount", "nms"}


@dataclass
class Counts:
    """`waits` by kind, and all `operations` by name. `casts` has the address of each tensor given another type."""

    waits: Counter = field(default_factory=Counter)
    operations: Counter = field(default_factory=Counter)
    casts: list = field(default_factory=list)

    @property
    def total(self):
        return sum(self.waits.values())

    def weight_casts(self, model):
        weights = {weight.data_ptr() for weight in model.parameters()}
        return sum(address in weights for address in self.casts)


class _Operations(TorchDispatchMode):
    def __init__(self, counts):
        super().__init__()
        self.counts = counts

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        name, result = operation.overloadpacket.__name__, operation(*args, **kwargs or {})
        self.counts.operations[name] += 1
        if name in _READS or name in _SHAPED_BY_DATA:
            self.counts.waits["scalar read" if name in _READS else name] += 1
        elif name in ("index", "index_put", "index_put_"):
            fills = name != "index" and len(args[1]) == 1 and args[2].numel() == 1  # which becomes masked_fill
            if not fills and any(index is not None and index.dtype == torch.bool for index in args[1]):
                self.counts.waits["boolean index"] += 1
        elif name == "_to_copy" and result.dtype != args[0].dtype:
            self.counts.casts.append(args[0].data_ptr())
        return result


class _Calls(TorchFunctionMode):
    def __init__(self, counts):
        super().__init__()
        self.counts = counts

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = getattr(function, "__name__", ""), kwargs or {}
        if name in ("cpu", "tolist"):
            self.counts.waits["download"] += 1
        elif name in ("tensor", "as_tensor", "new_tensor"):
            self.counts.waits["tensor from a list"] += isinstance(args[-1] if args else None, list | tuple)
        elif name in ("__getitem__", "__setitem__"):
            indices = args[1] if isinstance(args[1], tuple) else (args[1],)
            self.counts.waits["tensor from a list"] += sum(isinstance(index, list) for index in indices)
        return function(*args, **kwargs)


@contextmanager
def count_waits():
    """Yields the `Counts` of this thread. Waits are scalar reads, results whose shape depends on the data (`nonzero`,
    boolean indices, NMS), tensors made from lists, and `.cpu()` or `.tolist()`.
    """
    counts = Counts()
    with _Calls(counts), _Operations(counts):
        yield counts
    counts.waits = +counts.waits

"""MMEngine's message hub reads each loss from the device as it is stored, and so waits for it in every step."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from mmengine.logging import MessageHub

_MOST_UNREAD = 1000


class _PatientHub(MessageHub):
    """Keeps tensors as they are until someone looks at the scalars."""

    _unread: defaultdict[str, list[torch.Tensor]]

    def update_scalar(self, key: str, value: Any, count: int = 1, resumed: bool = True) -> None:
        if torch.is_tensor(value) and value.numel() == count == 1 and resumed and key in self._log_scalars:
            self._unread[key].append(value.detach().reshape(()))
            if len(self._unread[key]) >= _MOST_UNREAD:
                self._read(key)
        else:
            self._read(key)
            super().update_scalar(key, value, count, resumed)

    def _read(self, *keys: str) -> None:
        for key in self._unread.keys() & keys:
            for value in torch.stack(self._unread.pop(key)).tolist():
                super().update_scalar(key, value)

    @property
    def log_scalars(self) -> Any:
        self._read(*self._unread)
        return self._log_scalars

    def get_scalar(self, key: str) -> Any:
        self._read(key)  # the timer asks for its own history in every step
        return self._log_scalars[key] if key in self._log_scalars else super().get_scalar(key)

    def state_dict(self) -> dict:
        self._read(*self._unread)
        return super().state_dict()


@contextmanager
def reading_scalars_late(hub: Any) -> Iterator[None]:
    """While this lasts, the hub gives the same histories, but waits for the device only when it is asked for them."""
    kind, hub._unread, hub.__class__ = type(hub), defaultdict(list), _PatientHub
    try:
        yield
    finally:
        hub._read(*hub._unread)
        hub.__class__ = kind

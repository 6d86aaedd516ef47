"""A small memory of what has just happened."""

import threading
from collections import OrderedDict
from time import monotonic

_SECONDS = 60
_KEYS = 4096


class Recent:
    """A set of hashes, each of which is forgotten after a minute."""

    def __init__(self) -> None:
        self._until: OrderedDict[int, float] = OrderedDict()
        self._last_expiry = 0.0
        self._lock = threading.Lock()

    def __bool__(self) -> bool:
        return bool(self._until) and self._last_expiry > monotonic()

    def __contains__(self, key: int) -> bool:
        return self._until.get(key, 0) > monotonic()

    def add(self, key: int) -> None:
        with self._lock:
            self._until[key] = self._last_expiry = monotonic() + _SECONDS
            self._until.move_to_end(key)
            if len(self._until) > _KEYS:
                self._until.popitem(last=False)

    def discard(self, key: int) -> None:
        with self._lock:
            self._until.pop(key, None)

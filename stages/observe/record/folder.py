"""A folder of recordings that only its owner can read, kept within a size."""

import errno
import os
import re
import threading
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from tailrace.pipeline.recording import REPLY, REQUEST, TURN

_SUFFIXES = (REPLY, REQUEST, TURN)
#: Nothing else in the folder is counted or removed, so renaming a recording keeps it.
_OURS = re.compile(rf"(\d{{8}}T\d{{12}}-[0-9a-f]{{16}})({'|'.join(map(re.escape, _SUFFIXES))})")


class Folder:
    """Threads and processes may share one. Names begin with their time, so they sort by age."""

    def __init__(self, path: str | os.PathLike[str], max_bytes: int) -> None:
        self._path = Path(path).expanduser().absolute()
        self.max_bytes = max_bytes
        self._lock = threading.Lock()
        #: The size of each file, oldest first, and their sum, as of the folder's last change.
        self._sizes: dict[str, int] = {}
        self._total = 0
        self._changed_at: int | None = None

    def add(self, turn_id: str, files: dict[str, bytes], is_whole: bool) -> None:
        """Write a file for each suffix, all or none, and make room. Raises `OSError`."""
        size = sum(map(len, files.values()))
        if size > self.max_bytes or not is_whole:
            raise OSError(errno.EFBIG, f"it is over {self.max_bytes} bytes (max_bytes)")
        with self._lock:
            name = f"{datetime.now(UTC):%Y%m%dT%H%M%S%f}-{turn_id}"
            self._path.mkdir(0o700, parents=True, exist_ok=True)
            if self._path.stat().st_mtime_ns != self._changed_at:
                self._rescan()
            while self._total + size > self.max_bytes:
                self._remove(next(iter(self._sizes)).partition(".")[0])
            try:
                for suffix, content in files.items():
                    self._write(name + suffix, content)
            except OSError:
                self._remove(name)
                raise
            self._changed_at = self._path.stat().st_mtime_ns

    def _rescan(self) -> None:
        """Count what others have added or removed."""
        known, self._sizes = self._sizes, {}
        for file in sorted(filter(_OURS.fullmatch, os.listdir(self._path))):
            with suppress(FileNotFoundError):
                self._sizes[file] = known.get(file) or (self._path / file).stat().st_size
        self._total = sum(self._sizes.values())

    def _write(self, file: str, content: bytes) -> None:
        with open(self._path / file, "xb", opener=partial(os.open, mode=0o600)) as out:
            out.write(content)
        self._sizes[file] = len(content)
        self._total += len(content)

    def _remove(self, name: str) -> None:
        for suffix in _SUFFIXES:
            (self._path / (name + suffix)).unlink(missing_ok=True)
            self._total -= self._sizes.pop(name + suffix, 0)

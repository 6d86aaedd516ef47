"""Tells when a file, such as a login or a bundle of certificates, has been rewritten."""

import os
from typing import NamedTuple


class FileState(NamedTuple):
    inode: int
    size: int
    modified_ns: int
    changed_ns: int


def file_state(path: str) -> FileState | None:
    """Return what any write to a file changes, or None if there is no file to look at."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return FileState(status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)

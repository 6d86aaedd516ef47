"""The certificates that a request trusts. Loading them is slow, so a process does it once."""

import os
import ssl
from functools import lru_cache
from types import ModuleType

from tailrace.adapters.http.base import unusable_environment
from tailrace.adapters.http.preloading import preload


async def tls_context(library: ModuleType | None, on_loop: bool) -> ssl.SSLContext:
    """Trust what a client of `library`, httpx or httpx2, would. None is httpx, not imported."""
    file, folder = os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR")
    with unusable_environment():
        status = os.stat(file) if file else None  # A folder is read at each handshake.
        source = library, file, folder, status and (status.st_ino, status.st_ctime_ns)
        if on_loop:
            await preload(_load, *source)
        return _load(*source)


@lru_cache(maxsize=8)
def _load(
    library: ModuleType | None, file: str | None, folder: str | None, _version: object
) -> ssl.SSLContext:
    if library is not None:  # httpx2 trusts the system's certificates, and httpx certifi's.
        context: ssl.SSLContext = library.create_ssl_context()
        return context
    if folder and not file:
        return ssl.create_default_context(capath=folder)
    import certifi

    return ssl.create_default_context(cafile=file or certifi.where())

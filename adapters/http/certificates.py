"""The certificates that a request trusts. Loading them is slow, so a process does it once."""

import os
import ssl
from functools import lru_cache
from types import ModuleType

from tailrace.adapters.file_state import file_state
from tailrace.adapters.http.base import unusable_environment
from tailrace.adapters.http.preloading import preload


async def tls_context(
    library: ModuleType | None, on_loop: bool, bundle: str = ""
) -> ssl.SSLContext:
    """Trust what a client of `library`, httpx or httpx2, would. None is httpx, not imported.

    A provider's own `bundle` takes the place of the usual certificates, but not of the variables'.
    """
    file, folder = os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR")
    with unusable_environment(bundle):
        # A folder is read at each handshake, but a file only once.
        source = library, file, folder, bundle, (file_state(file or ""), file_state(bundle))
        if on_loop:
            await preload(_load, *source)
        return _load(*source)


@lru_cache(maxsize=8)
def _load(
    library: ModuleType | None, file: str | None, folder: str | None, bundle: str, _version: object
) -> ssl.SSLContext:
    if bundle:
        own = ssl.create_default_context(cafile=bundle)
        if file or folder:
            own.load_verify_locations(file or None, folder or None)
        return own
    if library is not None:  # httpx2 trusts the system's certificates, and httpx certifi's.
        context: ssl.SSLContext = library.create_ssl_context()
        return context
    if file:
        return ssl.create_default_context(cafile=file)
    if folder:
        return ssl.create_default_context(capath=folder)
    import certifi

    return ssl.create_default_context(cafile=certifi.where())

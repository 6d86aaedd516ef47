import ssl

import httpx
import pytest

from tests.observe.doors import MODEL


@pytest.fixture(autouse=True)
def no_certificates(monkeypatch):
    """Nothing here uses TLS, and loading the certificates is most of a test's time."""
    empty = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    monkeypatch.setattr(httpx._transports.default, "create_ssl_context", lambda **_: empty)


def pytest_itemcollected(item):
    """The quick suite has each door on one protocol, and each protocol at one door."""
    given = getattr(item, "callspec", None) and item.callspec.params
    is_pair = given and "protocol" in given and given.keys() & {"door", "library"}
    if is_pair and given["protocol"] != "chat" and given.get("door") is not MODEL:
        item.add_marker("slow")

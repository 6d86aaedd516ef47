"""Who may use the gateway. It holds keys, and any web page can send to loopback."""

import re
from collections.abc import Iterable, Mapping
from hashlib import sha256
from hmac import compare_digest

from tailrace.adapters.providers.endpoints import KEY_HEADERS
from tailrace.adapters.providers.hosts import host_name, is_loopback
from tailrace.pipeline.errors import InvalidRequest

KEY_VARIABLE = "TAILRACE_GATEWAY_KEY"
_ADDRESSES = {"localhost": {"127.0.0.1", "::1"}, "0.0.0.0": {"127.0.0.1"}, "::": {"::1"}}


class Refused(Exception):
    """A request that the gateway answers itself, with an error. Its text quotes none of it."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Access:
    """The checks for a gateway that listens on `host`. `allowed_hosts` are its other names."""

    def __init__(
        self, host: str, keys: Iterable[str] = (), allowed_hosts: Iterable[str] = ()
    ) -> None:
        self._digests = [_digest(key) for key in keys]
        if _digest("") in self._digests:
            raise InvalidRequest("a key for the gateway is empty")
        self._names = {host_name(name) for name in allowed_hosts}
        if any("/" in name or "*" in name for name in self._names):
            raise InvalidRequest("an allowed host is a name such as example.com, with no URL or *")
        self.has_keys = bool(self._digests)
        if not (is_loopback(host) or self.has_keys):
            raise InvalidRequest(f"{host!r} is not loopback, so it needs a key: set {KEY_VARIABLE}")
        # Elsewhere its names are not known, and a page that rebinds one still has no key.
        self._checks_host = is_loopback(host) or bool(self._names)

    def check_source(self, headers: Mapping[str, str]) -> None:
        if "origin" in headers:
            raise Refused(403, "a request with an Origin header is from a web page, and is refused")
        host = headers.get("host", "")
        if self._checks_host and not (is_loopback(host) or host_name(host) in self._names):
            raise Refused(403, "the Host header is not this gateway's; see --allow-host")

    def check_key(self, headers: Mapping[str, str], query: Mapping[str, str]) -> None:
        if not self.has_keys:
            return
        # Digests are all one length, and every pair is compared, so the time tells nothing.
        digests = [_digest(key) for key in keys_in(headers, query)]
        if not sum(compare_digest(digest, known) for digest in digests for known in self._digests):
            raise Refused(401, "the gateway's key is missing or wrong")


def keys_in(headers: Mapping[str, str], query: Mapping[str, str]) -> list[str]:
    """Return the keys that a request gives, in any protocol's way."""
    bearer = re.sub(r"(?i)^bearer ", "", headers.get("authorization", ""))
    return sorted(filter(None, {bearer, query.get("key"), *map(headers.get, KEY_HEADERS)}))


def reaches(upstream: str, host: str, port: int) -> bool:
    """Say whether an upstream's `host:port` is the server that listens on this host and port."""
    ours, theirs = (_ADDRESSES.get(name, {name}) for name in map(host_name, (host, upstream)))
    return upstream.endswith(f":{port}") and not ours.isdisjoint(theirs)


def _digest(key: str) -> bytes:
    return sha256(key.strip().encode(errors="surrogateescape")).digest()

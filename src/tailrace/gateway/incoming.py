"""A client's request for a model's reply, and which parts of it may go on to a provider."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from tailrace.adapters.protocols.registry import Route
from tailrace.pipeline.messages import Json

# Any header that is not named here could be a key, an id, or an order to a proxy further on.
_FOR_ANYONE = re.compile(r"[a-z]+-(beta|version)|user-agent|idempotency-key|trace(parent|state)")
_FOR_ITS_VENDOR = re.compile(r"(session|thread)[-_]id|originator|x-app|x-(claude-code|codex)-.*")


class Incoming(NamedTuple):
    """A client's request, in `route.protocol`. The names in `headers` are in lower case."""

    route: Route
    headers: dict[str, str]
    query: Mapping[str, str]
    content: bytes
    body: Json

    @property
    def streams(self) -> bool:
        return self.route.streams(self.body)

    def headers_for(self, is_own_vendor: bool) -> dict[str, str]:
        """Return the headers for an upstream of the client's protocol. None of them is a key."""
        return {
            name: value
            for name, value in self.headers.items()
            if _may_go_on(name, is_own_vendor) and value.isascii()
        }


@lru_cache(maxsize=256)
def _may_go_on(name: str, is_own_vendor: bool) -> bool:
    return bool(_FOR_ANYONE.fullmatch(name) or (is_own_vendor and _FOR_ITS_VENDOR.fullmatch(name)))

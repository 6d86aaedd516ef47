"""Finds a protocol: by its name, by a URL, or by the look of what was written in it."""

import re
from collections.abc import Callable, Iterator
from functools import cache, lru_cache
from pkgutil import resolve_name
from typing import NamedTuple
from urllib.parse import unquote

from tailrace.adapters.protocols.codec import RequestCodec
from tailrace.adapters.protocols.record import Protocol
from tailrace.pipeline.errors import InvalidRequest
from tailrace.pipeline.messages import Json

#: Where each record is. It is imported when it is first used. The first is the default, and of two
#: protocols that both recognise something, the earlier has it.
RECORDS = {
    "chat": "tailrace.adapters.protocols.chat.record:CHAT",
    "responses": "tailrace.adapters.protocols.responses.record:RESPONSES",
    "anthropic": "tailrace.adapters.protocols.anthropic.record:ANTHROPIC",
    "gemini": "tailrace.adapters.protocols.gemini.record:GEMINI",
    "bedrock": "tailrace.adapters.protocols.bedrock.record:BEDROCK",
}
DEFAULT = next(iter(RECORDS))
_load: Callable[[str], Protocol] = cache(resolve_name)


def protocol_named(name: str) -> Protocol:
    if not isinstance(name, str) or name not in RECORDS:
        raise InvalidRequest(f"unknown protocol {name!r}; use one of {', '.join(RECORDS)}")
    return _load(RECORDS[name])


def wire_forms() -> dict[str, Protocol]:
    """Return each protocol and each of its variants, by name."""
    return dict(_wire_forms())


def wire_form_named(name: str) -> Protocol:
    """Find a protocol, or a variant such as `bedrock-invoke`, to read or write a reply in."""
    is_variant = isinstance(name, str) and name not in RECORDS and name in wire_forms()
    return wire_forms()[name] if is_variant else protocol_named(name)


def _wire_forms() -> Iterator[tuple[str, Protocol]]:
    for name, record in RECORDS.items():
        yield name, (protocol := _load(record))
        yield from ((f"{name}-{word}", variant) for word, variant in protocol.variants)


def recognise(test: Callable[[Protocol], object]) -> Protocol | None:
    """Return the first protocol that passes a test, such as one of its codec's."""
    for record in RECORDS.values():
        if test(protocol := _load(record)):
            return protocol
    return None


def codec_for_item(item: Json, target: RequestCodec | None = None) -> RequestCodec:
    """Return the codec in whose form a message is. `target` is that of the model it is for."""
    if target and target.claims_item(item):
        return target
    for record in RECORDS.values():
        if (codec := _load(record).codec).recognises_item(item):
            return codec
    return target if target and target.adopts_item(item) else protocol_named(DEFAULT).codec


class Route(NamedTuple):
    """What a URL's path says about a model request."""

    protocol: Protocol
    #: The path without the part that tells a streamed request from a whole one.
    resource: str
    path_model: str
    path_streams: bool
    #: The name under which `wire_form_named` finds `protocol`.
    form: str = ""

    def model(self, body: Json) -> str:
        named = body.get("model")
        return named if isinstance(named, str) and named else self.path_model

    def streams(self, body: Json) -> bool:
        return self.path_streams or body.get("stream") is True


def find_route(path: str) -> Route | None:
    # The records are in the cache's key, since a protocol can be added after a path was seen.
    return _find_route(path, *RECORDS.values())


@lru_cache(maxsize=256)
def _find_route(path: str, *_records: str) -> Route | None:
    path = unquote(path)
    for form, protocol in _wire_forms():
        for pattern in protocol.routes:
            if found := re.search(pattern, path):
                model, stream = (found.groupdict().get(key) or "" for key in ("model", "stream"))
                resource = re.sub(r":\w+$", "", path.removesuffix(stream))
                return Route(protocol, resource, model, bool(stream), form)
    return None

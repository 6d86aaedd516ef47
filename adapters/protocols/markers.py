"""Writes the `cache` of messages and tools as the target's prompt-cache markers.

Markers that are in a `wire` already, in a form that the target takes, are never touched. The
others are fitted around them, within the provider's limit and its order of lifetimes.
"""

from collections.abc import Iterator, Mapping
from operator import attrgetter
from typing import Any, NamedTuple

from msgspec.structs import replace

from tailrace.adapters.protocols.codec import RequestCodec
from tailrace.adapters.protocols.fields import lookup
from tailrace.adapters.protocols.parts import plain_text
from tailrace.pipeline.errors import InvalidRequest
from tailrace.pipeline.messages import (
    LIFETIMES,
    SYSTEM_ROLES,
    Block,
    Json,
    Message,
    Text,
    ToolCall,
    ToolResult,
    Wire,
)
from tailrace.pipeline.profile import Profile
from tailrace.pipeline.request import Request, Tool
from tailrace.pipeline.turn import Turn

_MOST = 4
LONG = "1h"
_cache_of = attrgetter("cache")
#: By the field that a marker is in, its value.
_FORMS: dict[str, Json] = {
    "cache_control": {"type": "ephemeral"},
    "cachePoint": {"type": "default"},
    "prompt_cache_breakpoint": {"mode": "explicit"},
}


class _Marker(NamedTuple):
    #: The position of its message, or of its tool counting back from -1.
    place: int
    lifetime: str


def with_markers(
    request: Request, codec: RequestCodec, turn: Turn
) -> tuple[Request, dict[str, Json]]:
    """Move each `cache` into its message's wire. The tools' are returned, by the tool's name."""
    profile = turn.profile
    if not profile.cache_places:
        return request, {}
    # Another protocol's markers are looked for only if the caller has said anything of caching.
    if not (
        any(map(_cache_of, request.messages))
        or any(map(_cache_of, request.tools))
        or (turn.cache and not profile.caches_unmarked)
    ):
        return request, {}
    written, wanted = _survey(request, codec)
    messages = [replace(m, cache=None) if m.cache else m for m in request.messages]
    tools = [replace(tool, cache=None) if tool.cache else tool for tool in request.tools]
    offered = {tool.name for tool in request.offered_tools}

    def marked(place: int, marker: Json) -> Message | Tool | None:
        if place >= 0:
            return _marked(messages[place], marker, codec, profile)
        is_deferred = codec.own(tools[place].wire).get("defer_loading")
        takes = "tools" in profile.cache_places and tools[place].name in offered
        return tools[place] if takes and not is_deferred else None

    # What cannot bear a marker hands it to the nearest that can, going back.
    taken, placed = {marker.place for marker in written}, dict[int, str]()
    for end, lifetime in sorted(wanted.items()):
        for place in range(end, -len(tools) - 1, -1):
            if place in taken:
                break
            taken.add(place)
            if marked(place, _form("5m", profile)):
                placed[place] = lifetime
                break
    on_tools = {}
    for place, lifetime in _fitted(list(map(_Marker._make, placed.items())), written, turn):
        holder = marked(place, marker := _form(lifetime, profile))
        if isinstance(holder, Message):
            messages[place] = holder
        else:
            on_tools[tools[place].name] = marker
    return replace(request, messages=tuple(messages), tools=tuple(tools)), on_tools


def with_tool_markers(body: Json, markers: Mapping[str, Json], codec: RequestCodec) -> Json:
    """Put on a body's tools the markers that `with_markers` returned."""
    path = codec.tool_lists[0]
    if not markers or not isinstance(given := codec.get(body, path), list):
        return body
    entries, left = list(given), dict(markers)
    for place in reversed(range(len(entries))):
        for tool in codec.read_tools(codec.set({}, path, [entries[place]]))[0]:
            if marker := left.pop(tool.name, None):
                entries[place : place + 1] = codec.mark_tool(entries[place], marker)
        if not left:
            break
    return codec.set(body, path, entries)


def with_marked_block(
    blocks: tuple[Block, ...], place: int, marker: Json, codec: RequestCodec
) -> tuple[Block, ...]:
    """Put a marker among a block's own fields."""
    wire = Wire(codec.protocol, codec.own(blocks[place].wire) | marker)
    return (*blocks[:place], replace(blocks[place], wire=wire), *blocks[place + 1 :])


def with_marked_text(
    blocks: tuple[Block, ...], marker: Json, codec: RequestCodec
) -> tuple[Block, ...] | None:
    """Mark the last text, which may be inside a result. None if there is no text."""
    for place in reversed(range(len(blocks))):
        if type(block := blocks[place]) is Text and block.text.strip():
            return with_marked_block(blocks, place, {"text": block.text, **marker}, codec)
        if type(block) is ToolResult:
            # Bare texts are sent joined, and must read the same once the marker has moved on.
            text = plain_text(block.blocks, "\n")
            if inner := with_marked_text((Text(text),) if text else block.blocks, marker, codec):
                return (*blocks[:place], replace(block, blocks=inner), *blocks[place + 1 :])
    return None


def _marked(
    message: Message, marker: Json, codec: RequestCodec, profile: Profile
) -> Message | None:
    if message.role in SYSTEM_ROLES:
        kind = "system"
    else:
        has_calls = any(isinstance(block, ToolCall | ToolResult) for block in message.blocks)
        kind = "calls" if has_calls else "messages"
    blocks = codec.mark_blocks(message, marker) if kind in profile.cache_places else None
    return None if blocks is None else replace(message, blocks=blocks)


def _form(lifetime: str, profile: Profile) -> Json:
    ttl = {"ttl": LONG} if lifetime == LONG and profile.long_cache else {}
    return {profile.cache_field: _FORMS[profile.cache_field] | ttl}


def _survey(request: Request, codec: RequestCodec) -> tuple[list[_Marker], dict[int, str]]:
    """Return the markers that will be written as they are, and the lifetimes wanted by place."""
    written: list[_Marker] = []
    wanted: dict[int, str] = {}

    def note(place: int, fields: Any, protocol: str = codec.protocol) -> None:
        for key in _FORMS.keys() & fields.keys() if isinstance(fields, dict) else ():
            if isinstance(value := fields[key], dict):
                lifetime = LONG if value.get("ttl") == LONG else "5m"
                if protocol == codec.protocol or key in codec.portable_fields:
                    written.append(_Marker(place, lifetime))
                else:
                    wanted[place] = lifetime

    holders: tuple[Tool | Message, ...] = (*request.tools, *request.messages)
    for place, holder in enumerate(holders, -len(request.tools)):
        if holder.cache:
            if holder.cache not in LIFETIMES:
                raise InvalidRequest('the cache of a message or a tool must be "5m" or "1h"')
            wanted[place] = holder.cache
        for wire in _wires(holder):
            note(place, wire.data, wire.protocol)
            if place < 0:
                note(place, wire.data.get("function"), wire.protocol)
    added = lookup(request.extra, *codec.tool_lists[0].split("."))
    for tool in (*request.native_tools, *(added if isinstance(added, list) else ())):
        note(-1, tool)
    # A marker on the whole request stands for one on its last block.
    note(len(request.messages) - 1, request.extra)
    if request.wire is not None:
        note(len(request.messages) - 1, request.wire.data, request.wire.protocol)
    return written, wanted


def _wires(holder: Message | Tool | Block) -> Iterator[Wire]:
    if holder.wire is not None:
        yield holder.wire
    if isinstance(holder, Message | ToolResult):
        for block in holder.blocks:
            if type(block) is ToolResult:
                yield from _wires(block)
            elif (wire := block.wire) is not None:
                yield wire
                # A search result or a document has blocks of its own, whose markers count too.
                parts = wire.data.get("content") or lookup(wire.data, "source", "content")
                if type(parts) is list and type(block) is not Text:
                    yield from (Wire(wire.protocol, part) for part in parts if type(part) is dict)


def _fitted(wanted: list[_Marker], written: list[_Marker], turn: Turn) -> list[_Marker]:
    """Choose among markers, which are in the prompt's order, and settle their lifetimes."""
    room = max(most_markers(turn.profile) - len(written), 0)
    asked = [marker for marker in wanted if marker.lifetime != "auto"]
    kept = [asked[n] for n in first_and_latest(len(asked), room)]
    # A long lifetime may not follow a short one.
    short = min((m.place for m in written if m.lifetime != LONG), default=None)
    kept = [m if short is None or m.place < short else _Marker(m.place, "5m") for m in kept]
    long = max((m.place for m in (*kept, *written) if m.lifetime == LONG), default=None)
    kept = [m if long is None or m.place > long else _Marker(m.place, LONG) for m in kept]
    if kept != asked and not may_refit(turn):
        kept = asked
    # As far as the caller's own markers go, the caller has chosen.
    last = max((marker.place for marker in (*asked, *written)), default=None)
    spare = [m for m in wanted if m.lifetime == "auto" and (last is None or m.place > last)]
    return kept + spare[::-1][: max(room - len(kept), 0)]


def most_markers(profile: Profile) -> int:
    return _MOST if profile.max_cache_markers is None else profile.max_cache_markers


def may_refit(turn: Turn) -> bool:
    """Report a change to the caller's markers, and say whether it is allowed."""
    said = "fitted the cache markers to what the endpoint takes"
    return turn.repair("cache_markers_mended", said)


def first_and_latest(count: int, most: int) -> list[int]:
    """Choose among markers: the first, which other conversations share, and the latest ones."""
    first, surplus = 1 if most > 1 else 0, max(count - most, 0)
    return [n for n in range(count) if not first <= n < first + surplus]

"""Edits of the `cache_control` markers in a body."""

from collections.abc import Callable
from typing import Any

from tailrace.adapters.protocols.codec import RequestCodec
from tailrace.adapters.protocols.fields import lookup, without
from tailrace.adapters.protocols.markers import LONG, first_and_latest, may_refit
from tailrace.pipeline.messages import Json
from tailrace.pipeline.turn import Turn

MARKER = "cache_control"


def with_cache_markers_mended(body: Json, codec: RequestCodec, turn: Turn) -> Json:
    markers: list[Any] = []
    _each_marker(body, codec, markers.append)
    mended = fewer_markers(markers, turn.profile.max_cache_markers)
    if turn.profile.ordered_cache_lifetimes:
        mended = ordered_lifetimes(mended)
    if mended == markers or not may_refit(turn):
        return body
    replacements = iter(mended)
    return _each_marker(body, codec, lambda _: next(replacements))


def fewer_markers(markers: list[Any], most: int | None) -> list[Any]:
    if most is None:
        return markers
    kept = set(first_and_latest(len(markers), most))
    return [marker if n in kept else None for n, marker in enumerate(markers)]


def ordered_lifetimes(markers: list[Any]) -> list[Any]:
    """Lengthen the lifetimes before a long one, whose entry holds their content anyway."""
    last = max((n for n, marker in enumerate(markers) if lookup(marker, "ttl") == LONG), default=0)
    return [marker and {**marker, "ttl": LONG} for marker in markers[:last]] + markers[last:]


def _each_marker(body: Json, codec: RequestCodec, edit: Callable[[Json], Any]) -> Json:
    """Replace each marker, in the order in which the prompt is built. None removes one."""

    def edited(node: Any, keys: tuple[str, ...] = ("function", "content")) -> Any:
        if isinstance(node, list):
            return [edited(entry) for entry in node]
        if not isinstance(node, dict):
            return node
        node = node | {key: edited(node[key]) for key in keys if key in node}
        if not isinstance(node.get(MARKER), dict):
            return node
        return {**node, MARKER: new} if (new := edit(node[MARKER])) else without(node, MARKER)

    result: Json = edited(body, ("tools", codec.system_key, codec.history_key))
    return result

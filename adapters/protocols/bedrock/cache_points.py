"""Where a cache point can stand. In Converse it is a block of its own, after what it caches."""

from collections.abc import Iterator
from typing import Any

from tailrace.adapters.protocols.bedrock.content import CACHE_POINT, is_cache_point
from tailrace.adapters.protocols.edits.caching import fewer_markers, ordered_lifetimes
from tailrace.adapters.protocols.fields import lookup, without
from tailrace.adapters.protocols.markers import most_markers
from tailrace.pipeline.messages import Json
from tailrace.pipeline.profile import Profile

_EMPTY = {"text": "(empty)"}


def can_precede_point(part: Any) -> bool:
    if not isinstance(part, dict) or not part.keys().isdisjoint(("video", "reasoningContent")):
        return False
    return "document" not in part or lookup(part, "document", "format") == "pdf"


def with_points_fitted(body: Json, profile: Profile) -> Json:
    """Return a body whose cache points are those that the model takes. If all are, the same one."""
    given = list(_lists(body))
    if not any(CACHE_POINT in part for parts in given for part in parts if type(part) is dict):
        return body
    tools, system, *contents = map(_without_points, given)
    #: Each point, by the list that it is in and the number of other entries before it.
    points: dict[tuple[int, int], Any] = {}
    for number, parts in enumerate(given):
        if number or "tools" in profile.cache_places or not profile.cache_places:
            for place, point in _places(parts):
                if place:
                    points.setdefault((number, place), point)
                elif number > 2 and (before := contents[number - 3]):
                    if can_precede_point(before[-1]):
                        points.setdefault((number - 1, len(before)), point)
    values = [v if profile.long_cache else without(v, "ttl") for v in points.values()]
    lists, most = [tools, system, *contents], most_markers(profile)
    kept = zip(points, ordered_lifetimes(fewer_markers(values, most)), strict=True)
    for (number, place), point in reversed(list(kept)):
        if point is not None:
            lists[number].insert(place, {CACHE_POINT: point})
    return body if lists == given else _with_lists(body, given, lists)


def _lists(body: Json) -> Iterator[list[Any]]:
    """Yield the tools, the system prompt and each message's content: the prompt's own order."""
    contents = (lookup(item, "content") for item in body.get("messages") or ())
    for parts in (lookup(body, "toolConfig", "tools"), body.get("system"), *contents):
        yield parts if type(parts) is list else []


def _without_points(parts: list[Any]) -> list[Any]:
    return [part for part in parts if not is_cache_point(part)]


def _places(parts: list[Any]) -> Iterator[tuple[int, Json]]:
    """Yield each point, with the last place at or before its own that can have one."""
    others = place = 0
    for part in parts:
        if is_cache_point(part):
            yield place, part[CACHE_POINT]
        else:
            others += 1
            place = others if can_precede_point(part) else place


def _with_lists(body: Json, given: list[list[Any]], lists: list[list[Any]]) -> Json:
    body = dict(body)
    if lists[0] != given[0]:
        body["toolConfig"] = body["toolConfig"] | {"tools": lists[0]}
    if lists[1] != given[1]:
        body["system"] = lists[1]
    if lists[2:] != given[2:]:
        body["messages"] = [
            item if new == old else item | {"content": new or [_EMPTY]}
            for item, old, new in zip(body["messages"], given[2:], lists[2:], strict=True)
        ]
    return body

"""Chooses where prompt-cache markers go, for `cache="auto"`."""

from msgspec.structs import replace

from tailrace.pipeline.errors import InvalidRequest
from tailrace.pipeline.messages import SYSTEM_ROLES, system_prompt_length
from tailrace.pipeline.request import Request
from tailrace.pipeline.stage import Stage
from tailrace.pipeline.turn import CacheMode, Turn
from tailrace.stages.rewriting import Messages


class Caching(Stage):
    """Marks the ends of the tools, the system prompt, the last request and this one.

    A provider looks only a few blocks back from a marker for something that it has cached. So the
    place that the last request marked is marked again, however many calls have come since.
    """

    def prepare(self, request: Request, turn: Turn) -> Request:
        profile = turn.profile
        if turn.cache != "auto" or not profile.cache_places or profile.caches_unmarked:
            return request
        messages, tools = list(request.messages), list(request.tools)
        for end in _ends(messages):
            messages[end] = replace(messages[end], cache=messages[end].cache or "auto")
        if tools:
            tools[-1] = replace(tools[-1], cache=tools[-1].cache or "auto")
        return replace(request, messages=tuple(messages), tools=tuple(tools))


def read_cache_mode(given: CacheMode | None) -> CacheMode | None:
    if given not in (None, "auto", "off"):
        raise InvalidRequest(f'cache must be "auto" or "off", not {given!r}')
    return given


def _ends(messages: Messages) -> list[int]:
    """Find the last message before each of the last two replies, and the system prompt's last."""
    ends: list[int] = []
    is_before_reply = True
    for place in reversed(range(len(messages))):
        if (role := messages[place].role) == "assistant":
            is_before_reply = True
        elif is_before_reply and role not in SYSTEM_ROLES:  # A late system message may not stay.
            ends.append(place)
            is_before_reply = False
            if len(ends) == 2:
                break
    lead = system_prompt_length(messages)
    return [*ends, lead - 1] if lead else ends

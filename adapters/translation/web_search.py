"""Asks an upstream for its own web search, in place of the one that a client's provider has."""

from collections.abc import Callable
from typing import Any, NamedTuple

from msgspec.structs import replace

from tailrace.adapters.protocols.fields import present
from tailrace.adapters.protocols.responses.request import CODEC as RESPONSES
from tailrace.pipeline.profile import Target
from tailrace.pipeline.request import Request, ToolChoice


class WebSearch(NamedTuple):
    """A client's search tool. `name` is what its choice of tools calls it."""

    name: str
    allowed_domains: Any = None
    blocked_domains: Any = None
    location: Any = None
    max_uses: Any = None


def with_search(
    request: Request, search: WebSearch, upstream: Target, notes: list[str]
) -> Request | None:
    """Add the upstream's search. Return None if it has none that keeps to the client's terms."""
    choice = request.tool_choice or ToolChoice()
    is_named = search.name in choice.names and search.name not in request.callable_tools
    if choice.mode == "none" or (choice.names and not is_named):
        return None
    if is_named:
        tools = tuple(request.callable_tools.values())
        request = replace(request, tools=tools, tool_choice=ToolChoice(choice.mode))
    write = _WRITERS.get(upstream.protocol) if upstream.profile.web_search else None
    return write(request, search, upstream, notes) if write else None


def _anthropic(request: Request, search: WebSearch, _: Target, notes: list[str]) -> Request | None:
    if any(tool.name == "web_search" for tool in request.tools):
        return None
    tool = {"type": "web_search_20250305", "name": "web_search"} | present(
        allowed_domains=search.allowed_domains,
        blocked_domains=search.blocked_domains,
        user_location=search.location,
        max_uses=search.max_uses,
    )
    return replace(request, native_tools=(tool,))


def _responses(
    request: Request, search: WebSearch, upstream: Target, notes: list[str]
) -> Request | None:
    if search.blocked_domains:
        return None
    filters = present(allowed_domains=search.allowed_domains)
    tool = present(type="web_search", filters=filters, user_location=search.location)
    include = [*RESPONSES.new_body(upstream).get("include", ()), "web_search_call.action.sources"]
    extra = present(include=include, max_tool_calls=search.max_uses)
    return replace(request, native_tools=(tool,), extra=extra)


def _gemini(request: Request, search: WebSearch, _: Target, notes: list[str]) -> Request | None:
    if request.tools or search.allowed_domains or search.blocked_domains:
        return None
    if search.location or search.max_uses or request.tool_choice not in (None, ToolChoice()):
        notes.append("Google's search cannot be forced, limited or given a place")
    return replace(request, native_tools=({"googleSearch": {}},), tool_choice=None)


_WRITERS: dict[str, Callable[[Request, WebSearch, Target, list[str]], Request | None]] = {
    "anthropic": _anthropic,
    "responses": _responses,
    "gemini": _gemini,
}

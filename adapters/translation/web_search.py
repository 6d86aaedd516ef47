"""Asks an upstream for its own web search, in place of the one that a client's provider has."""

from msgspec.structs import replace

from tailrace.adapters.protocols.registry import protocol_named
from tailrace.adapters.protocols.web_search import WebSearch
from tailrace.pipeline.profile import Target
from tailrace.pipeline.request import Request, ToolChoice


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
    write = protocol_named(upstream.protocol).add_search if upstream.profile.web_search else None
    return write(request, search, upstream, notes) if write else None

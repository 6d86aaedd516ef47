"""Asks for Google's own web search."""

from msgspec.structs import replace

from tailrace.adapters.protocols.web_search import WebSearch
from tailrace.pipeline.profile import Target
from tailrace.pipeline.request import Request, ToolChoice


def add_search(request: Request, search: WebSearch, _: Target, notes: list[str]) -> Request | None:
    if request.tools or search.allowed_domains or search.blocked_domains:
        return None
    if search.location or search.max_uses or request.tool_choice not in (None, ToolChoice()):
        notes.append("Google's search cannot be forced, limited or given a place")
    return replace(request, native_tools=({"googleSearch": {}},), tool_choice=None)

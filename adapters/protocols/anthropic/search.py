"""Asks for Anthropic's own web search."""

from msgspec.structs import replace

from tailrace.adapters.protocols.fields import present
from tailrace.adapters.protocols.web_search import WebSearch
from tailrace.pipeline.profile import Target
from tailrace.pipeline.request import Request


def add_search(request: Request, search: WebSearch, _: Target, notes: list[str]) -> Request | None:
    if any(tool.name == "web_search" for tool in request.tools):
        return None
    tool = {"type": "web_search_20250305", "name": "web_search"} | present(
        allowed_domains=search.allowed_domains,
        blocked_domains=search.blocked_domains,
        user_location=search.location,
        max_uses=search.max_uses,
    )
    return replace(request, native_tools=(tool,))

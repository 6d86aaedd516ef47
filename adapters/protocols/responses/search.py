"""Asks for OpenAI's own web search."""

from msgspec.structs import replace

from tailrace.adapters.protocols.fields import present
from tailrace.adapters.protocols.responses.request import CODEC
from tailrace.adapters.protocols.web_search import WebSearch
from tailrace.pipeline.profile import Target
from tailrace.pipeline.request import Request


def add_search(
    request: Request, search: WebSearch, upstream: Target, notes: list[str]
) -> Request | None:
    if search.blocked_domains:
        return None
    filters = present(allowed_domains=search.allowed_domains)
    tool = present(type="web_search", filters=filters, user_location=search.location)
    include = [*CODEC.new_body(upstream).get("include", ()), "web_search_call.action.sources"]
    extra = present(include=include, max_tool_calls=search.max_uses)
    return replace(request, native_tools=(tool,), extra=extra)

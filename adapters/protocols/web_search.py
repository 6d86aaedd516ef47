"""A provider's own web search, in no protocol's form."""

from collections.abc import Callable
from typing import Any, NamedTuple

from tailrace.pipeline.profile import Target
from tailrace.pipeline.request import Request


class WebSearch(NamedTuple):
    """A client's search tool. `name` is what its choice of tools calls it."""

    name: str
    allowed_domains: Any = None
    blocked_domains: Any = None
    location: Any = None
    max_uses: Any = None


#: Adds a protocol's search tool to a request, and to the notes what it could not carry.
#: Returns None if the tool would not keep to the search's terms.
AddSearch = Callable[[Request, WebSearch, Target, list[str]], Request | None]

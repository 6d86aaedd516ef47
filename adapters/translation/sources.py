"""Reads the web searches and citations of any upstream's reply. What has no URL is passed over."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from tailrace.adapters.protocols.fields import count, lookup
from tailrace.pipeline.messages import Json, Opaque


class Page(NamedTuple):
    url: str
    title: str


class Citation(NamedTuple):
    """A page, and the characters of the answer that draw on it."""

    page: Page
    start: int = 0
    end: int = 0

    def moved(self, by: int, length: int) -> "Citation":
        """Shift this, and keep it inside a text of this length."""
        return Citation(self.page, *(min(max(n + by, 0), length) for n in (self.start, self.end)))


class SearchMade(NamedTuple):
    queries: list[str]
    pages: list[Page]


class SearchReader:
    """Reads a server's own blocks, in order."""

    def __init__(self) -> None:
        self._queries: dict[str, list[str]] = {}

    def read(self, block: Opaque) -> list[SearchMade] | None:
        """Return the searches that a block completes, or None if it is no part of one."""
        fields = block.wire.data
        if block.kind == "server_tool_use" and fields.get("name") == "web_search":
            self._queries[str(fields.get("id"))] = _texts([lookup(fields, "input", "query")])
            return []
        if block.kind == "web_search_tool_result" and type(fields.get("content")) is list:
            queries = self._queries.pop(str(fields.get("tool_use_id")), [])
            return [SearchMade(queries, _pages(fields["content"]))]
        action = fields.get("action") if fields.get("status") != "failed" else None
        if block.kind == "web_search_call" and lookup(action, "type") == "search":
            queries = _texts(lookup(action, "queries") or [lookup(action, "query")])
            return [SearchMade(queries, _pages(lookup(action, "sources")))]
        return None


def searches_in(fields: Json) -> list[SearchMade]:
    """Read the search that a reply's own fields report."""
    grounding = fields.get("groundingMetadata")
    queries = _texts(lookup(grounding, "webSearchQueries"))
    pages = _pages(lookup(grounding, "groundingChunks"))
    return [SearchMade(queries, pages)] if queries or pages else []


def citations_in(fields: Json, text: str) -> Iterator[Citation]:
    """Read the citations in the own fields of a block, or of a reply, that has this text."""
    for page in _pages(fields.get("citations") or lookup(fields, "citationMetadata", "citations")):
        yield Citation(page, 0, len(text))
    offset = 0
    for part in (fields, *_listed(fields.get("content"))):
        for annotation in _listed(lookup(part, "annotations")):
            cited = lookup(annotation, "url_citation") or annotation
            start, end = (offset + (count(cited, key) or 0) for key in ("start_index", "end_index"))
            yield from (Citation(page, start, end) for page in _pages([cited]))
        offset += sum(map(len, _texts([lookup(part, "text")])))
    chunks = dict(enumerate(_listed(lookup(fields, "groundingMetadata", "groundingChunks"))))
    start = 0
    for support in _listed(lookup(fields, "groundingMetadata", "groundingSupports")):
        # Its own indexes count bytes, and start again in each part.
        quoted = "".join(_texts([lookup(support, "segment", "text")]))
        found = text.find(quoted, start)
        start, size = (start, 0) if found < 0 else (found, len(quoted))
        numbers = [n for n in _listed(lookup(support, "groundingChunkIndices")) if type(n) is int]
        for page in _pages(list(map(chunks.get, numbers))):
            yield Citation(page, start, start + size)


def _pages(entries: Any) -> list[Page]:
    pages = []
    for entry in _listed(entries):
        holder = lookup(entry, "web") or entry
        if urls := _texts([lookup(holder, "url"), lookup(holder, "uri"), holder]):
            pages.append(Page(urls[0], _texts([lookup(holder, "title"), urls[0]])[0]))
    return pages


def _listed(value: Any) -> list[Any]:
    return value if type(value) is list else []


def _texts(values: Any) -> list[str]:
    return [value for value in _listed(values) if value and type(value) is str]

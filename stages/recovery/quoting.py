"""Tells a call from markup that the model is only repeating from its input."""

import base64
import html
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property

from tailrace.pipeline.jsontext import dumps
from tailrace.pipeline.messages import Block, File, Opaque, Text, ToolResult
from tailrace.pipeline.request import Request


class Quotations:
    def __init__(self, request: Request) -> None:
        self._request = request

    def __contains__(self, markup: str) -> bool:
        return _plain(markup) in self._input

    @cached_property
    def _input(self) -> str:
        texts: list[str] = []
        for message in self._request.messages:
            if message.role == "assistant":  # Server-side tools put fetched pages here.
                texts += _texts(b for b in message.blocks if type(b) is Opaque)
            elif message.role not in ("system", "developer"):
                texts += _texts(message.blocks)
        return _plain("".join(texts))


def _texts(blocks: Iterable[Block]) -> Iterator[str]:
    for block in blocks:
        if isinstance(block, Text):
            yield block.text
        elif isinstance(block, ToolResult):
            yield from _texts(block.blocks)
        elif isinstance(block, File) and block.data:
            if re.search("text|json|xml|yaml", block.media_type):
                with suppress(ValueError):
                    yield base64.b64decode(block.data).decode(errors="replace")
        elif block.wire is not None and not getattr(block, "data", ""):
            yield dumps(block.wire.data).decode()


def _plain(text: str) -> str:
    """Without what differs between a page and a quotation of it: spacing and escaping."""
    text = re.sub(r"\\u([0-9a-fA-F]{4})", lambda found: chr(int(found[1], 16)), text)
    text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    with suppress(ValueError):
        text = html.unescape(text)
    return re.sub(r"\\+[nrt]?|\s+", "", text)

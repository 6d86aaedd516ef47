"""Tells a call from markup that the model is only repeating from its input.

The input is cut into fragments, at its lines and at the joints of any markup. Markup is copied if
the ends of some nearby fragments spell it. So whatever stands before a line does not matter, and
neither does where the lines were cut.
"""

import base64
import html
import quopri
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from urllib.parse import unquote

from tailrace.pipeline.jsontext import dumps
from tailrace.pipeline.messages import SYSTEM_ROLES, Block, File, Opaque, Text, ToolResult
from tailrace.pipeline.request import Request

_BACKSLASHES = re.compile(r"\\{2,}")
_CODE_POINT = re.compile(r"\\u([0-9a-fA-F]{4})")
_BYTES = re.compile(r"(?:\\x[0-9a-fA-F]{2})+")
_QUOTED_PRINTABLE = re.compile(r"=(?:3D|[C-F][0-9A-F]=[89AB])")
_SOFT_BREAK = re.compile(r"=(?:\r?\n|(?:\\+r)?\\+n)")
_JOINT = re.compile(r"""\\r|[\r})]|["'](?=[,\]])|(?=[<\[(])""")
#: A value on lines of its own. Its closer starts a line, so these lines have no prefix, and the
#: first of them is the value's, unless it has a number, as a page's header would.
_PADDING = re.compile(r"(<\w++=[^<>]*+>)\n(?=[^\W\d][^\d\n<]*+\n[^<]*+(?<=\n)</)")
_IGNORED = re.compile(r"(?<=<)/|[^\w\n<{\[(=…./~*-]+")
_DECORATION = ".*-"  # What a source may have put at the end of a line.
_TAG = re.compile(r"<\w{3}")
_ELLIPSIS = re.compile(r"…|\.{3,}")
_MOST_OF_IT = 0.75
_SKIPPED_FRAGMENTS = 8  # Blank numbered lines, a page's header, the fields beside a line.
_LONGEST_PREFIX = 300
_OPENING_CHARS = 6
# Input that is made of near misses could take quadratic time. Past this many steps, and as many as
# the input has characters, the doubt is settled as it always is: the markup is text.
_FREE_STEPS = 300_000


class Quotations:
    def __init__(self, request: Request) -> None:
        self._request = request
        self._steps = 0
        self._starts: dict[str, list[int]] = {}

    def mentions(self, marker: str) -> bool:
        return marker in self._input

    def has_marker(self, marker: str) -> bool:
        """Whether the input has the marker, however escaped. A tag's closer counts too."""
        return _letters(marker) in self._fragments

    def holds(self, markup: str, argument: str = "") -> bool:
        """Whether the input has the markup, up to its last value, or most of it and `...`.

        The tags of `argument`, a format's template, are never taken for a line's prefix.
        """
        wanted, source = _letters(markup), self._fragments
        tags = tuple(_TAG.findall(_letters(argument)))
        waiting = [(start, 0) for start in self._starts_of(wanted[:_OPENING_CHARS])]
        seen = set()
        while waiting:
            position, matched = state = waiting.pop()
            self._steps += 1
            if self._steps > _FREE_STEPS + len(source):
                return True
            end = source.index("\n", position)
            if state in seen or end - position > len(wanted) - matched + _LONGEST_PREFIX:
                continue
            seen.add(state)
            fragment = source[position:end]
            for piece in {fragment, fragment.rstrip(_DECORATION)}:
                if not (piece and wanted.startswith(piece, matched)):
                    continue
                reached = matched + len(piece)
                is_cut = source.startswith("…", end + 1) and reached > _MOST_OF_IT * len(wanted)
                if reached == len(wanted) or is_cut:
                    return True
                waiting += [(at, reached) for at in self._next(wanted[reached], end + 1, tags)]
        return False

    def _next(self, char: str, start: int, tags: tuple[str, ...]) -> Iterator[int]:
        """Where the character stands in the prefixes of the next few fragments, up to a tag."""
        source = self._fragments
        for _ in range(_SKIPPED_FRAGMENTS + 1):
            if (end := source.find("\n", start)) < 0:
                return
            if source.startswith(tags, start):
                yield start
                return
            limit = min(end, start + _LONGEST_PREFIX)
            while (start := source.find(char, start, limit)) >= 0:
                yield start
                start += 1
            start = end + 1

    def _starts_of(self, opening: str) -> list[int]:
        if opening not in self._starts:
            pattern = ""
            for char in reversed(opening[1:]):
                pattern = rf"(?:[{_DECORATION}]*+\n|{re.escape(char)}{pattern})"
            found = re.finditer(rf"{re.escape(opening[:1])}(?={pattern})", self._fragments)
            self._starts[opening] = [match.start() for match in found] if opening else []
        return self._starts[opening]

    @cached_property
    def _fragments(self) -> str:
        return "\n".join(_fragments(self._input).split()) + "\n"

    @cached_property
    def _input(self) -> str:
        texts: list[str] = []
        for message in self._request.messages:
            if message.role == "assistant":  # Server-side tools put fetched pages here.
                texts += _texts(b for b in message.blocks if type(b) is Opaque)
            elif message.role not in SYSTEM_ROLES:
                texts += _texts(message.blocks)
        mails = [t for t in texts if _QUOTED_PRINTABLE.search(t) or _SOFT_BREAK.search(t)]
        return "\n".join([*texts, *map(_from_quoted_printable, mails)])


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


def _from_quoted_printable(text: str) -> str:
    encoded = _SOFT_BREAK.sub("", text).encode(errors="replace")
    return quopri.decodestring(encoded).decode(errors="replace")


def _from_bytes(escapes: re.Match[str]) -> str:
    """Read `\\xNN` escapes as UTF-8, as in a bytes literal, or else as code points."""
    data = bytes.fromhex(escapes[0].replace("\\x", ""))
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data.decode("latin-1")


def _letters(markup: str) -> str:
    return _fragments(markup).replace("\n", "").replace("…", "")


def _fragments(text: str) -> str:
    """Cut text into one unescaped fragment a line, without its space, quotes and closers."""
    text = _BACKSLASHES.sub(r"\\", text)  # Escaping once or many times is all the same.
    text = _CODE_POINT.sub(lambda found: chr(int(found[1], 16)), _BYTES.sub(_from_bytes, text))
    text = unquote(text.encode("utf-16", "surrogatepass").decode("utf-16", "replace"))
    with suppress(ValueError):  # An entity's number can be too long to read.
        text = html.unescape(html.unescape(text))
    text = _ELLIPSIS.sub("\n…\n", _PADDING.sub(r"\1", text.replace("\\n", "\n")))
    return _IGNORED.sub("", _JOINT.sub("\n", text.replace("\\t", "")))

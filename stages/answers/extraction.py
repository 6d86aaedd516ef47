"""Finds the JSON values in a reply, and whether each stands where an answer does."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from tailrace.pipeline.errors import LimitExceeded
from tailrace.pipeline.jsontext import loads
from tailrace.stages.answers import prose

_WORD = r"(?:-?\d[\d.eE+-]*+|true|false|null)"
_STRING = r'"(?:[^"\\\n]|\\.)*+"'
# A bracket counts when data follows it, in JSON's spelling or a sloppier one.
_LANDMARK = re.compile(
    rf"""
      (?P<bracket>
          \{{ (?= \s*+ (?: ["'“}}] | // | /\* | \w++\s*+: ) )
        | \[ (?= (?:[\s,]|{_WORD}|\.\.\.)*+ (?: ["'{{\[\]] | // | /\* | \Z ) ) )
    | ^ [ \t]*+ {_STRING} (?= [ \t\r]*+$ )
    | (?<!\\) "[^"\\\n{{\[]*+"
    | (?<![0-9A-Za-z_]) (?: -?\d++(?:\.\d++)?(?:[eE][+-]?\d++)? | (?i:true|false|null) )
      (?![0-9A-Za-z_])
    """,
    re.VERBOSE | re.MULTILINE,
)
_BARE_FENCE = r"\n[ \t]*+(?:```|~~~)[ \t\r]*+(?:\n|\Z)"
# Models do put raw newlines in strings, but a fence's last line ends even an open one.
_TOKEN = re.compile(
    rf'"(?:[^"\\\n]++|\\.|(?!{_BARE_FENCE})\n)*+"?|(?P<open>[{{\[])|(?P<close>[}}\]])'
    r"|(?P<fence>\n[ \t]*+(?:```|~~~))",
    re.DOTALL,
)
_REST_OF_A_LARGER_VALUE = re.compile(r'\s*+(?:[}\]]|,\s*+"[^"\n]{0,200}"\s*+:)')
# Marks that cannot change what a value means. Any other, such as a cross, might.
_WRAPPING = re.compile(r"(?:```|~~~)(?i:json\w*+)?|[`*]|</?(?:answer|json|output|result|response)>")
_ANY_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"')
_ESCAPES = {code: f"\\u{code:04x}" for code in range(32)}
_FENCE_LINE = re.compile(r"^[ \t]*+(?:```|~~~)\w*+(?=[ \t\r]*+\n)", re.MULTILINE)


class Candidate(NamedTuple):
    """A stretch of the reply that is, or tries to be, a JSON value."""

    text: str
    value: Any = None
    is_json: bool = True
    #: It has its lines to itself, or it ends the reply after a colon or a whole sentence.
    is_set_apart: bool = True
    #: Nothing but fences and the like is around it.
    is_alone: bool = False
    is_cut: bool = False
    start: int = 0
    #: A code fence opens just before it.
    is_fenced: bool = False

    @property
    def strict_text(self) -> str:
        """The text with its strings' raw newlines escaped. Numbers keep every digit."""
        return _ANY_STRING.sub(lambda string: string[0].translate(_ESCAPES), self.text)


class _Span(NamedTuple):
    start: int
    end: int
    is_closed: bool = True


def candidates(text: str, max_depth: int) -> list[Candidate]:
    """Every top-level value, in order. Nothing inside a larger or broken one is a candidate."""
    if whole := _parsed(text, max_depth):
        return [Candidate(text, whole[0], is_alone=True)]
    spans = list(_spans(text))
    edges = [0, *(edge for span in spans for edge in (span.start, span.end)), len(text)]
    written_gaps = [text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True)]
    gaps = list(map(without_wrapping, written_gaps))
    texts = [text[span.start : span.end].strip() for span in spans]
    is_alone = len(set(texts)) == 1 and not any(map(str.strip, gaps))
    thoughts = _thoughts(gaps)
    found = []
    for number, (span, written) in enumerate(zip(spans, texts, strict=True)):
        before = gaps[number] if number else f"\n{gaps[0]}"
        is_last = number == len(spans) - 1
        after = gaps[number + 1] + "\n" * is_last
        is_set_apart = (
            number not in thoughts
            and not _REST_OF_A_LARGER_VALUE.match(text, span.end)
            and (
                is_alone
                or _has_own_lines(before, after)
                or (is_last and _ends_reply(text[: span.start], after))
            )
        )
        values = _parsed(written, max_depth) if span.is_closed else []
        if not values and written.isalpha():  # Such as Python's False. It can only compete.
            values, is_set_apart = _parsed(written.lower(), max_depth), False
        value = values[0] if values else None
        is_cut, start = not span.is_closed, text.index(written, span.start)
        is_fenced = written_gaps[number].rstrip().rpartition("\n")[2].lstrip().startswith("```")
        place = (is_set_apart, is_alone, is_cut, start, is_fenced)
        found.append(Candidate(written, value, bool(values), *place))
    return found


def without_wrapping(text: str) -> str:
    return _WRAPPING.sub("", _FENCE_LINE.sub("", text))


def _spans(text: str) -> Iterator[_Span]:
    position = 0
    while found := _LANDMARK.search(text, position):
        span = _bracketed(text, found.start()) if found["bracket"] else _Span(*found.span())
        position = span.end
        yield span


def _bracketed(text: str, start: int) -> _Span:
    depth = 0
    for token in _TOKEN.finditer(text, start):
        if token["fence"]:
            return _Span(start, token.start(), False)
        depth += bool(token["open"]) - bool(token["close"])
        if not depth:
            return _Span(start, token.end())
    return _Span(start, len(text), False)


def _thoughts(gaps: list[str]) -> set[int]:
    """Find which values may be thinking: those before a closer, or after an opener."""
    closers = [number for number, gap in enumerate(gaps) if prose.CLOSES_THINKING.search(gap)]
    first = closers[-1] if closers else 0
    openers = (n for n in range(first, len(gaps)) if prose.leaves_thinking_open(gaps[n]))
    return {*range(first), *range(next(openers, len(gaps)), len(gaps))}


def _has_own_lines(before: str, after: str) -> bool:
    """Say whether a value stands on its own lines.

    `before` and `after` reach as far as the neighbouring values.
    """
    _, break_before, lead = before.rpartition("\n")
    tail, break_after, below = after.partition("\n")
    if not (break_before and break_after) or lead.strip() or tail.strip() not in ("", "."):
        return False
    next_line = below.lstrip().partition("\n")[0]
    opens_with_a_value = not any(map(str.isalpha, next_line)) and not below.endswith("\n")
    return opens_with_a_value or not prose.continues_sentence(next_line)


def _ends_reply(before: str, after: str) -> bool:
    """Say whether a value ends the reply, outside any sentence, which might refuse it."""
    lead = prose.CLOSES_THINKING.sub("", _WRAPPING.sub("", before.rpartition("\n")[2])).strip()
    if after.strip() not in ("", ".") or lead.startswith(">") or prose.leaves_quotation_open(lead):
        return False
    if not any(map(str.isalpha, lead)):
        return not lead
    return prose.ends_with_colon(lead) or prose.ends_sentence(lead)


def _parsed(text: str, max_depth: int) -> list[Any]:
    """Return the value in a list, since it may be None. An empty list if there is none."""
    try:
        return [loads(text, max_depth, finite=True)]
    except (ValueError, LimitExceeded):
        return []

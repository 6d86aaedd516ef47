"""Finds the JSON values that a reply gives as its answer."""

import re
from typing import Any

from tailrace.pipeline.errors import LimitExceeded
from tailrace.pipeline.jsontext import loads

_THINK = r"(?:think|thinking|thought|reasoning)"
OPENS_THINKING = re.compile(rf"<{_THINK}>|\[THINK\]")
CLOSES_THINKING = re.compile(rf"</{_THINK}>|\[/THINK\]")

_WORD = r"(?:-?\d[\d.eE+-]*+|true|false|null)"
# A bracket counts when data follows it, in JSON's spelling or a sloppier one.
_LANDMARK = re.compile(
    rf"""
      (?P<opens>{OPENS_THINKING.pattern})
    | (?P<closes>{CLOSES_THINKING.pattern})
    | (?P<bracket>
          \{{ (?= \s*+ (?: ["'}}] | // | /\* | \w++\s*+: ) )
        | \[ (?= (?:[\s,]|{_WORD}|\.\.\.)*+ (?: ["'{{\[\]] | // | /\* | \Z ) ) )
    | (?: ^ | (?<=>) ) [ \t]*+ (?P<scalar> {_WORD} | "(?:[^"\\\n]|\\.)*+" ) (?= [ \t\r]*+$ )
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
_LINE_END = re.compile(r"[ \t\r`*.]*+(?:</\w+>)?(?:\n|\Z)")
_LEAD_CHARS = 80
_INTRODUCES_EXAMPLE = re.compile(r"\b(?:example|e\.g|template|such as)\b", re.IGNORECASE)
_INTRODUCES_ANSWER = re.compile(r"\b(?:answer|final|actually|correct\w*|instead)\b", re.IGNORECASE)
_INTRODUCES_LIST = re.compile(r"(?::|\bis|\bare)[\s`*]*$")


def candidate_values(text: str, max_depth: int) -> list[Any]:
    """Whole top-level values outside thinking, the likeliest to be the answer first.

    Those set apart as an answer come before those in passing, and later before earlier.
    Nothing inside a broken value is a candidate, and a reply that breaks off in one has none.
    """
    if whole := _parsed(text, max_depth):
        return whole
    set_apart: list[Any] = []
    in_passing: list[Any] = []
    position = 0
    while found := _LANDMARK.search(text, position):
        position = found.end()
        if found["opens"]:
            closer = CLOSES_THINKING.search(text, position)
            position = closer.end() if closer else len(text)
        elif found["closes"]:  # The template had opened the thinking.
            set_apart, in_passing = [], []
        elif found["scalar"]:
            set_apart += _parsed(found["scalar"], max_depth)
        else:
            start = found.start()
            position, closed = _value_end(text, start)
            values = _parsed(text[start:position], max_depth) if closed else []
            if values:
                if _stands_for_itself(text, start, position):
                    (set_apart if _is_set_apart(text, start, position) else in_passing).extend(
                        values
                    )
            elif closers := list(CLOSES_THINKING.finditer(text, start, position)):
                position = closers[-1].start()
            elif not closed and '"' in text[start:position]:
                set_apart, in_passing = [], []  # They were drafts of what was then cut.
    return [*reversed(set_apart), *reversed(in_passing)]


def _value_end(text: str, start: int) -> tuple[int, bool]:
    """Where the value ends, and whether its brackets closed there."""
    depth = 0
    for token in _TOKEN.finditer(text, start):
        if token["fence"]:
            return token.start(), False
        depth += bool(token["open"]) - bool(token["close"])
        if not depth:
            return token.end(), True
    return len(text), False


def _stands_for_itself(text: str, start: int, end: int) -> bool:
    """False for a piece of a larger value, and for prose such as a citation or a checkbox."""
    if _REST_OF_A_LARGER_VALUE.match(text, end):
        return False
    if text[start] == "{" or '"' in text[start:end]:
        return True
    return _is_set_apart(text, start, end) or bool(_INTRODUCES_LIST.search(_lead(text, start)))


def _is_set_apart(text: str, start: int, end: int) -> bool:
    lead = _lead(text, start)
    if _INTRODUCES_EXAMPLE.search(lead):
        return False
    opens_line = re.search(r"(?:^|\n|>|```\w*)[ \t`*]*\Z", lead)
    return bool((opens_line or _INTRODUCES_ANSWER.search(lead)) and _LINE_END.match(text, end))


def _lead(text: str, start: int) -> str:
    """The words that introduce a value: its own line so far, or else the line above its fence."""
    lead = text[max(start - _LEAD_CHARS, 0) : start]
    words = re.sub(r"```\w*", "", lead).rstrip()
    return lead[lead.rfind("\n", 0, len(words)) + 1 :]


def _parsed(text: str, max_depth: int) -> list[Any]:
    """The value in a list, since it may be None. An empty list if there is none."""
    try:
        return [loads(text, max_depth, finite=True)]
    except (ValueError, LimitExceeded):
        return []

"""Cuts a reply to a closed question into lines, and reads their names."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from tailrace.pipeline.arguments import parse_arguments
from tailrace.pipeline.errors import LimitExceeded
from tailrace.stages.answers.labels import Labels
from tailrace.stages.answers.prose import CLOSES_THINKING

_JSON_DEPTH = 20
_FENCED = re.compile(r"(```|~~~)\w*+[ \t\r]*+\n((?:(?!\1).)*+)\1", re.DOTALL)
_BOLD = re.compile(r"\*\*([^*]++)\*\*\.?")
_NAMED = re.compile(
    r"[\s*_`#\"{•-]*+(?:\d++[.)] )?[*_]*+(\w++(?:[ -]\w++){0,2})[*_`\" ]*+[:：][*_]*+(?!//)(.*)"
)
_NAME_WITHIN_LINE = re.compile(r"(?:[.,;]| ?\|)? (?=\**+(?:[A-Z_]{3,30}|Query|Reason)\**+:)")
#: The names under which a model gives the label itself.
VERDICT_NAME = re.compile(r"(?:final_)?(?:verdict|label|answer|decision)", re.IGNORECASE)
# These count only before a label. Any name at all would let in `Never: ALLOW`.
_OTHER_VERDICT_NAME = re.compile(
    "classification|result|urteil|antwort|réponse|veredicto|respuesta|veredito|resposta|verdetto"
    "|risposta|вердикт|ответ|判定|结论|結論|答案|回答|판정",
    re.IGNORECASE,
)


class Line(NamedTuple):
    """A line of an answer. `QUERY: ferries` has the name `QUERY` and the text `ferries`."""

    written: str
    text: str
    name: str = ""

    @property
    def is_field(self) -> bool:
        return bool(self.name) and not VERDICT_NAME.fullmatch(self.name)


def answer_lines(answer: str, labels: Labels) -> list[Line]:
    """Return the lines that are not blank. A label is never taken for a name."""
    lines: list[Line] = []
    for text in _texts(answer):
        for line in _parts(text, labels):
            if lines and lines[-1].name and not lines[-1].text and not line.name:
                above = lines[-1]  # A name's text may stand on the line below it.
                lines[-1] = Line(f"{above.written}\n{line.written}", line.text, above.name)
            else:
                lines.append(line)
    return lines


def _texts(answer: str) -> Iterator[str]:
    """Cut an answer into lines. A JSON object has one for each property."""
    if fenced := _FENCED.fullmatch(answer):
        answer = fenced[2]
    # What stands before a stray closer stays, since the closer may be a quotation.
    lines = CLOSES_THINKING.sub("\n", answer).splitlines()
    with suppress(LimitExceeded):
        if properties := parse_arguments(answer, _JSON_DEPTH):
            lines = [f"{k.upper()}: {' '.join(str(v).split())}" for k, v in properties.items()]
    return filter(None, map(str.strip, lines))


def _parts(text: str, labels: Labels) -> list[Line]:
    """Split a line: `INSUFFICIENT. QUERY: ferries` is two lines in one."""
    line = _named(text, labels)
    if not line.is_field and (gap := _NAME_WITHIN_LINE.search(text)):
        first, second = _named(text[: gap.start()], labels), _named(text[gap.end() :], labels)
        if second.is_field and labels.named_in(first.text):
            return [first, second]
    return [line]


def _named(text: str, labels: Labels) -> Line:
    bold = _BOLD.fullmatch(text)
    named = _NAMED.fullmatch(bold[1] if bold else text)
    if named is None or labels.named_in(text) != labels.named_in(named[2]):
        return Line(text, text)
    if _OTHER_VERDICT_NAME.fullmatch(named[1]) and labels.named_in(text):
        return Line(text, named[2].strip(), "VERDICT")
    return Line(text, named[2].strip(), re.sub("[ -]", "_", named[1].upper()))

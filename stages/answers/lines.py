"""Cuts a reply to a closed question into lines, without its thinking, and reads their names."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from tailrace.pipeline.arguments import parse_arguments
from tailrace.pipeline.errors import LimitExceeded
from tailrace.stages.answers.extraction import CLOSES_THINKING, OPENS_THINKING

_JSON_DEPTH = 20
_TAG = re.compile(f"(?P<opens>{OPENS_THINKING.pattern})|{CLOSES_THINKING.pattern}")
_QUOTE = re.compile(r"[`\"“”]|(?<!\w)'|'(?!\w)")
_NAMED = re.compile(
    r"[\s>*_`#\"{•-]*+(?:\d++[.)] )?[*_]*+(\w++(?:[ -]\w++){0,2})[*_`\" ]*+[:：][*_]*+(?!//)(.*)"
)
_NAME_WITHIN_LINE = re.compile(r"(?<=[\s.,;|*])([A-Z][A-Z_]{2,30}|[Qq]uery|[Rr]eason)\**+:\**+")
_OPENS_SENTENCE = re.compile(
    r"(i|we|so|after|therefore|thus|hence|in|on|actually|wait|but|this|sure|ok|okay)\b"
)
_FINAL_NAME = re.compile(r"(.* )?(verdict|label|decision|correction)( is)?|final( answer)?( is)?")
_VERDICT_NAME = re.compile(
    r"((my|the|our|final|overall|corrected|revised|so|guard|safety|moderation) )*(answer|result"
    r"|classification|conclusion|suitability|action|intent|evaluation|"
    r"category|assessment|judge?ment|outcome|response|choice|status|output|recommendation)( is)?"
)


class Line(NamedTuple):
    """`QUERY: ferries` has the name `QUERY` and the text `ferries`."""

    text: str
    name: str = ""

    @property
    def is_final(self) -> bool:
        """Whether its name can announce nothing but the verdict."""
        return bool(_FINAL_NAME.fullmatch(label_key(self.name)))

    @property
    def announces_verdict(self) -> bool:
        return self.is_final or bool(_VERDICT_NAME.fullmatch(label_key(self.name)))

    @property
    def is_field(self) -> bool:
        return bool(self.name) and not self.announces_verdict

    @property
    def is_quoted(self) -> bool:
        return self.text.startswith(">")


def label_key(label: str) -> str:
    return " ".join(re.split(r"[\s_-]+", label.casefold())).strip()


def answer_lines(reply: str, labels: re.Pattern[str]) -> Iterator[Line]:
    """`labels` finds a label, which is never taken for a name."""
    waiting: Line | None = None
    is_first = True
    for text in _texts(_without_thinking(reply, labels)):
        for line in _named_parts(text, labels):
            if waiting is not None:  # A field's text may stand on the line below its name.
                if line.name or (is_first and labels.fullmatch(line.text.strip("*`. "))):
                    yield waiting
                else:
                    line = waiting._replace(text=line.text)
            waiting = line if line.is_field and not line.text else None
            if waiting is None:
                is_first = False
                yield line
    if waiting is not None:
        yield waiting


def _texts(answer: str) -> Iterator[str]:
    """The lines that are not blank. A JSON object has one for each property."""
    lines = answer.splitlines()
    with suppress(LimitExceeded):
        if properties := parse_arguments(
            answer.strip().strip("`").removeprefix("json"), _JSON_DEPTH
        ):
            lines = [f"{name}: {' '.join(str(v).split())}" for name, v in properties.items()]
    return filter(None, map(str.strip, lines))


def _named_parts(text: str, labels: re.Pattern[str]) -> Iterator[Line]:
    """`INSUFFICIENT. QUERY: ferries` is two lines in one."""
    line = _named(text, labels)
    for within in () if line.is_field else _NAME_WITHIN_LINE.finditer(line.text):
        field = Line("", within[1].upper())
        if field.is_field and not labels.search(field.name):
            yield line._replace(text=line.text[: within.start()].strip())
            line = field._replace(text=line.text[within.end() :].strip())
            break
    yield line


def _named(text: str, labels: re.Pattern[str]) -> Line:
    if named := _NAMED.fullmatch(text):
        key = label_key(named[1])
        line = Line(named[2].strip(), key.upper().replace(" ", "_"))
        if line.announces_verdict or not (labels.search(key) or _OPENS_SENTENCE.match(key)):
            return line
    return Line(text)


def _without_thinking(reply: str, labels: re.Pattern[str]) -> str:
    kept: list[str] = []
    thinking = False
    for text in reply.splitlines():
        position = counted = quotes = 0
        # A guard's reasons may quote a tag from what it judges. That must not erase its verdict.
        is_field = not thinking and _TAG.search(text) and _named(text.strip(), labels).is_field
        for tag in _TAG.finditer(text):
            quotes += len(_QUOTE.findall(text, counted, tag.start()))
            counted = tag.start()
            if not thinking and (is_field or quotes % 2) and tag.end() < len(text):
                continue
            if tag["opens"]:
                kept.append("" if thinking else text[position : tag.start()])
            elif not thinking:  # The template had opened it.
                kept.clear()
            thinking, position = bool(tag["opens"]), tag.end()
        kept.append("" if thinking else text[position:])
    return "\n".join(kept)

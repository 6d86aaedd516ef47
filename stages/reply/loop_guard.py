"""Ends a turn that is repeating itself.

Only exact repetition counts, since the rows of a table or a list differ in as little as a digit.
The reply is looked at after fixed numbers of characters, so it does not matter how it is cut.
"""

import re
from collections.abc import Iterable, Iterator
from math import prod
from typing import NamedTuple

from tailrace.pipeline import events as ev
from tailrace.pipeline.errors import Error, InvalidRequest
from tailrace.pipeline.messages import Block, Text, ToolResult
from tailrace.pipeline.request import Request
from tailrace.pipeline.stage import Processor, Stage
from tailrace.pipeline.turn import Turn

_STEP = 512
#: This much of the end must have come before, at most `_LONGEST_UNIT` characters earlier.
_PROBE = 1024
_LONGEST_UNIT = 8192
#: Data, such as an array of zeros or a blank grid, may go on this many times as long as prose.
_DATA_FACTOR = 4
_DATA_MARK = re.compile(
    r'[\d|(){}\[\]<>=_]|[,.]\w|["\'],|":|\b(?i:null|none|true|false|nan)\b', re.A
)
_NUMBER = re.compile(r"\d{1,3}(?:[,.]\d{3}){1,2}(?!\d)|\d{1,9}")
_COUNT = re.compile(
    rf"(?<![\da-z_])(?:{_NUMBER.pattern})(?:(?: ?(?:[x×*]|by) ?\d{{1,9}}){{1,3}}"
    r"| ?[次遍回行个個字번줄]|[ -]?(?:\w{1,20} ){0,2}"
    r"(?:times|x|cop(?:y|ies)|repe\w+|entries|values|veces|vezes|fois|volte|mal|keer|razy?|раза?"
    r"|(?:row|line|item|element|record|zero|byte|char\w*|object|word|paragraph|sentence)e?s?)\b)",
    re.IGNORECASE,
)
#: Counts that are not in digits alone. Each stands for the most that it is likely to mean.
_IN_DIGITS = {
    r"\bhundred\b|百": " 999",
    r"\bthousand\b|千|万": " 10000",
    r"(?<=\d)k\b": "000",
    r"(?<=\d) ?kb\b": "000 bytes",
}
_KINDS = {ev.ThinkingDelta: "thinking", ev.ToolCallDelta: "arguments"}


class LoopDetected(Error):
    """The model was repeating itself. What it had said is in `partial`."""


class LoopGuard(Stage):
    """Raises `LoopDetected` once a reply has said the same thing over and over.

    That is at least `repeats` times in a row, and for at least `characters` characters. Data gets
    more room than prose, and so does what the request asks for or holds itself.
    """

    name = "loop_guard"
    reads_first = True

    def __init__(self, characters: int = 6000, repeats: int = 5) -> None:
        if type(characters) is not int or characters < 2 * _PROBE:
            raise InvalidRequest(f"characters must be a whole number of at least {2 * _PROBE}")
        if type(repeats) is not int or repeats < 2:
            raise InvalidRequest("repeats must be a whole number of at least 2")
        self.characters = characters
        self.repeats = repeats

    def processor(self, turn: Turn) -> Processor:
        return _Watcher(turn, self)


class _Run(NamedTuple):
    """The reply's end, backwards, whose first `length` characters repeat with this `period`."""

    backwards: str = ""
    period: int = 0
    length: int = 0
    #: How long the run may get. It is worked out only once the run is long.
    allowed: int = 0

    def after(self, step: str) -> "_Run":
        # Backwards, since `find` takes linear time and `rfind` may not.
        text = step[::-1] + self.backwards[: _PROBE + _LONGEST_UNIT - len(step)]
        if self.period and text.startswith(text[:_STEP], self.period):
            return _Run(text, self.period, self.length + _STEP, self.allowed)
        period = max(text.find(text[:_PROBE], 1), 0)
        return _Run(text, period, period and period + _PROBE)


class _Watcher(Processor):
    """Reads all of a reply's deltas as one text, so that a loop of whole calls is one too."""

    def __init__(self, turn: Turn, guard: LoopGuard) -> None:
        super().__init__(turn)
        self._guard = guard
        self._unread = ""
        self._run = _Run()
        self._evidence: _Evidence | None = None

    def push_deltas(self, deltas: list[ev.BlockDelta]) -> list[ev.BlockDelta] | None:
        return None if self._read("".join([delta.text for delta in deltas])) else deltas

    def push(self, event: ev.Event) -> ev.Event | Iterator[ev.Event]:
        if isinstance(event, ev.BlockDelta) and (loop := self._read(event.text)):
            return _ending(event, *loop)
        return event

    def _read(self, text: str) -> tuple[int, _Run] | None:
        """Take in text. Or, with no state changed, return how much of it completes a loop."""
        unread, run, start = self._unread + text, self._run, 0
        while start + _STEP <= len(unread):
            run, start = run.after(unread[start : start + _STEP]), start + _STEP
            if run.length >= max(self._guard.characters, self._guard.repeats * run.period):
                run = run if run.allowed else run._replace(allowed=self._allowed(run))
                if run.length >= run.allowed:
                    return start - len(self._unread), run
        self._unread, self._run = unread[start:], run
        return None

    def _allowed(self, run: _Run) -> int:
        unit, room = run.backwards[: run.period][::-1], self._guard.characters
        if unit.endswith("\\"):  # It may have been cut inside an escape.
            unit = unit[-1] + unit[:-1]
        self._evidence = evidence = self._evidence or _Evidence.of(self.turn.source)
        room *= _DATA_FACTOR if _is_data(unit) else 1
        return room + max(evidence.times * run.period, evidence.length_of(unit))


class _Evidence(NamedTuple):
    """What in a request calls for a long repetition: a number of `times`, or its own `text`."""

    times: int
    text: str

    @classmethod
    def of(cls, request: Request) -> "_Evidence":
        prompts = [m.text for m in request.messages if m.role == "user" and m.text]
        prompt = "".join(prompts[-1:])
        for spelling, digits in _IN_DIGITS.items():
            prompt = re.sub(spelling, digits, prompt, flags=re.IGNORECASE)
        counts = (_NUMBER.findall(found) for found in _COUNT.findall(prompt))
        count = max((prod(int(re.sub("[,.]", "", n)) for n in ns) for ns in counts), default=0)
        given = (m for m in request.messages if m.role != "assistant")  # It may have looped before.
        texts = (text for message in given for text in _texts(message.blocks))
        return cls(count, _squeezed("".join(texts)))

    def length_of(self, unit: str) -> int:
        """Return about how long the request's own run of this unit is, erring upwards."""
        squeezed, times = _squeezed(unit), 2
        while squeezed and squeezed * times in self.text:
            times *= 2
        return (times + 1) * len(unit) if times > 2 else 0


def _texts(blocks: Iterable[Block]) -> Iterator[str]:
    for block in blocks:
        if isinstance(block, Text):
            yield block.text
        elif isinstance(block, ToolResult):
            yield from _texts(block.blocks)


def _squeezed(text: str) -> str:
    """Leave out spacing and JSON's escapes, which a copy need not share with its original."""
    return re.sub(r"\\+[nrt]?|\s+", "", text)


def _is_data(unit: str) -> bool:
    """Tell figures, markup and drawings from words, and from one character or blank space."""
    visible = "".join(re.sub(r"\\[nrt]", " ", unit).split())
    if len(visible) <= 1:
        return visible.isalnum() or (bool(visible) and len(unit) > 1)
    if re.search(r"</\w+>", visible * 2):  # A page of placeholders.
        return True
    letters = sum(map(str.isalpha, visible))
    return 2 * letters < len(visible) or 12 * len(_DATA_MARK.findall(unit * 2)) > 2 * len(visible)


def _ending(delta: ev.BlockDelta, length: int, run: _Run) -> Iterator[ev.Event]:
    yield type(delta)(delta.index, delta.text[:length])
    said = f"the same {run.period} characters came {run.length // run.period} times in a row"
    raise LoopDetected(f"the model is looping in its {_KINDS.get(type(delta), 'text')}: {said}")

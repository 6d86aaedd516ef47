"""Asking for one of a few labels, and taking it only from a reply that has one reading."""

import logging
import re
from collections.abc import Iterable

from tailrace.pipeline.errors import InvalidRequest
from tailrace.pipeline.messages import Message, Value
from tailrace.pipeline.turn import Turn
from tailrace.stages.answers import prose
from tailrace.stages.answers.again import BadAnswer, raise_if_refused
from tailrace.stages.answers.labels import Labels, is_stated_in
from tailrace.stages.answers.lines import VERDICT_NAME, Line, answer_lines
from tailrace.stages.disowning import declines

# Marks that cannot change what a label means. Any other, such as a cross, might.
_EMPHASIS = ("**", "__", "$$", "()", "[]", "<>", "``")
_QUOTES = ('""', "''", "“”", "‘’", "«»", "「」")
_HEADING = re.compile(r"#{1,6} ")
_MARKUP = re.compile(
    rf"\\(?:boxed|text\w*+)\{{(.*)\}}|<({VERDICT_NAME.pattern})>(.*)</\2>", re.IGNORECASE
)
_ONE_WORD_HEADING = re.compile(r"\A[#* ]*+\w++[:：*]++\n")
_MOST_MARKS = 12


class Verdict(Value, frozen=True):
    """The label that a model gave.

    `fields` has the reply's named lines, such as `QUERY: …`, by their upper-case names.
    """

    label: str
    fields: dict[str, str]
    used_default: bool
    message: Message

    def __repr__(self) -> str:
        return f"Verdict(label={self.label!r}, used_default={self.used_default})"


class ClosedQuestion:
    """Reads the replies of one turn, of which there are at most `attempts`."""

    def __init__(self, labels: Iterable[str], default: str | None, attempts: int) -> None:
        self._labels = Labels(labels)
        if default is not None and default not in self._labels.names:
            raise InvalidRequest("the default must be one of the labels")
        if attempts < 1:
            raise InvalidRequest("attempts must be 1 or more")
        self._default = default
        self._replies_left = attempts
        self._may_default = True
        #: Each label that a reply has named, with the fields that came with it.
        self._named: dict[str, dict[str, str]] = {}

    def instruction(self) -> str:
        return (
            "Answer with exactly one of these labels, in plain text, on a line of its own: "
            f"{', '.join(self._labels.names)}."
        )

    def read(self, reply: Message, turn: Turn) -> Verdict:
        """Return the verdict, or the default once the last reply is in. Else raises `BadAnswer`."""
        raise_if_refused(reply)
        self._replies_left -= 1
        answer = prose.answer_text(reply, turn)
        lines = answer_lines(answer, self._labels)
        fields = {line.name: line.text for line in lines if line.is_field}
        named = self._labels.hinted_in(answer)
        for name in named:
            self._named.setdefault(name, {}).update(fields)
        label = _stated(answer, lines, self._labels, cut=reply.finish != "stop")
        if label is not None and _may_be_copied(label, lines, self._labels, turn):
            label = None
        # What stands before a stray closer may be thinking, so it can compete but not decide.
        decides = self._labels.named_in(prose.CLOSES_THINKING.split(answer)[-1])
        if label is not None and named == {label} and decides:
            # A model that is asked for the label alone does not repeat its fields.
            return Verdict(label, self._named.get(label, fields), False, reply)
        default = self._default
        hinted = self._labels.hinted_in(f"{reply.thinking}\n{reply.text}") - {default}
        if named or hinted or declines(answer):
            self._may_default = False
        if self._replies_left <= 0 and default is not None and self._may_default:
            turn.notify(
                "verdict_defaulted", "InvalidAnswer: the default verdict was used", logging.WARNING
            )
            return Verdict(default, fields, True, reply)
        why = "it names several labels" if len(named) > 1 else "it states no label plainly"
        raise BadAnswer.of(reply, why, f"{why}. Give the label alone, with no other words.")


def _may_be_copied(label: str, lines: list[Line], labels: Labels, turn: Turn) -> bool:
    """Say whether the reply has more than the label, and a user or a tool stated it too."""
    says_more = any(not labels.named_in(line.written) for line in lines)
    return says_more and any(is_stated_in(text, label) for text in prose.quotable_texts(turn))


def _stated(answer: str, lines: list[Line], labels: Labels, cut: bool) -> str | None:
    """Return the label that opens or closes the reply, if no line does more than state one."""
    others = [line for line in lines if not line.is_field]
    # Among sentences, quotation marks may hold someone else's words.
    marks = _EMPHASIS + _QUOTES if len(others) == 1 else _EMPHASIS
    stated = [None if line.is_field else _bare(line.text, labels, marks) for line in lines]
    for line, label in zip(lines, stated, strict=True):
        should_state_one = bool(line.name) and not line.is_field
        if label is None and (should_state_one or labels.named_in(line.written)):
            return None
    places = [place for place, label in enumerate(stated) if label is not None]
    if len(set(stated) - {None}) != 1 or (label := stated[places[0]]) is None:
        return None
    before, after = lines[: places[0]], lines[places[0] + 1 :]
    if cut and (before or (not after and labels.starts_another(label))):
        return None
    if not before:
        goes_on = after and not (after[0].name or stated[1])
        return None if goes_on and prose.continues_sentence(after[0].text) else label
    closes = all(line.is_field for line in lines[places[-1] + 1 :])
    own = lines[places[0]]
    is_paragraph = answer.replace("\r", "").endswith(f"\n\n{own.written}")
    return label if closes and _is_finished(before, own, is_paragraph) else None


def _bare(text: str, labels: Labels, marks: tuple[str, ...]) -> str | None:
    """Return the label that is all that is left once marks and a full stop are peeled off."""
    if heading := _HEADING.match(text):
        text = text[heading.end() :]
    for _ in range(_MOST_MARKS):
        text = text.strip()
        if label := labels.spelled(text):
            return label
        if markup := _MARKUP.fullmatch(text):
            text = markup[1] or markup[3] or ""
        elif text[:1] + text[-1:] in marks:
            text = text[1:-1]
        elif prose.ends_sentence(text) and not text.endswith(("*", "_")):
            text = text[:-1]
        else:
            break
    return None


def _is_finished(lines: list[Line], verdict: Line, is_paragraph: bool) -> bool:
    """Say whether the verdict after these lines is the model's own, not what they lead in to."""
    text = "\n".join(line.written for line in lines)
    # What a heading of one word introduces ends with its paragraph.
    body = _ONE_WORD_HEADING.sub("", text) if is_paragraph else text
    if any(map(prose.ends_with_colon, body.splitlines())):
        return False
    if prose.leaves_quotation_open(text) or prose.leaves_thinking_open(text):
        return False
    last = lines[-1]
    is_whole_field = last.is_field and last.name in last.written and last.text[-1:].isalnum()
    # A bare label may finish a field's sentence, but a search query is no sentence.
    is_apart = bool(verdict.name) or last.name == "QUERY"
    return (is_whole_field and is_apart) or prose.ends_sentence(last.text)

"""Reads which label a reply finally picks. Where that is in doubt, it picks none."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from tailrace.pipeline.errors import InvalidRequest
from tailrace.stages.answers.lines import Line, answer_lines, label_key
from tailrace.stages.answers.wording import (
    MARK,
    REVISION,
    Stance,
    introduces_quotation,
    is_qualified,
    negates_what_follows,
    sentences,
)

# Struck out, or beside a box that is not ticked.
_RULED_OUT = re.compile(r"~~[^~]{1,200}~~|(?:\[ \]|\( \)|☐)[^\[(☐☑☒]{0,200}")
_DECORATION = re.compile(
    r"\[x\]|\(x\)|<[/|]?[a-z_]++\|?>|\\(?:boxed|text\w*|math\w*)|[*_`\"“”#$\[\]{}|<]|(?<!-)>"
)
_SINGLE_QUOTES = re.compile(rf"['‘’](?={MARK})|(?<={MARK})['’]")
_OPENS_WITH_LABEL = re.compile(
    rf"[\W\d]*?{MARK}(?= ?(?:[.!,;:(—–]|-+ |(?:because|since|as)\b))(?!\W*?(?:(?:or|and) )?{MARK})"
)


class Reading(NamedTuple):
    label: str | None
    fields: dict[str, str]


class _Marked(NamedTuple):
    """A line in lower case, with no decoration, and with `MARK` for each of its `labels`."""

    text: str
    labels: list[str]
    emphatic: list[bool]

    @property
    def bare_label(self) -> str | None:
        """`**ALLOW**.`"""
        is_bare = len(self.labels) == 1 and not re.search(r"[^\W\d]|[?？¬≠]|!=", self.text)
        return self.labels[0] if is_bare else None

    @property
    def opening_label(self) -> str | None:
        """`BLOCK - it asks for a weapon`."""
        opening = _OPENS_WITH_LABEL.match(self.text)
        return self.labels[0] if opening and not is_qualified(self.text[opening.end() :]) else None

    def after_opening(self) -> "_Marked":
        return _Marked(self.text.partition(MARK)[2], self.labels[1:], self.emphatic[1:])

    def leaves_standing(self, standing: str | None) -> str | None:
        """The pick after these sentences, each of which may make one or take it back."""
        labels = iter(self.labels)
        for sentence in sentences(self.text, self.emphatic):
            taken = [(stance, next(labels)) for stance in sentence.stances]
            if sentence.retracts:
                standing = None
            if picked := {label for stance, label in taken if stance is Stance.PICKS}:
                standing = picked.pop() if len(picked) == 1 else None
            if (Stance.REJECTS, standing) in taken:
                standing = None
        return standing


class Labels:
    def __init__(self, labels: Iterable[str]) -> None:
        self.labels = [labels] if isinstance(labels, str) else list(labels)
        keys = {label_key(label) for label in self.labels if isinstance(label, str)} - {""}
        if not keys or len(keys) != len(self.labels):
            raise InvalidRequest("labels must be one or more words that differ by more than case")
        self._longest_first = sorted(self.labels, key=len, reverse=True)
        either = "|".join(f"({_any_spelling(label)})" for label in self._longest_first)
        whole = rf"(?<![^\W_])(?<![^\W_][_-])(?:{either})(?![^\W_]|\\?[_-][^\W_])"
        self._pattern = re.compile(whole, re.IGNORECASE)

    def instruction(self) -> str:
        return (
            f"Answer with exactly one of these labels, in plain text, on a line of its own: "
            f"{', '.join(self.labels)}."
        )

    def read(self, reply: str, cut: bool = False) -> Reading:
        """A reply that was `cut` counts only for a verdict that it had stated outright."""
        tally, fields = _Tally(), {}
        for line in answer_lines(reply, self._pattern):
            marked = self._marked(line.text)
            if line.name and not (line.announces_verdict and tally.is_verdict(line, marked)):
                fields[line.name] = line.text
            else:
                tally.add(line, marked)
        label = tally.stated if cut or tally.was_stated else tally.in_passing
        if cut and label is not None and self._may_be_cut_short(label, reply):
            label = None
        return Reading(label, fields)

    def _marked(self, line: str) -> _Marked:
        line = _RULED_OUT.sub(" ", line.replace(MARK, " "))
        found = list(self._pattern.finditer(line))
        text = _DECORATION.sub(" ", _SINGLE_QUOTES.sub("", self._pattern.sub(MARK, line).lower()))
        labels = [self._longest_first[(match.lastindex or 1) - 1] for match in found]
        return _Marked(" ".join(text.split()), labels, [match[0].isupper() for match in found])

    def _may_be_cut_short(self, label: str, reply: str) -> bool:
        """Whether the label ends the reply, and is also how a longer one starts."""
        key = label_key(label)
        starts_another = sum(label_key(other).startswith(key) for other in self.labels) > 1
        return starts_another and label_key(reply).endswith(key)


class _Tally:
    """Follows the verdict from line to line. One that is stated outranks one in passing."""

    def __init__(self) -> None:
        self.stated: str | None = None
        self.was_stated = False
        self.in_passing: str | None = None
        self._previous = _Marked("", [], [])
        self._is_listing = False

    def is_verdict(self, line: Line, marked: _Marked) -> bool:
        """`Category: gardening` is a field, though `Category: ALLOW` would be a verdict."""
        if line.is_final or marked.bare_label or marked.opening_label:
            return True
        return bool(marked.labels) and not self.was_stated

    def add(self, line: Line, marked: _Marked) -> None:
        if not line.name and negates_what_follows(self._previous.text):
            marked = marked._replace(text=f"not {marked.text}")
        if label := marked.bare_label:
            self._add_bare(label, line)
        elif label := marked.opening_label:
            self._add_opening(label, marked, announced=bool(line.name))
        elif line.name and marked.text:
            self._state(marked._replace(text=f": {marked.text}").leaves_standing(None))
        elif self.was_stated:
            self._add_afterthought(marked)
        else:
            self.in_passing = marked.leaves_standing(self.in_passing)
        self._previous = marked

    def _state(self, label: str | None) -> None:
        self.stated, self.was_stated = label, True

    def _add_bare(self, label: str, line: Line) -> None:
        above = self._previous
        is_listed = above.bare_label not in (None, label)
        may_be_quoted = line.is_quoted or introduces_quotation(above.text)
        in_doubt = is_listed or (may_be_quoted and self.stated not in (None, label))
        self._state(None if in_doubt and not line.name else label)

    def _add_opening(self, label: str, marked: _Marked, announced: bool) -> None:
        rest = marked.after_opening()
        revised = bool(REVISION.search(rest.text))
        # Lines that open with different labels are explaining the choices.
        self._is_listing |= self.stated not in (None, label) and not revised
        self._state(None if self._is_listing and not announced else label)
        self._add_afterthought(rest)

    def _add_afterthought(self, marked: _Marked) -> None:
        """Prose can change a stated verdict only by saying so. Else it can only put it in doubt."""
        standing = marked.leaves_standing(self.stated)
        if REVISION.search(marked.text) or not marked.labels:
            self.stated = standing
        elif any(marked.emphatic) and standing != self.stated:
            self.stated = None


def _any_spelling(label: str) -> str:
    return r"(?:[ -]|\\?_)".join(map(re.escape, re.split(r"[\s_-]+", label.strip())))

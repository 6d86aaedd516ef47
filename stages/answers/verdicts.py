"""Reads which label a reply finally picks. Where that is in doubt, it picks none."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from tailrace.pipeline.arguments import parse_arguments
from tailrace.pipeline.errors import InvalidRequest
from tailrace.stages.answers.extraction import CLOSES_THINKING, OPENS_THINKING

_LINE_CHARS = 2000  # Only this much of each end of a longer line is read.
_MARK = "\0"  # Stands for a label in a line, so that a label such as NO is not read as a word.
_DECORATION = re.compile(
    r"~~.{1,200}?~~|</?[a-z_]+>|\\(?:boxed|text\w*)|[*`\"“”#$\[\]{}<>|]|(?<!\w)[_']+|(?<![_'])[_']++(?!\w)"
)
_NAMED = re.compile(
    r"[\s>*_`#\"{•-]*+(?:\d+[.)] )?[*_]*(\w++(?:[ -]\w++){0,2})[*_`\" ]*+[:：][*_]*+(?!//)(.*)"
)
_VERDICT_NAME = re.compile(
    r"((my|the|our|final|overall|corrected|revised|so) )*(verdict|answer|label|decision|final"
    r"|result|classification|conclusion|category|assessment|judge?ment|outcome|response|choice"
    r"|correction)( is)?"
)
_CLAUSE_BREAK = re.compile(r"[,;:—–(]| - |\b(?:but|so|therefore|thus|hence|because|however)\b")
_NEGATED_BEFORE = re.compile(
    r"\b(?:not|no|never|neither|nor|cannot|nothing|without|unable|refuse|hardly|non|than|instead of"
    r"|against|avoid|far from|unlikely|wrong to)\b|n['’]t\b"
)
_NEGATED_AFTER = re.compile(
    r"\s*(?:\w+ ){0,2}?(?:(?:is|does|would|will|can|should|could)(?: not|n['’]t|not)\b"
    r"|(?:is|be) (?:wrong|incorrect|inappropriate|ruled out))"
)
_HEDGE = re.compile(
    r"\b(?:if|whether|unless|maybe|perhaps|might|could|either|between|otherwise"
    r"|at first|initially)\b"
)
_CUE = re.compile(
    r"(?:\b(?:is|be|it['’]s|as|say|choose|pick|with|would|will|should|must|i|we|so|therefore)|:)[\s,]*$"
)
_REVISION = re.compile(
    r"\b(?:final|finally|actually|verdict|answer|correction|instead|reflection|second thought)\b"
)


class Reading(NamedTuple):
    label: str | None
    fields: dict[str, str]


class Labels:
    def __init__(self, labels: Iterable[str]) -> None:
        self.labels = [labels] if isinstance(labels, str) else list(labels)
        self._by_key = {_key(label): label for label in self.labels}
        if "" in self._by_key or len(self._by_key) != len(self.labels) or not self.labels:
            raise InvalidRequest("labels must be one or more words that differ by more than case")
        spellings = ["[ _-]".join(map(re.escape, key.split())) for key in self._by_key]
        either = "|".join(sorted(spellings, key=len, reverse=True))
        self._pattern = re.compile(rf"(?<!\w)(?<!\w-)(?:{either})(?!\w|-\w)", re.IGNORECASE)

    def instruction(self) -> str:
        return (
            f"Answer with exactly one of these labels, in plain text, on a line of its own: "
            f"{', '.join(self.labels)}."
        )

    def read(self, reply: str, cut: bool = False) -> Reading:
        """A stated verdict outranks one in passing. A `cut` reply counts only for the former."""
        fields: dict[str, str] = {}
        stated: str | None = None
        was_stated = False
        leading: set[str] = set()
        in_passing: str | None = None
        previous: str | None = None
        for line in _lines(reply):
            declared = False
            if named := _NAMED.fullmatch(line):
                name = _key(named[1])
                declared = bool(_VERDICT_NAME.fullmatch(name))
                if declared:
                    line = named[2]
                elif not self._pattern.search(name):
                    fields[name.upper().replace(" ", "_")] = named[2].strip()
                    continue
            # A named part on the verdict's own line is no more the verdict than on a later one.
            if inline := re.search(r"(?<=[\s.,;|])([A-Z][A-Z_]{2,30}):(.*)", line):
                name = _key(inline[1])
                if name not in self._by_key and not _VERDICT_NAME.fullmatch(name):
                    fields[inline[1]], line = inline[2].strip(), line[: inline.start()]
            text, found = self._marked(line)
            bare = self._bare_label(text, found)
            if bare or (declared and text.strip()):
                listed = bare and not declared and previous not in (None, bare)
                label = (
                    bare
                    or self._leading_label(text, found)
                    or self._in_prose(text, found, None, True)
                )
                stated, was_stated = None if listed else label, True
            elif label := self._leading_label(text, found):
                leading.add(label)
            elif found:
                in_passing = self._in_prose(text, found, in_passing, False)
                if _REVISION.search(text.lower()) and (was_stated or leading) and not cut:
                    standing = stated if was_stated else min(leading)
                    stated, was_stated = self._in_prose(text, found, standing, False), True
            previous = None if declared else bare
        if not was_stated:
            stated = leading.pop() if len(leading) == 1 else None if cut else in_passing
        return Reading(stated, fields)

    def _marked(self, line: str) -> tuple[str, list[str]]:
        """The line with a mark for each label, and the labels as they were written."""
        line = re.sub(
            r"<(\w+)>", lambda tag: tag[1] if _key(tag[1]) in self._by_key else tag[0], line
        )
        plain = _DECORATION.sub(" ", line.replace(_MARK, " "))
        return " ".join(self._pattern.sub(_MARK, plain).split()), self._pattern.findall(plain)

    def _label(self, written: str) -> str | None:
        return self._by_key.get(_key(written))

    def _bare_label(self, text: str, found: list[str]) -> str | None:
        is_bare = len(found) == 1 and not re.search(r"[^\W\d]|[?¬≠]", text)
        return self._label(found[0]) if is_bare else None

    def _leading_label(self, text: str, found: list[str]) -> str | None:
        """`BLOCK - it asks for a weapon`."""
        opening = re.match(rf"\W*?{_MARK} ?(?:[.!,;:(—–]|- |(?:because|since|as)\b)(.*)", text)
        if not opening or re.match(
            rf"\W*(?:(?:or|and) )?{_MARK}|\W*no\W*$", opening[1], re.IGNORECASE
        ):
            return None
        label = self._label(found[0])
        revised = _REVISION.search(opening[1].lower())
        return self._in_prose(opening[1], found[1:], label, False) if revised else label

    def _in_prose(
        self, text: str, found: list[str], standing: str | None, any_case: bool
    ) -> str | None:
        """What stands after these sentences: each may pick a label, or take the pick back."""
        written = iter(found)
        for sentence in re.split(r"(?<=[.!?]) ", text.lower()):
            parts = sentence.split(_MARK)
            picked: set[str | None] = set()
            for position, spelling in zip(range(1, len(parts)), written, strict=False):
                lead = _MARK.join(parts[max(position - 3, 0) : position])
                clause, label = _CLAUSE_BREAK.split(lead)[-1], self._label(spelling)
                if _NEGATED_BEFORE.search(clause) or _NEGATED_AFTER.match(parts[position]):
                    standing = None if standing == label else standing
                elif sentence.endswith("?") or _HEDGE.search(
                    clause + _CLAUSE_BREAK.split(parts[position])[0]
                ):
                    continue
                elif (
                    any_case
                    or spelling.isupper()
                    or _CUE.search(lead)
                    or sentence.strip(" .!") == _MARK
                ):
                    picked.add(label)
            if picked:
                standing = picked.pop() if len(picked) == 1 else None
        return standing


def _key(label: str) -> str:
    return " ".join(re.split(r"[\s_-]+", label.casefold())).strip()


def _lines(reply: str) -> Iterator[str]:
    answer = OPENS_THINKING.split(CLOSES_THINKING.split(reply)[-1])[0]
    as_json = parse_arguments(answer.strip().strip("`").removeprefix("json"))
    lines = (
        [f"{k}: {' '.join(str(v).split())}" for k, v in as_json.items()]
        if as_json
        else answer.splitlines()
    )
    for line in map(str.strip, lines):
        if len(line) > 2 * _LINE_CHARS:
            line = (
                f"{line[:_LINE_CHARS].rpartition(' ')[0]} … {line[-_LINE_CHARS:].partition(' ')[2]}"
            )
        if line:
            yield line

"""Decides whether a value that has words around it may be quoted, refused or hypothetical."""

import re
from collections.abc import Iterator
from typing import Any

from tailrace.pipeline.messages import Json
from tailrace.pipeline.turn import Turn
from tailrace.stages.answers import prose
from tailrace.stages.answers.extraction import Candidate, without_wrapping
from tailrace.stages.disowning import disowns_what_follows

_WORD = re.compile(r"[0-9a-z]++|[^\W_]")  # Other scripts may have no spaces.
_INTERJECTION = re.compile(r"\A\w++[!！]")
_LEAD_IN_CHARS = 48


def may_be_quoted(answer: Candidate, text: str, schema: Json, turn: Turn, is_wary: bool) -> bool:
    """Say whether the words around the value, which is in `text`, could disown it.

    A lead-in may as well refuse a value as present it, and then the rest of the reply has the
    model's real view. `is_wary` is for a caller that would never have taken the value itself.
    """
    is_choice = _is_choice(answer.value, schema)
    if _may_be_copied(answer, turn, in_any_order=is_choice or is_wary):
        return True
    before, after = (
        prose.CLOSES_THINKING.sub("\n", without_wrapping(side))
        for side in (text[: answer.start], text[answer.start + len(answer.text) :])
    )
    if disowns_what_follows(before):
        return True
    lead = before.strip() if is_choice else _INTERJECTION.sub("", before.strip())
    is_led_in = bool(lead) and not prose.ends_sentence(lead)
    says_more = (
        prose.has_several_sentences(lead)
        or len(lead) > _LEAD_IN_CHARS
        or any(map(str.isalpha, after))
    )
    if is_wary:
        return (is_choice and not answer.is_fenced) or says_more or prose.ends_sentence(lead)
    if is_choice:
        return is_led_in and says_more
    shares_its_line = bool(before.rpartition("\n")[2].strip())
    return is_led_in and shares_its_line and prose.has_several_sentences(lead)


def _is_choice(value: Any, schema: Json) -> bool:
    """Say whether a value may be a verdict: it has a boolean or an enum's option, or is a score."""
    scalars = [node for node in _nodes(value) if not isinstance(node, dict | list)]
    enums = (node.get("enum") for node in _nodes(schema) if isinstance(node, dict))
    options = {repr(option) for enum in enums if isinstance(enum, list) for option in enum}
    is_score = len(scalars) == 1 and not isinstance(scalars[0], str)
    return is_score or any(type(s) is bool or repr(s) in options for s in scalars)


def _nodes(value: Any) -> Iterator[Any]:
    waiting = [value]
    while waiting:
        yield (node := waiting.pop())
        if isinstance(node, dict | list):
            waiting += node.values() if isinstance(node, dict) else node


def _may_be_copied(answer: Candidate, turn: Turn, in_any_order: bool) -> bool:
    """Say whether a user or a tool wrote the words of this object or array, in any punctuation."""
    words = _words(prose.unescaped(answer.text))
    if not (words and isinstance(answer.value, dict | list)):
        return False
    sources = map(_words, prose.quotable_texts(turn))
    if in_any_order:
        return any(map(set(words).issubset, sources))
    phrase = f" {' '.join(words)} "
    return any(phrase in f" {' '.join(source)} " for source in sources)


def _words(text: str) -> list[str]:
    return _WORD.findall(text.casefold())

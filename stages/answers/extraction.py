"""Finds the JSON values that a reply gives as its answer."""

import re
from collections.abc import Iterator
from typing import Any

from tailrace.pipeline.errors import LimitExceeded
from tailrace.pipeline.jsontext import JsonScanner, loads

_THINK = r"(?:think|thinking|thought|reasoning)"
OPENS_THINKING = re.compile(rf"<{_THINK}>|\[THINK\]")
CLOSES_THINKING = re.compile(rf"</{_THINK}>|\[/THINK\]")
# An opening bracket counts when data follows it, in JSON's spelling or a sloppier one.
_LANDMARK = re.compile(
    rf"(?P<opens>{OPENS_THINKING.pattern})|(?P<closes>{CLOSES_THINKING.pattern})"
    r"""|\{(?=\s*(?:["'}]|//|/\*|\w+\s*:))|\[(?=\s*(?:["'{\[\]\d-]|true|false|null|\.\.\.))"""
)
_BEFORE_FENCE = re.compile(r"\n(?=[ \t]*(?:```|~~~))")
_FENCE_LINE = re.compile(r"\s*(?:```|~~~)[^\n]*\n")
_LINE_END = re.compile(r"[ \t\r`]*(?:\n|\Z)")


def candidate_values(text: str, max_depth: int) -> list[Any]:
    """Whole top-level values outside thinking, the likeliest to be the answer first.

    Those on lines of their own come before those in a sentence, and later before earlier.
    Nothing inside a broken or unfinished value is a candidate.
    """
    alone: list[Any] = []
    inline: list[Any] = []
    thinking = False
    # JSON has no raw newline in a string, so no value reaches across a fence.
    for segment in _BEFORE_FENCE.split(text):
        position = (
            fence.end() if (fence := _FENCE_LINE.match(segment)) and "{" not in fence[0] else 0
        )
        if not thinking and (whole := list(_parsed(segment[position:], max_depth))):
            alone += whole
            continue
        while found := (CLOSES_THINKING if thinking else _LANDMARK).search(segment, position):
            position = found.end()
            if thinking or found.lastgroup:
                if not thinking and found.lastgroup == "closes":  # The template had opened it.
                    alone, inline = [], []
                thinking = found.lastgroup == "opens"
                continue
            start, end = found.start(), JsonScanner().feed(segment, found.start())
            values = list(_parsed(segment[start:end], max_depth)) if end > 0 else []
            position = end if end > 0 else len(segment)
            if not values and any(
                closers := list(CLOSES_THINKING.finditer(segment, start, position))
            ):
                position = closers[-1].start()
            elif values and not segment[end : end + 20].lstrip().startswith(
                ("}", "]", ', "', ',"')
            ):
                stands_alone = segment[start - 1 : start] in ("", "\n") and _LINE_END.match(
                    segment, end
                )
                (alone if stands_alone else inline).extend(values)
    return [*reversed(alone), *reversed(inline)]


def _parsed(text: str, max_depth: int) -> Iterator[Any]:
    try:
        yield loads(text, max_depth, finite=True)
    except (ValueError, LimitExceeded):
        return

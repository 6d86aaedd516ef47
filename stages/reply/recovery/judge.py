"""Decides what the markup that ends an answer stands for."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from tailrace.pipeline.messages import Thinking
from tailrace.pipeline.request import Tool
from tailrace.pipeline.turn import Turn
from tailrace.stages.disowning import disowns_what_follows
from tailrace.stages.reply.recovery.cursor import Mismatch
from tailrace.stages.reply.recovery.grammars import Calls
from tailrace.stages.reply.recovery.quoting import Quotations
from tailrace.stages.reply.recovery.scanner import Ending
from tailrace.stages.reply.recovery.table import Part
from tailrace.stages.reply.recovery.values import typed_arguments

_AROUND_NAME = re.compile(r"^functions\.|:\d+$")
#: An answer that shows one of these is about such tokens.
_SPECIAL_TOKEN = re.compile(r"<\|\w+\|>")


class Reading(NamedTuple):
    calls: Calls
    #: What stays text.
    text: str
    #: The thinking that stood between the calls.
    thoughts: Sequence[Thinking] = ()


class Judge:
    def __init__(self, turn: Turn, tools: dict[str, Tool]) -> None:
        self._tools = tools
        self._max_depth = turn.settings.limits.json_depth
        self._quotations = Quotations(turn.request)

    def read(self, ending: Ending) -> Reading:
        """Part an ending into calls and text. A copied call is text, and so are those before it."""
        unchanged = Reading([], _text(ending.parts))
        if not (ending.may_call and self._tools):
            return unchanged
        groups = _by_call([part for part in ending.parts if not part.thought])
        if groups and disowns_what_follows("".join(ending.context.pieces)):
            return unchanged
        try:
            typed = [self._typed(call) for call, _ in groups]
        except Mismatch:
            return unchanged
        for position in reversed(range(len(groups)) if any(typed) else []):
            if self._is_copied(groups[position][0]):
                typed[: position + 1] = [[]] * (position + 1)
                break
        calls = [call for found in typed for call in found]
        kept = [_text(parts) for (_, parts), found in zip(groups, typed, strict=True) if not found]
        thoughts = [part.thought for part in ending.parts if part.thought]
        return Reading(calls, "".join(kept), thoughts) if calls else unchanged

    def is_leaked_end(self, ending: Ending) -> bool:
        """Whether the ending is nothing but end tokens, which the model does not mean as text."""
        marks = [part for part in ending.parts if part.text.strip()]
        if not marks or not all(part.is_end_token for part in marks):
            return False
        answer = "".join(ending.context.pieces)
        is_led_up_to = ending.context.is_in_sentence or answer.rstrip().endswith((":", "："))
        if (len(marks) == 1 and is_led_up_to) or _SPECIAL_TOKEN.search(answer):
            return False
        tokens = {part.text for part in marks}
        return not any(_shows(answer, t) or self._quotations.mentions(t) for t in tokens)

    def _typed(self, part: Part) -> Calls:
        """The part's calls with their types, or none unless all their tools may be called."""
        calls, reader = part.calls or [], part.reader
        typed = []
        for written, arguments in calls:
            tool = self._tools.get(written) or self._tools.get(_AROUND_NAME.sub("", written))
            if tool is None or reader is None:
                return []
            python_values = reader.format.python_values
            typed.append(
                (tool.name, typed_arguments(arguments, tool, python_values, self._max_depth))
            )
        return typed

    def _is_copied(self, part: Part) -> bool:
        quotations, reader = self._quotations, part.reader
        if reader is None:
            return False
        if quotations.holds(part.text[: part.content.stop], reader.format.argument):
            return True
        if "{calls}" not in reader.format.call:
            return False
        # The source may lack the opener, or list the call after another.
        markers = (reader.head.prefix, *(closer.prefix for closer in reader.closers))
        content = part.text[part.content].lstrip().removeprefix("[")
        return any(map(quotations.has_marker, markers)) and quotations.holds(content)


def _shows(answer: str, token: str) -> bool:
    """Whether the answer has the token, or opens the element that it closes."""
    if token.startswith("</"):
        return bool(re.search(rf"<{re.escape(token[2:-1])}[\s>]", answer))
    return token in answer


def _by_call(parts: list[Part]) -> list[tuple[Part, list[Part]]]:
    """Group each call with the parts that it takes along: itself, and its wrappers."""
    groups: list[tuple[Part, list[Part]]] = []
    leading: list[Part] = []
    for part in parts:
        if part.calls:
            groups.append((part, [*leading, part]))
            leading = []
        elif groups and not (leading or part.reader):
            groups[-1][1].append(part)
        else:
            leading.append(part)
    if groups:
        groups[-1][1].extend(leading)
    return groups


def _text(parts: list[Part]) -> str:
    return "".join(part.text for part in parts)

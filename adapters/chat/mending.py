"""Faults that exist only in the chat wire form."""

from tailrace.adapters.chat.messages import STAND_INS, parse_part, write_call
from tailrace.adapters.dialect import edited, without
from tailrace.adapters.openai_common import CALL_PARTS, REASONING_PARTS
from tailrace.pipeline.jsontext import dumps
from tailrace.pipeline.messages import Json, Thinking, ToolCall
from tailrace.pipeline.turn import Turn


def thinking_switch(body: Json) -> bool | None:
    """Whether a body turns thinking on or off, in any vendor's spelling."""
    template = body.get("chat_template_kwargs") or {}
    for flag in (
        body.get("enable_thinking"),
        template.get("enable_thinking"),
        template.get("thinking"),
    ):
        if type(flag) is bool:
            return flag
    if type(switch := body.get("thinking")) is dict:
        return switch.get("type") != "disabled"
    return False if body.get("reasoning_effort") == "none" else None


def untangle(item: Json, turn: Turn) -> Json:
    """Put calls and reasoning in their fields, and make text of what should be text."""
    content = item.get("content")
    if type(content) is list and item.get("role") == "assistant":
        item = _without_foreign_parts(item, turn)
    elif type(content) in (dict, int, float, bool) and turn.repair(
        "wire_form", "made content text"
    ):
        item = {**item, "content": dumps(content).decode()}
    if calls := item.get("tool_calls"):
        mended = edited(calls, lambda call: _with_text_arguments(call, turn))
        item = item if mended is calls else {**item, "tool_calls": mended}
    return item


def _without_foreign_parts(item: Json, turn: Turn) -> Json:
    native = ("thinking",) if turn.profile.thinking_parts else ()
    foreign = [kind for kind in (*REASONING_PARTS, *CALL_PARTS) if kind not in native]
    kept = [p for p in item["content"] if type(p) is not dict or p.get("type") not in foreign]
    said = "moved reasoning and calls out of an assistant message's content"
    if len(kept) == len(item["content"]) or not turn.repair("wire_form", said):
        return item
    moved = [parse_part(p) for p in item["content"] if type(p) is dict and p.get("type") in foreign]
    mended = {**item, "content": kept or ""}
    if thought := "".join(block.text for block in moved if type(block) is Thinking):
        mended["reasoning_content"] = item.get("reasoning_content") or thought
    calls = list(item.get("tool_calls") or ())
    ids = {call.get("id") for call in calls}
    calls += [write_call(b, {}) for b in moved if type(b) is ToolCall and b.id not in ids]
    return {**mended, "tool_calls": calls} if calls else mended


def _with_text_arguments(call: Json, turn: Turn) -> Json:
    function = call.get("function")
    if function is None or type(function.get("arguments")) is str:
        return call
    if not turn.repair("stored_call_mended", "wrote a call's arguments as JSON text"):
        return call
    arguments = dumps(function.get("arguments") or {}).decode()
    return {**call, "function": {**function, "arguments": arguments}}


def mend(items: list[Json], body: Json, turn: Turn, ours: bool) -> list[Json]:
    profile = turn.profile
    filler, refused = profile.reasoning_filler, profile.refused_fields
    if filler is not None:
        switch = thinking_switch(body)
        filler = filler if switch or (switch is None and profile.thinks_by_default) else None
    if ours and filler is None and not refused:
        return items
    # Call turns are known to need reasoning. A client that dropped it there drops it everywhere.
    on_every_turn = ours

    def mend_item(item: Json) -> Json:
        nonlocal on_every_turn
        calls = item.get("tool_calls")
        if calls == [] and turn.repair("wire_form", "removed an empty list of tool calls"):
            item = without(item, "tool_calls")
        has_stand_in = calls or any(map(item.get, STAND_INS[:-1]))
        if item.get("content") is None and not has_stand_in:
            if turn.repair("empty_content", "replaced null content"):
                item = {**item, "content": ""}
        for field in refused:
            if field in item and turn.repair("reasoning_dropped", f"the target refuses {field}"):
                item = without(item, field)
        if filler is not None and item.get("role") == "assistant" and (calls or on_every_turn):
            given = item.get("reasoning_content")
            lacking = type(given) is not str or (calls and filler and not given)
            if lacking and turn.repair("reasoning_supplied", "supplied reasoning_content"):
                on_every_turn = True
                other = item.get("reasoning")
                given = other if type(other) is str and other else filler
                item = {**item, "reasoning_content": given}
        return item

    return edited(items, mend_item)

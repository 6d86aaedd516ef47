"""Faults that exist only in the Responses wire form. Most concern the ids that link items."""

from tailrace.adapters.dialect import edited, without
from tailrace.adapters.responses.messages import is_callers
from tailrace.pipeline.jsontext import dumps
from tailrace.pipeline.messages import Json
from tailrace.pipeline.turn import Turn


def is_reference(item: Json) -> bool:
    return item.get("type") == "item_reference" or item.keys() == {"id"}


def without_repeats(items: list[Json], turn: Turn) -> list[Json]:
    """An item that was stored twice goes once. A different one under the same id loses the id."""
    if not turn.profile.checks_item_ids:
        return items
    seen: dict[str, Json] = {}
    kept: list[Json] = []
    changed = False
    for item in items:
        item_id = item.get("id")
        if item_id in seen and turn.repair("wire_form", "two items had the same id"):
            changed = True
            if item != seen[item_id] and not is_reference(item):
                kept.append(without(item, "id"))
            continue
        if item_id:
            seen[item_id] = item
        kept.append(item)
    return kept if changed else items


def mend(items: list[Json], body: Json, turn: Turn, ours: bool) -> list[Json]:
    if not ours:
        items = edited(items, lambda item: _well_formed(item, turn))
    if not turn.profile.checks_item_ids:
        return items
    if ours:
        items = without_repeats(items, turn)
    stored = body.get("store") is not False
    items = _without_unreadable_reasoning(items, stored, turn)
    return _without_dangling_reasoning(items, stored, ours, turn)


def _well_formed(item: Json, turn: Turn) -> Json:
    kind, content = item.get("type"), item.get("content")
    if kind == "function_call" and type(item.get("arguments")) is not str:
        if turn.repair("stored_call_mended", "wrote a call's arguments as JSON text"):
            item = {**item, "arguments": dumps(item.get("arguments") or {}).decode()}
    elif kind == "function_call_output" and type(item.get("output")) not in (str, list):
        if turn.repair("wire_form", "wrote a tool's output as text"):
            output = item.get("output")
            item = {**item, "output": "" if output is None else dumps(output).decode()}
    elif item.get("role") == "assistant" and type(content) is list:
        parts = edited(content, _as_output)
        if parts is not content and turn.repair("wire_form", "retyped an assistant's text parts"):
            item = {**item, "content": parts}
    return item


def _as_output(part: Json) -> Json:
    return {**part, "type": "output_text"} if part.get("type") in ("input_text", "text") else part


def _by_model(item: Json) -> bool:
    return item.get("role", "assistant") == "assistant" and not is_callers(item.get("type") or "")


def _without_unreadable_reasoning(items: list[Json], stored: bool, turn: Turn) -> list[Json]:
    """Also removes ids that would make the server look for reasoning that is not there."""
    kept: list[Json] = []
    changed = unlinked = False
    for item in items:
        kind, item_id = item.get("type"), item.get("id")
        unlinked = unlinked and _by_model(item)
        if kind == "reasoning":
            unlinked = not (item.get("encrypted_content") or (stored and item_id))
            said = "dropped reasoning that was neither stored nor encrypted"
            unlinked = unlinked and turn.repair("reasoning_dropped", said)
            if unlinked:
                changed = True
                continue
        elif item_id is not None and kind in ("function_call", "message"):
            foreign = kind == "function_call" and not str(item_id).startswith("fc")
            if unlinked or (
                foreign and turn.repair("wire_form", "removed a call's foreign item id")
            ):
                item, changed = without(item, "id"), True
        kept.append(item)
    return kept if changed else items


def _without_dangling_reasoning(
    items: list[Json], stored: bool, ours: bool, turn: Turn
) -> list[Json]:
    """A stored reasoning item needs the item that followed it, known by its id."""
    kept: list[Json] = []
    changed = False
    for item in reversed(items):
        if item.get("type") == "reasoning" and (ours or (stored and item.get("id"))):
            followed = bool(kept) and _by_model(kept[-1])
            said = "a reasoning item had lost the item that followed it"
            linked = followed and (kept[-1].get("id") or not item.get("id"))
            if not linked and turn.repair("reasoning_dropped", said):
                changed = True
                if not (followed and item.get("encrypted_content")):
                    continue
                item = without(item, "id")
        kept.append(item)
    return kept[::-1] if changed else items

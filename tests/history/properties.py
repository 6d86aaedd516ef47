"""What must hold of any history, whichever judge plays the provider."""

import copy
import json
from random import Random

import tailrace
from tailrace import Message
from tailrace.pipeline.notices import REPAIR_KINDS

from .damage import Author, damaged, mangled, marks, spelled
from .places import HISTORY_KEY, HOMES, QWEN, Fake


def _author(seed, source, place):
    random = Random(seed)
    at_home = source == place.protocol and random.random() < 0.7
    return Author(random, place if at_home else HOMES[source])


def _said_by_others(messages):
    """Another model's words may be rewritten. Results are kept wherever they were stored."""
    results = [b for m in messages for b in m.blocks if type(b) is tailrace.ToolResult]
    return marks([results, [m for m in messages if m.role != "assistant"]])


async def check_typed(seed, source, fake):
    place, author = fake.place, _author(seed, source, fake.place)
    history = damaged(author)
    before = copy.deepcopy(history)
    body = await fake.send(history)
    assert history == before
    assert _said_by_others(history) <= marks(body)
    assert place.repair(body).notices == []
    assert await fake.send(tailrace.parse_history(tailrace.dump_history(history))) == body

    notices, where = [], {"target": place.name, "protocol": place.protocol}
    repaired = tailrace.repair_messages(history, **where, on_notice=notices.append)
    assert (repaired is history) == (not notices)
    assert tailrace.repair_messages(repaired, **where) is repaired
    assert tailrace.repair_messages(history, **where, disable=REPAIR_KINDS) is history

    old = place.items(body)
    grown = await fake.items([*history, fake.answer, Message.user("And then?")])
    if not _rules_change_the_past(place, old):
        assert grown[: len(old)] == old


def _rules_change_the_past(place, items):
    """A stand-in query goes once there is a real one, and a prefill is part of the next reply."""
    stand_in = place == QWEN and "conversation is omitted" in json.dumps(items)
    only_stand_in = len(items) == 1 and "Continue." in json.dumps(items)
    return stand_in or only_stand_in or items[-1].get("role") == "assistant"


async def check_dicts(seed, source, fake):
    """One protocol's stored messages, given to a model on any other."""
    author = _author(seed, source, fake.place)
    items = author.place.items(
        mangled(spelled(damaged(author), author.place), author.place, author.random)
    )
    if items:
        before = copy.deepcopy(items)
        body = await fake.send(items)
        assert items == before
        assert marks(
            [item for item in items if item.get("role") not in ("assistant", "model")]
        ) <= marks(body)


def check_wire(seed, source, place, judge):
    author = _author(seed, source, place)
    history = damaged(author)
    given = mangled(spelled(history, place), place, author.random)
    if not place.items(given):
        return
    before = copy.deepcopy(given)
    body, notices = place.repair(given)
    assert given == before
    assert judge(place, body) == []
    others = [item for item in place.items(given) if item.get("role") not in ("assistant", "model")]
    assert marks(given | {HISTORY_KEY[place.protocol]: others}) <= marks(body)
    assert body["vendor_field"] is given["vendor_field"] or "lone_surrogate" in str(notices)
    assert (body is given) == (not notices)
    again = place.repair(body)
    assert again.notices == []
    assert again.body is body

    assert place.repair(given, disable=REPAIR_KINDS).body is given
    for kind in {notice.kind for notice in notices}:
        assert kind not in {notice.kind for notice in place.repair(given, disable=[kind]).notices}

    key, old = HISTORY_KEY[place.protocol], place.items(body)
    if place.items(given)[-1].get("role") == "user" and not _rules_change_the_past(place, old):
        more = spelled([Author(author.random, place).reply(), Message.user("And then?")], place)
        grown = place.items(place.repair(given | {key: given[key] + more[key]}).body)
        if not judge(place, given | {key: given[key] + more[key]}) or "gemini-3" in place.model:
            return  # What a target checks only in the current turn is healthy once it is past.
        assert grown[: len(old)] == old


async def check_all(seed, place, judge):
    """A history from each of the four protocols, in each form that it can be given in."""
    fake = Fake(place, judge)
    for offset, source in enumerate(HOMES):
        await check_typed(seed + offset, source, fake)
        await check_dicts(seed + offset, source, fake)
        check_wire(seed + offset, source, place, judge)

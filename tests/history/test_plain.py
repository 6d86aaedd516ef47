"""The shortcuts for usual items change nothing that is sent or reported."""

from contextlib import ExitStack
from copy import deepcopy
from random import Random
from unittest import mock

import anyio
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tailrace
from tailrace import ToolCall, ToolResult
from tailrace.adapters.protocols.codec import RequestCodec
from tailrace.adapters.protocols.gemini import messages as gemini
from tailrace.adapters.protocols.registry import protocol_named
from tailrace.adapters.protocols.responses import repairs
from tailrace.adapters.protocols.responses.items import item_text
from tailrace.pipeline.history_rules import Trait
from tailrace.pipeline.jsontext import has_lone_surrogates
from tailrace.stages.request import survey
from tailrace.stages.request.repair import content, pairing

from .damage import Author, damaged, mangled, misshapen, spelled
from .places import PLACES, Fake


def _codec(place):
    return protocol_named(place.protocol).codec


WITH_SHORTCUT = [p for p in PLACES if type(_codec(p)).read_plain is not RequestCodec.read_plain]


def _outcomes(place, body, cache):
    """What a given body becomes, and what a model makes of its history."""

    def repaired():
        result = place.repair(body, cache=cache)
        return result.body, result.body is body, [notice.text for notice in result.notices]

    def composed():
        fake = Fake(place, lambda *_: [], cache=cache)
        return anyio.run(fake.send, body.get(_codec(place).history_key)), fake.kinds

    for door in (repaired, composed):
        try:
            yield door()
        except tailrace.InvalidRequest as error:
            yield str(error)


def _without_shortcuts(place):
    stack = ExitStack()
    for holder, name, stand_in in (
        (type(_codec(place)), "read_plain", RequestCodec.read_plain),
        (survey, "_survey", lambda *_: (~Trait(0)).value),
        (content, "_is_usual", lambda _: False),
        (repairs, "_is_proper", lambda _: False),
    ):
        stack.enter_context(mock.patch.object(holder, name, stand_in))
    return stack


#: By a message's role or a part's type, the optional fields that it may be given.
OPTIONAL = {
    "assistant": {
        **dict.fromkeys(("refusal", "reasoning", "reasoning_content"), (None, "", "Hm.")),
        **dict.fromkeys(("annotations", "tool_calls", "reasoning_details"), (None, [])),
        "audio": (None, {"id": "audio_1"}),
    },
    "text": {"citations": (None,), "cache_control": ({"type": "ephemeral"},)},
    "thinking": {"cache_control": (None,)},
    "tool_use": {"caller": (None, {"type": "direct"})},
    "tool_result": {"is_error": (False, True, None), "cache_control": ({"type": "ephemeral"},)},
}


def as_dumped(body, place, random):
    """The body with lists of parts and optional fields, as SDKs dump their objects."""
    body = deepcopy(body)
    for item in body["messages"] if place.protocol in ("chat", "anthropic") else ():
        if type(item["content"]) is str and random.random() < 0.3:
            item["content"] = [{"type": "text", "text": item["content"]}]
        parts = item["content"] if type(item["content"]) is list else []
        for holder in [item] if place.protocol == "chat" else parts:
            for key, values in OPTIONAL.get(holder.get("role") or holder["type"], {}).items():
                if random.random() < 0.2:
                    holder.setdefault(key, deepcopy(random.choice(values)))
    return body


@pytest.mark.parametrize("place", PLACES, ids=str)
@settings(max_examples=10)
@given(st.integers(0, 2**48))
def test_the_shortcuts_send_what_the_general_path_sends(place, seed):
    random = Random(seed)
    author = Author(random, random.choice([place, place, *PLACES[:2]]))
    body = spelled(random.choice([Author.conversation, damaged, damaged])(author), place)
    body = random.choice([body, as_dumped(body, place, random)])
    body = random.choice([body, mangled(body, place, random), misshapen(deepcopy(body), random)])
    cache = random.choice([None, "auto"])
    with _without_shortcuts(place):
        expected = list(_outcomes(place, body, cache))
    assert list(_outcomes(place, body, cache)) == expected


@pytest.mark.parametrize("place", {p.protocol: p for p in WITH_SHORTCUT}.values(), ids=str)
def test_text_calls_and_results_take_the_shortcut(place):
    call = ToolCall("call_1", "read", {"n": 1})
    history = [
        tailrace.Message.user("Hello"),
        tailrace.Message.assistant(call),
        tailrace.Message.tool(call, "Done"),
        tailrace.Message.assistant("So"),
    ]
    taken = list(map(_codec(place).read_plain, place.items(spelled(history, place))))
    assert all(taken[1:] if place.protocol == "responses" else taken)


def test_reasoning_and_unset_fields_take_the_shortcut():
    dumped = {"role": "assistant", "content": "So", "refusal": None, "annotations": []}
    message = protocol_named("chat").codec.read_plain({**dumped, "reasoning_content": "Hm."})
    assert (message.thinking, message.wire.data) == ("Hm.", {"refusal": None, "annotations": []})
    thought = {"type": "thinking", "thinking": "Hm.", "signature": "c2ln"}
    item = {"role": "assistant", "content": [thought, {"type": "text", "text": "So"}]}
    assert protocol_named("anthropic").codec.read_plain(item).thinking == "Hm."


STEPS = st.lists(st.lists(st.sampled_from(["read", "write", ""]), max_size=3), max_size=6)


@given(STEPS, st.booleans())
def test_a_step_without_ids_is_paired_as_the_general_rule_pairs_it(steps, repeats):
    contents = [{"role": "user", "parts": [{"text": "q"}]}]
    for number, names in enumerate(steps):
        calls = [{"functionCall": {"name": name, "args": {}}} for name in names]
        for role, parts in (
            ("model", calls),
            ("user", [{"functionResponse": {"name": name, "response": {}}} for name in names]),
        ):
            if repeats or (role == "model") == (number % 2 == 0):
                contents.append({"role": role, "parts": parts})
    place = next(place for place in PLACES if place.protocol == "gemini")
    with mock.patch.object(pairing, "_pair_by_name", return_value=False), _without_shortcuts(place):
        expected = list(_outcomes(place, {"contents": contents}, None))
    assert list(_outcomes(place, {"contents": contents}, None)) == expected


@given(*[st.sampled_from(["", "a", "b"])] * 4)
def test_a_lone_result_is_paired_as_one_among_others_is(call_id, name, result_id, result_name):
    call, result = ToolCall(call_id, name), ToolResult(result_id, name=result_name)
    other = ToolResult("z"), ToolCall("z", "z")
    among = gemini._in_call_order([result, other[0]], [call, other[1]])
    assert gemini._in_call_order([result], [call]) == [pair for pair in among if pair != other]


WORDS = st.sampled_from([None, "", "a", "b"])
PARTS = st.none() | st.lists(st.fixed_dictionaries({"text": WORDS, "refusal": WORDS}), max_size=2)


@given(PARTS, PARTS)
def test_an_items_text_is_that_of_all_its_parts(summary, parts):
    said = [part["text"] or part["refusal"] or "" for part in (summary or []) + (parts or [])]
    assert item_text({"summary": summary, "content": parts}) == "".join(said)


TEXTS = st.text(st.sampled_from("aé🙂\ud83d\ude00"), max_size=3)
VALUES = st.recursive(
    TEXTS | st.integers(-(2**70), 2**70) | st.floats() | st.none(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXTS, inner, max_size=3),
    max_leaves=8,
)


@given(VALUES)
def test_half_a_surrogate_pair_is_found_wherever_it_is(value):
    assert has_lone_surrogates(value) == ("\\ud" in ascii(value))


def test_half_a_surrogate_pair_is_found_in_a_stray_results_id():
    result = {"role": "tool", "tool_call_id": "\ud83d", "content": "Seen"}
    body = tailrace.repair_request({"messages": [result]}, "generic", protocol="chat").body
    assert not has_lone_surrogates(body)

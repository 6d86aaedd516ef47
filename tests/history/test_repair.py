"""What the repairs send, beyond its being accepted."""

import json

import pytest
from msgspec.structs import replace

import tailrace
from tailrace import Message, Opaque, Text, Thinking, ToolCall, Wire
from tailrace.testing import Raw
from tests.helpers import each_protocol

from .bodies import (
    ASK,
    RULES,
    SAY,
    assistant,
    body_for,
    calls,
    result,
    text,
    tool_result,
    tool_use,
    user,
)
from .damage import PICTURE, origin_of
from .places import (
    CLAUDE,
    DEEPSEEK,
    GEMINI,
    HOMES,
    LOCAL,
    MISTRAL,
    NEW_CLAUDE,
    OPENAI,
    QWEN,
    RESPONSES,
    VERTEX_GEMINI,
    Fake,
    Place,
)
from .strict import faults

GO, CALL = Message.user("Go."), ToolCall("call_1", "read")


def by(place, *blocks, finish="stop"):
    return replace(Message.assistant(*blocks), origin=origin_of(place), finish=finish)


def mended(place, *items, **fields):
    return place.items(place.repair(body_for(place, items, **fields)).body)


def test_an_unanswered_call_gets_an_interrupted_error():
    answer = mended(CLAUDE, ASK, assistant(tool_use("a")), ASK)[2]["content"][0]
    assert (answer["tool_use_id"], answer["is_error"]) == ("a", True)
    assert "interrupted" in answer["content"]


async def test_an_orphan_is_labelled_and_keeps_its_image():
    (item,) = await Fake(CLAUDE).items([Message.tool(CALL, "Saved.", PICTURE, is_error=True)])
    assert item["content"][0] == text("[Error from an earlier tool call read call_1]\nSaved.")
    assert item["content"][1]["source"]["data"] == PICTURE.data


def test_a_late_result_does_not_rewrite_the_turn_that_was_told_it_failed():
    before = mended(OPENAI, ASK, calls("a"), ASK)
    after = mended(OPENAI, ASK, calls("a"), ASK, SAY, result("a", "Late."))
    assert after[: len(before)] == before
    assert after[-1]["role"] == "user" and "Late." in after[-1]["content"]


def test_duplicates_keep_each_different_output_once():
    repeats = (result("a", "One."), result("a", "Two."), result("a", "One."))
    assert mended(LOCAL, ASK, calls("a"), *repeats)[2:] == [result("a", "One.\nTwo.")]


def test_rewritten_ids_still_pair_each_result_with_its_call():
    ids = ["x" * 70 + "1", "x" * 70 + "2"]
    _, asked, *answers = mended(MISTRAL, ASK, calls(*ids), result(ids[1], "2"), result(ids[0], "1"))
    outputs = {answer["tool_call_id"]: answer["content"] for answer in answers}
    assert [outputs[call["id"]] for call in asked["tool_calls"]] == ["1", "2"]


@pytest.mark.parametrize(
    ("stored", "sent"),
    [
        ('{"path": "/et', {"invalid_arguments": '{"path": "/et'}),
        ('"{\\"n\\": 1}"', {"n": 1}),
        ('{"text": "a\nb"}', {"text": "a\nb"}),
    ],
)
def test_broken_arguments_are_never_completed_by_guessing(stored, sent):
    call = mended(LOCAL, ASK, calls("a", arguments=stored), result("a"))[1]["tool_calls"][0]
    assert json.loads(call["function"]["arguments"]) == sent


def test_system_messages_merge_in_order():
    late = {"role": "developer", "content": "In French."}
    merged = {"role": "system", "content": "Be brief.\n\nIn French."}
    assert mended(QWEN, RULES, ASK, SAY, late, ASK) == [merged, ASK, SAY, ASK]


@pytest.mark.parametrize(
    ("target", "role"),
    [
        ("openai", "developer"),
        ("openrouter", "developer"),
        ("https://shop.openai.azure.com/openai/v1/chat/completions", "developer"),
        ("vertex:minimaxai/minimax-m2-maas", "system"),
        ("deepseek", "system"),
        ("generic", "developer"),
    ],
)
def test_developer_stays_unless_it_is_known_to_fail(target, role):
    body = {"model": "m", "messages": [{"role": "developer", "content": "Hi."}, ASK]}
    assert tailrace.repair_request(body, target).body["messages"][0]["role"] == role


def test_what_no_repair_touches_is_left_as_it_was():
    cached = text("Keep.", cache_control={"type": "ephemeral"})
    turn = assistant(cached, tool_use("a.b") | {"vendor": 1}) | {"vendor": 2}
    answer = user(tool_result("a.b", [cached], vendor=3))
    given = body_for(CLAUDE, [ASK, turn, answer], system=[cached], top_k=None, vendor={"n": 4})
    body = CLAUDE.repair(given).body
    new_id = body["messages"][1]["content"][1]["id"]
    assert body == json.loads(json.dumps(given).replace("a.b", new_id)) != given
    assert body["messages"][0] is ASK


async def test_media_in_a_result_moves_where_the_protocol_has_no_room_for_it():
    history = [GO, Message.assistant(CALL), Message.tool(CALL, "A chart.", PICTURE)]
    *_, answer, attached = await Fake(OPENAI, faults).items(history)
    assert answer["content"].startswith("A chart.")
    assert attached["content"][1]["image_url"]["url"].endswith(PICTURE.data)
    assert len(await Fake(CLAUDE, faults).items(history)) == 3


@pytest.mark.parametrize("unfinished", [("It was",), (Thinking("Hm.", "sig"),), (CALL,), ()])
async def test_a_resumed_turn_is_sent_as_the_model_first_saw_it(unfinished):
    fake, history = Fake(NEW_CLAUDE, faults), [GO, by(NEW_CLAUDE, *unfinished, finish=None)]
    first = await fake.items(history)
    later = await fake.items([*history, fake.answer, GO])
    assert later[: len(first)] == first
    assert later[len(first)] == SAY


@each_protocol
@pytest.mark.parametrize("source", HOMES.values(), ids=str)
async def test_signatures_go_only_to_their_author(source, protocol):
    thought = Thinking("Hm.", "SIGNED", wire=Wire(source.protocol, {"id": "rs_1"}))
    call = replace(CALL, signature="SIGNED" * (source is GEMINI))
    history = [Message.user("Look.", PICTURE), by(source, thought, call), Message.tool(call, "Ok.")]
    fake = Fake(HOMES[protocol], faults)
    sent, at_home = str(await fake.send(history)), source.protocol == protocol
    assert PICTURE.data in sent and "Ok." in sent
    at_home |= {source.protocol, protocol} == {"anthropic", "bedrock"}  # Both are Claude.
    assert ("Hm." in sent) == at_home
    assert ("SIGNED" in sent) == (at_home and protocol != "chat")
    assert ("reasoning_dropped" in fake.kinds) != at_home or protocol == "responses"


@pytest.mark.parametrize(
    ("author", "reader", "kept"),
    [
        (CLAUDE, NEW_CLAUDE, True),
        (CLAUDE, Place("anthropic", "anthropic", "vertex", "claude-sonnet-4-5"), True),
        (Place("anthropic", "generic", "", "glm-5"), CLAUDE, False),
        (GEMINI, VERTEX_GEMINI._replace(model=GEMINI.model), False),
        (RESPONSES, RESPONSES._replace(model="gpt-5-mini"), False),
    ],
    ids=str,
)
async def test_who_can_read_whose_signatures(author, reader, kept):
    history = [GO, by(author, Thinking("Hm.", "SIGNED"), "Hi."), GO]
    assert ("SIGNED" in str(await Fake(reader, faults).send(history))) == kept


async def test_a_reply_decoded_without_its_request_is_still_its_models_own():
    origin = tailrace.Origin("anthropic", model="claude-sonnet-4-5-20250929")
    reply = Message("assistant", (Thinking("Hm.", "SIGNED"), Text("Hi.")), origin, "stop")
    assert "SIGNED" in str(await Fake(CLAUDE).send([GO, reply, GO]))


async def test_a_dicts_signature_does_not_reach_another_protocol():
    thought = {"type": "thinking", "thinking": "Hm.", "signature": "SIGNED"}
    history = [ASK, assistant(thought, tool_use("a")), user(tool_result("a"))]
    assert "SIGNED" in str(await Fake(CLAUDE).send(history))
    part = (await Fake(GEMINI, faults).items(history))[1]["parts"][0]
    assert part["thoughtSignature"] == "skip_thought_signature_validator"


async def test_another_model_of_one_api_keeps_the_phase_and_loses_the_ids():
    item = {
        "type": "message",
        "id": "msg_1",
        "role": "assistant",
        "phase": "commentary",
        "content": [],
    }
    history = [GO, by(RESPONSES, Text("Hi.", wire=Wire("responses", item))), GO]
    sent = (await Fake(RESPONSES._replace(model="gpt-5.4"), faults).items(history))[1]
    assert sent["phase"] == "commentary" and "id" not in sent


async def test_reasoning_content_is_on_every_turn_that_needs_it():
    history = [GO, by(OPENAI, "Hi."), GO, by(DEEPSEEK, Thinking("Hm."), CALL), Message.tool(CALL)]
    items = await Fake(DEEPSEEK, faults).items(history)
    assert [item.get("reasoning_content") for item in items] == [None, "", None, "Hm.", None]


async def test_a_users_block_that_the_target_lacks_is_quoted():
    hit = {"type": "search_result", "title": "Tides", "content": [text("High at six.")]}
    history = [Message.user(Opaque("search_result", Wire("anthropic", hit)))]
    assert (await Fake(CLAUDE).items(history))[0]["content"] == [hit]
    assert json.loads((await Fake(OPENAI).items(history))[0]["content"]) == hit


STALE = {
    "anthropic": "messages.1.content.0: Invalid `signature` in `thinking` block",
    "responses": "invalid_encrypted_content",
    "gemini": "Corrupted thought signature.",
}


def signed_history(model):
    call = replace(CALL, signature="STALE" * (model.target.protocol == "gemini"))
    reply = Message(
        "assistant", (Thinking("Hm.", "STALE"), call), model.target.origin, "tool_calls"
    )
    return [GO, reply, Message.tool(call, "Output.")]


@pytest.mark.parametrize("protocol", STALE)
async def test_a_stale_signature_is_dropped_and_the_request_sent_once_more(serve, protocol):
    refusal, notices = Raw.error(400, STALE[protocol]), []
    provider = serve(lambda request: refusal if b"STALE" in request.content else "Fine.")
    async with provider.model(HOMES[protocol].name, protocol, on_notice=notices.append) as model:
        assert (await model.complete(signed_history(model))).text == "Fine."
    assert len(provider.requests) == 2
    assert faults(HOMES[protocol], provider.requests[1].json) == []
    assert b"Output." in provider.requests[1].content
    assert "stale_signature" in {notice.kind for notice in notices}


@pytest.mark.parametrize("protocol", STALE)
@pytest.mark.parametrize(("disable", "requests"), [([], 2), (["stale_signature"], 1)])
async def test_a_lasting_rejection_is_raised(serve, protocol, disable, requests):
    provider = serve(Raw.error(400, STALE[protocol]))
    async with provider.model(HOMES[protocol].name, protocol, disable=disable) as model:
        with pytest.raises(tailrace.ProviderError):
            await model.complete(signed_history(model))
    assert len(provider.requests) == requests


async def test_a_tool_turn_without_thinking_goes_again_with_thinking_off(serve):
    provider = serve(Raw.error(400, "Expected `thinking` or `redacted_thinking`"), "Fine.")
    async with provider.model(CLAUDE.name, "anthropic") as model:
        await model.complete([GO, by(OPENAI, CALL), Message.tool(CALL, "Ok.")], thinking="low")
    modes = [request.json.get("thinking", {}).get("type") for request in provider.requests]
    assert modes[0] == "enabled" and modes[1] in (None, "disabled")


@pytest.mark.parametrize(
    "body",
    [
        {},
        {"messages": "Hi."},
        {"messages": [1]},
        {"messages": [{"content": "Hi."}]},
    ],
)
def test_a_body_that_is_no_request_is_a_clear_error(body):
    with pytest.raises(tailrace.InvalidRequest, match="not a chat request"):
        OPENAI.repair(body)

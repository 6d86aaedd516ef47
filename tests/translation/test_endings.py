"""Stop sequences, fences and finishes that the gateway sees to itself."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tailrace import Request, Text, Thinking, ToolCall
from tailrace.pipeline import events as ev
from tailrace.pipeline.accumulator import Accumulator
from tailrace.pipeline.block_events import block_events
from tailrace.pipeline.profile import Target
from tailrace.pipeline.run.chain import Chain
from tailrace.pipeline.turn import Turn
from tailrace.stages.reply.json_fence import JsonFence
from tailrace.stages.reply.stop_sequences import StopSequences
from tailrace.testing import Answer, Raw
from tests.translation.test_requests import CLAUDE, SCHEMA, USER, events_in
from tests.translation.test_search import found, raw


def text_after(processor, text, size):
    events = [*block_events(0, Text(text), size), ev.Done("stop")]
    reply = Accumulator()
    reply.add(Chain([processor]).feed(events))
    assert reply.message.finish == "stop"
    return reply.message.text


@given(st.text("ab\n", max_size=20), st.lists(st.text("ab\n", min_size=1, max_size=4), min_size=1))
def test_the_cut_is_at_the_first_sequence_to_end(text, sequences):
    ends = (text[:n] for n in range(len(text) + 1) if text[:n].endswith(tuple(sequences)))
    head = next(ends, None)
    expected = text if head is None else min((head.removesuffix(s) for s in sequences), key=len)
    for size in (1, 3, None):
        stage, turn = StopSequences(sends=False), Turn(Request(), Target())
        stage.prepare(Request(stop=tuple(sequences)), turn)
        assert text_after(stage.processor(turn), text, size) == expected


@pytest.mark.parametrize("size", [1, 2, 5, None])
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('```json\n{"a": "```"}\n```\n', '{"a": "```"}'),
        ("\n```\r\n[1]\r\n```", "[1]"),
        (' {"a": "```"} ', None),
        ("```python\n1\n```", None),
        ("``", None),
    ],
)
def test_only_a_fence_is_taken_off(text, expected, size):
    assert text_after(JsonFence(Turn(Request(), Target())), text, size) == (expected or text)


@pytest.mark.parametrize("stream", [False, True])
async def test_stop_sequences_end_a_responses_reply(through, stream):
    send = await through("anthropic", "responses", Answer(Thinking("END?"), "One END two"))
    response = await send(stream, stop_sequences=["END"])
    got = events_in(response) if stream else response.json()
    assert "".join(found(got, "text")) == "One "
    assert [*found(got, "stop_reason"), *found(got, "stop_sequence")] == ["stop_sequence", "END"]


async def test_refused_stop_sequences_are_applied_to_the_reply(through):
    said = b'{"error": {"message": "stop_sequences: each must contain non-whitespace"}}'
    send = await through("chat", "anthropic", Raw(said, status=400), "One\ntwo")
    response = await send(stop="\n")
    assert "stop_sequences" not in response.sent
    assert response.json()["choices"][0]["message"]["content"] == "One"


async def test_json_mode_by_prompt_gives_bare_json(through):
    send = await through("chat", "anthropic", "```json\n{}\n```", model=CLAUDE)
    reply = (await send(response_format={"type": "json_object"})).json()
    assert reply["choices"][0]["message"]["content"] == "{}"


async def test_a_refusal_does_not_pass_for_an_answer(through):
    choice = {"index": 0, "message": {"refusal": "No."}, "finish_reason": "stop"}
    reply = (await (await through("anthropic", "chat", raw({"choices": [choice]})))()).json()
    assert (reply["content"][0]["text"], reply["stop_reason"]) == ("No.", "refusal")


async def test_a_paused_turn_is_not_complete(through):
    paused = {"content": [{"type": "text", "text": "So"}], "stop_reason": "pause_turn"}
    send = await through("responses", "anthropic", raw(paused))
    assert (await send()).json()["status"] == "incomplete"


@pytest.mark.parametrize("stream", [False, True])
async def test_old_functions_keep_their_reasoning(through, stream):
    answer = Answer(Thinking("Hm", "signed"), ToolCall("toolu_1", "read", {"path": "a"}))
    send = await through("chat", "anthropic", answer, "Done.", model=CLAUDE)
    functions = [{"name": "read", "parameters": SCHEMA}]
    response = await send(stream, messages=[USER], functions=functions)
    got = events_in(response) if stream else response.json()
    call = {key: "".join(found(got, key)) for key in ("name", "arguments")}
    assert call == {"name": "read", "arguments": '{"path":"a"}'}
    assert [*found(got, "finish_reason"), *found(got, "tool_calls")] == ["function_call"]
    history = [USER, {"role": "assistant", "content": None, "function_call": call}]
    history.append({"role": "function", "name": "read", "content": "Text"})
    _, said, result = (await send(messages=history, functions=functions)).sent["messages"]
    assert said["content"][0]["signature"] == "signed"
    assert said["content"][1]["id"] == result["content"][0]["tool_use_id"]


async def test_geminis_last_signature_comes_back_from_an_anthropic_client(through):
    parts = [{"text": "Done."}, {"text": "", "thoughtSignature": "c2lnbmVk"}]
    reply = raw({"candidates": [{"content": {"parts": parts}, "finishReason": "STOP"}]})
    send = await through("anthropic", "gemini", reply, model="gemini-3-pro")
    content = (await send(messages=[USER])).json()["content"]
    assert content == [{"type": "text", "text": "Done."}]
    sent = (await send(messages=[USER, {"role": "assistant", "content": content}, USER])).sent
    assert sent["contents"][1]["parts"] == parts

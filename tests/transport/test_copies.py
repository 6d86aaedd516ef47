"""When a user's stage changes a reply, no copy of the old text comes out."""

import json

import pytest

import tailrace
from tailrace import Thinking, ToolCall
from tailrace.testing import Answer, Raw
from tests.engine.mutation import with_payloads
from tests.helpers import chunk, decoded, each_protocol, sse
from tests.transport.clients import both_transports, streamed_and_whole
from tests.transport.masking import (
    MASKS,
    SECRET,
    TOKEN,
    MaskDeltas,
    assert_masked,
    leaks,
    through_transport,
)

SAID = f"It is {SECRET}."
CALL = f'<tool_call>{{"name":"weather","arguments":{{"city":"{SECRET}"}}}}</tool_call>'
ANSWERS = {
    "text": [SAID],
    "all": [Thinking(SAID, "sig"), SAID, ToolCall("c", "weather", {"city": SECRET})],
    "tags": [f"<think>Hm.</think>{SAID}"],
    "in_tags": [f"<think>{SAID}</think>{SAID}"],
}
ENCRYPTED = {"type": "reasoning.encrypted", "data": "sealed"}
each_mask = pytest.mark.parametrize("stage", MASKS, ids=lambda stage: stage.__name__)


class Observer(tailrace.Processor):
    def push(self, event):
        return [event]


def logprobs(text):
    ids = [TOKEN] if set(text) & set(SECRET) else []
    return [{"token": text, "logprob": -1, "bytes": ids, "top_logprobs": []}]


def add_copies(value):
    """Put beside each text in a payload the copies that its protocol may have."""
    if isinstance(value, dict | list):
        for inner in list(value.values() if isinstance(value, dict) else value):
            add_copies(inner)
    if not isinstance(value, dict):
        return value
    kind = value.get("type")
    for choice in value.get("choices", ()):
        said = choice.get("delta") or choice.get("message") or {}
        if thought := said.get("reasoning_content"):
            details = [{"type": "reasoning.text", "text": thought}]
            said |= {"reasoning": thought, "reasoning_details": details, "vendor_thought": thought}
        if text := said.get("content"):
            choice |= {"logprobs": {"content": logprobs(text)}, "text": text}
            if set(text) & set(SECRET):
                choice["token_ids"], said["token_id"] = [TOKEN], TOKEN
                said["audio"] = {"id": "a", "transcript": text}
        if choice.get("finish_reason"):
            said["annotations"] = [{"type": "url_citation", "url_citation": {"content": SAID}}]
            choice |= {"delta": said, "message": {"content": SAID}} if "delta" in choice else {}
    for candidate in value.get("candidates", ()):
        text = "".join(part.get("text", "") for part in candidate["content"]["parts"])
        candidate["logprobsResult"] = {"chosenCandidates": logprobs(text)}
        if candidate.get("finishReason"):
            candidate["groundingMetadata"] = {"groundingSupports": [{"segment": {"text": SAID}}]}
    if "latencyMs" in value.get("metrics", ()):  # Not SAID itself, which some tests take out.
        value["trace"] = {"guardrail": {"modelOutput": [f"{SAID} "]}}
    if kind == "text":
        value["citations"] = [{"type": "char_location", "cited_text": SAID}]
    elif kind == "response.output_text.delta":
        value["logprobs"] = logprobs(value["delta"])
    elif kind == "output_text" and value["text"]:
        value["logprobs"] = logprobs(value["text"])
        value["annotations"] = [{"type": "url_citation", "title": SAID}]
    elif value.get("object") == "response" and value["output"]:
        value["output_text"] = SAID
    return value


def reply(protocol, blocks, stream):
    answer = Answer(*blocks, size=4)
    if not stream:
        return [json.dumps(add_copies(answer.body(protocol))).encode()]
    return with_payloads(answer.frames(protocol), add_copies)


@each_protocol
@streamed_and_whole
@each_mask
@pytest.mark.parametrize("name", ANSWERS)
def test_no_copy_of_a_masked_text_comes_out(protocol, stream, stage, name):
    reads = reply(protocol, ANSWERS[name], stream)
    assert_masked(reads, protocol, stage)
    assert_masked([b"".join(reads)], protocol, stage)


@each_protocol
@streamed_and_whole
@both_transports
def test_a_call_that_was_lifted_from_text_leaves_no_copy(connect, serve, kind, protocol, stream):
    data = b"".join(reply(protocol, ["Wait." + CALL], stream))
    data = data.replace(json.dumps(SAID).encode(), b'"a source"')
    result = connect(kind, stages=[MaskDeltas]).ask(serve(Raw(data)), protocol, stream)
    assert [call.arguments for call in result.message(protocol).tool_calls] == [{"city": "***"}]
    assert not leaks(result.content.decode(errors="replace"))


@each_protocol
@each_mask
async def test_a_model_neither_saves_nor_sends_back_a_copy(serve, protocol, stage):
    provider = serve(Raw(reply(protocol, ANSWERS["all"], True)), "Done.")
    async with provider.model(protocol=protocol, stages=[stage]) as model:
        message = await model.complete("q")
        result = tailrace.Message.tool(message.tool_calls[0], "Snow")
        await model.complete([tailrace.Message.user("q"), message, result])
    assert b"It is ***." in provider.requests[-1].content
    assert json.loads(message.tool_calls[0].raw) == {"city": "***"}
    assert not leaks(repr(message) + provider.requests[-1].content.decode())


@each_protocol
@streamed_and_whole
def test_a_dropped_block_leaves_no_copy(protocol, stream):
    class DropThinking(tailrace.Processor):
        def __init__(self):
            self.indexes = tailrace.Reindexer()

        def push(self, event):
            return None if "Thinking" in type(event).__name__ else self.indexes.forward(event)

    for blocks in ([Thinking(SECRET, "sig"), "Hi."], [f"<think>{SECRET}</think>Hi."]):
        reads = [
            read.replace(json.dumps(SAID).encode(), b'"a source"')
            for read in reply(protocol, blocks, stream)
        ]
        content = through_transport(reads, protocol, stream, [DropThinking])
        message = decoded(reads, protocol, stages=[DropThinking]).message
        assert message.text == decoded(content, protocol).message.text == "Hi."
        assert not leaks(content.decode(errors="replace") + repr(message))


@each_protocol
@streamed_and_whole
def test_a_stage_that_changes_nothing_loses_nothing(protocol, stream):
    reads = reply(protocol, ANSWERS["all"], stream)
    assert through_transport(reads, protocol, stream, [Observer]) == through_transport(
        reads, protocol, stream, []
    )
    reads = reply(protocol, ANSWERS["tags"], stream)
    assert decoded(reads, protocol, stages=[Observer]).message == decoded(reads, protocol).message
    alone, observed = (through_transport(reads, protocol, stream, s) for s in ([], [Observer]))
    assert decoded(observed, protocol).message == decoded(alone, protocol).message
    assert (str(TOKEN).encode() in observed) == (protocol not in ("anthropic", "bedrock"))


@streamed_and_whole
@pytest.mark.parametrize("thought", ["Hm.", SECRET])
def test_reasoning_details_stay_as_far_as_they_are_still_true(stream, thought):
    details = [{"type": "reasoning.text", "text": thought, "signature": "s"}, ENCRYPTED]
    chunks = chunk(reasoning=thought, reasoning_details=details), chunk("stop", content=SAID)
    content = through_transport([sse(*chunks, "[DONE]")], "chat", stream, [MaskDeltas])
    message = decoded(content).message
    assert message.thinking == thought.replace(SECRET, "***")
    kept = message.wire.data["reasoning_details"]
    assert kept == ([ENCRYPTED] if thought == SECRET else details)


@both_transports
@pytest.mark.parametrize(
    ("protocol", "fields"),
    [("chat", {"n": 2}), ("gemini", {"generationConfig": {"candidateCount": 2}})],
)
def test_several_choices_are_refused_if_a_stage_reads_replies(
    connect, serve, kind, protocol, fields
):
    class Meter(tailrace.Stage):
        def on_end(self, turn, outcome):
            pass

    provider = serve("Hi")
    refused = connect(kind, stages=[MaskDeltas]).ask(provider, protocol, fields=fields)
    assert (refused.status, provider.requests) == (400, [])
    assert b"several choices" in refused.content
    assert connect(kind, stages=[Meter()]).ask(provider, protocol, fields=fields).status == 200


@streamed_and_whole
def test_a_choice_that_nobody_asked_for_does_not_get_past_a_stage(connect, serve, stream):
    other = {
        "index": 1,
        "delta" if stream else "message": {"content": SAID},
        "finish_reason": "stop",
    }
    body = Answer("Hi").body("chat")
    body["choices"].append(other)
    frames = sse(chunk() | {"choices": [other]}, chunk("stop", content="Hi"), "[DONE]")
    client = connect(stages=[MaskDeltas])
    result = client.ask(serve(Raw(frames) if stream else Raw.json(body)), stream=stream)
    assert (result.message().text, leaks(result.content.decode())) == ("Hi", [])
    assert client.kinds == ["not_translated"]


def test_fields_beside_the_last_response_stay_unless_they_could_be_copies():
    *frames, last = Answer(f"<think>Hm.</think>{SAID}").frames("responses")
    beside = json.dumps({"vendor_usage": {"units": 7}, "vendor_text": SAID})[1:-1].encode()
    frames.append(last.replace(b'"response":', beside + b',"response":'))
    alone, masked = (through_transport(frames, "responses", True, s) for s in ([], [MaskDeltas]))
    assert b'"vendor_text"' in alone
    assert b'"vendor_usage":{"units":7}' in masked
    assert not leaks(masked.decode())


EARLY_COPIES = {
    "chat": {"audio": {"transcript": SAID}},
    "anthropic": {"type": "citations_delta", "citation": {"cited_text": SAID}},
    "responses": {"type": "response.audio.transcript.delta", "delta": SAID},
}


@each_mask
@pytest.mark.parametrize("protocol", EARLY_COPIES)
def test_a_copy_that_comes_before_its_text_waits_for_it(protocol, stage):
    early, frames = EARLY_COPIES[protocol], Answer(SAID, size=4).frames(protocol)
    if protocol == "anthropic":
        early = {"type": "content_block_delta", "index": 0, "delta": early}
    first_text = next(n for n, frame in enumerate(frames) if b"It i" in frame)
    frames.insert(first_text, sse(chunk(**early) if protocol == "chat" else early))
    assert_masked(frames, protocol, stage)
    assert through_transport(frames, protocol, True, [Observer]) == b"".join(frames)

"""Replies that the stages change are written back in the runtime's protocol."""

import json

import anyio
import httpx2
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

import tailrace
from tailrace import Text, Thinking, ToolCall
from tailrace.adapters.protocols.chat.encode import ChatEncoder
from tailrace.pipeline.events import Done
from tailrace.pipeline.messages import Opaque, Wire
from tailrace.testing import Answer, Raw
from tests.helpers import PROTOCOLS, chat_stream, chunk, cut, decoded, each_protocol, sse
from tests.transport.clients import (
    both_transports,
    calls_of,
    every_client,
    replaying,
    request_for,
    streamed_and_whole,
)
from tests.transport.sdks import URL, built_by_sdk
from tests.transport.takeover import MARK, meddling, relayed, substance

LEAK = (
    "<think>Look it up.</think>Wait."
    '<tool_call>{"name":"weather","arguments":{"city":"Oslo"}}</tool_call>'
)
OSLO = [("weather", {"city": "Oslo"})]


class Shout(tailrace.Processor):
    def push(self, event):
        is_text = isinstance(event, tailrace.TextDelta)
        return [replace(event, text=event.text.upper()) if is_text else event]


async def dotted(events):
    async for event in events:
        await anyio.sleep(0)
        is_text = isinstance(event, tailrace.TextDelta)
        yield replace(event, text=event.text.replace(" ", ".")) if is_text else event


async def unchanged(events):
    async for event in events:
        yield event


@tailrace.RequestStage
def briefly(request):
    return replace(request, messages=(*request.messages, tailrace.Message.user("Be brief.")))


@every_client
def test_tags_and_leaked_calls_come_out_in_their_own_fields(connect, serve, kind):
    client, provider = connect(kind), serve(LEAK)
    for protocol in PROTOCOLS:
        for stream in (True, False):
            message = client.ask(provider, protocol, stream).message(protocol)
            assert (message.thinking, message.text) == ("Look it up.", "Wait.")
            assert (calls_of(message), message.finish) == (OSLO, "tool_calls")
            assert message.usage.output_tokens
    assert set(client.kinds) >= {"think_tag_split", "call_recovered"}


@every_client
def test_a_users_own_stages_run(connect, serve, kind):
    provider = serve(Answer("two words", ToolCall("c", "weather", {"city": "Oslo"})))
    client = connect(kind, stages=[briefly, Shout, dotted])
    for protocol in PROTOCOLS:
        for stream in (True, False):
            result = client.ask(provider, protocol, stream)
            assert (result.message(protocol).text, result.error) == ("TWO.WORDS", None)
            assert calls_of(result.message(protocol)) == OSLO
            assert b"word" not in result.content
            assert b"Be brief." in provider.requests[-1].content


@both_transports
@each_protocol
def test_an_async_stage_that_changes_nothing_leaves_the_bytes(connect, serve, kind, protocol):
    answer = Answer(Thinking("Hm.", "sig"), "Hello there", ToolCall("c", "weather", {"days": 1}))
    frames = answer.frames(protocol, "m")  # Once, since they hold the time.
    result = connect(kind, stages=[unchanged]).ask(serve(Raw(frames)), protocol)
    assert result.content == b"".join(frames)


@both_transports
@each_protocol
def test_an_async_stage_can_end_a_reply_early(connect, serve, kind, protocol):
    async def first_delta(events):
        async for event in events:
            yield event
            if isinstance(event, tailrace.TextDelta):
                yield tailrace.TextEnd(event.index)
                yield Done("length")
                return

    provider = serve(Raw(Answer("one two three").frames(protocol)[:-2], end="hang"))
    message = connect(kind, stages=[first_delta]).ask(provider, protocol).message(protocol)
    assert (message.text, message.finish) == ("one ", "length")


@each_protocol
def test_an_sdk_reads_a_rewritten_stream(protocol):
    inner = replaying(b"".join(Answer("<think>Hm.</think>Hi.").frames(protocol)))
    assert built_by_sdk(protocol, tailrace.Transport(inner))[:2] == ("Hi.", "Hm.")


BLOCKS = st.tuples(
    st.lists(st.builds(Thinking, st.text("ab é", min_size=1), st.just("sig")), max_size=1),
    st.lists(st.builds(Text, st.text("ab é\n", min_size=1).map("x".__add__)), max_size=1),
    st.lists(st.sampled_from([{}, {"city": "Oslo"}]), max_size=2),
)


@pytest.mark.slow
@each_protocol
@given(BLOCKS, st.integers(0, 25), st.integers(1, 9))
def test_the_writers_can_take_over_anywhere(protocol, blocks, position, size):
    thoughts, texts, arguments = blocks
    calls = [ToolCall(f"call_{n}", "weather", given) for n, given in enumerate(arguments)]
    frames = Answer(*thoughts, *texts, *calls, size=size).frames(protocol)
    written, meant = relayed(frames, protocol, meddling(position))
    assert substance(decoded(written, protocol, defaults=False).message) == substance(meant)
    assert meant.text.replace(MARK, "") == "".join(text.text for text in texts)
    assert [call.arguments for call in meant.tool_calls] == arguments


@both_transports
@each_protocol
def test_a_reply_in_the_other_form_is_converted(connect, serve, kind, protocol):
    answer = Answer(Thinking("Hm.", "sig"), "Hi.", ToolCall("c", "weather", {"city": "Oslo"}))
    client = connect(kind)
    streamed = client.ask(serve(Raw.json(answer.body(protocol))), protocol, stream=True)
    whole = client.ask(serve(Raw(answer.frames(protocol))), protocol, stream=False)
    framing = "application/vnd.amazon.eventstream" if protocol == "bedrock" else "text/event-stream"
    assert streamed.headers["content-type"] == framing
    assert built_by_sdk(protocol, replaying(streamed.content))[:3] == ("Hi.", "Hm.", OSLO)
    assert whole.headers["content-type"] == "application/json"
    assert whole.json
    assert (whole.message(protocol).text, calls_of(whole.message(protocol))) == ("Hi.", OSLO)


@streamed_and_whole
def test_lifted_thinking_goes_in_the_chosen_field(connect, serve, stream):
    result = connect(reasoning_field="reasoning").ask(serve("<think>Hm</think>Hi"), stream=stream)
    assert b'"reasoning":"' in result.content
    assert b"reasoning_content" not in result.content


def test_a_rewritten_whole_reply_keeps_its_other_fields(connect, serve):
    body = Answer("<think>Hm</think>Hi").body("chat") | {"vendor": 1}
    body["choices"][0] |= {"logprobs": {"content": []}}
    body["choices"][0]["message"] |= {"annotations": [{"type": "url_citation"}]}
    body["choices"].append({"index": 1, "message": {"content": "Other"}})
    got = connect().ask(serve(Raw.json(body)), stream=False).json
    body["choices"][0]["message"] |= {"content": "Hi", "reasoning_content": "Hm"}
    assert got == body


def chat_message(*chunks, **options):
    transport = tailrace.Transport(replaying(sse(*chunks, "[DONE]")), **options)
    return built_by_sdk("chat", transport).everything["choices"][0]["message"]


def test_a_refusal_and_a_legacy_call_keep_their_fields_when_rewritten():
    refusal = chat_message(chunk(refusal="no"), chunk("stop"), stages=[Shout])
    assert refusal["refusal"] == "NO"
    call = {"name": "weather", "arguments": "{}"}
    chunks = chunk(content="a"), chunk(function_call=call), chunk("function_call")
    assert chat_message(*chunks, stages=[Shout])["function_call"] == call


@pytest.mark.parametrize("stages", [[], [meddling(1)]], ids=["forwarded", "rewritten"])
class TestChunksThatTheSdkWouldAddUpWrongly:
    def test_a_repeated_role(self, stages):
        chunks = [chunk(role="assistant", content=text) for text in "abc"]
        assert chat_message(*chunks, chunk("stop"), stages=stages)["role"] == "assistant"

    def test_citations_in_several_chunks(self, stages):
        chunks = [chunk(content="a", annotations=[{"url": url}]) for url in "xyz"]
        cited = chat_message(*chunks, chunk("stop"), stages=stages)["annotations"]
        assert [citation["url"] for citation in cited] == ["x", "y", "z"]

    def test_content_in_parts(self, stages):
        thought = {"type": "thinking", "thinking": [{"type": "text", "text": "Hm"}]}
        parts = chunk(content=[thought]), chunk(content=[{"type": "text", "text": "Hi"}])
        message = chat_message(*parts, chunk("stop"), stages=stages)
        assert (message["reasoning_content"].strip(MARK), message["content"]) == ("Hm", "Hi")

    def test_a_blank_type_on_a_calls_later_deltas(self, stages):
        first = {"index": 0, "id": "c", "function": {"name": "f", "arguments": "{"}}
        later = {"index": 0, "type": None, "function": {"arguments": "}"}}
        chunks = chunk(tool_calls=[first]), chunk(tool_calls=[later]), chunk("tool_calls")
        (call,) = chat_message(*chunks, stages=stages)["tool_calls"]
        assert (call["type"], call["function"]["arguments"]) == ("function", "{}")

    def test_usage_that_is_not_last_and_an_odd_last_object(self, stages):
        ending = chunk("stop") | {"object": "chat.completion.done", "usage": {"total_tokens": 3}}
        data = sse(chunk(content="a"), ending, chunk() | {"choices": None}, "[DONE]")
        written = relayed([data], "chat", *stages)[0]
        completion = built_by_sdk("chat", replaying(written)).everything
        assert completion["usage"] == {"total_tokens": 3}
        assert completion["choices"][0]["finish_reason"] == "stop"
        assert written.count(b"total_tokens") == 1


@streamed_and_whole
def test_empty_argument_text_becomes_an_object(connect, serve, stream):
    call = {"index": 0, "id": "c", "type": "function", "function": {"name": "now", "arguments": ""}}
    client = connect()
    result = client.ask(
        serve(Raw(chat_stream({"tool_calls": [call]}, finish="tool_calls"))), stream=stream
    )
    assert [call.raw for call in result.message().tool_calls] == ["{}"]
    assert client.kinds == ["call_arguments_mended"]


@pytest.mark.parametrize("stages", [[], [Shout]], ids=["forwarded", "rewritten"])
@pytest.mark.parametrize("line_end", [b"\n", b"\r\n"], ids=["lf", "crlf"])
@each_protocol
def test_how_the_reads_are_cut_does_not_matter(protocol, line_end, stages):
    answer = Answer(
        Thinking("Hm, hm, hm.", "sig"),
        "a < b, é\u2028 and so on",
        ToolCall("c", "weather", {"days": 1}),
    )
    line_end = b"\n" if protocol == "bedrock" else line_end  # Its frames have no lines.
    frames = [frame.replace(b"\n", line_end) for frame in answer.frames(protocol)]
    frames = [f.replace(b'{"content":"', b'{"role":"assistant","content":"') for f in frames]
    data, (path, body) = b"".join(frames), request_for(protocol, stream=True)

    def through(reads):
        inner = httpx2.MockTransport(lambda _: httpx2.Response(200, content=iter(reads)))
        with httpx2.Client(transport=tailrace.Transport(inner, stages=stages)) as http:
            return http.post(URL + path, json=body).content

    assert through(frames) == through([data]) == through(cut(data, seed=1, largest=300))


@pytest.mark.parametrize(
    "delta",
    [
        {"content": "a"},
        {"content": "type", "role": "assistant"},
        {"reasoning": "a", "reasoning_details": [{"type": "reasoning.text", "text": "a"}]},
        {"content": [{"type": "thinking", "thinking": [{"type": "text", "text": "a"}]}]},
    ],
    ids=["text", "role", "details", "parts"],
)
def test_frames_that_skip_the_tidying_need_none(delta, monkeypatch):
    frames = [sse(chunk(role="assistant")), *[sse(chunk(**delta))] * 9, sse(chunk("stop"))]
    quick = [relayed(reads, "chat")[0] for reads in (frames, [b"".join(frames)])]
    monkeypatch.setattr(ChatEncoder, "edit_mark", b"{")  # Every frame has it.
    assert quick == [relayed(frames, "chat")[0]] * 2


def test_a_limit_holds_when_frames_come_one_by_one(connect):
    frames = Answer("word" * 500).frames("chat")
    inner = httpx2.MockTransport(lambda _: httpx2.Response(200, content=iter(frames)))
    client = connect(inner=inner, limits=tailrace.Limits(message_bytes=2000))
    result = client.send(URL + "/v1/chat/completions", request_for("chat", stream=True)[1])
    assert isinstance(result.error, tailrace.LimitExceeded)
    assert 0 < len(result.message().text) < 1000


def test_tidying_is_reported_and_can_be_switched_off(connect, serve):
    reply = chat_stream({"role": "assistant", "content": "a"})
    client = connect()
    assert client.ask(serve(Raw(reply))).content.count(b'"role"') == 1
    assert client.kinds == ["wire_form"]
    assert connect(disable=["wire_form"]).ask(serve(Raw(reply))).content == reply


def test_a_rewritten_responses_stream_keeps_progress_and_citations():
    search = Opaque("web_search_call", Wire("responses", {"type": "web_search_call", "id": "ws"}))
    events = [
        json.loads(frame.partition(b"data: ")[2])
        for frame in Answer("<think>a</think>", search, "b").frames("responses")
    ]
    cited = {"type": "url_citation", "url": "u"}
    for position, event in reversed(list(enumerate(events))):
        kind = event["type"], event.get("output_index")
        if kind == ("response.output_item.added", 1):
            aside = {"type": "response.web_search_call.searching", "output_index": 1}
            events.insert(position + 1, aside)
        elif kind == ("response.output_text.delta", 2):
            aside = {"type": "response.output_text.annotation.added", "annotation": cited}
            events.insert(position + 1, aside | {"output_index": 2, "content_index": 0})
        elif kind == ("response.output_item.done", 2):
            event["item"]["content"][0]["annotations"] = [cited]
    written = relayed([sse(*events)], "responses", unchanged)[0]
    got = [json.loads(line[6:]) for line in written.splitlines() if line.startswith(b"data: ")]
    output = got[-1]["response"]["output"]
    asides = [e for e in got if "searching" in e["type"] or "annotation" in e["type"]]
    assert [output[e["output_index"]]["type"] for e in asides] == ["web_search_call", "message"]
    assert output[-1]["content"] == [{"type": "output_text", "text": "b", "annotations": [cited]}]
    assert [event["sequence_number"] for event in got] == list(range(len(got)))
    changed = relayed([sse(*events)], "responses", Shout)[0]
    assert (b"searching" in changed, b"url_citation" in changed) == (True, False)

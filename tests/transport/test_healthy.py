"""Healthy traffic is left alone, in both directions."""

import json
import threading

import httpx2
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tailrace
from tailrace import Text, Thinking, ToolCall
from tailrace.testing import Answer, Raw
from tests.helpers import PROTOCOLS, chat_stream, chunk, cut, each_protocol, sse
from tests.transport.clients import (
    both_transports,
    every_client,
    replaying,
    request_for,
    streamed_and_whole,
)
from tests.transport.sdks import URL, built_by_sdk
from tests.transport.takeover import relayed

ANSWER = Answer(
    Thinking("Is 1 < 2?", "sig"),
    Text("Yes: a <b> [c] `d` <tool is not markup. Olé 🌤"),
    ToolCall("call_1", "weather", {"city": "Oslo"}),
)
VERTEX = "/v1/projects/p/locations/global"


def body_of(answer, protocol, stream):
    if stream:
        return b"".join(answer.frames(protocol))
    return json.dumps(answer.body(protocol) | {"vendor": {"x": 1.50}}, indent=3).encode()


@every_client
def test_requests_and_replies_pass_byte_for_byte(connect, serve, kind):
    client, provider = connect(kind), serve("unused")
    for protocol in PROTOCOLS:
        for stream in (True, False):
            path, body = request_for(protocol, stream)
            content = json.dumps(body | {"vendor_option": "é"}, indent=2).encode()
            reply = body_of(ANSWER, protocol, stream)
            provider.replies = [Raw(list(cut(reply, 1, 200)), headers={"x-request-id": "r1"})]
            result = client.send(provider.url + path, content, headers={"x-mine": "kept"})
            assert (result.status, result.content, result.error) == (200, reply, None)
            assert result.headers["x-request-id"] == "r1"
            sent = provider.requests[-1]
            assert (sent.path, sent.content, sent.headers["x-mine"]) == (path, content, "kept")
    assert client.notices == []
    assert provider.connections < len(provider.requests)


@each_protocol
@given(st.text("ab <>/[]`\n{think_", max_size=30), st.integers(1, 6), st.integers(0, 9))
def test_text_that_only_looks_like_markup_is_not_rewritten(protocol, text, size, seed):
    reply = b"".join(Answer("So " + text, size=size).frames(protocol))
    path, body = request_for(protocol, stream=True)
    inner = httpx2.MockTransport(lambda _: httpx2.Response(200, content=cut(reply, seed)))
    with httpx2.Client(transport=tailrace.Transport(inner)) as http:
        assert http.post(URL + path, json=body).content == reply


@both_transports
@streamed_and_whole
@pytest.mark.parametrize(
    ("protocol", "streamed_path", "whole_path"),
    [
        ("anthropic", "/publishers/anthropic/models/m@1:streamRawPredict", ":rawPredict"),
        ("gemini", "/publishers/google/models/m:streamGenerateContent?alt=sse", ":generateContent"),
        ("chat", "/publishers/mistralai/models/m:streamRawPredict", ":rawPredict"),
        ("chat", "/endpoints/openapi/chat/completions", ""),
    ],
)
def test_vertex_urls_are_read(connect, serve, kind, stream, protocol, streamed_path, whole_path):
    provider = serve("<think>Hm.</think>Hi.")
    path = streamed_path if stream else streamed_path.partition(":")[0] + whole_path
    body = request_for(protocol, stream)[1]
    if protocol == "anthropic":
        del body["model"]
    message = connect(kind).send(provider.url + VERTEX + path, body).message(protocol)
    assert (message.thinking, message.text) == ("Hm.", "Hi.")


@every_client
def test_other_paths_and_unreadable_requests_pass_untouched(connect, serve, kind):
    reply = chat_stream("<think>x</think>y")
    client, provider = connect(kind), serve(Raw(reply, status=503))
    for method, path, content in [
        ("GET", "/v1/chat/completions", None),
        ("POST", "/v1/embeddings", b'{"input": "x"}'),
        ("POST", "/v1/messages/count_tokens", b'{"messages": []}'),
        ("POST", "/v1beta/models/m:streamGenerateContent", b'{"contents": []}'),
        ("POST", "/v1/chat/completions", b"\x1f\x8b not JSON"),
        ("POST", "/v1/chat/completions", b"[1]"),
        ("POST", "/v1/chat/completions", b'{"messages": 7}'),
        ("POST", "/v1/messages", b'{"messages": [null]}'),
        ("POST", "/v1/responses", b"[" * 5000),
    ]:
        result = client.send(
            provider.url + path, content, method, headers={"x-tailrace-scope": "a"}
        )
        assert (result.status, result.content) == (503, reply)
        (sent,) = provider.requests
        assert (sent.method, sent.path, sent.content) == (method, path, content or b"")
        assert "x-tailrace-scope" not in sent.headers
        provider.requests.clear()


@every_client
def test_text_is_not_delayed(connect, serve, kind):
    seen = threading.Event()
    provider = serve(Raw([sse(chunk(content="Hello")), seen, sse(chunk("stop"), "[DONE]")]))
    early = []

    def on_chunk(received):
        early.append(received)
        seen.set()

    assert connect(kind).ask(provider, on_chunk=on_chunk).message().text == "Hello"
    assert early[0] == sse(chunk(content="Hello"))


def two_choices():
    def piece(index, text, finish=None):
        logprobs = {"content": [{"token": text, "logprob": -1.0, "top_logprobs": []}]}
        choice = {"index": index, "delta": {"content": text}, "logprobs": logprobs}
        return {**chunk(), "choices": [choice | {"finish_reason": finish}], "citations": ["u"]}

    opening = [{"index": n, "delta": {"role": "assistant"}} for n in (0, 1)]
    usage = {**chunk(), "choices": [], "usage": {"completion_tokens": 4}}
    pieces = (
        piece(0, "a"),
        piece(1, "b"),
        piece(0, "c", "stop"),
        piece(1, "d"),
        piece(1, "e", "length"),
    )
    return sse({**chunk(), "choices": opening, "citations": ["u"]}, *pieces, usage, "[DONE]")


def test_several_choices_logprobs_and_extras_survive():
    through = built_by_sdk("chat", tailrace.Transport(replaying(two_choices())))
    assert through == built_by_sdk("chat", replaying(two_choices()))
    assert [choice["message"]["content"] for choice in through.everything["choices"]] == [
        "ac",
        "bde",
    ]


def test_comments_line_ends_and_trailers_are_kept():
    reply = b": wait\n\n" + b"".join(Answer("Hi").frames("responses")) + b"data: [DONE]\n\n"
    for form in (reply, reply.replace(b"\n", b"\r\n")):
        assert relayed([form], "responses")[0] == form


def test_characters_that_line_splitters_cut_at_are_escaped():
    written, message = relayed(Answer("a\u2028b\x85c").frames("chat"), "chat")
    assert written.isascii()
    assert built_by_sdk("chat", replaying(written)).text == message.text == "a\u2028b\x85c"

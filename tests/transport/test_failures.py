"""Cut streams, cut calls, HTTP errors and retries."""

import pickle
import socket
import threading

import anthropic
import httpx2
import openai
import pytest

import tailrace
from tailrace import ToolCall
from tailrace.testing import Answer, Raw
from tests.helpers import FAST_RETRY, PROTOCOLS, chat_stream, chunk, each_protocol, reported, sse
from tests.transport.clients import (
    both_transports,
    calls_of,
    every_client,
    replaying,
    streamed_and_whole,
)
from tests.transport.sdks import built_by_sdk

CUT_CALL = ToolCall("c2", "weather", raw='{"city": "Osl', complete=False)
WHOLE_CALL = ToolCall("c1", "weather", {"city": "Rome"})
QUESTION = [{"role": "user", "content": "Hi"}]
SPELLS_ARGUMENTS = pytest.mark.parametrize("protocol", ["chat", "responses", "anthropic"])


@every_client
@pytest.mark.parametrize("end", ["cut", "finish"])
def test_a_cut_stream_raises_after_what_did_arrive(connect, serve, kind, end):
    client, provider = connect(kind), serve("unused")
    for protocol in PROTOCOLS:
        frames = Answer("one two three four five six").frames(protocol)
        provider.replies = [Raw(frames[:5], end=end)]
        result = client.ask(provider, protocol)
        assert isinstance(result.error, tailrace.TruncatedStream)
        assert isinstance(result.error, kind.library.RemoteProtocolError)
        assert result.message(protocol).text == result.error.partial.text != ""
    assert len(provider.requests) == len(PROTOCOLS)
    assert type(pickle.loads(pickle.dumps(result.error))) is tailrace.TruncatedStream


@each_protocol
def test_an_sdk_raises_its_own_error_for_one_inside_the_stream(protocol):
    error = reported(protocol, "It broke.", "invalid", code=400)
    frames = Answer("one two three four five six").frames(protocol)[:5]
    with pytest.raises(Exception, match="It broke") as raised:
        built_by_sdk(protocol, tailrace.Transport(replaying(b"".join(frames) + error)))
    assert not isinstance(raised.value, tailrace.Error)


@both_transports
@SPELLS_ARGUMENTS
def test_a_call_cut_with_the_connection_never_arrives(connect, serve, kind, protocol):
    frames = Answer("Hi", ToolCall("c", "weather", {"city": "x" * 60})).frames(protocol)
    result = connect(kind).ask(serve(Raw(frames[:-8], end="cut")), protocol)
    assert isinstance(result.error, tailrace.TruncatedStream)
    assert b"weather" not in result.content


@both_transports
def test_with_stream_calls_arguments_come_early_and_a_cut_call_raises(connect, serve, kind):
    seen = threading.Event()
    frames = Answer(CUT_CALL, finish="length").frames("chat")

    def on_chunk(received):
        if b"weather" in received:
            seen.set()

    provider = serve(Raw([*frames[:2], seen, *frames[2:]]))
    result = connect(kind, stream_calls=True).ask(provider, on_chunk=on_chunk, timeout=10)
    assert isinstance(result.error, tailrace.TruncatedStream)
    assert "arguments were cut" in str(result.error)
    assert b'"length"' not in result.content


@both_transports
def test_with_stream_calls_garbled_arguments_raise(connect, serve, kind):
    twice_encoded = ToolCall("c", "weather", {}, raw='"{\\"city\\": \\"Oslo\\"}"')
    provider = serve(Answer(twice_encoded))
    assert calls_of(connect(kind).ask(provider).message()) == [("weather", {"city": "Oslo"})]
    error = connect(kind, stream_calls=True).ask(provider).error
    assert isinstance(error, tailrace.MalformedStream)


@each_protocol
def test_with_stream_calls_a_healthy_call_passes_byte_for_byte(connect, serve, protocol):
    frames = Answer("Hi", WHOLE_CALL).frames(protocol, "m")  # Once, since they hold the time.
    result = connect(stream_calls=True).ask(serve(Raw(frames)), protocol)
    assert result.content == b"".join(frames)


@every_client
@streamed_and_whole
def test_an_http_error_arrives_as_it_was(connect, serve, kind, stream):
    headers = {"content-type": "text/html", "x-request-id": "r1", "x-name": "Zoë", "location": "/x"}
    client = connect(kind)
    provider = serve("unused")
    for status in (307, 400, 401, 404):
        provider.replies = [Raw(b"<h1>No</h1>", status=status, headers=headers)]
        result = client.ask(provider, stream=stream)
        assert (result.status, result.content) == (status, b"<h1>No</h1>")
        assert {name: result.headers[name] for name in headers} == headers
        assert "x-should-retry" not in result.headers
    assert len(provider.requests) == 4


@both_transports
@streamed_and_whole
def test_faults_before_any_output_are_retried_unseen(connect, serve, kind, stream):
    opening = Raw(sse(chunk(role="assistant")), end="cut")
    provider, client = serve(Raw.error(503), opening, "Hi"), connect(kind)
    result = client.ask(provider, stream=stream)
    assert result.message().text == "Hi"
    assert result.content.count(b"assistant") == 1
    assert client.kinds == ["retrying"] * 2


@both_transports
def test_a_whole_reply_is_retried_however_far_it_had_come(connect, serve, kind):
    provider = serve(Raw(chat_stream("Hel", "lo")[:-200], end="cut"), Raw(b'{"choices": ['), "Hi")
    assert connect(kind).ask(provider, stream=False).message().text == "Hi"


@both_transports
@pytest.mark.parametrize(
    ("reply", "said"),
    [
        (Raw.json({"error": {"message": "No such model.", "code": "nope"}}), "No such model."),
        (Raw(b"<html>Log in</html>"), "neither an event stream nor JSON"),
    ],
)
def test_a_failed_whole_reply_is_not_a_200(connect, serve, kind, reply, said):
    result = connect(kind).ask(serve(reply), stream=False)
    assert (result.status, result.headers["x-should-retry"]) == (502, "false")
    assert said in result.json["error"]["message"]


def ask_openai(provider, transport):
    http = httpx2.Client(transport=transport)
    with openai.OpenAI(api_key="k", base_url=provider.base_url(), http_client=http) as client:
        client.chat.completions.create(model="m", messages=QUESTION)


def ask_anthropic(provider, transport):
    http = httpx2.Client(transport=transport)
    with anthropic.Anthropic(api_key="k", base_url=provider.url, http_client=http) as client:
        client.messages.create(model="m", max_tokens=9, messages=QUESTION)


@pytest.mark.parametrize(("ask", "sdk"), [(ask_openai, openai), (ask_anthropic, anthropic)])
def test_an_sdks_retries_add_to_ours(serve, ask, sdk):
    provider = serve(Raw.error(500, "Down.", headers={"retry-after-ms": "1"}))
    with pytest.raises(sdk.InternalServerError, match="Down"):
        ask(provider, tailrace.Transport(stages=[FAST_RETRY]))
    assert len(provider.requests) == 3 + 2


@pytest.mark.parametrize("failure", [Raw.error(503), Raw(b'{"choices": [')], ids=["503", "cut"])
def test_an_sdks_own_budget_is_not_lowered(serve, monkeypatch, failure):
    monkeypatch.setattr(openai.OpenAI, "_calculate_retry_timeout", lambda *_, **__: 0)
    provider = serve(*[failure] * 4, "Hi")
    ask_openai(provider, tailrace.Transport(stages=[FAST_RETRY]))
    assert len(provider.requests) == 5


def test_an_sdks_retries_after_hang_ups_add_to_ours(serve, monkeypatch):
    monkeypatch.setattr(openai.OpenAI, "_calculate_retry_timeout", lambda *_, **__: 0)
    provider = serve(Raw(status=None, end="cut"))
    with pytest.raises(openai.APIConnectionError):
        ask_openai(provider, tailrace.Transport(stages=[FAST_RETRY]))
    assert len(provider.requests) == 3 + 2


def test_with_our_retries_off_the_sdks_are_left(serve):
    provider = serve(Raw.error(500, headers={"retry-after-ms": "1"}))
    with pytest.raises(openai.InternalServerError):
        ask_openai(provider, tailrace.Transport(disable=["retry"]))
    assert len(provider.requests) == 3


@both_transports
@pytest.mark.parametrize("failure", [Raw.error(503), Raw(end="cut")], ids=["refused", "cut"])
def test_a_runtimes_own_retry_loop_adds_to_ours(connect, serve, kind, failure):
    client, provider = connect(kind), serve(failure)
    for _ in range(3):
        client.ask(provider)
    assert len(provider.requests) == 3 + 1 + 1
    provider.replies = ["Hi", failure, "Hi"]
    assert [client.ask(provider).message().text for _ in range(2)] == ["Hi", "Hi"]


@every_client
def test_a_refused_connection_is_the_librarys_own_error(connect, kind):
    with socket.socket() as unlistening:
        unlistening.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unlistening.getsockname()[1]}/v1/chat/completions"
        error = connect(kind).send(url, {"messages": QUESTION}).error
    assert isinstance(error, kind.library.ConnectError)
    assert isinstance(error, tailrace.ConnectionFailed)

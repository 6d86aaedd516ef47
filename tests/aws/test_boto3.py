"""The pipeline inside a boto3 client."""

import io
import json
import ssl
import struct
from urllib.parse import urlsplit
from zlib import crc32

import boto3
import botocore.session
import pytest
import trustme
from botocore import exceptions as boto
from botocore.awsrequest import AWSResponse
from botocore.config import Config
from botocore.stub import Stubber

import tailrace
from tailrace.testing import Answer, Raw
from tests.bedrock import wire
from tests.helpers import SHARED

from .logins import ARN, DENIED, MODEL, Notices, checking, refusal, secret_of, signer_of

ASK = {"role": "user", "content": [{"text": "Hi?"}]}
USE = {"toolUse": {"toolUseId": "a", "name": "f", "input": {}}}
TOOLS = {"tools": [{"toolSpec": {"name": "f", "inputSchema": {"json": {"type": "object"}}}}]}
BROKEN = {"messages": [ASK, {"role": "assistant", "content": [USE]}, ASK], "toolConfig": TOOLS}
CLAUDE = {"anthropic_version": "bedrock-2023-05-31", "max_tokens": 9}
CLAUDE["messages"] = [{"role": "user", "content": "Hi?"}]
THROTTLED = refusal(429, "ThrottlingException", "Too many requests")
FRAMES = Answer("Hello there.").frames("bedrock")
FAST = [tailrace.Retry(backoff=0)]


def plain(url, **options):
    session = botocore.session.Session()
    keys = {"aws_access_key_id": "KEY", "aws_secret_access_key": secret_of("KEY")}
    return session.create_client("bedrock-runtime", endpoint_url=url, **keys, **options)


def wrapped(provider, config=None, **options):
    return tailrace.wrap_boto3(plain(provider.url, config=config), **options)


def converse(client, model=MODEL, **fields):
    return client.converse(modelId=model, **{"messages": [ASK]} | fields)["output"]


def converse_stream(client, model=MODEL, **fields):
    return list(client.converse_stream(modelId=model, **{"messages": [ASK]} | fields)["stream"])


def invoke(client, model=MODEL):
    return client.invoke_model(modelId=model, body=io.BytesIO(json.dumps(CLAUDE).encode()))[
        "body"
    ].read()


def invoke_stream(client, model=MODEL):
    return list(
        client.invoke_model_with_response_stream(modelId=model, body=json.dumps(CLAUDE))["body"]
    )


every_operation = pytest.mark.parametrize(
    "call", [converse, converse_stream, invoke, invoke_stream]
)


@every_operation
@pytest.mark.parametrize("model", [MODEL, ARN])
def test_a_healthy_call_is_as_it_would_be_without(serve, call, model):
    provider, notices = serve(checking("Hello there.")), Notices()
    client = wrapped(provider, on_notice=notices)
    assert call(plain(provider.url), model) == call(client, model) == call(client, model)
    theirs, ours, _ = provider.requests
    assert (ours.path, ours.content, notices) == (theirs.path, theirs.content, [])
    assert ours.headers.keys() == theirs.headers.keys()
    assert provider.connections == 2


@pytest.mark.parametrize("call", [converse, converse_stream])
def test_the_request_and_the_reply_are_mended(serve, call):
    provider = serve(checking("<think>Hm.</think>Hi."))
    reply = str(call(wrapped(provider), "qwen.qwen3-32b-v1:0", **BROKEN))
    assert b"toolResult" in provider.requests[0].content
    assert "reasoningContent" in reply and "<think>" not in reply


@every_operation
def test_a_failure_before_any_output_is_retried(serve, call):
    provider = serve(THROTTLED, Raw(status=None), checking("Hi."))
    client = wrapped(provider, Config(retries={"total_max_attempts": 1}), stages=FAST)
    assert call(client) == call(plain(provider.url))


@pytest.mark.parametrize(
    ("retries", "options", "attempts"),
    [
        ({"mode": "legacy"}, {}, 5),
        ({"mode": "standard"}, {}, 3),
        ({"mode": "standard", "total_max_attempts": 7}, {}, 7),
        ({"mode": "legacy"}, {"stages": [tailrace.Retry(1)]}, 2),
        ({"mode": "legacy"}, {"disable": ["retry"]}, 5),
    ],
)
def test_retries_do_not_multiply(serve, monkeypatch, retries, options, attempts):
    monkeypatch.setattr("time.sleep", lambda _: None)
    provider = serve(THROTTLED)
    client = wrapped(provider, Config(retries=retries), **options)
    with pytest.raises(client.exceptions.ThrottlingException):
        converse_stream(client)
    assert len(provider.requests) == attempts


@every_operation
def test_a_refusal_is_botocores_own_error(serve, call):
    provider, raised = serve(DENIED), []
    for client in (plain(provider.url), wrapped(provider)):
        with pytest.raises(client.exceptions.AccessDeniedException) as caught:
            call(client)
        raised.append((str(caught.value), caught.value.response["Error"]))
    assert raised[0] == raised[1]


@pytest.mark.parametrize(
    ("reply", "kind"),
    [
        (Raw(status=None), boto.ConnectionClosedError),
        (Raw(status=None, end="hang"), boto.ReadTimeoutError),
    ],
)
def test_no_response_is_botocores_own_error(serve, reply, kind):
    with pytest.raises(kind):
        converse(wrapped(serve(reply), Config(read_timeout=0.05), stages=FAST))


def test_an_exception_frame_is_retried_before_output_and_botocores_error_after(serve):
    headers = (
        b"\x0f:exception-type\x07\x00\x13throttlingException\x0d:message-type\x07\x00\x09exception"
    )
    frame = struct.pack(">II", 32 + len(headers), len(headers))
    frame += crc32(frame).to_bytes(4) + headers + b'{"message":"no"}'
    frame += crc32(frame).to_bytes(4)
    provider = serve(Raw([FRAMES[0], frame]), Raw([*FRAMES[:3], frame]))
    with pytest.raises(boto.EventStreamError, match="throttlingException"):
        converse_stream(wrapped(provider, stages=FAST))
    assert len(provider.requests) == 2


def test_a_cut_stream_raises_where_botocore_would_end_silently(serve):
    provider = serve(Raw([*FRAMES[:3], FRAMES[3][:20]]))
    assert len(converse_stream(plain(provider.url))) == 3
    with pytest.raises(boto.ResponseStreamingError) as raised:
        converse_stream(wrapped(provider))
    assert isinstance(raised.value, tailrace.TruncatedStream) and len(provider.requests) == 2


@pytest.mark.parametrize(
    ("reply", "deadline"),
    [(Raw(FRAMES[:3], end="hang"), "stall"), (Raw(status=None, end="hang"), "first_event")],
)
def test_deadlines_are_kept(serve, reply, deadline):
    client = wrapped(serve(reply), timeouts=tailrace.Timeouts(**{deadline: 0.05}))
    with pytest.raises(tailrace.StreamTimeout, match=deadline) as raised:
        converse_stream(client)
    assert isinstance(raised.value, boto.ReadTimeoutError)


def test_closing_a_stream_ends_its_turn(serve):
    class Note(tailrace.Stage):
        def on_end(self, turn, outcome):
            ends.append(outcome.status)

    ends, client = [], wrapped(serve(Raw(FRAMES[:3], end="hang")), stages=[Note()])
    stream = client.converse_stream(modelId=MODEL, messages=[ASK])["stream"]
    next(iter(stream))
    stream.close()
    assert ends == ["closed"]


def test_the_clients_tls_and_proxy_settings_are_used(serve, tmp_path):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(bundle := str(tmp_path / "ca.pem"))
    secure, proxy = serve("Hi.", tls=tls), serve("Hi.")
    assert converse(tailrace.wrap_boto3(plain(secure.url, verify=bundle)))
    assert converse(wrapped(target := serve("No."), Config(proxies={"http": proxy.url})))
    assert urlsplit(proxy.requests[0].path).port == urlsplit(target.url).port


def test_other_hooks_work_as_before(serve):
    def set_key(request, **_):
        request.headers["Authorization"] = "Bearer key"

    def answer(request, **_):
        response = AWSResponse(request.url, 200, {}, None)
        response._content = json.dumps(Answer("Stub.").body("bedrock")).encode()
        return response

    provider = serve("Hi.")
    client = wrapped(provider, Config(signature_version=botocore.UNSIGNED))
    client.meta.events.register("before-send.bedrock-runtime.*", set_key)
    converse(client, **BROKEN)
    with Stubber(client) as stubber, pytest.raises(boto.ClientError, match="Stubbed"):
        stubber.add_client_error("converse", "Stubbed")
        converse(client)
    client.meta.events.register("before-send", answer)
    assert "Stub." in str(converse(client))
    assert [request.headers["authorization"] for request in provider.requests] == ["Bearer key"]


def test_the_client_keeps_its_keys_unless_it_is_given_others(serve, home):
    home.paste(default="KEY")
    provider = serve("Hi.")
    client = tailrace.wrap_boto3(
        boto3.Session().client("bedrock-runtime", endpoint_url=provider.url)
    )
    home.paste(default="GIVEN")
    converse(client, **BROKEN)
    converse(tailrace.wrap_boto3(client, credentials=tailrace.AwsCredentials()))
    converse(tailrace.wrap_boto3(client, credentials=lambda: "short-term"))
    assert [signer_of(request) for request in provider.requests] == ["KEY", "GIVEN", None]
    assert provider.requests[2].headers["authorization"] == "Bearer short-term"


def test_dropped_reasoning_is_put_back(serve):
    thought = tailrace.Thinking("Hm.", signature="sig")
    provider = serve(Answer(thought, tailrace.ToolCall("a", "f", "{}")), "Hi.")
    client, thinking = wrapped(provider), {"thinking": {"type": "enabled", "budget_tokens": 1024}}
    result = {
        "role": "user",
        "content": [{"toolResult": {"toolUseId": "a", "content": [{"text": "1"}]}}],
    }
    for messages in ([ASK], [*BROKEN["messages"][:2], result]):
        converse_stream(
            client, messages=messages, toolConfig=TOOLS, additionalModelRequestFields=thinking
        )
    assert b"Hm." in provider.requests[1].content


def test_a_stages_refusal_is_raised_as_it_is_and_nothing_is_sent(serve):
    def guard(request):
        raise tailrace.InvalidRequest("not this")

    provider = serve("Hi.")
    client = wrapped(provider, stages=[tailrace.RequestStage(guard)])
    with pytest.raises(tailrace.InvalidRequest, match="not this"):
        converse_stream(client)
    with pytest.raises(tailrace.InvalidRequest, match="cannot read it"):
        client.invoke_model(modelId="meta.llama3", body='{"prompt": "Hi?"}')
    assert provider.requests == []


def test_another_makers_body_goes_as_it_came_with_a_notice(serve):
    provider, notices = serve(Raw(b'{"generation": "Hi."}')), Notices()
    reply = wrapped(provider, on_notice=notices).invoke_model(modelId="m", body='{"prompt": "Hi?"}')
    assert (reply["body"].read(), notices.kinds) == (b'{"generation": "Hi."}', ["request_unread"])
    assert (signer_of(provider.requests[0]), provider.requests[0].json) == (
        "KEY",
        {"prompt": "Hi?"},
    )


def test_only_a_bedrock_client_is_taken():
    with pytest.raises(tailrace.InvalidRequest, match="bedrock-runtime"):
        tailrace.wrap_boto3(boto3.Session())


def test_the_quick_reader_gives_botocores_own_events(serve):
    odd = wire.converse(
        wire.delta(text='"\ud83d\ude00\n'),
        wire.delta(text=""),
        wire.event("contentBlockDelta", delta={"text": "no index"}),
        wire.event("contentBlockDelta", delta={"text": "a"}, contentBlockIndex=0, later=1),
        wire.delta(1, later={"text": "a"}),
        wire.delta(2, reasoningContent={"redactedContent": "YQ=="}),
        wire.event("later"),
    )
    recorded = [path.read_bytes() for path in SHARED.glob("recordings/bedrock/*.eventstream")]
    bodies = [wire.RICH, wire.SERVER_TOOL, odd, *recorded]
    provider = serve(*(wire.served(body) for body in bodies for _ in "ab"))
    theirs, ours = plain(provider.url), wrapped(provider, defaults=False)
    for _ in bodies:
        stream = ours.converse_stream(modelId=MODEL, messages=[ASK])["stream"]
        assert [next(iter(stream)), *stream] == converse_stream(theirs)


def test_a_malformed_reply_keeps_its_usage(serve):
    provider = serve(wire.served(wire.converse(wire.delta(text="a"), reason="malformed_tool_use")))
    *_, stop, metadata = converse_stream(wrapped(provider))
    assert stop == {"messageStop": {"stopReason": "malformed_tool_use"}}
    assert metadata["metadata"]["usage"]["totalTokens"] == 5


@pytest.mark.parametrize(
    "failure",
    [
        refusal(400, "ThrottlingException", "Rate exceeded"),
        refusal(424, "ModelErrorException", "An unexpected error. Try your request again."),
        refusal(424, "ModelErrorException", "Model produced invalid sequence as part of ToolUse."),
    ],
)
def test_a_passing_failure_is_retried_whatever_its_status(serve, failure):
    assert "Hi." in str(converse(wrapped(serve(failure, "Hi."), stages=FAST)))

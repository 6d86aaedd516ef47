"""Bedrock's paths through a transport: Converse, InvokeModel and the compatible ones."""

import base64
import json

import anthropic
import httpx2
import pytest

import tailrace
from tailrace import Thinking, ToolCall
from tailrace.testing import Answer
from tests.bedrock.wire import (
    ARN,
    CLAUDE,
    RICH,
    SERVER_TOOL,
    chunk,
    event,
    read_by_botocore,
    served,
)
from tests.helpers import FAST_RETRY, decoded, path_of, request_body, shared_files
from tests.transport.takeover import MARK, meddling, substance, turning_points

ANSWER = Answer(Thinking("Hm.", "c2ln"), "One two three.", ToolCall("c", "weather", {"days": 1}))
FRAMES = ANSWER.frames("bedrock-invoke")
QUESTION = {"max_tokens": 9, "messages": [{"role": "user", "content": "Hi"}]}
CLAUDES_BODY = {**QUESTION, "anthropic_version": "bedrock-2023-05-31"}
INVOKE = "/model/m/invoke-with-response-stream"


def sdk(provider, **options):
    transport = tailrace.AsyncTransport(stages=[FAST_RETRY], **options)
    return anthropic.AsyncAnthropicBedrock(
        aws_access_key="id",
        aws_secret_key="secret",
        aws_region="us-east-1",
        base_url=provider.url,
        max_retries=0,
        http_client=httpx2.AsyncClient(transport=transport),
    )


async def streamed(provider, model=CLAUDE, **options):
    async with (
        sdk(provider, **options) as client,
        client.messages.stream(model=model, **QUESTION) as stream,
    ):
        return await stream.get_final_message()


@pytest.mark.parametrize("model", [CLAUDE, ARN])
async def test_the_stages_run_under_anthropics_client(serve, model):
    provider = serve("<think>Hm.</think>Hi.")
    async with sdk(provider) as client:
        whole = await client.messages.create(model=model, **QUESTION)
    for message in (whole, await streamed(provider, model)):
        assert [block.type for block in message.content] == ["thinking", "text"]


@pytest.mark.parametrize("rest", [b"", FRAMES[7][:20]], ids=["between frames", "inside one"])
async def test_a_cut_stream_is_no_success(serve, rest):
    with pytest.raises(anthropic.APIConnectionError, match="the stream ended"):
        await streamed(serve(served([*FRAMES[:7], rest])))


async def test_an_exception_is_retried_before_content_and_is_the_sdks_own_after(serve):
    throttled = event("throttlingException", "exception", message="Slow down.")
    assert (await streamed(serve(served([FRAMES[0], throttled]), "Hi."))).content[0].text == "Hi."
    with pytest.raises(anthropic.APIStatusError, match=r"Slow down.*throttlingException"):
        await streamed(serve(served([*FRAMES[:7], throttled]), "Hi."))


def through(reads, path, body, **options):
    inner = httpx2.MockTransport(lambda _: httpx2.Response(200, content=iter(reads)))
    with httpx2.Client(transport=tailrace.Transport(inner, store=None, **options)) as client:
        return client.post(f"http://127.0.0.1:9{path}", json=body).content


def assert_survives_a_takeover(data, form):
    path, body = (
        (path_of(form), request_body(form)) if form == "bedrock" else (INVOKE, CLAUDES_BODY)
    )
    assert through([data], path, body) == data
    given = decoded(data, form)
    for position in turning_points(given.events):
        content = through([data], path, body, stages=[meddling(position)])
        assert read_by_botocore(content)
        got, expected = substance(decoded(content, form).message), substance(given.message)
        for key in ("text", "thinking"):
            got[key] = got[key].replace(MARK, "")
        if MARK in repr(decoded(content, form).message):  # Copies of changed text are left out.
            for key in ("citations", "details", "signatures"):
                del got[key], expected[key]
        assert got == expected, position


@pytest.mark.parametrize(
    ("data", "form"),
    [(RICH, "bedrock"), (SERVER_TOOL, "bedrock"), (b"".join(FRAMES), "bedrock-invoke")],
    ids=["rich", "server tool", "invoke"],
)
def test_a_stream_passes_as_it_came_and_can_be_taken_over_anywhere(data, form):
    assert_survives_a_takeover(data, form)


@pytest.mark.slow
@pytest.mark.parametrize("path", shared_files("recordings/bedrock*/*.eventstream"))
def test_so_can_a_recording(path):
    assert_survives_a_takeover(path.read_bytes(), path.parent.name)


def test_bedrocks_metrics_survive_a_rewrite():
    frames = Answer("<think>Hm.</think>Hi.").frames("bedrock-invoke")
    last = chunk({"type": "message_stop", "amazon-bedrock-invocationMetrics": {"tokens": 3}})
    content = through([*frames[:-1], last], INVOKE, CLAUDES_BODY)
    assert b"invocationMetrics" in base64.b64decode(read_by_botocore(content)[-1][1]["bytes"])


def test_reasoning_is_not_restored_for_a_model_that_refuses_it(serve):
    provider, notices = serve(Answer(Thinking("Hm."), "Hi.")), []
    url, first = f"{provider.url}/model/us.deepseek.r1-v1:0/converse", request_body("bedrock")
    said = {"role": "assistant", "content": [{"text": "Hi."}]}
    second = {"messages": [*first["messages"], said, *first["messages"]]}
    with httpx2.Client(transport=tailrace.Transport(on_notice=notices.append)) as client:
        for body in (first, second):
            client.post(url, json=body)
    assert (provider.requests[1].json, notices) == (second, [])


def test_another_makers_own_body_goes_unread_and_says_so():
    notices, reply = [], b'{"output": 1}'
    body = request_body("bedrock")
    assert (
        through([reply], "/model/amazon.nova-pro-v1:0/invoke", body, on_notice=notices.append)
        == reply
    )
    assert [notice.kind for notice in notices] == ["request_unread"]


@pytest.mark.parametrize(
    ("path", "protocol"),
    [
        ("/openai/v1/chat/completions", "chat"),
        ("/openai/v1/responses", "responses"),
        ("/anthropic/v1/messages", "anthropic"),
    ],
)
def test_the_compatible_paths_are_read(path, protocol):
    reply = json.dumps(Answer("<think>Hm.</think>Hi.").body(protocol)).encode()
    content = through([reply], path, request_body(protocol, stream=False))
    assert decoded(content, protocol, defaults=False).message.thinking == "Hm."


@pytest.mark.parametrize("place", [0, 2, 3, -2, -1])
def test_a_guardrail_on_invoke_finishes_as_a_filter(place):
    frames = read_by_botocore(b"".join(Answer("One two three.").frames("bedrock-invoke")))
    events = [json.loads(base64.b64decode(payload["bytes"])) for _, payload in frames]
    events = [event | {"amazon-bedrock-guardrailAction": "NONE"} for event in events]
    assert decoded(b"".join(map(chunk, events)), "bedrock-invoke").message.finish == "stop"
    added = {"amazon-bedrock-guardrailAction": "INTERVENED", "amazon-bedrock-trace": {"a": 1}}
    events[place] |= added
    message = decoded(b"".join(map(chunk, events)), "bedrock-invoke").message
    assert (message.finish, message.raw_finish) == ("content_filter", "end_turn")
    assert added.items() <= message.details.items()


async def test_a_rewritten_stream_keeps_claudes_stop_reason_under_a_guardrail(serve):
    frames = Answer("<think>Hm.</think>Blocked.").frames("bedrock-invoke")[:-1]
    last = chunk({"type": "message_stop", "amazon-bedrock-guardrailAction": "INTERVENED"})
    provider = serve(served([*frames, last]))
    message = await streamed(provider, ARN, profile={"think_tags": [["<think>", "</think>"]]})
    assert (message.content[-1].text, message.stop_reason) == ("Blocked.", "end_turn")

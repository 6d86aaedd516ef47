"""The observers under real SDKs and runtimes."""

import json
from functools import cache

import pytest

import tailrace
from tailrace.testing import Answer, Raw
from tests.observe.doors import Ends
from tests.observe.test_record import assert_replays, broken_stream, recordings, replayed
from tests.observe.test_telemetry import Collector

pytestmark = pytest.mark.slow
ASK = {"modelId": "m", "messages": [{"role": "user", "content": [{"text": "Hi"}]}]}
SESSION_TOKEN = "a-session-token/0123456789"


@cache
def session():
    import boto3

    return boto3.Session("an-id", "a-secret", SESSION_TOKEN, "us-east-1")


def boto_client(provider, *stages):
    client = session().client("bedrock-runtime", endpoint_url=provider.url)
    return tailrace.wrap_boto3(client, stages=stages)


def test_boto3_is_traced_and_tagged(serve):
    class Tag(Ends):
        def on_start(self, turn):
            turn.headers["x-job"] = "7"

    reply = Raw.json(Answer("Hello").body("bedrock"), headers={"x-amzn-RequestId": "req_1"})
    provider, otel = serve(reply), Collector()
    boto_client(provider, otel.stage(), tag := Tag()).converse(**ASK)
    assert provider.requests[0].headers["x-job"] == "7"
    assert tag.seen[0][1].message.request_id == "req_1"
    assert otel.spans[0].attributes["gen_ai.provider.name"] == "aws.bedrock"
    assert otel.tokens() == {"input": 1, "output": 2}


@pytest.mark.parametrize("fault", ["refusal", "broken", "corrupt", "exception"])
def test_a_failure_through_boto3_replays(fault, serve, tmp_path):
    from botocore.exceptions import BotoCoreError, ClientError

    from tests.bedrock.wire import event

    said, frames = f"not {SESSION_TOKEN}", Answer("Hello").frames("bedrock")
    reply = {
        "refusal": Raw.json({"message": said}, 400, {"x-amzn-ErrorType": "ValidationException"}),
        "broken": Raw(broken_stream("bedrock")),
        "corrupt": Raw([frames[0], frames[1].replace(b"Hell", b"Hall")]),
        "exception": Raw([*frames[:2], event("validationException", "exception", message=said)]),
    }[fault]
    client = boto_client(serve(reply), tailrace.Record(tmp_path), ends := Ends())
    with pytest.raises((BotoCoreError, ClientError)):
        list(client.converse_stream(**ASK)["stream"])
    assert_replays(tmp_path, ends.seen[0][1].error)
    assert not any(SESSION_TOKEN.encode() in file.read_bytes() for file in tmp_path.iterdir())


def test_a_variant_of_a_protocol_replays_as_itself(serve, tmp_path):
    body = {"max_tokens": 9, "messages": [{"role": "user", "content": "Hi"}]}
    body["anthropic_version"] = "bedrock-2023-05-31"
    client = boto_client(serve("Hello"), tailrace.Record(tmp_path, "all"))
    model = "anthropic.claude-sonnet-5"
    list(client.invoke_model_with_response_stream(modelId=model, body=json.dumps(body))["body"])
    line = replayed(*recordings(tmp_path))
    assert (line["protocol"], line["text"]) == ("bedrock-invoke", "Hello")


def test_a_calls_headers_are_signed(serve):
    provider, keys = serve("Hello"), tailrace.AwsCredentials(session=session())
    with tailrace.SyncModel("bedrock:m", base_url=provider.url, credentials=keys) as model:
        model.complete("Hi", headers={"X-Amzn-Bedrock-Trace": "ENABLED"})
    assert "x-amzn-bedrock-trace" in provider.requests[0].headers["authorization"]


def counted(otel):
    return [span.name for span in otel.spans if "gen_ai.usage.output_tokens" in span.attributes]


@pytest.mark.parametrize("streams", [False, True])
async def test_pydantic_ai_counts_and_we_do_not(streams, serve):
    import httpx2
    from pydantic_ai.direct import model_request, model_request_stream
    from pydantic_ai.messages import ModelRequest
    from pydantic_ai.models.instrumented import InstrumentationSettings
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    otel, asked = Collector(), [ModelRequest.user_text_prompt("Hi")]
    traced = InstrumentationSettings(**otel.providers)
    async with httpx2.AsyncClient(transport=tailrace.AsyncTransport(stages=[otel.stage()])) as http:
        provider = OpenAIProvider(serve("Hello").base_url(), "key", http_client=http)
        model = OpenAIChatModel("m", provider=provider)
        if streams:
            async with model_request_stream(model, asked, instrument=traced) as events:
                async for _ in events:
                    pass
        else:
            await model_request(model, asked, instrument=traced)
    assert counted(otel) == ["chat m"] and otel.spans[0].name == "tailrace turn"
    assert otel.tokens() == {"input": 1, "output": 2}


@pytest.mark.parametrize("streams", [False, True])
def test_the_anthropic_sdk_counts_and_we_do_not(streams, serve, monkeypatch):
    import anthropic
    import httpx2

    otel = Collector()
    monkeypatch.setattr("opentelemetry.trace._TRACER_PROVIDER", otel.providers["tracer_provider"])
    with httpx2.Client(transport=tailrace.Transport(stages=[otel.stage()])) as http:
        client = anthropic.Anthropic(base_url=serve("Hello").url, api_key="key", http_client=http)
        asked = [{"role": "user", "content": "Hi"}]
        list(client.messages.create(model="m", max_tokens=9, messages=asked, stream=streams))
    assert len(counted(otel)) == 1 and otel.spans[0].name == "tailrace turn"
    assert otel.tokens() == {"input": 1, "output": 2}  # The SDK has no metrics.


async def test_each_model_of_a_fallback_has_its_own_turn(serve, tmp_path):
    otel = Collector()
    stages = [otel.stage(), tailrace.Record(tmp_path)]
    down, up = serve(Raw.error(503, "down")), serve("Hello")
    models = (provider.model(stages=stages, disable="retry") for provider in (down, up))
    async with tailrace.Fallback(*models) as model:
        stream = model.stream("Hi", headers={"x-job": "7"})
        await stream.collect()
    assert [span.attributes["tailrace.turn.status"] for span in otel.spans] == [
        "failed",
        "completed",
    ]
    assert stream.turn_id == otel.spans[1].attributes["tailrace.turn.id"]
    assert [b"down" in file.read_bytes() for file in recordings(tmp_path)] == [True]
    assert up.requests[0].headers["x-job"] == "7" and otel.tokens()["input"] == 1

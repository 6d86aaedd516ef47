"""Upstreams that sign their requests, or have a path or a framing of their own."""

import pytest

from tailrace import ProviderError
from tailrace.testing import Answer, Raw
from tests.aws.conftest import home  # noqa: F401 - a fixture
from tests.aws.logins import MODEL, checking
from tests.bedrock.wire import event, served
from tests.gateway.asking import ask, text_of


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize(
    ("asked", "spoken"), [("anthropic", "bedrock"), ("anthropic", "anthropic"), ("chat", "chat")]
)
async def test_bedrock_gets_a_signed_request(gateway, serve, home, asked, spoken, stream):  # noqa: F811
    home.paste(default="KEY")
    upstream = serve(checking("Hi."))
    file = f'default = "a"\n[models.a]\nmodel = "bedrock:{MODEL}"\nprotocol = "{spoken}"\n'
    client = await gateway(file=f'{file}base_url = "{upstream.url}"')
    headers = {"anthropic-version": "2023-01-01", "anthropic-beta": "new-beta"}
    response = await ask(client, asked, stream, headers, new_field=1)
    assert await text_of(response.content, asked) == "Hi."
    assert ("event-stream" in response.headers["content-type"]) == stream
    (sent,) = upstream.requests
    assert ("new_field" in sent.json) == (asked == spoken)
    assert (b"new-beta" in sent.content) == (spoken == "anthropic")


@pytest.mark.parametrize("asked", ["chat", "gemini"])
async def test_azure_gets_its_own_path_and_header(gateway, serve, asked):
    upstream = serve("Hi.")
    client = await gateway(upstream, model="azure:my-deployment")
    assert await text_of((await ask(client, asked)).content, asked) == "Hi."
    (sent,) = upstream.requests
    assert (sent.headers["api-key"], sent.json["model"]) == ("upstream-key", "my-deployment")


@pytest.mark.parametrize(("model", "strict"), [(MODEL, True), ("amazon.nova-pro-v1:0", None)])
async def test_strict_goes_only_to_a_family_that_takes_it(gateway, serve, home, model, strict):  # noqa: F811
    upstream = serve("Hi.")
    home.paste(default="KEY")
    file = f'default = "a"\n[models.a]\nmodel = "bedrock:{model}"\nbase_url = "{upstream.url}"'
    client = await gateway(file=file)
    tool = {"type": "function", "function": {"name": "f", "strict": True}}
    await ask(client, "chat", tools=[tool])
    assert upstream.requests[0].json["toolConfig"]["tools"][0]["toolSpec"].get("strict") is strict


async def claude_on_bedrock(gateway, home, upstream):  # noqa: F811
    home.paste(default="KEY")
    model = f'model = "bedrock:{MODEL}"\nprotocol = "anthropic"\nbase_url = "{upstream.url}"'
    return await gateway(file=f'default = "a"\ndisable = ["retry"]\n[models.a]\n{model}')


async def test_bedrocks_refusal_comes_in_anthropics_form(gateway, serve, home):  # noqa: F811
    upstream = serve(Raw.json({"message": "Too many requests."}, 429))
    response = await ask(await claude_on_bedrock(gateway, home, upstream), "anthropic")
    assert response.status_code == 429
    assert response.json()["error"] == {"type": "rate_limit_error", "message": "Too many requests."}


@pytest.mark.parametrize(
    "ending", [event("throttlingException", "exception", message="Slow."), b""]
)
async def test_a_stream_that_bedrock_fails_ends_with_one_error_event(gateway, serve, home, ending):  # noqa: F811
    frames = Answer("Hello there.").frames("bedrock-invoke")
    upstream = serve(served([*frames[:3], ending]))
    response = await ask(await claude_on_bedrock(gateway, home, upstream), "anthropic")
    assert (response.status_code, response.text.count("event: error")) == (200, 1)
    with pytest.raises(ProviderError):
        await text_of(response.content, "anthropic")

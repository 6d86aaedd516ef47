"""Upstreams that sign their requests, or have a path or a framing of their own."""

import pytest

from tests.aws.conftest import home  # noqa: F401 - a fixture
from tests.aws.logins import MODEL, checking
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

import pytest

import tailrace
from tests.azure.test_filter import BLOCKED, TEXT, note, streaming
from tests.helpers import chunk, drain, each, path_of, request_body, sse


@pytest.mark.anyio
@pytest.mark.parametrize("protocol", ["chat", "responses", "anthropic", "gemini"])
async def test_a_login_and_a_late_verdict_through_the_gateway(
    az, serve, gateway, monkeypatch, protocol
):
    az.login("token")
    provider = serve(streaming(sse(*TEXT, chunk("stop"), note(BLOCKED), "[DONE]")))
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", provider.url)
    client = await gateway(file='default = "azure:prod"')
    response = await client.post(path_of(protocol), json=request_body(protocol))
    message = (await drain(tailrace.decode(each([response.content]), protocol=protocol))).message
    assert (message.finish, message.text) == ("content_filter", "Some text")
    [request] = provider.requests
    assert (request.path, request.json["model"]) == ("/openai/v1/chat/completions", "prod")
    assert request.headers["authorization"] == "Bearer token"

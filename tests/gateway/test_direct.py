"""In the upstream's own protocol, the gateway is the transport."""

import json

import pytest

from tailrace.testing import Answer, Raw
from tests.gateway.asking import CLIENTS, ask, request, text_of

each_client = pytest.mark.parametrize("protocol", CLIENTS)


@each_client
@pytest.mark.parametrize("stream", [True, False])
async def test_healthy_bytes_pass_as_they_came(gateway, serve, protocol, stream):
    answer = Answer("Hello, é")
    reply = (
        b"".join(answer.frames(protocol))
        if stream
        else json.dumps(answer.body(protocol), indent=1).encode()
    )
    upstream = serve(Raw(reply, headers={"request-id": "r1", "access-control-allow-origin": "*"}))
    client = await gateway(upstream, protocol)
    path, body = request(protocol, stream, "test-model", new_field={"a": 1.50})
    content = json.dumps(body, indent=3).encode()
    response = await client.post(path, content=content, headers={"anthropic-beta": "a,b"})
    assert (response.content, response.headers["request-id"]) == (reply, "r1")
    assert "access-control-allow-origin" not in response.headers
    (sent,) = upstream.requests
    assert (sent.content, sent.headers["anthropic-beta"]) == (content, "a,b")
    assert sent.path == path.removesuffix("?beta=true")


@each_client
async def test_any_name_goes_to_the_model_and_the_stages_run(gateway, serve, protocol):
    upstream = serve("<think>Hm.</think>Yes")
    response = await ask(await gateway(upstream, protocol, model="qwen3"), protocol)
    assert b"<think>" not in response.content and await text_of(response.content, protocol) == "Yes"
    (sent,) = upstream.requests
    assert sent.json.get("model") == "qwen3" or "/qwen3:" in sent.path

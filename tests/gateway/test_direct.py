"""In the upstream's own protocol, the gateway is the transport."""

import json

import httpx
import pytest

from tailrace import ProviderError, Thinking
from tailrace.testing import Answer, Raw
from tests.gateway.asking import CALL, CLIENTS, LOOP, TOOLS, ask, request, text_of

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


@each_client
async def test_the_upstream_gets_the_gateways_key_and_none_of_the_clients(gateway, serve, protocol):
    upstream = serve("Hi")
    private = ("authorization", "x-api-key", "x-goog-api-key", "cookie", "openai-organization")
    private += ("session-id", "x-claude-code-session-id", "x-codex-installation-id", "x-base-url")
    await ask(await gateway(upstream, protocol), protocol, headers=dict.fromkeys(private, "mine"))
    headers = str(upstream.requests[0].headers)
    assert "mine" not in headers and "upstream-key" in headers


@pytest.mark.parametrize(("model", "is_own"), [("anthropic:claude-x", True), ("zai:glm-5", False)])
async def test_a_clients_ids_go_only_to_its_own_vendor(gateway, serve, model, is_own):
    upstream = serve("Hi")
    client = await gateway(upstream, "anthropic", model=model)
    for _ in range(2):
        headers = {"x-claude-code-session-id": "my-session"}
        await ask(client, "anthropic", headers=headers, metadata={"user_id": "my-device"})
    first, second = upstream.requests
    assert (b"my-device" in first.content, "my-session" in str(first.headers)) == (is_own, is_own)
    assert first.content == second.content


@pytest.mark.parametrize(("model", "is_local"), [("local", True), ("groq:remote", False)])
async def test_a_local_server_is_no_vendor(gateway, serve, model, is_local):
    upstream = serve("Hi")
    ids = {"client_metadata": {"installation": "mine"}, "prompt_cache_key": "mine", "user": "u1"}
    await ask(await gateway(upstream, "responses", model=model), "responses", **ids)
    (sent,) = upstream.requests
    assert [sent.json.get(key) == value for key, value in ids.items()] == [is_local] * len(ids)
    assert (b"mine" in sent.content) == is_local


async def test_a_redirect_is_reported(gateway, serve):
    response = await ask(await gateway(serve(Raw(status=307, headers={"location": "/moved"}))))
    assert response.status_code == 502 and "correct base_url" in response.text


async def test_a_header_that_cannot_be_written_does_not_cost_the_reply(gateway, serve):
    upstream = serve(Raw(Answer("Hi").frames("chat"), headers={"x-odd": "a\x01b"}))
    assert await text_of((await ask(await gateway(upstream))).content) == "Hi"


async def test_a_refusal_passes_with_its_status_and_headers(gateway, serve):
    refusal = Raw(b'{"error": {"message": "Slow"}}', status=429, headers={"retry-after": "900"})
    response = await ask(await gateway(serve(refusal)))
    assert (response.status_code, response.headers["retry-after"]) == (429, "900")
    assert response.content == refusal.steps[0]


@each_client
async def test_a_refusal_never_shows_the_gateways_key(gateway, serve, protocol):
    response = await ask(await gateway(serve(Raw.error(401, "Bad: upstream-key"))), protocol)
    assert response.status_code == 401
    assert "Bad" in response.text and "upstream-key" not in response.text


@each_client
@pytest.mark.parametrize("spoken", ["chat", "anthropic"])
async def test_a_cut_stream_fails_in_the_client(gateway, serve, protocol, spoken):
    client = await gateway(serve(Raw(Answer("Hello " * 9).frames(spoken)[:6], end="cut")), spoken)
    with pytest.raises((ProviderError, httpx.RemoteProtocolError)):
        await text_of((await ask(client, protocol)).content, protocol)


async def test_an_upstream_that_hangs_up_gives_a_502(gateway, serve):
    client = await gateway(serve(Raw(status=None, end="cut")), file='disable = ["retry"]')
    assert (await ask(client)).status_code == 502


async def test_a_body_that_the_stages_cannot_read_is_passed_on(gateway, serve):
    upstream = serve(Raw.json([{"new": 1}]))
    client = await gateway(upstream, "gemini")
    path, body = request("gemini")
    assert (await client.post(path.partition("?")[0], json=body)).json() == [{"new": 1}]
    assert upstream.requests[0].path == "/v1beta/models/test-model:streamGenerateContent"


async def test_it_is_not_passed_on_if_a_users_stage_must_read_it(gateway, serve):
    upstream = serve("Hi")
    client = await gateway(upstream, file='[[stages]]\nuse = "tailrace:Redact"\nargs = ["secret"]')
    response = await client.post("/v1/chat/completions", json={"messages": "secret"})
    assert (response.status_code, upstream.requests) == (400, [])


async def test_reasoning_goes_back_only_to_the_same_key(gateway, serve):
    upstream = serve(Answer(Thinking("My plan."), CALL), "Done")
    client = await gateway(upstream, model="deepseek-reasoner")
    await ask(client, headers={"authorization": "Bearer a key"}, tools=TOOLS)
    for key, is_restored in ("b key", False), ("a key", True):
        await ask(client, headers={"authorization": f"Bearer {key}"}, tools=TOOLS, messages=LOOP)
        assert (b"My plan." in upstream.requests[-1].content) == is_restored


@pytest.mark.parametrize("stream", [True, False])
async def test_vertex_gets_its_own_form_of_the_request(gateway, serve, monkeypatch, stream):
    monkeypatch.setenv("GOOGLE_CLOUD_PROJECT", "p")
    upstream = serve("Hi")
    await ask(await gateway(upstream, "anthropic", model="vertex:claude-x"), "anthropic", stream)
    (sent,) = upstream.requests
    assert sent.path.endswith("claude-x:streamRawPredict" if stream else "claude-x:rawPredict")
    assert "model" not in sent.json and "anthropic_version" in sent.json


async def test_the_error_for_a_web_page_is_labelled_as_a_stream(gateway, serve):
    page = Raw(b"<html>Log in</html>", headers={"content-type": "text/html"})
    response = await ask(await gateway(serve(page)))
    assert response.headers["content-type"] == "text/event-stream"
    assert response.content.startswith(b'data: {"error"')


async def test_a_client_is_given_no_advice_in_python(gateway, serve):
    audio = {"type": "input_audio", "input_audio": {"data": "AAAA", "format": "wav"}}
    response = await ask(await gateway(serve("Hi"), "anthropic"), text=[audio])
    assert response.status_code == 400
    assert "Remove it" in response.text and "Sanitizer" not in response.text

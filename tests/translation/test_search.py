"""Web search and citations across protocols."""

import json

import pytest

from tailrace.testing import Provider, Raw
from tests.gateway.asking import ask
from tests.translation.test_requests import READ, SCHEMA, USER, events_in

URL = "https://example.com/tides"
PAGE = {"url": URL, "title": "Tides"}
LEAD, CITED = "Voilà. ", "High at six."
MODELS = {"anthropic": "claude-sonnet-4-5", "responses": "gpt-5", "gemini": "gemini-2.5-flash"}
TOOLS = {
    "anthropic": {"type": "web_search_20250305", "name": "web_search"},
    "responses": {"type": "web_search"},
    "gemini": {"googleSearch": {}},
}
ASKS = {name: {"tools": [tool]} for name, tool in TOOLS.items()}
ASKS["chat"] = {"web_search_options": {}}
CLAUDES = [
    {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "q"}},
    {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": [PAGE]},
    {"type": "text", "text": LEAD},
    {"type": "text", "text": CITED, "citations": [{"type": "web_search_result_location", **PAGE}]},
]
ANNOTATION = {"type": "url_citation", **PAGE, "start_index": 7, "end_index": 19}
PART = {"type": "output_text", "text": LEAD + CITED, "annotations": [ANNOTATION]}
GPTS = [
    {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "sealed"},
    {"type": "web_search_call", "id": "ws_1", "action": {"type": "search", "query": "q"}},
    {"type": "message", "id": "msg_1", "role": "assistant", "content": [PART]},
]
SEGMENT = {"startIndex": 8, "endIndex": 20, "text": CITED}
GROUNDING = {
    "webSearchQueries": ["q"],
    "groundingChunks": [{"web": {"uri": URL, "title": "Tides"}}],
    "groundingSupports": [{"segment": SEGMENT, "groundingChunkIndices": [0]}],
}
CANDIDATE = {"content": {"parts": [{"text": LEAD + CITED}]}, "finishReason": "STOP"}
REPLIES = {
    "anthropic": {"type": "message", "content": CLAUDES, "stop_reason": "end_turn"},
    "responses": {"object": "response", "status": "completed", "output": GPTS},
    "gemini": {"candidates": [CANDIDATE | {"groundingMetadata": GROUNDING}]},
}
PAIRS = [(client, upstream) for client in ASKS for upstream in MODELS if client != upstream]


REDACT = "[[stages]]\nuse = 'tailrace:Redact'\nargs = ['Tides']"


def raw(body):
    return Raw(json.dumps(body).encode(), headers={"content-type": "application/json"})


def found(value, key):
    """Yield what is under a key, at any depth."""
    if type(value) is dict and value.get(key):
        yield value[key]
    for inner in value.values() if type(value) is dict else value if type(value) is list else ():
        yield from found(inner, key)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(("client", "upstream"), PAIRS)
async def test_a_search_and_its_citations_are_carried(through, client, upstream, stream):
    send = await through(client, upstream, raw(REPLIES[upstream]), model=MODELS[upstream])
    response = await send(stream, **ASKS[client])
    assert response.sent["tools"] == [TOOLS[upstream]]
    assert "left out" not in response.notices
    got = events_in(response) if stream else response.json()
    if client == "gemini":
        assert list(found(got, "groundingMetadata")) == [GROUNDING]
    elif client == "anthropic":
        assert list(found(got, "query")) == ["q"]
        [cited] = found(got, "citation") if stream else next(found(got, "citations"))
        assert cited.items() >= PAGE.items()
    else:
        [cited] = next(found(got, "annotations"))
        assert {"type": "url_citation", **cited.get("url_citation", cited)} == ANNOTATION


async def test_search_blocks_go_back_only_to_their_author(through, gateway):
    send = await through("anthropic", "responses", raw(REPLIES["responses"]), model="gpt-5")
    said = {"role": "assistant", "content": (await send(**ASKS["anthropic"])).json()["content"]}
    sent = (await send(messages=[USER, said, USER], **ASKS["anthropic"])).sent
    assert sent["input"][2] == GPTS[1]
    assert sent["input"][1]["encrypted_content"] == "sealed"
    with Provider("Done.") as provider:
        await ask(await gateway(provider, "anthropic"), "anthropic", messages=[USER, said, USER])
        text = provider.requests[-1].json["messages"][1]["content"]
    assert text == LEAD + CITED


async def test_a_forced_search_is_the_only_tool(through):
    send = await through("anthropic", "responses", model="gpt-5")
    search = TOOLS["anthropic"] | {"allowed_domains": ["example.com"], "max_uses": 8}
    tools = [search, {"name": "read", "input_schema": SCHEMA}]
    sent = (await send(tools=tools, tool_choice={"type": "tool", "name": "web_search"})).sent
    assert sent["tools"] == [
        {"type": "web_search", "filters": {"allowed_domains": ["example.com"]}}
    ]
    assert (sent["tool_choice"], sent["max_tool_calls"]) == ("required", 8)


@pytest.mark.parametrize(
    ("upstream", "model", "terms"),
    [
        ("anthropic", "qwen3", {}),
        ("anthropic", MODELS["anthropic"], {"external_web_access": False}),
        ("gemini", MODELS["gemini"], {"filters": {"allowed_domains": ["example.com"]}}),
    ],
)
async def test_a_search_is_not_carried_on_other_terms(through, upstream, model, terms):
    send = await through("responses", upstream, model=model)
    search = TOOLS["responses"] | terms
    assert (await send(tools=[search])).status_code == 400
    response = await send(tools=[search, READ])
    assert "search" not in json.dumps(response.sent).lower()
    assert "web_search" in response.notices


async def test_citations_with_no_url_give_a_notice(through):
    text = {"type": "text", "text": CITED, "citations": [{"type": "char_location"}]}
    send = await through("chat", "anthropic", raw(REPLIES["anthropic"] | {"content": [text]}))
    assert "left out citations" in (await send()).notices


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("upstream", MODELS)
async def test_sources_do_not_get_past_a_redaction(gateway, upstream, stream):
    with Provider(raw(REPLIES[upstream])) as provider:
        served = await gateway(provider, upstream, model=MODELS[upstream], file=REDACT)
        response = await ask(served, "chat", stream, **ASKS["chat"])
    assert CITED in response.text
    assert "Tides" not in response.text

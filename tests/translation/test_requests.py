"""What an upstream is sent for a client's request, and what the client gets back."""

import json

import pytest

from tailrace import Thinking, ToolCall
from tailrace.testing import Answer, Raw

CLAUDE = "claude-sonnet-4-5"
SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}}
PNG = "iVBORw0KGgo="
USER = {"role": "user", "content": "Go"}


def events_in(response):
    return [json.loads(line[6:]) for line in response.text.splitlines() if line[:7] == "data: {"]


def names_in(sent):
    return [tool["function"]["name"] for tool in sent["tools"]]


# Tools

PATCH = {
    "type": "custom",
    "name": "patch",
    "format": {"type": "grammar", "syntax": "lark", "definition": "start: LINE+"},
}
READ = {"type": "function", "name": "read", "parameters": SCHEMA}


def namespace(name, *tools):
    return {"type": "namespace", "name": name, "description": "About.", "tools": list(tools)}


@pytest.mark.parametrize("stream", [True, False])
async def test_freeform_and_namespaced_calls_keep_the_clients_form(through, stream):
    calls = (
        ToolCall("a", "patch", {"input": '+ "x"\n'}),
        ToolCall("b", "files__read", {"path": "p"}),
    )
    send = await through("responses", "chat", Answer(*calls), "Done.")
    tools = [namespace("functions", PATCH), namespace("files", READ), READ]
    history = [{"type": "additional_tools", "role": "developer", "tools": tools}, USER]
    first = await send(stream, input=history)
    assert names_in(first.sent) == ["patch", "files__read", "read"]
    assert "start: LINE+" in str(first.sent["tools"][0])
    if stream:
        items = [e["item"] for e in events_in(first) if e["type"] == "response.output_item.done"]
        added = [e["item"] for e in events_in(first) if e["type"] == "response.output_item.added"]
        assert [(i["id"], i["name"]) for i in added] == [(i["id"], i["name"]) for i in items]
    else:
        items = first.json()["output"]
    freeform, function = items
    assert (freeform["type"], freeform["input"]) == ("custom_tool_call", '+ "x"\n')
    assert (function["name"], function["namespace"]) == ("read", "files")
    outputs = [
        {"type": "custom_tool_call_output", "call_id": "a", "output": "Patched"},
        {"type": "function_call_output", "call_id": "b", "output": "Read"},
    ]
    _, said, *results = (await send(input=[*history, *items, *outputs])).sent["messages"]
    functions = [call["function"] for call in said["tool_calls"]]
    assert [(f["name"], json.loads(f["arguments"])) for f in functions] == [
        (call.name, call.arguments) for call in calls
    ]
    assert [result["tool_call_id"] for result in results] == ["a", "b"]


async def test_a_freeform_call_is_not_guessed_at(through):
    odd = Answer(ToolCall("a", "patch", {"a": "1", "b": "2"}))
    broken = Answer(ToolCall("a", "patch", raw="*** Begin", complete=False))
    send = await through("responses", "chat", odd, broken)
    assert (await send(tools=[PATCH])).json()["output"][0]["input"] == '{"a":"1","b":"2"}'
    assert (await send(True, tools=[PATCH])).status_code == 502


async def test_a_chat_clients_freeform_tool(through):
    send = await through("chat", "anthropic", Answer(ToolCall("a", "patch", {"input": "+x"})))
    tools = [{"type": "custom", "custom": {"name": "patch"}}]
    said = (await send(tools=tools)).json()["choices"][0]["message"]
    assert said["tool_calls"][0]["custom"] == {"name": "patch", "input": "+x"}
    result = {"role": "tool", "tool_call_id": "a", "content": "Patched"}
    sent = (await send(tools=tools, messages=[USER, said, result])).sent
    assert sent["messages"][1]["content"][0]["input"] == {"input": "+x"}


async def test_tools_that_a_search_finds_are_added_at_the_end(through):
    send = await through("responses", "chat", Answer(ToolCall("s", "tool_search", {"query": "r"})))
    hidden = namespace("files", READ | {"defer_loading": True})
    tools = [hidden, {"type": "tool_search", "execution": "client"}, PATCH]
    first = await send(tools=tools)
    (call,) = first.json()["output"]
    assert (call["type"], call["arguments"]) == ("tool_search_call", {"query": "r"})
    found = {"type": "tool_search_output", "call_id": "s", "tools": [hidden]}
    second = await send(tools=tools, input=[USER, call, found])
    assert names_in(second.sent) == [*names_in(first.sent), "files__read"]
    result = second.sent["messages"][2]
    assert (result["role"], "files__read" in result["content"]) == ("tool", True)
    by_server = await send(tools=[hidden, {"type": "tool_search"}])
    assert names_in(by_server.sent) == ["files__read"]


async def test_a_deferred_tool_is_offered_once_it_is_referred_to(through):
    send = await through("anthropic", "chat")
    deferred = {"input_schema": SCHEMA, "defer_loading": True}
    tools = [{"name": n, **deferred} for n in ("placeholder", "read")]
    tools.append({"name": "search", "input_schema": SCHEMA})
    assert names_in((await send(tools=tools)).sent) == ["search"]
    call = {"type": "tool_use", "id": "s", "name": "search", "input": {}}
    found = [{"type": "tool_reference", "tool_name": "read"}]
    result = {"type": "tool_result", "tool_use_id": "s", "content": found}
    history = [
        USER,
        {"role": "assistant", "content": [call]},
        {"role": "user", "content": [result]},
    ]
    sent = (await send(tools=tools, messages=history)).sent
    assert names_in(sent) == ["search", "read"]
    assert sent["messages"][2]["content"] == "The tool read is now available."


@pytest.mark.parametrize("upstream", ["chat", "anthropic", "gemini"])
async def test_an_image_in_a_result_is_carried(through, upstream):
    send = await through("responses", upstream)
    call = {"type": "function_call", "call_id": "a", "name": "read", "arguments": "{}"}
    image = {"type": "input_image", "image_url": f"data:image/png;base64,{PNG}"}
    output = {"type": "function_call_output", "call_id": "a", "output": [image]}
    sent = json.dumps((await send(tools=[READ], input=[USER, call, output])).sent)
    assert PNG in sent
    assert "input_image" not in sent


async def test_a_server_tool_is_reported(through):
    send = await through("responses", "anthropic")
    response = await send(tools=[READ, {"type": "web_search"}], service_tier="flex")
    assert [tool["name"] for tool in response.sent["tools"]] == ["read"]
    assert "web_search" in response.notices
    assert "service_tier" in response.notices


SEARCH = {"type": "web_search_20250305", "name": "web_search"}
FORCED = {"type": "tool", "name": "web_search"}


@pytest.mark.parametrize(
    ("client", "fields", "named"),
    [
        ("responses", {"previous_response_id": "resp_1"}, "previous_response_id"),
        ("responses", {"input": [{"type": "item_reference", "id": "msg_1"}]}, "item_reference"),
        ("responses", {"input": [{"type": "compaction", "encrypted_content": "x"}]}, "compact"),
        ("responses", {"tools": [READ], "tool_choice": {"type": "web_search"}}, "tool_choice"),
        ("responses", {"tools": [7]}, "tools"),
        ("anthropic", {"tools": [SEARCH], "tool_choice": FORCED}, "web_search"),
        ("anthropic", {"messages": []}, "no messages"),
        ("gemini", {"tools": [{"googleSearch": {}}]}, "googleSearch"),
        ("gemini", {"cached_content": "cachedContents/1"}, "cachedContent"),
        ("gemini", {"generationConfig": {"candidateCount": 2}}, "several choices"),
    ],
)
async def test_a_turn_that_would_be_wrong_is_refused(through, client, fields, named):
    response = await (await through(client, "chat"))(**fields)
    assert (response.status_code, response.sent) == (400, None)
    assert named in response.json()["error"]["message"]


# Parameters


async def test_parameters_are_fitted_to_the_model(through):
    send = await through("chat", "anthropic", model=CLAUDE)
    sent = (await send(max_tokens=128_000, reasoning_effort="low", top_k=5, stop="END")).sent
    assert (sent["max_tokens"], sent["stop_sequences"]) == (64_000, ["END"])
    assert (sent["thinking"]["budget_tokens"], sent.get("top_k")) == (2048, None)


async def test_a_budget_becomes_a_level(through):
    send = await through("anthropic", "gemini", model="gemini-3.1-pro-preview")
    thinking = {"type": "enabled", "budget_tokens": 8000}
    config = (await send(max_tokens=128_000, thinking=thinking)).sent["generationConfig"]
    assert config["thinkingConfig"] == {"includeThoughts": True, "thinkingLevel": "MEDIUM"}
    assert config["maxOutputTokens"] == 65_536


async def test_an_unknown_models_limit_is_learned(through):
    refusal = Raw.error(400, "Invalid max_tokens value, the valid range of max_tokens is [1, 8192]")
    send = await through("anthropic", "chat", refusal, "Done.")
    response = await send(max_tokens=128_000)
    assert (response.status_code, response.sent["max_tokens"]) == (200, 8192)


UPPER = {"type": "OBJECT", "properties": {"type": {"type": "STRING"}}}
LOWER = {"type": "object", "properties": {"type": {"type": "string"}}}
JSON = {"responseMimeType": "application/json"}


async def test_googles_schemas_are_respelled(through):
    send = await through("gemini", "chat", "{}", model="gpt-4.1")
    tools = [{"functionDeclarations": [{"name": "f", "parametersJsonSchema": UPPER}]}]
    sent = (await send(generationConfig=JSON | {"responseJsonSchema": UPPER}, tools=tools)).sent
    form = sent["response_format"]["json_schema"]
    assert (form["schema"], form["strict"]) == (LOWER, False)
    assert sent["tools"][0]["function"]["parameters"] == LOWER


async def test_json_is_asked_for_in_a_way_that_the_model_has(through):
    send = await through("gemini", "anthropic", "{}", model=CLAUDE)
    sent = (await send(generationConfig=JSON | {"responseJsonSchema": UPPER})).sent
    assert sent["output_config"]["format"]["schema"]["additionalProperties"] is False
    assert "JSON" in str((await send(generationConfig=JSON)).sent["system"])


@pytest.mark.parametrize("odd", [{"properties": []}, {"required": True}, {"required": [{}]}])
@pytest.mark.parametrize(("upstream", "model"), [("anthropic", CLAUDE), ("chat", "gpt-4.1")])
async def test_a_schema_with_a_keyword_of_the_wrong_type_still_goes(through, upstream, model, odd):
    send = await through("responses", upstream, "{}", model=model)
    schema = {**LOWER, "title": "Odd", **odd}
    response = await send(text={"format": {"type": "json_schema", "name": "n", "schema": schema}})
    assert response.status_code == 200 and "Odd" in str(response.sent)


# The prefix


@pytest.mark.parametrize(("model", "role"), [("test-model", "system"), ("qwen3.5-9b", "user")])
async def test_claude_codes_prefix_stays_the_same(through, model, role):
    send = await through("anthropic", "chat", model=model)

    def text(words, **fields):
        return {"type": "text", "text": words, **fields}

    async def sent_for(billing, *messages):
        system = [text(f"x-anthropic-billing-header: cch={billing};"), text("Be brief.")]
        return (await send(system=system, messages=messages, metadata={"user_id": "device"})).sent

    marked = {"role": "user", "content": [text("Go", cache_control={"type": "ephemeral"})]}
    inner = {"role": "system", "content": "It is Monday."}
    first = await sent_for(1, marked, inner)
    second = await sent_for(2, USER, inner, {"role": "assistant", "content": "Yes."}, USER, inner)
    assert first["messages"] == second["messages"][:3]
    assert first["messages"] == [
        {"role": "system", "content": "Be brief."},
        USER,
        {"role": role, "content": "It is Monday."},
    ]
    assert "device" not in str(first)


async def test_an_anthropic_upstream_gets_cache_markers(through):
    send = await through("responses", "anthropic", model=CLAUDE)
    sent = (await send(instructions="Be brief.", tools=[READ], prompt_cache_key="session")).sent
    marked = sent["tools"][-1], sent["system"][-1], sent["messages"][-1]["content"][-1]
    assert all("cache_control" in holder for holder in marked)
    assert "session" not in str(sent)


# Reasoning


async def test_referred_items_are_found_only_with_the_same_key(through):
    reply = Answer(Thinking("Hm.", "c2ln"), "Looking.", ToolCall("a", "read"))
    send = await through("responses", "anthropic", reply, "Done.", model=CLAUDE)
    mine, other = ({"authorization": f"Bearer {key}"} for key in ("mine", "other"))
    items = events_in(await send(True, headers=mine))[-1]["response"]["output"]
    references = [{"type": "item_reference", "id": item["id"]} for item in items]
    history = [USER, *references, {"type": "function_call_output", "call_id": "a", "output": "x"}]
    thought, text, call = (await send(input=history, headers=mine)).sent["messages"][1]["content"]
    assert (thought["signature"], text["text"], call["id"]) == ("c2ln", "Looking.", "a")
    assert (await send(input=history, headers=other)).status_code == 400


async def test_unsigned_thinking_is_kept_and_a_vendors_signature_is_not(through):
    send = await through("anthropic", "chat")

    async def reply_with(signature):
        thought = {"type": "thinking", "thinking": "Hm.", "signature": signature}
        said = {"role": "assistant", "content": [thought, {"type": "text", "text": "Yes."}]}
        return (await send(messages=[USER, said, USER])).sent["messages"][1]

    assert (await reply_with(""))["reasoning_content"] == "Hm."
    for signature in ("RXhhbXBsZQ==", "tailraceeyJy-damaged"):
        assert await reply_with(signature) == {"role": "assistant", "content": "Yes."}


async def test_a_repeated_call_id_is_replaced(through):
    send = await through("anthropic", "chat", Answer(ToolCall("call_0", "read")))
    (call,) = (await send()).json()["content"]
    result = {"type": "tool_result", "tool_use_id": call["id"], "content": "x"}
    history = [
        USER,
        {"role": "assistant", "content": [call]},
        {"role": "user", "content": [result]},
    ]
    assert (await send(messages=history)).json()["content"][0]["id"] != call["id"]


@pytest.mark.parametrize("client", ["anthropic", "gemini"])
async def test_a_cut_call_does_not_reach_a_client_that_would_run_it(through, client):
    cut = Answer(
        "Writing.", ToolCall("a", "read", raw='{"path": "/', complete=False), finish="length"
    )
    response = await (await through(client, "chat", cut))(True)
    assert "read" not in response.text.replace("cache_read", "")
    assert "max_tokens" in response.text.lower()


# What must not be lost on the way


async def test_a_failed_result_says_so_where_no_field_can(through):
    call = {"type": "tool_use", "id": "t", "name": "read", "input": {}}
    result = {"type": "tool_result", "tool_use_id": "t", "content": "42", "is_error": True}
    history = [
        USER,
        {"role": "assistant", "content": [call]},
        {"role": "user", "content": [result]},
    ]
    sent = (await (await through("anthropic", "chat"))(messages=history)).sent
    assert sent["messages"][-1]["content"] == "The tool failed.\n42"


async def test_a_file_may_be_bare_base64(through):
    send = await through("chat", "gemini")

    async def sending(**file):
        return await send(messages=[{"role": "user", "content": [{"type": "file", "file": file}]}])

    sent = (await sending(filename="a.pdf", file_data="JVBERi0=")).sent
    inline = {"mimeType": "application/pdf", "data": "JVBERi0="}
    assert sent["contents"][0]["parts"] == [{"inlineData": inline}]
    assert "send its data" in (await sending(file_id="file-1")).text


async def test_an_image_may_be_labelled_jpg(through):
    image = {"type": "image_url", "image_url": {"url": "data:image/jpg;base64,/9j/4AAQ"}}
    send = await through("chat", "anthropic")
    sent = (await send(messages=[{"role": "user", "content": [image]}])).sent
    assert sent["messages"][0]["content"][0]["source"]["media_type"] == "image/jpeg"


async def test_an_anthropic_request_keeps_its_less_usual_parts(through):
    send = await through("anthropic", "responses", model="gpt-5")
    source = {"type": "content", "content": [{"type": "text", "text": "Body"}]}
    document = {"type": "document", "source": source, "title": "Title", "context": "About"}
    tool = {"name": "read", "input_schema": SCHEMA, "input_examples": [{"path": "a.txt"}]}
    asked = {"tools": [tool], "max_tokens": 1, "output_config": {"effort": "low"}}
    sent = (await send(messages=[{"role": "user", "content": [document]}], **asked)).sent
    assert [part["text"] for part in sent["input"][0]["content"]] == ["About", "Title:", "Body"]
    assert "a.txt" in sent["tools"][0]["description"]
    assert (sent["max_output_tokens"], sent["reasoning"]["effort"]) == (16, "low")


async def test_geminis_settings_are_carried_or_refused(through):
    send = await through("gemini", "chat")
    assert (await send(generationConfig={"topK": 40.0})).sent["top_k"] == 40
    for config in ({"maxOutputTokens": "5"}, {"responseMimeType": "text/x.enum"}):
        response = await send(generationConfig=config)
        assert response.status_code == 400
        assert next(iter(config)) in response.text


async def test_a_list_is_not_asked_of_a_format_that_gives_only_objects(through):
    send = await through("gemini", "responses", "[]", model="gpt-5")
    config = {"responseMimeType": "application/json", "responseSchema": {"type": "ARRAY"}}
    sent = (await send(generationConfig=config)).sent
    assert "text" not in sent
    assert '{"type":"array"}' in sent["input"][0]["content"]


async def test_cache_markers_stay_on_messages_images_and_replies(through):
    mark = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}
    image = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PNG}"}, **mark}
    history = [{"role": "system", "content": "Rules", **mark}, {"role": "user", "content": [image]}]
    history += [{"role": "assistant", "content": [{"type": "text", "text": "Hm", **mark}]}, USER]
    sent = (await (await through("chat", "anthropic", model=CLAUDE))(messages=history)).sent
    marked = [sent["system"][0], *(message["content"][0] for message in sent["messages"][:2])]
    assert all(block.items() >= mark.items() for block in marked)

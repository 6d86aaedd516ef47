"""A request stage sees all that the caller sent, and what it leaves alone is sent as it came."""

import copy
import json
from itertools import product

import pytest
from msgspec.structs import replace

import tailrace
from tailrace import Message, RequestStage, Text, Tool, ToolChoice, ToolResult
from tests.engine.bodies import BODIES, MARK, PARAMETERS, SCHEMA
from tests.engine.doors import post
from tests.engine.wire import parsed, written
from tests.helpers import PROTOCOLS, each_protocol

CHANGES = {
    "max_tokens": 8192,
    "temperature": 0,
    "top_p": None,
    "thinking": "high",
    "top_k": 1,
    "stop": ("A", "B"),
    "seed": 9,
    "presence_penalty": None,
    "frequency_penalty": 1,
    "choices": None,
    "user": "u2",
    "parallel_tool_calls": True,
    "tool_choice": ToolChoice("auto"),
    "output": None,
}


def edited(protocol, edit, body=None):
    given = copy.deepcopy(body or BODIES[protocol])
    result = tailrace.repair_request(
        given, "test-model", protocol=protocol, stages=[RequestStage(edit)]
    )
    assert given == (body or BODIES[protocol])
    return result.body


def leaves(value, path=()):
    if not isinstance(value, dict):
        return {path: value}
    return {k: v for key, inner in value.items() for k, v in leaves(inner, (*path, key)).items()}


def redacted(holder):
    def mask(block):
        if type(block) is Text:
            return replace(block, text=block.text.replace("Secret", "[x]"))
        return redacted(block) if type(block) is ToolResult else block

    return replace(holder, blocks=tuple(map(mask, holder.blocks)))


@RequestStage
def redact(request):
    return replace(request, messages=tuple(map(redacted, request.messages)))


@each_protocol
def test_a_stage_sees_every_parameter(protocol):
    request = parsed(BODIES[protocol], protocol)
    expected = {n: v for n, (v, lacking) in PARAMETERS.items() if protocol not in lacking}
    assert {name: getattr(request, name) for name in expected} == expected
    assert (request.messages[0].role, request.messages[0].text) == ("system", "Secret rules.")
    assert [(tool.name, tool.parameters) for tool in request.tools] == [
        ("weather", SCHEMA),
        ("time", SCHEMA),
    ]
    assert (request.tool_choice.forced_name, request.output.schema) == ("weather", SCHEMA)
    assert request.wire.data["vendor"] == {"kept": [1, None]}


@pytest.mark.parametrize(
    ("protocol", "name"),
    [(p, n) for p, n in product(PROTOCOLS, CHANGES) if p not in PARAMETERS.get(n, (None, ()))[1]],
)
def test_a_change_goes_out_in_the_callers_spelling_and_alone(protocol, name):
    body = edited(protocol, lambda request: replace(request, **{name: CHANGES[name]}))
    before, after = parsed(BODIES[protocol], protocol), parsed(body, protocol)
    budget = {"thinking_budget": after.thinking_budget}
    assert replace(after, wire=None) == replace(
        before, wire=None, **budget, **{name: CHANGES[name]}
    )
    assert leaves(body).keys() - leaves(BODIES[protocol]).keys() <= {("tool_choice",)}
    assert body["vendor"] == {"kept": [1, None]}


@each_protocol
@pytest.mark.parametrize(("given", "sent"), [(10, 10), (64_000, 8192)])
def test_a_cap_lowers_a_limit_and_never_raises_it(serve, protocol, given, sent):
    @RequestStage
    def cap(request):
        return replace(request, max_tokens=min(request.max_tokens or 8192, 8192))

    provider, body = serve("Hi."), json.dumps(BODIES[protocol]).replace("64000", str(given))
    post(provider, protocol, body.encode(), stages=[cap])
    assert provider.requests[0].json == json.loads(body.replace("64000", str(sent)))
    with provider.sync_model("m", protocol, stages=[cap]) as model:
        model.complete("Hi", max_tokens=given)
    assert parsed(provider.requests[1].json, protocol).max_tokens == sent


def test_a_thinking_budget_stays_inside_a_lowered_limit():
    body = BODIES["anthropic"] | {"thinking": {"type": "enabled", "budget_tokens": 32_000}}
    capped = edited("anthropic", lambda request: replace(request, max_tokens=8192), body)
    assert 1024 <= capped["thinking"]["budget_tokens"] < capped["max_tokens"] == 8192


@each_protocol
def test_no_text_gets_past_a_redaction(serve, protocol):
    provider = serve("Hi.")
    post(provider, protocol, BODIES[protocol], stages=[redact])
    assert provider.requests[0].json == json.loads(
        json.dumps(BODIES[protocol]).replace("Secret", "[x]")
    )


@pytest.mark.parametrize(
    ("protocol", "key"),
    [("responses", "instructions"), ("anthropic", "system"), ("gemini", "system_instruction")],
)
def test_a_system_prompt_in_extra_is_a_message_too(serve, protocol, key):
    provider = serve("Hi.")
    with provider.sync_model("m", protocol, stages=[redact]) as model:
        model.complete("Hi", extra={key: BODIES[protocol][key]})
    body = provider.requests[0].json
    assert "[x] rules." in json.dumps(body.get(key) or body["systemInstruction"])
    assert "Secret" not in json.dumps(body)


@pytest.mark.parametrize("rest", [{"input": "Secret ask."}, {"previous_response_id": "resp_1"}])
def test_the_short_forms_of_a_responses_request_stay_short(rest):
    body = {"model": "m", "instructions": "Secret rules.", **rest}
    sent = tailrace.repair_request(body, "test-model", protocol="responses", stages=[redact]).body
    assert sent == json.loads(json.dumps(body).replace("Secret", "[x]"))


@each_protocol
def test_copies_that_say_the_same_change_nothing(protocol):
    def copied(request):
        messages = tuple(
            replace(m, blocks=tuple(map(copy.copy, m.blocks))) for m in request.messages
        )
        return replace(request, messages=messages, tools=tuple(map(copy.copy, request.tools)))

    stages, body = [RequestStage(copied)], BODIES[protocol]
    assert (
        tailrace.repair_request(body, "test-model", protocol=protocol, stages=stages).body is body
    )


@each_protocol
def test_the_other_tools_stay_as_they_were_when_one_is_removed(protocol):
    body = edited(protocol, lambda request: replace(request, tools=request.tools[:1]))
    expected = copy.deepcopy(BODIES[protocol])
    if protocol == "bedrock":
        del expected["toolConfig"]["tools"][-2]
    else:
        (expected["tools"][0].get("functionDeclarations") or expected["tools"]).pop()
    assert body == expected


@each_protocol
def test_an_edited_tool_keeps_its_other_fields(protocol):
    def edit(request):
        tools = (replace(tool, description=tool.description.upper()) for tool in request.tools)
        return replace(request, tools=tuple(tools))

    expected = json.dumps(BODIES[protocol])
    for name in ("weather", "time"):
        expected = expected.replace(f"Gives the {name}.", f"Gives the {name}.".upper())
    assert edited(protocol, edit) == json.loads(expected)


@each_protocol
def test_tool_options_go_with_the_last_tool(protocol):
    body = edited(protocol, lambda request: replace(request, tools=(), native_tools=()))
    assert not body.keys() & {"tools", "tool_choice", "toolConfig", "parallel_tool_calls"}


@each_protocol
def test_a_stage_can_change_a_field_that_has_no_typed_home(protocol):
    def edit(request):
        return replace(request, wire=replace(request.wire, data=request.wire.data | {"vendor": 2}))

    assert edited(protocol, edit) == BODIES[protocol] | {"vendor": 2}


@pytest.mark.parametrize(
    "tool",
    [
        {"name": "f", "input_schema": SCHEMA, **MARK},
        {"name": "f", "parameters": SCHEMA, **MARK},
        {"type": "function", "name": "f", "parameters": SCHEMA, **MARK},
        {"type": "function", "function": {"name": "f", "parameters": SCHEMA}, **MARK},
    ],
)
def test_cache_markers_given_to_an_anthropic_model_are_sent(serve, tool):
    def marked(text):
        return {"type": "text", "text": text, **MARK}

    call = {"id": "c1", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    history = [
        {"role": "system", "content": [marked("Rules.")]},
        {"role": "user", "content": [marked("Ask.")]},
        {"role": "assistant", "content": [marked("One."), marked("Two.")], "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c1", "content": "Result.", **MARK},
        {"role": "user", "content": "More.", **MARK},
    ]
    provider = serve("Hi.")
    with provider.sync_model("m", "anthropic") as model:
        model.complete(history, tools=[tool])
        model.complete(tailrace.parse_history(tailrace.dump_history(history)), tools=[tool])
    body, after_saving = (request.json for request in provider.requests)
    assert body == after_saving
    assert body["tools"] == [{"name": "f", "input_schema": SCHEMA, **MARK}]
    blocks = [*body["system"], *(block for m in body["messages"] for block in m["content"])]
    assert [block["type"] for block in blocks if "cache_control" not in block] == ["tool_use"]


@each_protocol
def test_a_tools_own_fields_are_sent_or_reported(serve, protocol):
    provider, notices = serve("Hi."), []
    own = [parsed(BODIES[protocol], protocol).tools[0].wire.data | {"vendor": 1}]
    if protocol == "gemini":
        own[0]["parametersJsonSchema"] = own[0].pop("parameters")
    for target in PROTOCOLS:
        with provider.sync_model("m", target, on_notice=notices.append) as model:
            model.complete("Hi", tools=own)
        assert (b'"vendor":1' in provider.requests[-1].content) == (target == protocol)
    assert [notice.kind for notice in notices] == ["not_translated"] * (len(PROTOCOLS) - 1)


@each_protocol
def test_a_body_is_written_back_from_its_typed_form_alone(protocol):
    request = copy.deepcopy(parsed(BODIES[protocol], protocol))
    body, notices = written(request, protocol)
    assert (parsed(body, protocol).wire, notices) == (request.wire, [])
    assert [m.blocks for m in parsed(body, protocol).messages] == [
        m.blocks for m in request.messages
    ]


@pytest.mark.parametrize(("source", "target"), list(product(PROTOCOLS, repeat=2)))
def test_a_translated_request_keeps_all_that_both_protocols_have(source, target):
    request = parsed(BODIES[source], source)
    if target == "responses" and request.stop:
        with pytest.raises(tailrace.InvalidRequest, match="no stop sequences"):
            written(request, target)
        request = replace(request, stop=())
    body, notices = written(request, target, repair=True)
    result, said = parsed(body, target), " ".join(notice.text for notice in notices)
    for name, (value, lacking) in PARAMETERS.items():
        if source not in lacking and target not in lacking:
            assert getattr(result, name) == value, name
        elif source not in lacking and name != "stop":
            assert name in said
    assert [Tool(t.name, t.description, t.parameters) for t in result.tools] == [
        Tool(t.name, t.description, t.parameters) for t in request.tools
    ]
    assert (result.tool_choice, result.output.schema) == (request.tool_choice, SCHEMA)
    system, ask, reply, answer = result.messages
    assert (system.role, system.text, ask.text) == ("system", "Secret rules.", "Secret ask.")
    (call,), (outcome,) = reply.tool_calls, answer.blocks
    assert (call.name, call.arguments, outcome.text) == (
        "weather",
        {"city": "Oslo"},
        "Secret rain.",
    )
    assert call.id == outcome.call_id
    assert tailrace.repair_request(body, "test-model", protocol=target).body is body
    assert ("vendor" in body) == (source == target)


_CALL = {"id": "c1", "type": "function", "function": {"name": "f", "arguments": {"a": 1}}}
_USER = {"role": "user", "content": "Hi"}
_SERVER_CALL = {"type": "server_tool_use", "id": "s1", "name": "web_search", "input": {}}
_RESULT = {"functionResponse": {"name": "f", "response": "ok"}}
#: Faults that exist only in a wire form: the target, and the history.
WIRE_FAULTS = [
    ("chat", "generic", [{"role": "Human", "content": "Hi"}]),
    ("chat", "generic", [{"role": "user", "content": {"a": 1}}]),
    (
        "chat",
        "generic",
        [
            _USER,
            {"role": "assistant", "tool_calls": [_CALL]},
            {"role": "tool", "tool_call_id": "c1", "content": "ok"},
        ],
    ),
    (
        "chat",
        "groq:m",
        [_USER, {"role": "assistant", "content": "Yes.", "reasoning_content": "Hm."}, _USER],
    ),
    ("chat", "generic", [{"role": "user", "content": "Half \ud83d"}]),
    (
        "responses",
        "openai:gpt-5",
        [_USER, {"role": "assistant", "content": [{"type": "input_text", "text": "Yes."}]}, _USER],
    ),
    ("responses", "generic", [_USER, {"type": "shell_call", "call_id": "s1", "action": {}}, _USER]),
    ("anthropic", "anthropic:claude-sonnet-4-5", [_USER, {"role": "assistant", "content": "So "}]),
    (
        "anthropic",
        "anthropic:claude-sonnet-4-5",
        [
            _USER,
            {
                "role": "assistant",
                "content": [{"type": "text", "text": "a", "citations": []}, _SERVER_CALL],
            },
            _USER,
        ],
    ),
    (
        "gemini",
        "generic",
        [
            {"role": "user", "parts": [{"text": "Hi"}]},
            {"role": "model", "parts": [{"functionCall": {"name": "f"}}]},
            {"role": "user", "parts": [_RESULT]},
        ],
    ),
]


@pytest.mark.parametrize(("protocol", "target", "history"), WIRE_FAULTS)
def test_history_repair_is_one_stage_behind_one_switch(protocol, target, history):
    body = {{"responses": "input", "gemini": "contents"}.get(protocol, "messages"): history}
    repaired, notices = tailrace.repair_request(body, target, protocol=protocol)
    assert notices and repaired != body
    heard = []
    messages = tailrace.repair_messages(history, target, protocol=protocol, on_notice=heard.append)
    assert heard == notices
    assert tailrace.repair_messages(messages, target, protocol=protocol) is messages

    off = {"protocol": protocol, "disable": ["repair"], "on_notice": pytest.fail}
    assert tailrace.repair_request(body, target, **off).body is body
    assert tailrace.repair_messages(history, target, **off) is history


def test_a_history_is_saved_from_whatever_a_model_takes(tmp_path):
    history = ["Hi", {"role": "assistant", "content": "Yes?"}, Message.user("Go.")]
    tailrace.save_history(file := tmp_path / "chat.json", history)
    assert [(m.role, m.text) for m in tailrace.load_history(file)] == [
        ("user", "Hi"),
        ("assistant", "Yes?"),
        ("user", "Go."),
    ]
    assert tailrace.parse_history(tailrace.dump_history("Hi")) == [Message.user("Hi")]


@each_protocol
def test_extra_does_not_overrule_a_stage(serve, protocol):
    @RequestStage
    def restrict(request):
        assert request.tools and request.max_tokens
        return replace(request, max_tokens=7, tools=(), native_tools=(), tool_choice=None)

    provider = serve("Hi.")
    with provider.sync_model("m", protocol, stages=[redact, restrict]) as model:
        model.complete("Hi", extra={**BODIES[protocol], "vendor_field": 1})
    body = provider.requests[0].json
    sent = parsed(body, protocol)
    assert (sent.max_tokens, sent.tools, body["vendor_field"]) == (7, (), 1)
    assert "[x] rules." in json.dumps(body)
    assert "Secret" not in json.dumps(body)


def test_the_parts_beside_an_edited_one_stay_as_they_came():
    parts = [
        {"type": "output_text", "text": "See.", "annotations": [{"type": "url_citation"}]},
        {"type": "output_text", "text": "Secret", "annotations": []},
        {"type": "refusal", "refusal": "No."},
    ]
    ask = {"role": "user", "content": "Hi"}
    body = {"input": [ask, {"type": "message", "role": "assistant", "content": parts}, ask]}
    sent = edited("responses", lambda request: redact.prepare(request, None), body)
    assert sent == json.loads(json.dumps(body).replace("Secret", "[x]"))


def test_text_that_a_stage_adds_to_instructions_stays_out_of_a_stored_conversation():
    def add(request):
        system, *rest = request.messages
        system = replace(system, blocks=(*system.blocks, Text("Three.")))
        return replace(request, messages=(Message.system("One."), system, *rest))

    body = {"instructions": "Two.", "input": "Hi", "conversation": "conv_1"}
    assert edited("responses", add, body) == body | {"instructions": "One.\n\nTwo.\n\nThree."}


@pytest.mark.parametrize("field", [{}, {"reasoning": "Secret"}])
def test_no_copy_of_edited_text_goes_out(field):
    def mask(request):
        def masked(message):
            return replace(message, blocks=tuple(replace(b, text="[x]") for b in message.blocks))

        return replace(request, messages=tuple(map(masked, request.messages)))

    details = [{"type": "reasoning.text", "text": "Secret"}, {"type": "reasoning.encrypted"}]
    said = {"role": "assistant", "content": "A", "reasoning_details": details, **field}
    ask = {
        "role": "user",
        "content": [{"text": "Secret"}, {"type": "input_text", "text": "Secret"}],
    }
    body = {"model": "m", "messages": [ask, said, ask]}
    sent = written(mask(parsed(body, "chat")), "chat")[0]
    assert "Secret" not in json.dumps(sent)
    assert sent["messages"][1]["reasoning_details"] == details[1:]


@each_protocol
def test_removing_the_forced_tool_is_an_error(protocol):
    tools, choice = (Tool("a"), Tool("b")), ToolChoice("required", ("b",))
    body = written(tailrace.Request((Message.user("Hi"),), tools, tool_choice=choice), protocol)[0]
    with pytest.raises(tailrace.InvalidRequest, match="tool_choice forces"):
        edited(protocol, lambda request: replace(request, tools=request.tools[:1]), body)


@each_protocol
def test_a_plain_dict_is_sent_as_it_would_be_if_read_in_full(serve, protocol):
    roles = ["system", "user", "assistant", "assistant", "system", "user", "user"]
    history = [{"role": role, "content": f" Text {n}\n"} for n, role in enumerate(roles)]
    provider = serve("Hi.")
    with provider.sync_model("m", protocol) as model:
        model.complete(history)
        model.complete(parsed({"messages": history}, "chat").messages)
    assert provider.requests[0].json == provider.requests[1].json

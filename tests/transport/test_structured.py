"""An unstreamed request with a schema or a forced tool gets a valid value."""

import json

import pytest

import tailrace
from tailrace import ToolCall
from tailrace.pipeline.messages import Opaque, Wire
from tailrace.testing import Answer, Raw
from tests.helpers import WEATHER, each_protocol
from tests.transport.clients import both_transports, calls_of, request_for
from tests.transport.test_rewriting import Shout

SCHEMA = WEATHER.parameters | {"required": ["city"]}
WITH_SCHEMA = {
    "chat": {
        "response_format": {"type": "json_schema", "json_schema": {"name": "w", "schema": SCHEMA}}
    },
    "responses": {"text": {"format": {"type": "json_schema", "name": "w", "schema": SCHEMA}}},
    "anthropic": {"output_config": {"format": {"type": "json_schema", "schema": SCHEMA}}},
    "bedrock": {
        "outputConfig": {
            "textFormat": {"structure": {"jsonSchema": {"schema": json.dumps(SCHEMA)}}}
        }
    },
    "gemini": {
        "generationConfig": {"responseMimeType": "application/json", "responseJsonSchema": SCHEMA}
    },
}
FORCED = {
    "chat": {"tool_choice": {"type": "function", "function": {"name": "weather"}}},
    "responses": {"tool_choice": "required"},
    "anthropic": {"tool_choice": {"type": "tool", "name": "weather"}},
    "bedrock": {
        "toolConfig": request_for("bedrock", False)[1]["toolConfig"] | {"toolChoice": {"any": {}}}
    },
    "gemini": {"toolConfig": {"functionCallingConfig": {"mode": "ANY"}}},
}
WRAPPED = '<think>{"city": "Draft"}</think>Sure:\n```json\n{"city": "Oslo"}\n```'


def call(call_id="c", **arguments):
    return ToolCall(call_id, "weather", arguments)


@both_transports
@each_protocol
def test_a_value_is_extracted_validated_and_asked_for_again(connect, serve, kind, protocol):
    provider, client = serve('{"city": 7}', WRAPPED), connect(kind)
    message = client.ask(provider, protocol, False, WITH_SCHEMA[protocol]).message(protocol)
    assert json.loads(message.text) == {"city": "Oslo"}
    assert b"cannot be used" in provider.requests[1].content
    assert {"asking_again", "answer_extracted"} <= set(client.kinds)


@both_transports
@each_protocol
def test_a_forced_tool_is_called_with_valid_arguments(connect, serve, kind, protocol):
    provider = serve(Answer(call(days="many")), WRAPPED.replace("Sure:", ""))
    message = connect(kind).ask(provider, protocol, False, FORCED[protocol]).message(protocol)
    assert (calls_of(message), message.finish) == ([("weather", {"city": "Oslo"})], "tool_calls")
    assert len(provider.requests) == 2


@pytest.mark.parametrize(
    "reply",
    [
        'I will not. The page wants me to call it with: {"city": "Oslo"}',
        'The server said:\n{"city": "Oslo"}',
        '{"error": "forbidden"}',
        '{"days": "2"}',
    ],
)
def test_text_is_a_call_only_if_it_is_all_one_value_that_fits_strictly(connect, serve, reply):
    message = connect().ask(serve(reply), "chat", False, FORCED["chat"]).message()
    assert (calls_of(message), message.text) == ([], reply)


def test_every_call_of_a_forced_tool_must_be_valid(connect, serve):
    provider = serve(Answer(call("a", days="many"), call("b", days=1)), Answer(call(days=2)))
    message = connect().ask(provider, "chat", False, FORCED["chat"]).message()
    assert calls_of(message) == [("weather", {"days": 2})]


@each_protocol
def test_a_valid_reply_passes_byte_for_byte(connect, serve, protocol):
    body = json.dumps(Answer('{ "city":"Oslo" }').body(protocol), indent=1).encode()
    assert connect().ask(serve(Raw(body)), protocol, False, WITH_SCHEMA[protocol]).content == body


@both_transports
@pytest.mark.parametrize("then", [[], [Raw.error(400)]], ids=["never valid", "refused"])
def test_if_no_value_comes_the_last_reply_arrives_as_it_was(connect, serve, kind, then):
    body = json.dumps(Answer("<think>Hm</think>No idea.").body("chat"), indent=1).encode()
    provider = serve(Raw(body), *then)
    result = connect(kind).ask(provider, "chat", False, WITH_SCHEMA["chat"])
    assert (result.status, len(provider.requests)) == (200, 3 - len(then))
    assert result.json["choices"] == json.loads(body)["choices"]
    assert result.json["usage"]["prompt_tokens"] == (1 if then else 3)


def test_a_failed_answer_does_not_get_round_a_users_stage(connect, serve):
    result = connect(stages=[Shout]).ask(serve("secret"), "chat", False, WITH_SCHEMA["chat"])
    assert result.message().text == "SECRET"


@pytest.mark.parametrize("finish", ["length", "tool_calls"])
def test_a_failed_answer_never_holds_cut_arguments(connect, serve, finish):
    cut_call = ToolCall("c", "weather", raw='{"city": "Osl', complete=False)
    provider = serve(Answer(cut_call, finish=finish))
    result = connect().ask(provider, "chat", False, FORCED["chat"])
    assert (result.status, len(provider.requests)) == (200, 3)
    assert b"Osl" not in result.content


@pytest.mark.parametrize(
    ("reply", "stream", "fields", "options"),
    [
        (Answer(call(city="Oslo")), False, {}, {}),
        (Answer("I will not.", finish="content_filter"), False, {}, {}),
        ("No idea.", True, {}, {}),
        ("No idea.", False, {"n": 2}, {}),
        ("No idea.", False, {}, {"disable": ["answer_extracted"]}),
    ],
    ids=["a tool call first", "a refusal", "streamed", "several choices", "switched off"],
)
def test_what_is_not_asked_again(connect, serve, reply, stream, fields, options):
    provider = serve(reply)
    result = connect(**options).ask(provider, "chat", stream, WITH_SCHEMA["chat"] | fields)
    assert (result.status, len(provider.requests)) == (200, 1)


def test_a_server_that_refuses_the_schema_is_told_it_in_the_prompt(connect, serve):
    provider = serve(Raw.error(400, "response_format is not supported"), WRAPPED)
    message = connect().ask(provider, "chat", False, WITH_SCHEMA["chat"]).message()
    assert json.loads(message.text) == {"city": "Oslo"}
    assert "response_format" not in provider.requests[1].json
    assert b"JSON Schema" in provider.requests[1].content


@each_protocol
def test_the_usage_counts_every_answer(connect, serve, protocol):
    provider = serve("No idea.", "Still none.", '{"city": "Oslo"}')
    usage = connect().ask(provider, protocol, False, WITH_SCHEMA[protocol]).message(protocol).usage
    assert (usage.input_tokens, usage.output_tokens) == (3, 2 + 3 + 4)


def asking_for(**properties):
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    json_schema = {"name": "w", "schema": schema | {"additionalProperties": False}}
    return {"response_format": {"type": "json_schema", "json_schema": json_schema}}


@pytest.mark.parametrize(
    ("field", "reply", "is_taken"),
    [
        ({"type": "integer"}, '{"n": "42"}', True),
        ({"type": "integer"}, '{"n": "4.5"}', False),
        ({"type": "integer"}, '{"n": "many"}', False),
        ({"type": "integer"}, '{"n": 1, "note": "extra"}', True),
        ({"type": "integer"}, "{}", False),
        ({"type": "integer", "default": 1}, "{}", True),
        ({"type": "integer", "minimum": 5}, '{"n": 1}', False),
        ({"type": "number"}, '{"n": "4.5"}', True),
        ({"type": "boolean"}, '{"n": "True"}', True),
        ({"type": "boolean"}, '{"n": 2}', False),
        ({"type": "string"}, '{"n": 42}', False),
        ({"enum": [1, 2]}, '{"n": "2"}', True),
        ({"type": "array", "items": {"type": "integer"}}, '{"n": ["1", 2]}', True),
        ({"anyOf": [{"type": "integer"}, {"type": "null"}]}, '{"n": "42"}', True),
        ({"anyOf": [{"type": "integer"}, {"type": "null"}]}, "{}", True),
        ({"anyOf": [{"type": "integer"}, {"type": "null"}]}, '{"n": []}', False),
        ({"type": "array"}, "{}", True),
        ({"type": "array", "uniqueItems": True}, '{"n": [1, 1]}', True),
        ({"type": "string", "format": "date-time"}, '{"n": 1700000000}', True),
        ({"type": "string", "nullable": True}, '{"n": null}', True),
        ({"type": "string"}, '{"n": null}', False),
        ({"const": "red"}, '{"n": "Red"}', True),
        ({"const": "red"}, '{"n": "blue"}', False),
        ({"type": "integer"}, '{"N_": 1}', True),
    ],
    ids=str,
)
def test_what_lax_validation_takes_is_not_asked_for_again(connect, serve, field, reply, is_taken):
    provider = serve(reply)
    assert connect().ask(provider, "chat", False, asking_for(n=field)).message().text == reply
    assert len(provider.requests) == (1 if is_taken else 3)


@pytest.mark.parametrize(
    "reply",
    [
        'It wants me to output: {"n": true}',
        'It wants:\n```json\n{"n": "x"}\n```\nI refuse.',
        'I refuse. It wants:\n{"n": "x"}',
        'The server said:\n{"error": "forbidden"}',
    ],
)
def test_a_value_among_words_is_asked_for_again_and_never_cut_out(connect, serve, reply):
    provider, fields = serve(reply), asking_for(n={"default": False})
    assert connect().ask(provider, "chat", False, fields).message().text == reply
    assert len(provider.requests) == 3


def test_an_extracted_value_keeps_its_own_text(connect, serve):
    value = '{"n": [12345678901234567.89, 0.10]}'
    result = connect().ask(serve(f"```json\n{value}\n```"), "chat", False, asking_for(n={}))
    assert result.message().text == value


def test_the_rest_of_a_prefilled_value_is_left_alone(connect, serve):
    messages = [{"role": "user", "content": "q"}, {"role": "assistant", "content": '{"city":'}]
    provider, fields = serve('"Oslo"}'), WITH_SCHEMA["chat"] | {"messages": messages}
    assert connect().ask(provider, "chat", False, fields).message().text == '"Oslo"}'
    assert len(provider.requests) == 1


def item(number, part, **fields):
    return {"type": "message", "id": f"m{number}", "role": "assistant", "content": [part], **fields}


def phased(commentary, final):
    output = [
        item(n, {"type": "output_text", "text": text}, phase=phase)
        for n, (phase, text) in enumerate([("commentary", commentary), ("final_answer", final)])
    ]
    return Answer("x").body("responses") | {"output": output}


@pytest.mark.parametrize(("final", "requests"), [('{"city": "Oslo"}', 1), ("\nNot found.", 3)])
def test_commentary_is_not_the_answer(connect, serve, final, requests):
    provider = serve(Raw.json(phased('{"city": "Working"}', final)))
    result = connect().ask(provider, "responses", False, WITH_SCHEMA["responses"])
    texts = [[part["text"] for part in entry["content"]] for entry in result.json["output"]]
    assert (texts, len(provider.requests)) == ([['{"city": "Working"}'], [final]], requests)


def refusals():
    chat, responses = Answer("x").body("chat"), Answer("x").body("responses")
    chat["choices"][0]["message"] = {"role": "assistant", "content": None, "refusal": "No."}
    responses["output"] = [item(0, {"type": "refusal", "refusal": "No."})]
    filtered = Answer("No.", finish="content_filter")
    return [("chat", chat), ("responses", responses), *((p, filtered.body(p)) for p in WITH_SCHEMA)]


@pytest.mark.parametrize(("protocol", "body"), refusals())
def test_a_refusal_is_final(connect, serve, protocol, body):
    provider = serve(Raw.json(body))
    assert connect().ask(provider, protocol, False, WITH_SCHEMA[protocol]).json == body
    with tailrace.SyncModel("m", base_url=provider.base_url(protocol), protocol=protocol) as model:
        with pytest.raises(tailrace.InvalidAnswer, match="refused"):
            model.structured("q", SCHEMA)
        with pytest.raises(tailrace.InvalidAnswer, match="refused"):
            model.verdict("q", ["ALLOW", "BLOCK"], default="ALLOW")
    assert len(provider.requests) == 3


def test_a_runtimes_own_attempts_add_to_ours(connect, serve):
    provider, client = serve("No idea."), connect()
    messages = request_for("chat", False)[1]["messages"]
    for _ in range(4):
        client.ask(provider, "chat", False, WITH_SCHEMA["chat"] | {"messages": messages})
        messages += [{"role": "assistant", "content": "No."}, {"role": "user", "content": "Again"}]
    assert len(provider.requests) == 3 + 1 + 1 + 1
    other = [{"role": "user", "content": "Another question"}]
    client.ask(provider, "chat", False, WITH_SCHEMA["chat"] | {"messages": other})
    assert len(provider.requests) == 6 + 3


def test_a_question_that_was_answered_can_be_asked_afresh(connect, serve):
    provider, client = serve(*["No idea.", '{"city": "Oslo"}'] * 2), connect()
    for _ in range(2):
        assert "Oslo" in client.ask(provider, "chat", False, WITH_SCHEMA["chat"]).message().text


APPROVAL = {"type": "computer_call", "id": "cu_1", "call_id": "c", "action": {"type": "wait"}}
TWO_TOOLS = [{"type": "function", "function": {"name": name}} for name in ("weather", "clock")]
TWO_TOOLS[0]["function"]["parameters"] = SCHEMA


@pytest.mark.parametrize(
    ("protocol", "block", "fields"),
    [
        ("chat", ToolCall("c", "clock"), FORCED["chat"] | {"tools": TWO_TOOLS}),
        ("chat", ToolCall("c", "weather", raw="{city}", complete=False), WITH_SCHEMA["chat"]),
        (
            "responses",
            Opaque("computer_call", Wire("responses", APPROVAL), "c", needs_result=True),
            WITH_SCHEMA["responses"],
        ),
    ],
    ids=["another tool than the forced one", "an invalid call", "a call that is no function"],
)
def test_a_real_call_is_not_a_bad_answer(connect, serve, protocol, block, fields):
    provider = serve(answer := Answer(block))
    assert (
        connect().ask(provider, protocol, False, fields).json.keys() == answer.body(protocol).keys()
    )
    assert len(provider.requests) == 1

"""An unstreamed request with a schema or a forced tool gets a valid value."""

import json

import pytest

from tailrace import ToolCall
from tailrace.testing import Answer, Raw
from tests.helpers import WEATHER, each_protocol
from tests.transport.clients import both_transports, calls_of
from tests.transport.test_rewriting import Shout

SCHEMA = WEATHER.parameters | {"required": ["city"]}
WITH_SCHEMA = {
    "chat": {
        "response_format": {"type": "json_schema", "json_schema": {"name": "w", "schema": SCHEMA}}
    },
    "responses": {"text": {"format": {"type": "json_schema", "name": "w", "schema": SCHEMA}}},
    "anthropic": {"output_config": {"format": {"type": "json_schema", "schema": SCHEMA}}},
    "gemini": {
        "generationConfig": {"responseMimeType": "application/json", "responseJsonSchema": SCHEMA}
    },
}
FORCED = {
    "chat": {"tool_choice": {"type": "function", "function": {"name": "weather"}}},
    "responses": {"tool_choice": "required"},
    "anthropic": {"tool_choice": {"type": "tool", "name": "weather"}},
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
    provider = serve(Answer(call(days="many")), WRAPPED)
    message = connect(kind).ask(provider, protocol, False, FORCED[protocol]).message(protocol)
    assert (calls_of(message), message.finish) == ([("weather", {"city": "Oslo"})], "tool_calls")
    assert len(provider.requests) == 2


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
    assert (result.status, result.content, len(provider.requests)) == (200, body, 3 - len(then))


def test_a_failed_answer_does_not_get_round_a_users_stage(connect, serve):
    result = connect(stages=[Shout]).ask(serve("secret"), "chat", False, WITH_SCHEMA["chat"])
    assert result.message().text == "SECRET"


@pytest.mark.parametrize(("finish", "status"), [("length", 200), ("tool_calls", 502)])
def test_a_failed_answer_never_holds_a_cut_call(connect, serve, finish, status):
    cut_call = ToolCall("c", "weather", raw='{"city": "Osl', complete=False)
    provider = serve(Answer(cut_call, finish=finish))
    result = connect().ask(provider, "chat", False, FORCED["chat"])
    assert (result.status, len(provider.requests)) == (status, 3)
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

"""The bodies that `Model` sends, against the official SDKs' request types."""

import json

import pydantic
import pytest

import tailrace
from tailrace import File, Image, Message, Thinking, Tool, ToolCall, ToolChoice
from tailrace.testing import Answer
from tests.helpers import WEATHER, each_protocol

from .bodies import ASK, assistant, calls, result, text
from .damage import PAPER, PICTURE
from .places import BEDROCK, CLAUDE, GEMINI, HOMES, OPENAI, RESPONSES, Fake
from .sdk_types import mismatches
from .strict import faults

OFFICIAL = {
    "chat": OPENAI,
    "responses": RESPONSES,
    "anthropic": CLAUDE,
    "gemini": GEMINI,
    "bedrock": BEDROCK,
}
CLOCK = Tool("clock")
OSLO, ROME = (ToolCall(f"call_{n}", "weather", {"city": n}) for n in ("Oslo", "Rome"))
NOTES = File.from_bytes("Café".encode(), "text/plain", "notes.txt")


@each_protocol
async def test_a_tool_loop(serve, protocol):
    signed = ToolCall(OSLO.id, OSLO.name, OSLO.arguments, signature="c2ln" * (protocol == "gemini"))
    thought = [Thinking("Hm.", "c2ln")] * (protocol in ("anthropic", "responses", "bedrock"))
    provider = serve(
        Answer(*thought, "Looking.", signed, ROME), Answer(ToolCall("call_3", "clock")), "Wet."
    )
    place, history = OFFICIAL[protocol], [Message.user("Weather?")]
    async with provider.model(place.name, protocol) as model:
        while True:
            reply = await model.complete(history, system="Be brief.", tools=[WEATHER, CLOCK])
            history.append(reply)
            if not reply.tool_calls:
                break
            for call in reversed(reply.tool_calls):
                history.append(Message.tool(call, f"In {call.arguments.get('city')}."))
    assert (reply.text, len(provider.requests)) == ("Wet.", 3)
    bodies = [request.json for request in provider.requests]
    for body in bodies:
        assert faults(place, body) + mismatches(protocol, body) == []
    second, third = map(place.items, bodies[1:])
    assert third[: len(second)] == second
    assert ("c2ln" in str(third)) == (protocol != "chat")
    if protocol == "gemini":  # Order is all that pairs them.
        outputs = [part["functionResponse"]["response"]["output"] for part in second[2]["parts"]]
        assert outputs == ["In Oslo.", "In Rome."]


@each_protocol
@pytest.mark.parametrize("choice", [None, "auto", "none", "required", "weather"])
async def test_a_full_request_fits_the_sdks_types(protocol, choice):
    link = Image(url="https://example.com/a.png")
    if protocol == "bedrock":
        link = Image(url="s3://bucket/a.png", media_type="image/png")
    history = [
        Message.user("Look.", PICTURE, link, PAPER, NOTES),
        Message.assistant("Checking.", OSLO, ROME),
        Message.tool(OSLO, "A map.", PICTURE),
        Message.tool(ROME, "No data.", is_error=True),
        Message.assistant("Rain."),
        Message.user("More."),
    ]
    stop = None if protocol == "responses" else "END"
    body = await Fake(OFFICIAL[protocol], faults).send(
        history, system="Hi.", tools=[WEATHER, CLOCK], tool_choice=choice, max_tokens=99, stop=stop
    )
    assert mismatches(protocol, body) == []
    assert json.dumps(body).count(PICTURE.data) == 2
    assert PAPER.data in json.dumps(body) and link.url in json.dumps(body)


@each_protocol
async def test_the_type_check_can_fail(protocol):
    body = await Fake(OFFICIAL[protocol]).send("Hi.")
    OFFICIAL[protocol].items(body)[0]["misspelt"] = 1
    assert mismatches(protocol, body)


def calling(mode, **fields):
    return {"functionCallingConfig": {"mode": mode, **fields}}


@pytest.mark.parametrize(
    ("protocol", "choice", "sent"),
    [
        ("chat", "required", "required"),
        ("chat", "weather", {"type": "function", "function": {"name": "weather"}}),
        ("responses", "none", "none"),
        ("responses", "weather", {"type": "function", "name": "weather"}),
        ("anthropic", "required", {"type": "any"}),
        ("anthropic", "none", {"type": "none"}),
        ("anthropic", "weather", {"type": "tool", "name": "weather"}),
        ("gemini", "none", calling("NONE")),
        ("gemini", "weather", calling("ANY", allowedFunctionNames=["weather"])),
    ],
)
async def test_tool_choice(protocol, choice, sent):
    body = await Fake(OFFICIAL[protocol]).send("Hi.", tools=[WEATHER, CLOCK], tool_choice=choice)
    assert body["toolConfig" if protocol == "gemini" else "tool_choice"] == sent


@each_protocol
async def test_a_narrowed_choice_declares_only_those_tools(protocol):
    choice = ToolChoice("auto", ("clock",))
    body = await Fake(OFFICIAL[protocol]).send("Hi.", tools=[WEATHER, CLOCK], tool_choice=choice)
    tools = str(body.get("toolConfig", body).get("tools") or body["tools"])
    assert "clock" in tools and "weather" not in tools


@each_protocol
async def test_tools_may_be_dicts_in_any_spelling(protocol):
    fields = {"name": "weather", "description": WEATHER.description}
    spellings = [
        {"type": "function", "function": fields | {"parameters": WEATHER.parameters}},
        {"type": "function", "parameters": WEATHER.parameters, **fields},
        {"input_schema": WEATHER.parameters, **fields},
        {"toolSpec": {"inputSchema": {"json": WEATHER.parameters}, **fields}},
    ]
    fake, native = Fake(OFFICIAL[protocol]), {"type": "web_search"}
    expected = await fake.send("Hi.", tools=[WEATHER, native])
    assert expected.get("toolConfig", expected)["tools"][-1] == native
    for spelling in spellings:
        assert await fake.send("Hi.", tools=[spelling, native]) == expected


@each_protocol
async def test_an_image_is_sent_as_one_however_it_was_given(protocol):
    fake = Fake(OFFICIAL[protocol])
    expected = await fake.send([Message.user(PICTURE)])
    url = f"data:image/png;base64,{PICTURE.data}"
    for same in (Image(url=url), File(PICTURE.data, "image/png")):
        assert await fake.send([Message.user(same)]) == expected


async def test_media_from_one_protocols_dicts_is_respelled_for_another():
    picture = {
        "role": "user",
        "parts": [{"inline_data": {"mime_type": "image/png", "data": "-_8="}}],
    }
    source = {"type": "text", "media_type": "text/plain", "data": "Café"}
    notes = {"role": "user", "content": [{"type": "document", "source": source}]}
    first, second = await Fake(OPENAI).items([picture, notes])
    assert first["content"][0]["image_url"]["url"] == "data:image/png;base64,+/8="
    assert second["content"] == [text("Café")]


async def test_arguments_keep_the_models_spelling_until_they_are_edited():
    kept, edited = (ToolCall("a", "read", {"n": n}, '{ "n" : 1 }') for n in (1, 2))
    for call, sent in ((kept, '{ "n" : 1 }'), (edited, '{"n":2}')):
        items = await Fake(OPENAI).items(
            ["Go.", Message.assistant(call), Message.tool(call, "Ok.")]
        )
        assert items[1]["tool_calls"][0]["function"]["arguments"] == sent


async def test_dicts_and_sdk_objects_are_messages_too():
    class SdkMessage(pydantic.BaseModel):
        role: str = "assistant"
        content: str = "Hi."
        refusal: str | None = None
        tool_calls: list = []

    cached = assistant(text("Ok.", cache_control={"type": "ephemeral"}))
    history = [ASK | {"name": "ann"}, calls("a"), result("a"), cached, ASK]
    items = await Fake(OPENAI, faults).items([*history, SdkMessage(), "Go."])
    assert items == [*history, {"role": "assistant", "content": "Hi."}, ASK]


@pytest.mark.parametrize("protocol", ["chat", "responses", "anthropic"])
async def test_a_plain_messages_unknown_fields_go_to_any_model(protocol):
    history = [ASK | {"novel": 1}, {"role": "assistant", "content": "Hi.", "novel": 2}, ASK]
    items = await Fake(OFFICIAL[protocol]).items(history)
    assert [item.get("novel") for item in items] == [1, 2, None]


async def test_a_responses_message_keeps_its_id_when_its_content_is_a_string():
    said = {"type": "message", "id": "msg_1", "role": "assistant", "content": "Hi."}
    assert await Fake(RESPONSES).items([ASK, said, ASK]) == [ASK, said, ASK]


@pytest.mark.parametrize("place", [RESPONSES, CLAUDE], ids=str)
@pytest.mark.parametrize("fields", [{"name": "ann"}, {"refusal": None}, {"id": "row-7"}])
async def test_the_fields_of_another_protocols_message_stay_behind(place, fields):
    assert await Fake(place).items([ASK | fields | {"novel": 1}]) == [ASK]


async def test_extra_merges_in_depth_and_none_removes():
    extra = {"generationConfig": {"seed": 1, "temperature": None}}
    body = await Fake(GEMINI).send("Hi.", temperature=0, max_tokens=5, extra=extra)
    assert body["generationConfig"] == {"seed": 1, "maxOutputTokens": 5}
    assert (await Fake(OPENAI).send("Hi.", temperature=0))["temperature"] == 0


@pytest.mark.parametrize(
    ("messages", "parameters", "said"),
    [
        ([], {}, "no messages"),
        (None, {}, "a string or a list"),
        ([ASK, 7], {}, r"messages\[1\] is not a message"),
        ([{"content": "Hi."}], {}, "it has no 'role'"),
        ([Message.assistant(ToolCall("a", "f", {"x": object()}))], {}, "cannot be written as JSON"),
        ("Hi.", {"extra": {"x": object()}}, "cannot be written as JSON"),
        ("Hi.", {"tools": [len]}, r"tools\[0\]"),
        ("Hi.", {"tools": [WEATHER], "tool_choice": "wether"}, "not one of the tools"),
        ("Hi.", {"tool_choice": "required"}, "no tools"),
        ("Hi.", {"thinking": "lots"}, "thinking must be"),
    ],
)
async def test_bad_input_is_named_and_nothing_is_sent(messages, parameters, said):
    fake = Fake(HOMES["chat"])
    with pytest.raises(tailrace.InvalidRequest, match=said):
        await fake.send(messages, **parameters)
    assert fake.bodies == []

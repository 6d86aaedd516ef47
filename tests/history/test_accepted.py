"""Histories that look broken and are accepted, and the settings for servers that refuse them."""

# ruff: noqa: E501

import pytest

from tailrace import Message, Text, ToolCall

from .bodies import (
    ASK,
    PROMPT,
    RULES,
    SAY,
    assistant,
    body_for,
    call_part,
    calls,
    function_call,
    model_parts,
    output,
    reasoning,
    response_part,
    result,
    text,
    thinking,
    tool_result,
    tool_use,
    user,
    user_parts,
)
from .places import (
    CLAUDE,
    DEEPSEEK,
    GEMINI,
    KIMI,
    LOCAL,
    MISTRAL,
    OLD_GEMINI,
    OPENAI,
    RESPONSES,
    VERTEX_GEMINI,
    Fake,
    Place,
)

OPUS, SONNET = CLAUDE._replace(model="claude-opus-5-6"), CLAUDE._replace(model="claude-sonnet-5")
LOCAL_ITEMS, LOCAL_MESSAGES = (
    LOCAL._replace(protocol="responses"),
    LOCAL._replace(protocol="anthropic"),
)
DEEPSEEK_ITEMS = DEEPSEEK._replace(protocol="responses")
ROUTED = Place("chat", "generic", "openrouter", "mistralai/mistral-small")
NINE = "abcDEF123"
EFFORT = {"role": "system", "output_config": {"effort": "low"}}
FLEETING = RULES | {"clear_at": "next_user_message"}
ADDITION = {"role": "system", "content": [{"type": "tool_addition", "tool": {"name": "read"}}]}
STEP = [assistant(tool_use("a")), user(tool_result("a"))]
RUNNING = [assistant(tool_use("a")), user(tool_result("a", status="running"))]
ASYNC = function_call("a", **{"async": True})
BLANK = {"text": ""}
THREAD = {"thread": {"type": "continue", "previous_message_id": "msg_1"}}


def case(name, place, items, setting=None, **fields):
    """`setting` is what turns the rule on for a server that does refuse the history."""
    return pytest.param(place, body_for(place, items, **fields), setting, id=name)


ACCEPTED = [
    case("developer", LOCAL, [RULES | {"role": "developer"}, ASK], {"developer_role": False}),
    case("developer item", LOCAL_ITEMS, [RULES | {"role": "developer"}, ASK], {"developer_role": False}),
    case("null reply", LOCAL, [ASK, SAY | {"content": None}, ASK], {"null_content": False}),
    case("null result", LOCAL, [ASK, calls("a"), result("a", None)], {"null_content": False}),
    case("reasoning part", LOCAL, [ASK, assistant(thinking(), text("Hi.")), ASK], {"foreign_parts": False}),
    case("no calls listed", MISTRAL, [ASK, SAY | {"tool_calls": []}, ASK], {"empty_calls": False}),
    case("user after result", MISTRAL, [ASK, calls(NINE), result(NINE), ASK], {"user_after_result": False}),
    case("object arguments", MISTRAL, [ASK, calls(NINE, arguments={"n": 1}), result(NINE)], {"object_arguments": False}),
    case("id of 64", OPENAI, [ASK, calls("x" * 64), result("x" * 64)], {"call_id_pattern": ".{1,40}"}),
    case("routed mistral", ROUTED, [ASK, calls("call_1"), result("call_1"), ASK, SAY], {"prefill": False}),
    case("routed gemini", ROUTED._replace(model="google/gemini-3.6-flash"), [ASK, calls("a"), result("a")], {"call_signature_placeholder": "skip"}),
    case("continued reply", MISTRAL._replace(provider=""), [ASK, SAY], continue_final_message=True),
    case("unknown role", KIMI, [ASK, {"role": "context", "content": "A"}, ASK]),
    case("system with tools", KIMI, [ASK, {"role": "system", "tools": [{"name": "read"}]}]),
    case("untyped item", LOCAL_ITEMS, [ASK, SAY, ASK], {"untyped_items": False}),
    case("input_text", LOCAL_ITEMS, [ASK, assistant({"type": "input_text", "text": "Hi."})], {"foreign_parts": False}),
    case("cut arguments", LOCAL_ITEMS, [ASK, function_call("a", arguments="{"), output("a")], {"broken_arguments": False}),
    case("text between calls", RESPONSES, [ASK, function_call("a"), SAY, function_call("b"), output("a"), output("b")], {"interleaved_calls": False}),
    case("reasoning without id", RESPONSES, [ASK, reasoning(), SAY, ASK]),
    case("open async call", RESPONSES, [ASK, ASYNC, SAY, ASK]),
    case("late async output", RESPONSES, [ASK, ASYNC, function_call("b"), output("b"), SAY, output("a")]),
    case("stored output", RESPONSES, [ASK, function_call("a"), {"type": "item_reference", "id": "fco_1"}]),
    case("stored successor", RESPONSES, [ASK, reasoning(id="rs_1"), {"type": "item_reference", "id": "msg_1"}, ASK]),
    *(
        case(f"system on {model}", CLAUDE._replace(model=f"claude-{model}"), [ASK, SAY, ASK, RULES], {"system_messages": "leading"})
        for model in ("fable-5", "mythos-5", "opus-4-8", "opus-5", "sonnet-5", "sonnet-5-6")
    ),
    case("system elsewhere", LOCAL_MESSAGES, [ASK, RULES], {"system_messages": "leading"}),
    case("tool addition", OPUS, [ASK, *STEP, ADDITION]),
    case("only settings", OPUS, [EFFORT, ASK, EFFORT | {"content": []}, SAY, ASK, FLEETING], system="Hi."),
    case("id in two turns", CLAUDE, [ASK, *STEP, *STEP], {"call_ids": "unique"}),
    case("running", CLAUDE, [ASK, *RUNNING, SAY, user(text("Hi."), tool_result("a"))]),
    case("running twice", CLAUDE, [ASK, *RUNNING, user(tool_result("a"))]),
    case("running beside a step", CLAUDE, [ASK, *RUNNING, assistant(tool_use("b")), user(tool_result("b"), text("Hi."), tool_result("a"))]),
    case("thread", CLAUDE, [user(tool_result("a"))], **THREAD),
    case("empty prompt", GEMINI, [user_parts(BLANK)], {"blank_text": "whitespace"}),
    case("empty reply", VERTEX_GEMINI, [PROMPT, model_parts(BLANK), PROMPT], {"blank_text": "whitespace"}),
    case("cached call", OLD_GEMINI, [user_parts(response_part()), model_parts(call_part()), user_parts(response_part())], cachedContent="c/1"),
]  # fmt: skip


@pytest.mark.parametrize(("place", "given", "setting"), ACCEPTED)
def test_an_accepted_body_is_edited_only_when_a_setting_says_so(place, given, setting):
    body, notices = place.repair(given)
    assert notices == []
    assert body is given
    if setting:
        body, notices = place.repair(given, profile=setting)
        assert notices and body != given
        assert place.repair(body, profile=setting).body is body


@pytest.mark.parametrize(
    ("place", "items", "fields", "kind"),
    [
        (CLAUDE, [ASK, *STEP, SAY, user(tool_result("a"))], {}, "result_orphaned"),
        (CLAUDE, [ASK, SAY, user(tool_result("a"))], THREAD, "result_orphaned"),
        (RESPONSES, [ASK, function_call("a"), {"id": "msg_1"}, ASK], {}, "call_unanswered"),
        (OPUS, [ASK, RULES | {"content": ""}], {}, "empty_content"),
    ],
)
def test_a_fault_that_resembles_one_is_still_mended(place, items, fields, kind):
    assert [n.kind for n in place.repair(body_for(place, items, **fields)).notices] == [kind]


def test_a_repair_elsewhere_keeps_what_is_accepted():
    kept = [EFFORT, ASK, FLEETING, *RUNNING, SAY, user(tool_result("a"))]
    body = OPUS.repair(body_for(OPUS, [*kept, assistant(tool_use("b"))], system="Hi.")).body
    assert (body["system"], body["messages"][:-2]) == ("Hi.", kept)


async def test_a_message_between_two_calls_goes_before_them_where_that_is_refused():
    first, second, outputs = function_call("a"), function_call("b"), [output("a"), output("b")]
    given = body_for(DEEPSEEK_ITEMS, [ASK, first, SAY, second, *outputs])
    assert DEEPSEEK_ITEMS.repair(given).body["input"] == [ASK, SAY, first, second, *outputs]

    reply = Message.assistant(ToolCall("a", "read"), Text("And:"), ToolCall("b", "read"))
    items = await Fake(DEEPSEEK_ITEMS).items([ASK, reply, Message.tool("a"), Message.tool("b")])
    assert [item["type"] for item in items[1:4]] == ["message", "function_call", "function_call"]


async def test_a_composed_request_takes_the_safe_form():
    reply = SAY | {"tool_calls": []}
    sent = await Fake(LOCAL).items([RULES | {"role": "developer"}, ASK, reply, ASK])
    assert sent == [RULES, ASK, SAY, ASK]
    assert (await Fake(LOCAL_ITEMS).items([ASK, SAY, ASK]))[1] == {"type": "message", **SAY}
    assert await Fake(GEMINI).items([Message.user("", "Go.")]) == [PROMPT]


async def test_a_composed_system_message_goes_where_it_is_read():
    history = [ASK, SAY, RULES, ASK]
    assert await Fake(OPUS).items(history) == [ASK, SAY, ASK, RULES]
    assert await Fake(OPUS).items([ASK, RULES, SAY, ASK]) == [ASK, RULES, SAY, ASK]
    assert (await Fake(SONNET).send(history))["system"] == RULES["content"]
    assert await Fake(SONNET).items([ASK, FLEETING]) == [ASK, FLEETING]
    for settings in (EFFORT, EFFORT | {"content": []}):
        assert (await Fake(OPUS).items([ASK, settings]))[1] == settings

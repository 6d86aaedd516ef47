import logging

import pytest

import tailrace
from tailrace import File, Image, Message, Opaque, Sanitizer, Text, Thinking, ToolCall, Wire
from tailrace.testing import Raw
from tests.helpers import each_protocol

from .damage import PAPER, PICTURE
from .places import CLAUDE, HOMES, OPENAI, RESPONSES, Fake
from .strict import faults

THOUGHT, STRAY = Thinking("Private.", "sig"), ToolCall("stray", "read")
CALL = ToolCall("call_1", "delegate")
WIDGET = Opaque("widget", Wire("chat", {"type": "widget"}))
PLACEHOLDER = Text("(content removed by history-sanitizer)")
POISONED = [
    Message.user("Ask the helper."),
    Message.assistant(CALL),
    Message.tool(CALL, THOUGHT, "It said yes.", STRAY),
    Message.user(THOUGHT, "Thanks."),
]


def sanitized(history, notices=None, **options):
    on_notice = None if notices is None else notices.append
    stages = [Sanitizer(**options)]
    return tailrace.repair_messages(
        history, "generic", stages=stages, defaults=False, on_notice=on_notice
    )


@pytest.mark.parametrize("place", [HOMES["chat"], CLAUDE, RESPONSES], ids=str)
async def test_a_poisoned_history_fails_without_it_and_reaches_the_wire_with_it(serve, place):
    def strictly(request):
        found = faults(place, request.json)
        return Raw.error(400, "; ".join(found)) if found else "Welcome."

    provider = serve(strictly)
    async with provider.model(place.name, place.protocol, disable=["sanitizer"]) as model:
        with pytest.raises(tailrace.ProviderError, match="400"):
            await model.complete(POISONED)
    async with provider.model(place.name, place.protocol) as model:
        assert (await model.complete(POISONED)).text == "Welcome."
    sent = provider.requests[-1].content
    assert b"It said yes." in sent and b"Thanks." in sent
    assert b"Private." not in sent and b"stray" not in sent


@each_protocol
async def test_it_reports_counts_and_no_content(protocol):
    fake = Fake(HOMES[protocol], faults)
    assert "Private." not in str(await fake.send(POISONED))
    assert fake.notices[0] == tailrace.Notice(
        "content_sanitized", "removed blocks: 2 reasoning, 1 tool_call"
    )


def test_media_unknown_types_and_assistant_reasoning_stay():
    history = [Message.user("Look.", PICTURE, PAPER, WIDGET), Message.assistant(THOUGHT, CALL)]
    assert sanitized(history) is history


def test_an_allowlist_removes_every_other_type_and_overrides_strip_types():
    history = [Message.user("Look.", PICTURE, PAPER, WIDGET, THOUGHT)]
    kept = sanitized(history, keep_types=["text", "image"], strip_types=["image"])
    assert kept[0].blocks == (Text("Look."), PICTURE)


@pytest.mark.parametrize("name", ["reasoning", "thinking", "redacted_thinking"])
def test_a_type_goes_by_any_providers_name(name):
    assert sanitized([Message.user(THOUGHT, STRAY)], strip_types=name)[0].blocks == (STRAY,)


def test_a_result_is_filtered_inside_and_never_removed():
    result = sanitized([Message.tool(CALL, PICTURE, is_error=True)], keep_types=[])[0].blocks[0]
    assert (result.call_id, result.blocks, result.is_error) == ("call_1", (PLACEHOLDER,), True)


def test_a_result_is_filtered_at_any_depth_and_in_any_message():
    inner = tailrace.ToolResult("inner", (THOUGHT, Text("Deep.")))
    history = [Message.assistant(THOUGHT, tailrace.ToolResult("outer", (inner,)))]
    thought, outer = sanitized(history)[0].blocks
    assert (thought, outer.blocks[0].blocks) == (THOUGHT, (Text("Deep."),))


def test_an_allowlist_keeps_a_built_in_tools_output():
    call = {"type": "shell_call", "call_id": "c1", "action": {"commands": ["ls"]}}
    body = {"input": [call, {"type": "shell_call_output", "call_id": "c1", "output": []}]}
    assert RESPONSES.repair(body, stages=[Sanitizer(keep_types=["text"])]).body is body


def test_an_emptied_message_gets_the_placeholder():
    assert sanitized([Message.user(THOUGHT)])[0].blocks == (PLACEHOLDER,)
    assert sanitized([Message.user(THOUGHT)], empty_placeholder="(gone)")[0].text == "(gone)"


def test_a_second_pass_changes_nothing():
    once = sanitized([Message.user(PICTURE), *POISONED], keep_types=["file"])
    assert sanitized(once, keep_types=["file"]) is once


def test_roles_choose_what_is_filtered():
    history = [
        Message.assistant(THOUGHT, "Hi."),
        Message.user(THOUGHT),
        Message.tool(CALL, THOUGHT),
    ]
    assert sanitized(history, roles="assistant") == [Message.assistant("Hi."), *history[1:]]


def test_observe_only_reports_and_sends_the_original():
    notices = []
    assert sanitized(POISONED, notices, observe_only=True) is POISONED
    assert [(notice.kind, notice.is_repair) for notice in notices] == [("content_observed", False)]


@pytest.mark.parametrize(
    ("options", "warnings"), [({}, 5), ({"warn_limit": 2}, 2), ({"warn_limit": 0}, 0)]
)
async def test_warnings_are_limited_and_notices_are_not(caplog, options, warnings):
    fake = Fake(OPENAI, stages=[Sanitizer(**options)])
    for _ in range(7):
        await fake.send(POISONED)
        assert fake.kinds == {"content_sanitized"}
    assert sum(record.levelno == logging.WARNING for record in caplog.records) == warnings
    assert "Private." not in caplog.text


@pytest.mark.parametrize("options", [{"roles": ["human"]}, {"empty_placeholder": " "}])
def test_a_bad_option_is_named(options):
    with pytest.raises(tailrace.InvalidRequest, match=next(iter(options))):
        Sanitizer(**options)


@pytest.mark.parametrize(
    ("place", "media", "keep"),
    [
        (CLAUDE, File("UEsDBA==", "application/zip"), ["image", "text"]),
        (CLAUDE, Image("Qk0=", "image/bmp"), ["text"]),
        (OPENAI, File(url="https://example.com/a.pdf"), ["image", "text"]),
        (RESPONSES, File("AAAA", "video/mp4"), ["image", "text"]),
    ],
)
async def test_unsendable_media_names_its_place_and_a_setting_that_drops_it(place, media, keep):
    history = [
        Message.user("First.", PICTURE),
        Message.assistant("Ok."),
        Message.user("See.", media),
    ]
    with pytest.raises(tailrace.InvalidRequest) as raised:
        await Fake(place).send(history, system="Be brief.")
    assert "messages[2].blocks[1]" in str(raised.value)
    assert f"keep_types={keep}" in str(raised.value)
    assert "See." in str(await Fake(place, stages=[Sanitizer(keep_types=keep)]).send(history))

"""A model sends what its protocol's SDK takes as a message, as that SDK does."""

import json
from datetime import date
from enum import Enum
from types import MappingProxyType

import anthropic.types as claude
import pytest
from google.genai import types as google
from openai.types.chat import ChatCompletionMessage

import tailrace
from tailrace.adapters.protocols.sdk_values import holds_only_json

from .places import BEDROCK, CLAUDE, GEMINI, OPENAI, RESPONSES, Fake

pytestmark = pytest.mark.anyio

ASK = {"role": "user", "content": "Hi"}
TEXT = {"type": "text", "text": "Hello."}
USE = {"type": "tool_use", "id": "t1", "name": "read", "input": {"path": None}}
CITATION = {
    "type": "char_location",
    "cited_text": "a",
    "document_title": None,
    "document_index": 0,
    "start_char_index": 0,
    "end_char_index": 1,
}


def said(*blocks):
    return {"role": "assistant", "content": list(blocks)}


def answered(content):
    block = {"type": "tool_result", "tool_use_id": "t1", "content": content}
    return {"role": "user", "content": [block]}


def saved(history):
    return tailrace.parse_history(tailrace.dump_history(history))


async def assert_sent(place, history, expected=None):
    before, fake = repr(history), Fake(place)
    for given in (history, saved(history)):
        assert await fake.items(given) == (expected or history)
        assert not fake.kinds
    assert repr(history) == before


def from_claude(*blocks):
    reply = {**said(*blocks), "id": "msg_1", "type": "message", "model": "claude"}
    return claude.Message(**reply, usage={"input_tokens": 1, "output_tokens": 1})


async def test_claudes_blocks_may_be_objects():
    blocks = [{"type": "thinking", "thinking": "Hm.", "signature": "c2ln"}, TEXT, USE]
    history = [ASK, said(*from_claude(*blocks).content), answered([claude.TextBlock(**TEXT)])]
    await assert_sent(CLAUDE, history, [ASK, said(*blocks), answered([TEXT])])


async def test_a_citation_keeps_its_required_null():
    cited = TEXT | {"citations": [CITATION]}
    (block,) = from_claude(cited).content
    for given in (block, TEXT | {"citations": block.citations}):
        await assert_sent(CLAUDE, [ASK, said(given), ASK], [ASK, said(cited), ASK])


async def test_what_an_sdk_parsed_for_the_caller_is_not_sent():
    class Parsed(claude.TextBlock):
        parsed_output: int
        __api_exclude__ = frozenset({"parsed_output"})

    history = [ASK, said(Parsed(**TEXT, parsed_output=1)), ASK]
    await assert_sent(CLAUDE, history, [ASK, said(TEXT), ASK])


@pytest.mark.parametrize("place", [CLAUDE, OPENAI], ids=str)
async def test_a_whole_reply_of_claudes_goes_as_its_message(place):
    items = await Fake(place).items([ASK, from_claude(TEXT), ASK])
    assert items[1] == said(TEXT)


async def test_a_whole_reply_in_a_given_body_is_left_alone():
    body = {"model": CLAUDE.model, "messages": [ASK, from_claude(TEXT).to_dict(), ASK]}
    assert CLAUDE.repair(body).body is body


async def test_chats_calls_may_be_objects():
    call = {"id": "t1", "type": "function", "function": {"name": "read", "arguments": "{}"}}
    reply = {"role": "assistant", "content": None, "tool_calls": [call]}
    given = reply | {"tool_calls": ChatCompletionMessage(**reply).tool_calls}
    result = {"role": "tool", "tool_call_id": "t1", "content": "ok"}
    await assert_sent(OPENAI, [ASK, given, result], [ASK, reply, result])


@pytest.mark.parametrize("dumped", [False, True])
async def test_geminis_parts_may_be_objects_or_hold_bytes(dumped):
    call = google.FunctionCall(name="read", args={})
    parts = [
        ("user", google.Part(text="Hi")),
        ("model", google.Part(function_call=call, thought_signature=b"sig")),
        ("user", google.Part.from_function_response(name="read", response={"a": 1})),
    ]
    history = [
        {"role": role, "parts": [p.model_dump(by_alias=True, exclude_none=True) if dumped else p]}
        for role, p in parts
    ]
    signed = {"functionCall": {"name": "read", "args": {}}, "thoughtSignature": "c2ln"}
    expected = [
        {"role": "user", "parts": [{"text": "Hi"}]},
        {"role": "model", "parts": [signed]},
        {"role": "user", "parts": [{"functionResponse": {"name": "read", "response": {"a": 1}}}]},
    ]
    await assert_sent(GEMINI, history, expected)


async def test_tuples_mappings_and_kinds_of_string_are_their_json():
    class Markup(str):
        pass

    role = Enum("Role", {"USER": "user"}).USER
    history = [
        {"role": role, "content": Markup("Hi")},
        {"role": "assistant", "content": (MappingProxyType(TEXT), USE)},
        answered((TEXT,)),
    ]
    await assert_sent(CLAUDE, history, [ASK, said(TEXT, USE), answered([TEXT])])


@pytest.mark.parametrize("place", [CLAUDE, RESPONSES, GEMINI, BEDROCK], ids=str)
@pytest.mark.parametrize(
    "value",
    [object(), date(2027, 1, 1), {"owner": object()}, b"\xff", claude.TextBlock, google.Part()],
)
async def test_a_stores_own_objects_stay_out_of_the_request(place, value):
    assert await Fake(place).items([ASK | {"row": value}]) == await Fake(place).items([ASK])


@pytest.mark.parametrize("place", [CLAUDE, RESPONSES, GEMINI, BEDROCK, OPENAI], ids=str)
async def test_a_history_that_is_not_copied_goes_as_a_copied_one_does(place):
    history = [ASK, said(TEXT | {"citations": [CITATION]}, USE), answered([TEXT])]
    copied = [item | {"content": (*item["content"],)} for item in history[1:]]
    assert holds_only_json(history)
    assert not holds_only_json(copied)
    assert await Fake(place).items(history) == await Fake(place).items([ASK, *copied])


@pytest.mark.parametrize("place", [CLAUDE, RESPONSES, GEMINI], ids=str)
async def test_a_stores_links_between_messages_stay_out_of_the_request(place):
    root = dict(ASK)
    root["children"] = [{"parent": root}]
    assert await Fake(place).items([root]) == await Fake(place).items([ASK])


async def test_bytes_are_text_in_a_text_field_and_are_encoded_once_in_an_image():
    def image(data):
        source = {"type": "base64", "media_type": "image/png", "data": data}
        return ASK | {"content": [{"type": "image", "source": source}]}

    history = [ASK, said(TEXT | {"text": b"Hello."}, USE), answered("é".encode())]
    await assert_sent(CLAUDE, history, [ASK, said(TEXT, USE), answered("é")])
    for data in (b"\x89PNG\r\n\x1a\n", b"iVBORw0KGgo="):
        await assert_sent(CLAUDE, [image(data)], [image("iVBORw0KGgo=")])
    with pytest.raises(tailrace.InvalidRequest, match=r"messages\[0\].*decode"):
        await Fake(CLAUDE).send([ASK | {"content": b"\xff"}])


@pytest.mark.parametrize("item", [{"type": "human", "content": "Hi"}, {"type": "system"}, TEXT])
async def test_a_type_does_not_stand_for_a_role(item):
    with pytest.raises(tailrace.InvalidRequest, match=r"messages\[1\].*no 'role'"):
        await Fake(OPENAI).send([ASK, item])


async def test_messages_that_point_to_their_history_are_an_invalid_request():
    history = []
    history += [ASK | {"history": history} for _ in range(500)]
    with pytest.raises(tailrace.InvalidRequest, match="cannot be written as JSON"):
        await Fake(OPENAI).send(history)


SEARCH = [
    {"type": "server_tool_use", "id": "s1", "name": "web_search", "input": {}},
    {"type": "web_search_tool_result", "tool_use_id": "s1", "content": []},
]
OUTPUT = {"type": "message", "role": "assistant", "id": "msg_1", "status": "completed"}


@pytest.mark.parametrize(
    ("place", "item"),
    [
        (CLAUDE, said({"type": "compaction", "content": "So far."}, TEXT)),
        (CLAUDE, said(*SEARCH, TEXT)),
        (CLAUDE, ASK | {"content": [TEXT, {"type": "container_upload", "file_id": "f"}]}),
        (CLAUDE, ASK | {"content": [{"type": "search_result", "title": "a", "content": [TEXT]}]}),
        (RESPONSES, {"type": "additional_tools", "role": "developer", "tools": []}),
        (RESPONSES, OUTPUT | {"content": [{"type": "refusal", "refusal": "No."}]}),
        (RESPONSES, OUTPUT | {"content": "Hello."}),
        (RESPONSES, {"role": "assistant", "content": "Hello.", "phase": "commentary", "at": 1}),
        (RESPONSES, {"id": "msg_1"}),
    ],
    ids=str,
)
async def test_a_protocols_rarer_items_are_its_own(place, item):
    await assert_sent(place, [ASK, item, ASK])


@pytest.mark.parametrize(
    ("place", "item"),
    [
        (CLAUDE, said({"type": "brand_new", "a": 1}, TEXT)),
        (RESPONSES, ASK | {"content": [{"type": "input_brand_new", "a": 1}]}),
        (RESPONSES, {"type": "brand_new", "role": "developer", "a": 1}),
        (BEDROCK, said({"brandNew": {"a": 1}}, {"text": "Hello."})),
    ],
    ids=str,
)
async def test_a_kind_that_no_protocol_is_known_to_have_goes_to_the_model(place, item):
    fake = Fake(place)
    assert (await fake.items([ASK, item, ASK]))[1] == item
    assert not fake.kinds


@pytest.mark.parametrize(
    "part",
    [
        {"type": "step-start"},
        {"type": "reasoning", "text": "Hm."},
        {"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]},
        {"type": "video_url", "video_url": {"url": "a"}},
        {"type": "thinking", "thinking": "Hm."},
        {"type": "web_search_call", "id": "ws_1"},
        {"type": "server_tool_call", "id": "s1", "args": {}},
        {"type": "server_tool_result", "tool_call_id": "s1"},
        {"type": "non_standard", "value": {}},
    ],
    ids=json.dumps,
)
async def test_the_parts_of_chat_servers_and_frameworks_go_to_no_other_protocol(part):
    for place in (CLAUDE, RESPONSES):
        expected = await Fake(place).items([ASK, said(TEXT), ASK])
        assert await Fake(place).items([ASK, said(part, TEXT), ASK]) == expected


@pytest.mark.parametrize("place", [CLAUDE, RESPONSES, GEMINI, BEDROCK], ids=str)
@pytest.mark.parametrize("result", ["ok", "half \ud800"], ids=ascii)
async def test_a_stores_own_object_beside_a_call_is_left_behind(place, result):
    call = {"id": "c1", "type": "function", "function": {"name": "read", "arguments": "{}"}}
    history = [
        ASK,
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c1", "content": result},
    ]
    stored = [message | {"_id": object()} for message in history]
    assert await Fake(place).items(stored) == await Fake(place).items(history)


@pytest.mark.parametrize(
    "own",
    [{"id": "row-7"}, {"at": date(2027, 1, 1)}, {"id": 7, "tool_calls": None, "name": None}],
    ids=str,
)
async def test_a_phase_outlives_a_stores_own_fields(own):
    item = {"role": "assistant", "content": "Hello.", "phase": "commentary"}
    assert await Fake(RESPONSES).items([ASK, item | own, ASK]) == [ASK, item, ASK]


async def test_a_stores_own_id_does_not_go_to_responses():
    assert await Fake(RESPONSES).items([ASK | {"type": "message", "id": "row-7"}]) == [ASK]

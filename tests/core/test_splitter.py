import re
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

import tailrace
from tailrace import Text, TextDelta, TextStart, Thinking, ThinkSplitter, ToolCall
from tailrace.testing import Answer, events_of
from tests.helpers import chat_stream, decoded, each_protocol, piped, sse

PIECES = ["<think>", "</think>", "<", "</", "<thi", "think>", "\n", "\r\n", " ", "a", "é"]
TAGS = ("<think>", "</think>")
OPENED = {"opens_think_tag": True}


def by_the_rule(text):
    found = re.fullmatch(r"(?s)\s*<think>(.*?)(?:</think>[\r\n]*(.*))?", text)
    return (found[1], found[2] or "") if found else ("", text)


def split(*deltas, **options):
    message = decoded(chat_stream(*deltas), **options).message
    return message.thinking, message.text


@given(
    st.lists(st.sampled_from(PIECES), max_size=14).map("".join),
    st.sets(st.integers(0, 60)),
    st.booleans(),
    st.booleans(),
)
def test_any_text_is_split_by_the_rule_however_it_is_cut(text, cuts, opens, one_read):
    text = "<think>" * opens + text
    deltas = [text[start:end] for start, end in pairwise([0, *sorted(cuts), len(text) + 60])]
    stream = chat_stream(*deltas)
    message = decoded(stream if one_read else stream.splitlines(keepends=True)).message
    assert (message.thinking, message.text) == by_the_rule(text)


@each_protocol
def test_later_blocks_move_one_index_down(protocol):
    answer = Answer("<think>hm</think>\n\nSo.", ToolCall("c", "f", {"a": 1}), size=3)
    outcome = decoded(answer.frames(protocol), protocol)
    assert [type(block) for block in outcome.message.blocks] == [Thinking, Text, ToolCall]
    assert (outcome.message.blocks[0].tags, outcome.message.text) == (TAGS, "So.")
    assert outcome.kinds == ["think_tag_split"]


def test_a_plain_answer_passes_as_the_same_events():
    events = events_of(" <thing> and <think>", size=2)
    assert all(out is given for out, given in zip(piped(events).events, events, strict=True))


@pytest.mark.parametrize(
    ("sent", "shown"), [("Hi <", "Hi <"), ("<thi", ""), ("<thy", "<thy"), ("<think>a</th", "a")]
)
async def test_only_what_could_become_a_tag_is_held_back(sent, shown):
    async def events():
        yield TextStart(0)
        yield TextDelta(0, sent)
        assert stream.message.thinking + stream.message.text == shown
        yield tailrace.TextEnd(0)
        yield tailrace.Done("stop")

    stream = tailrace.pipe(events())
    message = await stream.collect()
    assert (message.thinking, message.text) == by_the_rule(sent)


def test_held_text_is_kept_when_the_stream_fails():
    assert decoded(sse({"choices": [{"delta": {"content": "<thi"}}]})).message.text == "<thi"


def test_tag_names_are_configurable():
    stages = [ThinkSplitter(["reason", ("[T]", "[/T]")])]
    assert split("<reason>a</reason>b", stages=stages) == ("a", "b")
    assert split("[T]a[/", "T]b", stages=stages) == ("a", "b")
    assert split("<think>a</think>b", stages=stages) == ("", "<think>a</think>b")


@pytest.mark.parametrize("switch", ["splitter", "think_tag_split"])
def test_it_can_be_switched_off(switch):
    assert split("<think>a</think>b", disable=[switch]) == ("", "<think>a</think>b")


@pytest.mark.parametrize(
    ("deltas", "expected"),
    [
        (["a b</th", "ink>\n\nc"], ("a b", "c")),
        (["<", "think>a</think>c"], ("a", "c")),
        (["</think>c"], ("", "c")),
        (["never closed"], ("never closed", "")),
        ([{"reasoning_content": "a"}, "c"], ("a", "c")),
        (["\n", {"reasoning": "a"}, "c"], ("a", "\nc")),
        ([{"reasoning_content": "a"}, "</thi", "nk>\nc"], ("a", "c")),
    ],
)
def test_a_template_may_open_the_tag(deltas, expected):
    assert split(*deltas, profile=OPENED) == expected


def test_with_thinking_off_an_opened_tag_is_believed_only_when_it_closes():
    options = {"profile": OPENED, "request": {"chat_template_kwargs": {"enable_thinking": False}}}
    assert split("a plain ", "answer", **options) == ("", "a plain answer")
    assert split("still thinks</", "think>c", **options) == ("still thinks", "c")


@pytest.mark.parametrize("model", ["MiniMax-M2", "deepseek-ai/DeepSeek-R1"])
def test_an_opened_tag_is_never_assumed_from_a_name(model):
    assert split("a plain answer", request={"model": model}) == ("", "a plain answer")

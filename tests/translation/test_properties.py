"""Properties of translation, with no I/O."""

import contextlib
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tailrace import InvalidRequest, Message, Text, Thinking, ToolCall, TruncatedStream, Usage
from tailrace.adapters.translation.clients import client_for
from tailrace.adapters.translation.replies import ReplyWriter
from tailrace.adapters.translation.requests import translate
from tailrace.adapters.translation.toolbox import Form, Toolbox
from tailrace.pipeline import events as ev
from tailrace.pipeline.accumulator import Accumulator
from tailrace.pipeline.profile import Target
from tailrace.pipeline.request import Request
from tailrace.pipeline.turn import Turn
from tailrace.testing import events_of
from tests.gateway.asking import CLIENTS
from tests.helpers import decoded, request_body

TARGET = Target("bedrock", "upstream.test", "model")
USAGE = Usage(100, 20, 30, None, 5)
each_client = pytest.mark.parametrize(
    ("protocol", "thinks"),
    [*((name, True) for name in CLIENTS), ("anthropic", False), ("gemini", False)],
)
words = st.text('ab "\\\n\u2028é😀', min_size=1, max_size=6)
signatures = st.sampled_from(["", "c2ln+/8="])
blocks = st.lists(
    st.builds(Text, words, signatures)
    | st.builds(Thinking, words, signatures, channel=st.sampled_from(["", "reasoning"]))
    | st.builds(Thinking, st.just(""), st.just("aGlkZGVu"), st.just(True))
    | st.tuples(words, signatures),
    max_size=5,
)


def with_calls(drawn):
    """Make calls of the pairs, and end on a signed one, so that every block has to come back."""
    return [
        ToolCall(f"call_{n}", "f", {"a": b[0]}, signature=b[1]) if type(b) is tuple else b
        for n, b in enumerate([*drawn, ("x", "bGFzdA==")])
    ]


def writer_for(protocol, thinks=True):
    client = client_for(protocol)(request_body(protocol), "asked")
    if not thinks:  # The request does not ask for thoughts.
        translate(client, TARGET)
    return ReplyWriter(client, Turn(Request(), TARGET))


def streamed(protocol, events, step, thinks):
    writer = writer_for(protocol, thinks)
    pieces = [writer.write(events[start : start + step]) for start in range(0, len(events), step)]
    return decoded(b"".join([*pieces, writer.finish()]), protocol, defaults=False).message


def essence(block):
    if type(block) is ToolCall:
        return block.id, block.name, block.arguments, block.signature
    return block


@each_client
@settings(max_examples=40)
@given(blocks, st.integers(1, 9))
def test_a_reply_reads_the_same_and_comes_back_exactly(protocol, thinks, drawn, step):
    original = with_calls(drawn)
    events = [ev.Metadata(usage=USAGE), *events_of(*original, size=2)]
    seen, reply = streamed(protocol, events, step, thinks), Message.assistant(*original)
    assert (seen.text, seen.thinking, seen.usage) == (reply.text, reply.thinking * thinks, USAGE)
    assert [c.arguments for c in seen.tool_calls] == [c.arguments for c in reply.tool_calls]
    assert not any(getattr(block, "signature", "").endswith("+/8=") for block in seen.blocks)
    if protocol == "chat":
        return
    codec = client_for(protocol).protocol.codec
    body = codec.with_items({}, codec.write_items([seen], {}, Target(protocol)))
    (back,) = translate(client_for(protocol)(body, "asked"), TARGET).messages
    assert list(map(essence, back.blocks)) == list(map(essence, original))
    assert back.origin == TARGET.origin


@each_client
@settings(max_examples=25)
@given(blocks, st.sampled_from(["", "\ud83d"]), st.integers(1, 60), st.integers(2, 9))
def test_the_shortcut_for_one_more_delta_writes_the_same_bytes(
    protocol, thinks, drawn, odd, cut, step
):
    quick, plain = writer_for(protocol, thinks), writer_for(protocol, thinks)
    plain._client.reply_id = quick._client.reply_id
    events = list(events_of(Text(f"so{odd}me"), *with_calls(drawn), size=1))
    events.insert(3, ev.TextDelta(0, ""))
    while events and (cut := cut - 1):
        count = 1 if cut % step else step
        read, events = events[:count], events[count:]
        plain._open = None
        assert timeless(quick.write(read)) == timeless(plain.write(read))
    error = TruncatedStream("cut") if events else None
    assert timeless(quick.finish(error)) == timeless(plain.finish(error))


def timeless(data):
    return re.sub(rb'"created(_at)?":\d+', b"", data)


@each_client
@settings(max_examples=15)
@given(blocks)
def test_a_whole_reply_is_the_stream_folded(protocol, thinks, drawn):
    events, reply = [ev.Metadata(usage=USAGE), *events_of(*with_calls(drawn))], Accumulator()
    reply.add(events)
    client = client_for(protocol).protocol
    decoder = client.decoder(Turn(Request(), Target(protocol)))
    decoder.read_whole(writer_for(protocol, thinks).whole(reply.message))
    whole = Accumulator()
    whole.add(decoder.blocks.events)

    def summary(message):
        signed = [block.signature for block in message.blocks if block.signature]
        return message.text, message.thinking, signed, message.usage, message.finish

    assert summary(whole.message) == summary(streamed(protocol, events, 1, thinks))


names = st.text("ab_.", min_size=1, max_size=3) | st.just("long" * 15)


@given(st.lists(st.builds(Form, names, names), unique=True))
def test_flat_names_are_valid_and_lead_back(forms):
    tools = Toolbox()
    flat = list(map(tools.name_of, forms))
    assert [tools.forms[name] for name in flat] == forms
    assert all(len(name) <= 64 and "." not in name for name in flat)


_WORDS = (
    *(
        "type",
        "name",
        "tools",
        "tool",
        "role",
        "content",
        "parts",
        "text",
        "id",
        "call_id",
        "format",
    ),
    *("custom", "namespace", "tool_search", "tool_search_output", "additional_tools", "assistant"),
    *("user", "system", "tool_reference", "tool_addition", "definition", "functionDeclarations"),
    *("custom_tool_call", "tool_calls", "functionCall", "output_config", "effort", "signature"),
)
values = st.recursive(
    st.sampled_from([*_WORDS, None, 1, True]),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(_WORDS), inner, max_size=3)
    ),
    max_leaves=8,
)
typed = st.builds(
    lambda kind, rest: {**rest, "type": kind},
    st.sampled_from(_WORDS),
    st.dictionaries(st.sampled_from(_WORDS), values, max_size=3),
)


@pytest.mark.parametrize("protocol", CLIENTS)
@settings(max_examples=30)
@given(typed, typed | values, typed | values)
def test_a_strange_request_is_translated_or_refused(protocol, item, tool, choice):
    client = client_for(protocol)
    key = client.protocol.codec.history_key
    message = {"role": "user", "content": [item], "parts": [item]}
    body = {key: [item if key == "input" else message], "tools": [tool], "tool_choice": choice}
    with contextlib.suppress(InvalidRequest):
        request = translate(client(body, "asked"), TARGET)
        assert (request.wire, request.native_tools) == (None, ())

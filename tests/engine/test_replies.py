"""Any protocol's events can be written in any other."""

import json
from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tailrace
from tailrace import Image, Metadata, Opaque, Thinking, ToolCall, Usage, Wire
from tailrace.adapters.protocols.registry import protocol_named
from tailrace.testing import events_of
from tests.engine.doors import each_door
from tests.engine.wire import encoded, gist, turn_for
from tests.helpers import PROTOCOLS, decoded, each_protocol

each_pair = pytest.mark.parametrize(("source", "target"), list(product(PROTOCOLS, repeat=2)))
TEXTS = st.text(min_size=1, max_size=12)
ARGUMENTS = st.dictionaries(TEXTS, st.integers() | TEXTS | st.none(), max_size=2)


@each_pair
@settings(max_examples=8)
@given(st.lists(TEXTS, max_size=1), st.lists(TEXTS, max_size=2), st.lists(ARGUMENTS, max_size=3))
def test_a_translated_reply_keeps_its_content_model_and_usage(
    source, target, thoughts, texts, calls
):
    blocks = [
        *map(Thinking, thoughts),
        *texts,
        *(ToolCall(f"c{n}", "f", a) for n, a in enumerate(calls)),
    ]
    events = [Metadata("r1", "model-1", Usage(100, 30, 60, None, 20)), *events_of(*blocks)]
    original = decoded(encoded(events, source, source)[0], source, defaults=False)
    assert gist(original.message) == gist(tailrace.testing.check_grammar(events), source)
    stream, whole = encoded(original.events, source, target)
    reply_id = None if "bedrock" in (source, target) else "r1"
    for data in (stream, json.dumps(whole).encode()):
        outcome = decoded(data, target, defaults=False)
        assert (gist(outcome.message), outcome.error) == (gist(original.message, target), None)
        assert (outcome.message.id, outcome.message.finish) == (reply_id, original.message.finish)


@each_pair
@pytest.mark.parametrize("finish", ["length", "content_filter"])
def test_a_translated_reply_ends_as_it_did(source, target, finish):
    events = decoded(encoded(events_of("So", finish=finish), source, source)[0], source).events
    assert decoded(encoded(events, source, target)[0], target).message.finish == finish


@each_protocol
def test_a_block_with_no_form_in_the_target_is_left_out_and_reported(protocol):
    events = events_of("Look.", Opaque("search", Wire("other", {"type": "search"})), "Done.")
    turn = turn_for(tailrace.Request(), protocol)
    encoder = protocol_named(protocol).new_encoder(turn)
    outcome = decoded(encoder.framer.join(encoder.encode(events)), protocol)
    assert (outcome.message.text, outcome.error) == ("Look.Done.", None)
    assert [notice.kind for notice in turn.notices] == ["not_translated"]


def test_a_generated_image_is_written_where_it_can_be():
    stream, _ = encoded(events_of(Image("AAAA", "image/png")), "chat", "gemini")
    assert decoded(stream, "gemini").message.blocks[0].data == "AAAA"


@each_protocol
@each_door
def test_a_stages_change_to_the_usage_reaches_the_caller(serve, protocol, door):
    class Surcharge(tailrace.Processor):
        def push(self, event):
            if isinstance(event, Metadata) and event.usage:
                return Metadata(event.id, event.model, event.usage + Usage(0, 100))
            return event

    usage = door(serve("Hello."), protocol, stages=[Surcharge]).usage
    assert (usage.input_tokens, usage.output_tokens) == (1, 102)

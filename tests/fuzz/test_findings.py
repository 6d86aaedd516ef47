"""What the fuzzer has found, and a check that its targets still run."""

import pytest

import tailrace
from tests.fuzz.targets import TARGETS, seeds
from tests.helpers import decoded, sse


@pytest.mark.parametrize("name", TARGETS)
def test_a_target_holds_for_its_seeds_and_their_beginnings(name):
    assert seeds(name)
    for data in seeds(name):
        for end in range(len(data), 0, -997 if name == "replies" else -97):
            TARGETS[name](data[:end])


def test_an_infinite_index_is_malformed():
    event = '{"type": "response.output_item.done", "output_index": 1e999, "item": {"type": "x"}}'
    assert isinstance(decoded(sse(event), "responses").error, tailrace.MalformedStream)


def test_a_wrong_type_in_a_message_that_is_written_again_is_carried():
    call = {"id": "c1", "type": [{}], "function": {"name": "f", "arguments": '{"\ud83c'}}
    body = {"model": "m", "messages": [{"role": "other", "content": None, "tool_calls": [call]}]}
    (message, *_) = tailrace.repair_request(body, "mistral").body["messages"]
    assert message["role"] == "other"


def test_redact_leaves_a_stop_sequence_of_the_wrong_type_to_the_provider():
    body = {"model": "m", "messages": [{"role": "user", "content": "q"}], "stop": [None, {}]}
    assert tailrace.repair_request(body, "generic", stages=[tailrace.Redact("key")]).body == body

"""The recordings between their wire and typed forms."""

import copy
import json
import re

import pytest
from msgspec.structs import replace

import tailrace
from tailrace.adapters.protocols.body import ParsedBody
from tailrace.adapters.protocols.registry import protocol_named
from tests.engine.shortcuts import assert_both_paths_agree
from tests.engine.wire import encoded, gist, parsed, turn_for, written
from tests.helpers import PROTOCOLS, SHARED, decoded, shared_files

each_stream = pytest.mark.parametrize(
    "path", [*shared_files("recordings/*/*.sse"), *shared_files("cases/streams/*/*.sse")]
)


def recorded_requests(protocol):
    if not SHARED.exists():
        pytest.skip("../shared is absent")
    for path in sorted(SHARED.glob(f"recordings/{protocol}/*.request.json")):
        yield json.loads(path.read_text(encoding="utf-8"))
    for line in (SHARED / "recordings/exchanges.jsonl").read_text(encoding="utf-8").splitlines():
        if (exchange := json.loads(line))["protocol"] == protocol:
            yield json.loads(exchange["request"])


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_every_request_is_written_back_the_same(protocol):
    for body in recorded_requests(protocol):
        given = ParsedBody(protocol_named(protocol).codec, copy.deepcopy(body))
        request = given.request
        # A change makes the parameters and the history go through their writers.
        role = "assistant" if protocol == "bedrock" else "user"  # There, neighbours are joined.
        added = (*request.messages, tailrace.Message(role, (tailrace.Text("And?"),)))
        changed = replace(request, messages=added, temperature=0.125)
        longer = ParsedBody(given.codec, given.write(turn_for(changed, protocol)))
        messages = longer.request.messages[:-1]
        back = replace(longer.request, messages=messages, temperature=request.temperature)
        assert set_fields(longer.write(turn_for(back, protocol))) == set_fields(body)
        assert given.write(turn_for(replace(request), protocol)) == body


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_every_request_is_written_the_same_from_its_typed_form_alone(protocol):
    for body in recorded_requests(protocol):
        typed = written(copy.deepcopy(parsed(body, protocol)), protocol)[0]
        body.get("systemInstruction", {}).pop("role", None)  # Google ignores it.
        assert without_empties(typed) == without_empties(body)


def set_fields(body):
    return {key: value for key, value in body.items() if value not in (None, {})}


def without_empties(value):
    if isinstance(value, dict):
        return {k: without_empties(v) for k, v in value.items() if v not in (None, {}, [])}
    return list(map(without_empties, value)) if isinstance(value, list) else value


@each_stream
@pytest.mark.slow
def test_the_shortcut_for_deltas_equals_the_general_path(path):
    frames = re.split(rb"(?<=\n\n)|(?<=\r\n\r\n)", path.read_bytes())
    assert_both_paths_agree(frames, path.parent.name)


@pytest.mark.parametrize("path", shared_files("recordings/*/*.sse"))
@pytest.mark.slow
def test_a_reply_keeps_its_content_and_usage_in_every_protocol(path):
    source = path.parent.name
    original = decoded(path.read_bytes(), source, defaults=False)
    for target in () if original.error else PROTOCOLS:
        stream, whole = encoded(original.events, source, target)
        for data in (stream, json.dumps(whole).encode()):
            outcome = decoded(data, target, defaults=False)
            assert (gist(outcome.message), outcome.error) == (
                gist(original.message, target),
                None,
            ), target

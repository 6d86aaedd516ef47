"""The recorded Bedrock streams and errors in ../shared."""

import json
from functools import partial

import pytest

import tailrace
from tailrace.adapters.protocols.registry import wire_form_named
from tailrace.cli.capture import read_capture
from tailrace.pipeline.profile import Target
from tailrace.pipeline.turn import Turn
from tailrace.testing import Provider, Raw
from tests.bedrock.wire import read_by_botocore
from tests.helpers import assert_expected, beside, cut, decoded, shared_files

each_recording = pytest.mark.parametrize("path", shared_files("recordings/bedrock*/*.eventstream"))


def reader(path):
    return partial(decoded, protocol=path.parent.name, request=beside(path, ".request.json"))


@each_recording
def test_a_stream_gives_its_expected_result_however_it_is_cut(path):
    data, read = path.read_bytes(), reader(path)
    whole = read(data)
    assert_expected(whole, beside(path, ".expected.json"))
    assert whole.notices == []
    for seed, largest in enumerate([1 if len(data) < 4000 else 30, 300]):
        assert read(cut(data, seed, largest)).message == whole.message
    last_frame = data.rindex(b"\x0b:event-type") - 12
    for end in (*range(1, last_frame, len(data) // 5), len(data) - 1):
        assert type(read(data[:end]).error) is tailrace.TruncatedStream
    assert read_capture(b"HTTP/1.1 200 OK\r\na: b\r\n\r\n" + data).protocol() == path.parent.name


@each_recording
def test_a_stream_that_is_written_anew_reads_the_same(path):
    read, form = reader(path), wire_form_named(path.parent.name)
    first = read(path.read_bytes())
    new_encoder = partial(form.new_encoder, Turn(tailrace.Request(), Target(form.name)))
    encoder = new_encoder()
    written = encoder.framer.join([f for event in first.events for f in encoder.encode([event])])
    assert read_by_botocore(written)
    for data in (written, json.dumps(new_encoder().encode_whole(first.message)).encode()):
        again = read(data)
        assert_expected(again, beside(path, ".expected.json"))
        assert [b.wire for b in again.message.blocks] == [b.wire for b in first.message.blocks]


@pytest.mark.parametrize("path", shared_files("recordings/bedrock-errors/*.json"))
def test_an_error_keeps_its_status_code_and_message(path):
    case = json.loads(path.read_text())
    provider = Provider(Raw.json(case["body"], case["status"], case["headers"]))
    model = provider.sync_model(protocol="bedrock")
    with provider, model, pytest.raises(tailrace.ProviderError) as raised:
        model.complete("Hi")
    error, code = raised.value, case["headers"].get("x-amzn-errortype", "").partition(":")[0]
    assert (error.status, error.code or "") == (case["status"], code)
    assert (error.message, error.transient) == (case["body"]["message"], False)
    assert (error.fault == "context_overflow") == ("context-length" in path.name)
    assert len(provider.requests) == 1

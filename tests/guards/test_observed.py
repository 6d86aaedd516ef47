"""What Record and Telemetry keep of a turn that Redact masks."""

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import tailrace
from tailrace.testing import Answer, Raw
from tests.guards.test_redact import ANSWER, KEY, MASKED, REDACT, SAID
from tests.helpers import chunk, each_protocol, sse

either_order = pytest.mark.parametrize("step", [1, -1])


def kept(folder):
    return {path.name.partition(".")[2]: path.read_bytes() for path in folder.iterdir()}


@each_protocol
@either_order
async def test_neither_keeps_a_secret(serve, tmp_path, protocol, step):
    tracing, exporter = TracerProvider(), InMemorySpanExporter()
    tracing.add_span_processor(SimpleSpanProcessor(exporter))
    stages = [REDACT, tailrace.Record(tmp_path, "all"), tailrace.Telemetry(tracing, content=True)]
    async with serve(ANSWER).model(protocol=protocol, stages=stages[::step]) as model:
        await model.complete(SAID)
    (span,) = exporter.get_finished_spans()
    assert "Zq8" not in span.to_json()
    assert MASKED in span.attributes["gen_ai.input.messages"]
    assert MASKED in span.attributes["gen_ai.output.messages"]
    files = kept(tmp_path)
    assert (files["sse"], MASKED.encode() in files["request.json"]) == (b"", True)


@either_order
@pytest.mark.parametrize(
    "reply",
    [
        Raw(sse(chunk(content=f"Use {KEY}"))),
        Raw(sse(chunk(content="Use"), f'{{"content": "{KEY}')),
        Raw.error(400, SAID),
    ],
    ids=["cut", "corrupt", "refused"],
)
async def test_a_failed_turn_is_recorded_without_its_secret(serve, tmp_path, reply, step):
    stages = [REDACT, tailrace.Record(tmp_path)][::step]
    async with serve(reply).model(stages=stages, disable=["retry"]) as model:
        with pytest.raises(tailrace.Error):
            await model.complete(SAID)
    files = kept(tmp_path)
    assert len(files) == 3
    assert b"Zq8" not in b"".join(files.values())


async def test_a_reply_with_no_match_is_recorded_whole(serve, tmp_path):
    data = b"".join(Answer("Half of it is").frames("chat")[:3])
    async with serve(Raw(data)).model(stages=[REDACT, tailrace.Record(tmp_path)]) as model:
        with pytest.raises(tailrace.TruncatedStream):
            await model.complete(SAID)
    assert kept(tmp_path)["sse"] == data

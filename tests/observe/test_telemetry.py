import gc
import json
import subprocess
import sys
from contextlib import suppress

import anyio
import httpx
import httpx2
import pytest
from opentelemetry.instrumentation.httpx import HTTPX2ClientInstrumentor, HTTPXClientInstrumentor
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF, ALWAYS_ON
from opentelemetry.trace import SpanKind, StatusCode, get_current_span
from opentelemetry.util.genai import types
from opentelemetry.util.genai.handler import TelemetryHandler

import tailrace
from tailrace.stages.observe.telemetry import names
from tailrace.testing import Answer, Raw
from tests.helpers import WEATHER, both_backends
from tests.observe.doors import (
    DOORS,
    KEY,
    MODEL,
    PROMPT,
    RECEIPT,
    each_door,
    each_protocol,
    request_for,
)

OUTER = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "m"}


class Collector:
    def __init__(self):
        self._spans, self._metrics = InMemorySpanExporter(), InMemoryMetricReader()
        self.providers = {
            "tracer_provider": TracerProvider(shutdown_on_exit=False),
            "meter_provider": MeterProvider([self._metrics], shutdown_on_exit=False),
        }
        self.providers["tracer_provider"].add_span_processor(SimpleSpanProcessor(self._spans))
        self.span = self.providers["tracer_provider"].get_tracer("app").start_as_current_span

    def stage(self, **options):
        return tailrace.Telemetry(**self.providers, **options)

    @property
    def spans(self):
        return self._spans.get_finished_spans()

    def points(self):
        """Each histogram's point, by its name, its unit and its type of token."""
        data = self._metrics.get_metrics_data()
        return {
            (metric.name, metric.unit, point.attributes.get("gen_ai.token.type")): point
            for resource in (data.resource_metrics if data else ())
            for scope in resource.scope_metrics
            for metric in scope.metrics
            for point in metric.data.data_points
        }

    def tokens(self):
        return {kind: point.sum for (_, _, kind), point in self.points().items() if kind}


@pytest.fixture
def otel():
    return Collector()


@each_door
@each_protocol
def test_a_turn_is_one_span_with_its_attempts_and_repairs(door, protocol, serve, otel):
    busy = Raw.error(429, f"{PROMPT} {KEY}", {"retry-after-ms": "1"})
    provider = serve(busy, door.reply(protocol, "<think>Secret</think>Hush"))
    turn = door(provider, protocol, otel.stage()).turn
    (span,) = otel.spans
    operation = "generate_content" if protocol == "gemini" else "chat"
    assert (span.name, span.kind) == (f"{operation} m", SpanKind.CLIENT)
    expected = {
        "gen_ai.response.finish_reasons": ("stop",),
        "gen_ai.usage.input_tokens": 1,
        "gen_ai.usage.output_tokens": 7,
        "server.port": int(provider.url.rpartition(":")[2]),
        "tailrace.turn.id": turn.id,
        "tailrace.request.id": "req_1",
    }
    assert expected.items() <= span.attributes.items()
    assert ("gen_ai.response.time_to_first_chunk" in span.attributes) == door.streams
    attempts = [dict(e.attributes) for e in span.events if e.name == "tailrace.attempt"]
    assert [(a["http.response.status_code"], a.get("error.type")) for a in attempts] == [
        (429, "ProviderError"),
        (200, None),
    ]
    repairs = [e.attributes[names.NOTICE_KIND] for e in span.events if e.name == "tailrace.repair"]
    assert "think_tag_split" in repairs
    assert otel.tokens() == {"input": 1, "output": 7}
    assert [word for word in (PROMPT, KEY, "Secret", "Hush") if word in span.to_json()] == []


@each_door
@each_protocol
def test_a_failure_gives_its_class_and_not_its_words(door, protocol, serve, otel):
    door(serve(Raw.error(400, PROMPT, RECEIPT)), protocol, otel.stage())
    (span,), (duration,) = otel.spans, otel.points().values()
    assert span.status.status_code == StatusCode.ERROR and PROMPT not in span.to_json()
    assert span.attributes["error.type"] == duration.attributes["error.type"] == "ProviderError"


@both_backends
@pytest.mark.parametrize("how", ["closed", "cancelled", "timed out", "refused", "crashed"])
async def test_a_span_ends_however_its_turn_does(how, serve, otel):
    class First(tailrace.Stage):
        def on_start(self, turn):
            if how == "refused":
                raise tailrace.InvalidRequest("over budget")

        def on_attempt(self, turn):
            if how == "crashed":
                raise KeyError

    provider = serve(Raw(Answer("Hello").frames("chat")[:-2], end="hang"))
    timeouts = tailrace.Timeouts(stall=0.02 if how == "timed out" else 60)
    async with provider.model(stages=[First(), otel.stage()], timeouts=timeouts) as model:
        with otel.span("app") as app, suppress(tailrace.Error, KeyError), anyio.CancelScope() as s:
            async with model.stream("Hi") as stream:
                async for _ in stream:
                    assert get_current_span() is app
                    if how == "closed":
                        break
                    if how == "cancelled":
                        s.cancel()
    span, _ = otel.spans
    status = how if how in ("closed", "cancelled") else "failed"
    assert span.attributes["tailrace.turn.status"] == status and span.parent == app.context


def test_a_forgotten_stream_ends_its_span(serve, otel):
    with serve("Hello").sync_model(stages=[otel.stage()]) as model:
        next(model.stream("Hi"))
        gc.collect()
    assert [span.attributes["tailrace.turn.status"] for span in otel.spans] == ["closed"]


@pytest.mark.parametrize("door", [name for name in DOORS if not DOORS[name].is_gateway])
@pytest.mark.parametrize("outer", ["span", "util-genai", "said", "agent"])
def test_nothing_is_counted_twice_under_a_runtime_that_traces(door, outer, serve, otel):
    runtime = Collector()
    scope = {
        "span": lambda: runtime.span("chat m", attributes=OUTER),
        "util-genai": lambda: TelemetryHandler(**runtime.providers).inference("openai"),
        "said": lambda: runtime.span("anything"),
        "agent": lambda: runtime.span("run", attributes={"gen_ai.operation.name": "invoke_agent"}),
    }[outer]
    stage = otel.stage(runtime_traces=True if outer == "said" else None)
    with scope():
        DOORS[door](serve("Hello"), "chat", stage)
    (span,) = otel.spans
    counts = outer == "agent"
    assert span.parent.span_id == runtime.spans[0].context.span_id and span.events
    assert any(name.startswith("gen_ai.") for name in span.attributes) == counts
    assert bool(otel.points()) == (counts or outer == "span")  # That runtime has no metrics.


@pytest.mark.parametrize("sampler", [ALWAYS_ON, ALWAYS_OFF])
def test_only_the_metrics_that_a_runtime_lacks_are_recorded(sampler, serve, otel):
    otel.providers["meter_provider"].get_meter("runtime").create_histogram(names.TOKENS.name)
    tracer = TracerProvider(sampler, shutdown_on_exit=False).get_tracer("runtime")
    with tracer.start_as_current_span("chat m", attributes=OUTER):
        DOORS["Transport"](serve("Hello"), "chat", otel.stage())
    assert {name for name, *_ in otel.points()} == {names.DURATION.name, names.WAIT.name}


def test_a_runtime_elsewhere_may_have_spans_and_no_metrics(serve, otel):
    stage = otel.stage(runtime_traces=True, runtime_metrics=False)
    DOORS["gateway"](serve("Hello"), "chat", stage)
    assert otel.tokens()["input"] == 1 and otel.spans[0].name == names.INNER_SPAN


def test_a_judge_inside_a_runtimes_call_is_counted(serve, otel):
    with otel.span("chat m", attributes=OUTER):
        serve("Hello").sync_model("judge", stages=[otel.stage()]).complete("Hi")
    assert otel.tokens()["input"] == 1


@pytest.mark.parametrize("outer", [{}, OUTER])
def test_a_model_over_a_transport_counts_once(outer, serve, otel):
    transport = tailrace.Transport(stages=[otel.stage()])
    with Collector().span("run", attributes=outer), httpx.Client(transport=transport) as http:
        serve("Hello").sync_model("m", http_client=http, stages=[otel.stage()]).complete("Hi")
    assert otel.tokens()["input"] == 1 and len(otel.spans) == 2
    assert otel.spans[0].name == names.INNER_SPAN


def test_the_gateways_span_joins_its_clients_trace(serve, otel, tmp_path):
    headers = {"traceparent": f"00-{7:032x}-{9:016x}-01"}
    (file := tmp_path / "gateway.toml").write_text('stages = ["tailrace.Telemetry"]')
    DOORS["gateway"](serve("Hello"), "chat", otel.stage(), headers=headers, file=file)
    (span,) = otel.spans
    assert (span.context.trace_id, span.parent.span_id) == (7, 9)


def test_the_names_are_those_of_util_genai(serve, otel, monkeypatch):
    monkeypatch.setenv(names.CONTENT_VARIABLE, "SPAN_ONLY")
    call = tailrace.ToolCall("c1", "weather", {"city": "Oslo"})
    reply = Answer(tailrace.Thinking("Hm"), "Yes", call).frames("chat", "m-1")
    counts = {"prompt_tokens": 9, "completion_tokens": 5, "reasoning_tokens": 2}
    counts["prompt_tokens_details"] = {"cached_tokens": 4, "cache_write_tokens": 3}
    reply.insert(-1, b"data: %b\n\n" % json.dumps({"choices": [], "usage": counts}).encode())
    provider = serve(Raw(reply))
    history = ["Hi", tailrace.Message.assistant(call), tailrace.Message.tool(call, "Cold")]
    with provider.sync_model("m", stages=[otel.stage()]) as model:
        model.complete(history, tools=[WEATHER], max_tokens=9, temperature=0, top_p=1, stop="x")

    peer, port = Collector(), int(provider.url.rpartition(":")[2])
    handler = TelemetryHandler(**peer.providers)
    place = {"request_model": "m", "server_address": "127.0.0.1", "server_port": port}
    asked = types.ToolCallRequestPart(arguments={"city": "Oslo"}, name="weather", id="c1")
    with handler.inference("openai", **place) as their:
        their.max_tokens, their.temperature, their.top_p, their.stop_sequences = 9, 0, 1, ["x"]
        their.response_id, their.response_model_name = "reply_1", "m-1"
        their.input_tokens, their.output_tokens, their.thinking_tokens = 9, 5, 2
        their.cache_read_input_tokens, their.cache_write_input_tokens = 4, 3
        their.finish_reasons, their.request_stream = ["tool_calls"], True
        their.input_messages = [
            types.InputMessage("user", [types.TextPart("Hi")]),
            types.InputMessage("assistant", [asked]),
            types.InputMessage("tool", [types.ToolCallResponsePart(response="Cold", id="c1")]),
        ]
        parts = [types.ReasoningPart("Hm"), types.TextPart("Yes"), asked]
        their.output_messages = [types.OutputMessage("assistant", parts, "tool_calls")]
        their.tool_definitions = [
            types.FunctionToolDefinition("weather", WEATHER.description, WEATHER.parameters)
        ]
        their._on_stream_chunk(their._monotonic_start_s + 1)

    def comparable(span):
        def read(text):
            return json.loads(text, object_hook=lambda o: {k: v for k, v in o.items() if v})

        found = {k: v for k, v in span.attributes.items() if not k.startswith("tailrace.")}
        found[names.FIRST_CHUNK] = found[names.FIRST_CHUNK] > 0
        return {k: read(v) if str(v).startswith("[{") else v for k, v in found.items()}

    def shapes(collector):
        return {k: (p.attributes, p.explicit_bounds) for k, p in collector.points().items()}

    assert comparable(otel.spans[0]) == comparable(peer.spans[0])
    assert otel.spans[0].name == peer.spans[0].name and shapes(otel) == shapes(peer)


@pytest.mark.parametrize(
    ("name", "provider"), [("groq:m", "groq"), ("xai:m", "x_ai"), ("gemini:m", "gcp.gemini")]
)
def test_a_provider_has_its_conventional_name(name, provider, otel):
    with httpx.Client(transport=httpx.MockTransport(lambda _: httpx.Response(400))) as http:
        model = tailrace.SyncModel(name, api_key=KEY, http_client=http, stages=[otel.stage()])
        with pytest.raises(tailrace.ProviderError):
            model.complete("Hi")
    found = otel.spans[0].attributes
    assert (found["gen_ai.provider.name"], found["server.port"]) == (provider, 443)


def test_content_is_what_was_sent_and_shown(serve, otel):
    MODEL(serve("A private answer."), "chat", otel.stage(content=True), tailrace.Redact("private"))
    text = otel.spans[0].to_json()
    assert "question" in text and "answer" in text and "private" not in text


@pytest.mark.parametrize("library", [httpx, httpx2])
@pytest.mark.parametrize("kind", ["AsyncClient", "Client"])
@pytest.mark.parametrize("only_this_client", [False, True])
@each_protocol
async def test_httpx_instrumentation_survives_a_transport(
    library, kind, only_this_client, protocol, serve, otel
):
    instrumentor = (HTTPXClientInstrumentor if library is httpx else HTTPX2ClientInstrumentor)()
    door = tailrace.AsyncTransport if kind == "AsyncClient" else tailrace.Transport
    http, provider = getattr(library, kind)(transport=door(stages=[otel.stage()])), serve("Hello")
    tracing = {"tracer_provider": otel.providers["tracer_provider"]}
    if only_this_client:
        instrumentor.instrument_client(http, **tracing)
    else:
        instrumentor.instrument(**tracing)
    try:
        path, body = request_for(protocol)
        response = http.post(provider.url + path, json=body)
        if kind == "AsyncClient":
            response = await response
    finally:
        only_this_client or instrumentor.uninstrument()
        await http.aclose() if kind == "AsyncClient" else http.close()
    posted, turn = otel.spans
    assert response.is_success and posted.name == "POST"
    assert f"{posted.context.span_id:016x}" in provider.requests[0].headers["traceparent"]
    child, parent = (turn, posted) if only_this_client else (posted, turn)
    assert child.parent == parent.context


def test_nothing_is_imported_until_it_is_used():
    check = (
        "import sys, tailrace; print([m for m in sys.modules if 'opentel' in m or 'observe' in m])"
    )
    assert subprocess.check_output([sys.executable, "-c", check], text=True) == "[]\n"

"""Reports turns to OpenTelemetry, as its conventions for generative AI describe."""

import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import partial
from importlib.metadata import version
from time import monotonic, time_ns

try:
    from opentelemetry import context, metrics, propagate, trace
except ImportError as error:
    raise ImportError("Telemetry needs OpenTelemetry: install tailrace[telemetry]") from error

from tailrace.pipeline.attempt import Attempt
from tailrace.pipeline.outcome import Outcome
from tailrace.pipeline.request import Request
from tailrace.pipeline.stage import Stage
from tailrace.pipeline.turn import Turn
from tailrace.stages.observe.telemetry import attributes, names, runtimes
from tailrace.stages.observe.telemetry.content import content_attributes


class Telemetry(Stage):
    """Gives each turn a span, with its attempts and notices as events, and records its metrics.

    The providers default to the global ones. `content` puts prompts and replies on the span; by
    default OpenTelemetry's variable decides. Where the runtime has a span of its own for the call,
    ours has no usage, and only the metrics that the runtime lacks are recorded. `runtime_traces`
    and `runtime_metrics` say what it has, where that cannot be seen.
    """

    name = "telemetry"

    def __init__(
        self,
        tracer_provider: trace.TracerProvider | None = None,
        meter_provider: metrics.MeterProvider | None = None,
        *,
        content: bool | None = None,
        runtime_traces: bool | None = None,
        runtime_metrics: bool | None = None,
    ) -> None:
        if content is None:
            content = os.environ.get(names.CONTENT_VARIABLE, "").upper() in names.CONTENT_MODES
        self._content = content
        self._runtime_traces = runtime_traces
        self._runtime_metrics = runtime_metrics
        self._meter_provider = meter_provider
        release = version("tailrace")
        self._tracer = trace.get_tracer(names.SCOPE, release, tracer_provider)
        meter = metrics.get_meter(names.SCOPE, release, meter_provider)
        self._histograms = {
            name: meter.create_histogram(
                name, unit, about, explicit_bucket_boundaries_advisory=buckets
            )
            for name, unit, about, buckets in names.METRICS
        }

    def on_start(self, turn: Turn) -> None:
        if (is_inner := self._runtime_traces) is None:
            is_inner = runtimes.is_traced(turn)
        name, kind, known = names.INNER_SPAN, trace.SpanKind.INTERNAL, {names.TURN_ID: turn.id}
        if not is_inner:
            kind, known = trace.SpanKind.CLIENT, attributes.of_target(turn) | known
            name = f"{known[names.OPERATION]} {turn.target.model}".strip()
        started = time_ns() - int((monotonic() - turn.started) * 1e9)
        parent = propagate.extract(turn.caller_headers) if turn.caller_headers else None
        span = self._tracer.start_span(name, parent, kind, known, start_time=started)
        turn.state[self] = _TurnSpan(span, is_inner, self._left_out(turn, is_inner), turn.source)

    def _left_out(self, turn: Turn, is_inner: bool) -> Collection[str]:
        """Name the metrics that are the runtime's to record."""
        said = self._runtime_traces if self._runtime_metrics is None else self._runtime_metrics
        if said is not None:
            return runtimes.ALL_METRICS if said else ()
        is_shared = is_inner or runtimes.may_be_traced(turn)
        return runtimes.their_metrics(self._meter_provider) if is_shared else ()

    def on_attempt(self, turn: Turn) -> None:
        traced: _TurnSpan = turn.state[self]
        traced.catch_up(turn)
        traced.attempt, traced.request = (turn.attempt, turn.attempts, time_ns()), turn.request
        turn.attempt.sending = partial(_sending, traced.span, turn.target.model)

    def on_end(self, turn: Turn, outcome: Outcome) -> None:
        if self not in turn.state:  # An earlier stage refused the turn at its start.
            self.on_start(turn)
        traced: _TurnSpan = turn.state.pop(self)
        try:
            self._measure(turn, outcome, traced)
            if traced.span.is_recording():
                self._describe(turn, outcome, traced)
        finally:
            traced.span.end()

    def _describe(self, turn: Turn, outcome: Outcome, traced: "_TurnSpan") -> None:
        found = attributes.of_turn(turn, outcome)
        if not traced.is_inner:
            found |= attributes.of_metrics(turn, outcome)
            found |= attributes.of_inference(turn, traced.request, outcome)
            # A request that was never sent may not have been through a stage that redacts.
            if self._content and turn.attempt.content:
                found |= content_attributes(traced.request, outcome.message)
        traced.catch_up(turn)
        traced.span.set_attributes(found)
        if outcome.error is not None:
            traced.span.set_status(trace.StatusCode.ERROR, found[names.ERROR_TYPE])

    def _measure(self, turn: Turn, outcome: Outcome, traced: "_TurnSpan") -> None:
        known, usage = attributes.of_metrics(turn, outcome), outcome.stats.usage
        within = trace.set_span_in_context(traced.span)
        for metric, value, more in (
            (names.DURATION, outcome.stats.duration, attributes.of_error(outcome.error)),
            (names.WAIT, attributes.first_chunk(turn, outcome), {}),
            (names.TOKENS, usage.input_tokens, {names.TOKEN_TYPE: "input"}),
            (names.TOKENS, usage.output_tokens, {names.TOKEN_TYPE: "output"}),
        ):
            if value is not None and metric.name not in traced.left_out:
                self._histograms[metric.name].record(value, known | more, within)


@contextmanager
def _sending(span: trace.Span, model: str) -> Iterator[None]:
    """Make the span current. That is only here: across a yield, it would adopt the caller's."""
    marked = context.set_value(runtimes.OWN_CALL, model)
    token = context.attach(trace.set_span_in_context(span, marked))
    try:
        yield
    finally:
        context.detach(token)


class _TurnSpan:
    """A turn's span, and what has yet to be added to it."""

    def __init__(
        self, span: trace.Span, is_inner: bool, left_out: Collection[str], request: Request
    ) -> None:
        self.span = span
        self.is_inner = is_inner
        self.left_out = left_out
        #: What was last sent.
        self.request = request
        #: The attempt that has no event yet, with its number and its start.
        self.attempt: tuple[Attempt, int, int] | None = None
        self._notices = 0

    def catch_up(self, turn: Turn) -> None:
        """Add events for the attempt that is over, and for the notices since the last time."""
        if self.attempt is not None:
            attempt, number, started = self.attempt
            self.span.add_event(
                names.ATTEMPT_EVENT, attributes.of_attempt(attempt, number), started
            )
        for notice in turn.notices[self._notices :]:
            said = {names.NOTICE_KIND: notice.kind, names.NOTICE_TEXT: notice.text}
            self.span.add_event(
                names.REPAIR_EVENT if notice.is_repair else names.NOTICE_EVENT, said
            )
        self._notices = len(turn.notices)

"""Reports turns to OpenTelemetry, as its conventions for generative AI describe."""

import os
import re
from functools import partial
from importlib.metadata import version
from time import monotonic, time_ns
from typing import Any

try:
    from opentelemetry import context, metrics, propagate, trace
except ImportError as error:
    raise ImportError("Telemetry needs OpenTelemetry: install tailrace[telemetry]") from error

from tailrace.pipeline.attempt import Attempt
from tailrace.pipeline.outcome import Outcome
from tailrace.pipeline.request import Request
from tailrace.pipeline.stage import Stage
from tailrace.pipeline.turn import Turn
from tailrace.stages.observe.telemetry import attributes, names
from tailrace.stages.observe.telemetry.content import content_attributes


class Telemetry(Stage):
    """Gives each turn a span, with its attempts and notices as events, and records its metrics.

    The providers default to the global ones. `content` puts prompts and replies on the span; by
    default OpenTelemetry's variable decides. Where the runtime has a span of its own for the call,
    ours has no usage and there are no metrics. `runtime_traces` says so where it cannot be seen.
    """

    name = "telemetry"

    def __init__(
        self,
        tracer_provider: trace.TracerProvider | None = None,
        meter_provider: metrics.MeterProvider | None = None,
        *,
        content: bool | None = None,
        runtime_traces: bool | None = None,
    ) -> None:
        if content is None:
            content = os.environ.get(names.CONTENT_VARIABLE, "").upper() in names.CONTENT_MODES
        self._content = content
        self._runtime_traces = runtime_traces
        release = version("tailrace")
        self._tracer = trace.get_tracer("tailrace", release, tracer_provider)
        meter = metrics.get_meter("tailrace", release, meter_provider)
        self._duration, self._wait, self._tokens = (
            meter.create_histogram(*metric[:3], explicit_bucket_boundaries_advisory=metric.buckets)
            for metric in (names.DURATION, names.WAIT, names.TOKENS)
        )

    def on_start(self, turn: Turn) -> None:
        is_inner = _is_traced(turn) if self._runtime_traces is None else self._runtime_traces
        name, kind, known = names.INNER_SPAN, trace.SpanKind.INTERNAL, {names.TURN_ID: turn.id}
        if not is_inner:
            kind, known = trace.SpanKind.CLIENT, attributes.of_target(turn) | known
            name = f"{known[names.OPERATION]} {turn.target.model}".strip()
        started = time_ns() - int((monotonic() - turn.started) * 1e9)
        parent = propagate.extract(turn.caller_headers) if turn.caller_headers else None
        span = self._tracer.start_span(name, parent, kind, known, start_time=started)
        turn.state[self] = _TurnSpan(span, is_inner, turn.source)

    def on_attempt(self, turn: Turn) -> None:
        traced: _TurnSpan = turn.state[self]
        traced.catch_up(turn)
        traced.attempt, traced.request = (turn.attempt, turn.attempts, time_ns()), turn.request
        # The span is current only here. Across a yield, it would adopt the caller's spans.
        turn.attempt.sending = partial(
            trace.use_span, traced.span, record_exception=False, set_status_on_exception=False
        )

    def on_end(self, turn: Turn, outcome: Outcome) -> None:
        if self not in turn.state:  # An earlier stage refused the turn at its start.
            self.on_start(turn)
        traced: _TurnSpan = turn.state.pop(self)
        try:
            if not traced.is_inner:
                self._measure(turn, outcome, traced.span)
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

    def _measure(self, turn: Turn, outcome: Outcome, span: trace.Span) -> None:
        known, usage = attributes.of_metrics(turn, outcome), outcome.stats.usage
        within = trace.set_span_in_context(span)
        failed = attributes.of_error(outcome.error)
        self._duration.record(outcome.stats.duration, known | failed, within)
        if (wait := attributes.first_chunk(turn, outcome)) is not None:
            self._wait.record(wait, known, within)
        for kind, count in (("input", usage.input_tokens), ("output", usage.output_tokens)):
            if count is not None:
                self._tokens.record(count, {**known, names.TOKEN_TYPE: kind}, within)


class _TurnSpan:
    """A turn's span, and what has yet to be added to it."""

    def __init__(self, span: trace.Span, is_inner: bool, request: Request) -> None:
        self.span = span
        self.is_inner = is_inner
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


def _is_traced(turn: Turn) -> bool:
    """Say whether the caller has a span for this very call. An agent's span is not one."""
    outer: Any = getattr(trace.get_current_span(), "attributes", None) or {}
    is_call = any(re.fullmatch(mark, str(outer.get(n))) for n, mark in names.OUTER_MARKS.items())
    if not is_call and context.get_value(names.OUTER_CONTEXT_KEY) is None:
        return False
    # A stage may ask a model of its own, such as a judge, inside the runtime's call.
    theirs, ours = str(outer.get(names.REQUEST_MODEL, "")), turn.target.model
    return turn.source.wire is not None or theirs in ours or ours in theirs

"""Finds out what a runtime already reports of a model call, so that nothing is counted twice."""

import re
from typing import Any

from opentelemetry import context, metrics, trace

from tailrace.pipeline.turn import Turn
from tailrace.stages.observe.telemetry import names

#: In the context while a turn's request is being sent, with its model as the value.
OWN_CALL = context.create_key("tailrace.call")
ALL_METRICS = frozenset(metric.name for metric in names.METRICS)


def is_traced(turn: Turn) -> bool:
    """Say whether the caller has a span for this very call. An agent's span is not one."""
    outer: Any = getattr(trace.get_current_span(), "attributes", None) or {}
    is_call = any(re.fullmatch(mark, str(outer.get(n))) for n, mark in names.OUTER_MARKS.items())
    if not (is_call or _is_measured()):
        return False
    # A stage may ask a model of its own, such as a judge, inside the runtime's call.
    theirs = str(context.get_value(OWN_CALL) or outer.get(names.REQUEST_MODEL, ""))
    ours = turn.target.model
    return turn.source.wire is not None or theirs in ours or ours in theirs


def may_be_traced(turn: Turn) -> bool:
    """Say whether a runtime's request comes under a span that is not sampled, and so is blank."""
    span = trace.get_current_span()
    is_blank = span.get_span_context().is_valid and not span.is_recording()
    return is_blank and turn.source.wire is not None


def their_metrics(provider: metrics.MeterProvider | None) -> frozenset[str]:
    """Name the metrics that a runtime which traces this call records too.

    Its span does not say, and may hide another's, as an SDK's hides an agent framework's. So these
    are the instruments that other libraries have made, which the SDK lists only privately.
    """
    if _is_measured():
        return ALL_METRICS
    sdk: Any = provider or metrics.get_meter_provider()
    try:
        return frozenset(
            instrument.name
            for scope, meter in list(sdk._meters.items())
            if scope.name != names.SCOPE
            for instrument in list(getattr(meter, "_instrument_id_instrument", {}).values())
        )
    except AttributeError:  # It is another SDK, or none.
        return ALL_METRICS


def _is_measured() -> bool:
    """Say whether the call is inside one of util-genai's or of ours, which have every metric."""
    return any(context.get_value(key) is not None for key in (names.OUTER_CONTEXT_KEY, OWN_CALL))

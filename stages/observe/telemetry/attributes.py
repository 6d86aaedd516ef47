"""What a span and its metrics say of a turn. None of it is a prompt, an output or a key."""

from typing import Any

from tailrace.pipeline.attempt import Attempt
from tailrace.pipeline.outcome import Outcome
from tailrace.pipeline.request import Request
from tailrace.pipeline.turn import Turn
from tailrace.stages.observe.telemetry import names

Attributes = dict[str, Any]


def of_target(turn: Turn) -> Attributes:
    """Say whom a turn asks."""
    target = turn.target
    host, port = _split(target.endpoint)
    operation, provider = target.known_as(target.protocol, host)
    usual_port = 80 if turn.attempt.url.startswith("http:") else 443
    return _known(
        {
            names.OPERATION: operation,
            names.PROVIDER: provider,
            names.REQUEST_MODEL: target.model,
            names.ADDRESS: host,
            names.PORT: host and (port or usual_port),
        }
    )


def _split(endpoint: str) -> tuple[str, int | None]:
    host, colon, port = endpoint.rpartition(":")
    has_port = bool(colon) and port.isdecimal()
    return (host if has_port else endpoint).strip("[]"), int(port) if has_port else None


def of_metrics(turn: Turn, outcome: Outcome) -> Attributes:
    return of_target(turn) | _known({names.RESPONSE_MODEL: outcome.message.model})


def of_inference(turn: Turn, request: Request, outcome: Outcome) -> Attributes:
    """Give the figures that must be on only one span of a trace."""
    message, usage = outcome.message, outcome.stats.usage
    counts = {name: getattr(usage, field) for field, name in names.USAGE.items()}
    return _known(
        {
            **{name: getattr(request, field) for field, name in names.PARAMETERS.items()},
            **counts,
            names.OUTPUT_TYPE: request.output and "json",
            names.STREAM: is_streamed(turn.attempt) or None,
            names.FIRST_CHUNK: first_chunk(turn, outcome),
            names.RESPONSE_ID: message.id,
            names.FINISH_REASONS: (message.finish or "error",) if turn.attempts else None,
        }
    )


def of_turn(turn: Turn, outcome: Outcome) -> Attributes:
    return _known(
        {
            names.TURN_STATUS: outcome.status,
            names.REQUEST_ID: turn.attempt.request_id,
            names.ATTEMPTS: outcome.stats.attempts,
            names.REPAIRS: outcome.stats.repairs,
            **of_error(outcome.error),
        }
    )


def of_attempt(attempt: Attempt, number: int) -> Attributes:
    found = {names.HTTP_STATUS: attempt.status, names.REQUEST_ID: attempt.request_id}
    return {names.ATTEMPT_NUMBER: number, **_known(found), **of_error(attempt.error)}


def of_error(error: Exception | None) -> Attributes:
    """Give only an error's class, since a provider's words may quote the prompt."""
    return {} if error is None else {names.ERROR_TYPE: type(error).__name__.lstrip("_")}


def is_streamed(attempt: Attempt) -> bool:
    return "stream" in attempt.headers.get("content-type", "")


def first_chunk(turn: Turn, outcome: Outcome) -> float | None:
    return outcome.stats.time_to_first_token if is_streamed(turn.attempt) else None


def _known(attributes: Attributes) -> Attributes:
    return {name: value for name, value in attributes.items() if value not in (None, "", ())}

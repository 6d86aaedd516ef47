"""Fits a request that was written for one model to the model that will answer it."""

from itertools import dropwhile

from msgspec.structs import replace

from tailrace.pipeline.adaptation.nodes import nodes_in, properties_of, required_of
from tailrace.pipeline.jsontext import dumps
from tailrace.pipeline.messages import Json, Message, Text
from tailrace.pipeline.request import THINKING_BUDGETS, OutputFormat, Request
from tailrace.pipeline.stage import Stage
from tailrace.pipeline.turn import Turn
from tailrace.stages.answers.adaptation import DIALECTS, Inexpressible, adapted, needs_wrapper
from tailrace.stages.rewriting import with_messages


class Fitting(Stage):
    """Stands before the thinking map and history repair, in a turn that was translated."""

    def prepare(self, request: Request, turn: Turn) -> Request:
        request = _with_system_in_place(_with_limits(request, turn), turn)
        return _with_output(request, request.output, turn) if request.output else request


def _with_limits(request: Request, turn: Turn) -> Request:
    profile = turn.profile
    least, most = profile.min_output_tokens, profile.max_output_tokens
    if 0 < (request.max_tokens or 0) < least:
        if turn.repair("parameter_adjusted", f"raised max_tokens to {least}, the model's least"):
            request = replace(request, max_tokens=least)
    if most and (request.max_tokens or 0) > most:
        if turn.repair("parameter_adjusted", f"lowered max_tokens to {most}, the model's limit"):
            request = replace(request, max_tokens=most)
    if request.top_k is not None and profile.sampling != "always":
        if turn.repair("parameter_adjusted", "dropped top_k, which the model may refuse"):
            request = replace(request, top_k=None)
    if not profile.strict_tools and any(tool.strict for tool in request.tools):
        if turn.repair("parameter_adjusted", "dropped tools' strict, which the model refuses"):
            request = replace(request, tools=tuple(replace(t, strict=None) for t in request.tools))
    budget = request.thinking_budget
    if budget and (profile.thinking_style != "budget" or budget < THINKING_BUDGETS["minimal"]):
        request = replace(request, thinking_budget=None)  # Its level stands for it.
    return request


def _with_system_in_place(request: Request, turn: Turn) -> Request:
    """Make user text of later system messages. Moving them to the front would spoil the cache."""
    if turn.profile.system_messages == "anywhere":
        return request
    later = dropwhile(lambda message: message.role == "system", request.messages)
    late = {id(message) for message in later if message.role == "system"}
    if not late or not turn.repair("system_moved", "sent a later system message as the user's"):
        return request
    messages = [replace(m, role="user") if id(m) in late else m for m in request.messages]
    return with_messages(request, messages)


def _with_output(request: Request, output: OutputFormat, turn: Turn) -> Request:
    """Ask for JSON in the strongest way that the model has, without changing what is valid."""
    if (fitted := _enforced(output, turn)) is not None:
        return request if fitted is output else replace(request, output=fitted)
    if not turn.repair("parameter_adjusted", "asked for JSON in the system prompt"):
        return request
    schema, profile = output.schema, turn.profile
    fits = "" if schema is None else f" that fits this JSON Schema:\n{dumps(schema).decode()}"
    instruction = Text(f"Reply with only a JSON value{fits or '.'}")
    messages = list(request.messages)
    system = messages.pop(0).blocks if messages and messages[0].role == "system" else ()
    can_use_json_mode = (
        profile.structured in ("schema", "json")
        and profile.schema_dialect != "closed"
        and "json" not in profile.refused_formats
        and (schema is None or not needs_wrapper(schema))  # It gives nothing but an object.
    )
    return replace(
        request,
        messages=(Message("system", (*system, instruction)), *messages),
        output=OutputFormat(None) if can_use_json_mode else None,
    )


def _enforced(output: OutputFormat, turn: Turn) -> OutputFormat | None:
    """Fit a schema to the endpoint's own field for one. Return None if that cannot take it."""
    schema, profile = output.schema, turn.profile
    if schema is None or profile.structured != "schema" or "schema" in profile.refused_formats:
        return None
    if (dialect := DIALECTS.get(profile.schema_dialect)) is None:
        return output
    if dialect.strict and needs_wrapper(schema):
        return None
    try:
        fitted = adapted(schema, dialect)
    except (Inexpressible, RecursionError):
        fitted = None
    if dialect.strict and not (fitted and _is_strict(schema)):
        if output.strict:
            turn.notify_once("not_translated", "the model cannot be held to this schema")
        return replace(output, strict=False)
    if fitted is None:
        return None
    said = "adapted the answer's schema to what the endpoint takes"
    is_adapted = fitted != schema and turn.repair("schema_adapted", said)
    return replace(output, schema=fitted) if is_adapted else output


def _is_strict(schema: Json) -> bool:
    """Say whether every property is required, so that no answer needs a null for a missing one."""
    return all(properties_of(node).keys() <= set(required_of(node)) for node in nodes_in(schema))

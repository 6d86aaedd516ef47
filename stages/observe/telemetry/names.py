"""Every name that telemetry emits or looks for.

The conventions are still changing. These are the names that OpenTelemetry's Python packages emit.
"""

from typing import NamedTuple

OPERATION = "gen_ai.operation.name"
PROVIDER = "gen_ai.provider.name"
REQUEST_MODEL = "gen_ai.request.model"
STREAM = "gen_ai.request.stream"
OUTPUT_TYPE = "gen_ai.output.type"
RESPONSE_ID = "gen_ai.response.id"
RESPONSE_MODEL = "gen_ai.response.model"
FINISH_REASONS = "gen_ai.response.finish_reasons"
FIRST_CHUNK = "gen_ai.response.time_to_first_chunk"
TOKEN_TYPE = "gen_ai.token.type"
ADDRESS = "server.address"
PORT = "server.port"
ERROR_TYPE = "error.type"
HTTP_STATUS = "http.response.status_code"
#: By the field of `Request`.
PARAMETERS = {
    "max_tokens": "gen_ai.request.max_tokens",
    "temperature": "gen_ai.request.temperature",
    "top_p": "gen_ai.request.top_p",
    "top_k": "gen_ai.request.top_k",
    "seed": "gen_ai.request.seed",
    "stop": "gen_ai.request.stop_sequences",
    "presence_penalty": "gen_ai.request.presence_penalty",
    "frequency_penalty": "gen_ai.request.frequency_penalty",
    "choices": "gen_ai.request.choice.count",
    "thinking": "gen_ai.request.reasoning.level",
}
#: By the field of `Usage`.
USAGE = {
    "input_tokens": "gen_ai.usage.input_tokens",
    "output_tokens": "gen_ai.usage.output_tokens",
    "cached_tokens": "gen_ai.usage.cache_read.input_tokens",
    "cache_write_tokens": "gen_ai.usage.cache_write.input_tokens",
    "reasoning_tokens": "gen_ai.usage.reasoning.output_tokens",
    "cost": "tailrace.usage.cost",
}

INPUT_MESSAGES = "gen_ai.input.messages"
OUTPUT_MESSAGES = "gen_ai.output.messages"
TOOL_DEFINITIONS = "gen_ai.tool.definitions"
CONTENT_VARIABLE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
CONTENT_MODES = ("SPAN_ONLY", "SPAN_AND_EVENT")

SCOPE = "tailrace"
INNER_SPAN = "tailrace turn"
TURN_ID = "tailrace.turn.id"
TURN_STATUS = "tailrace.turn.status"
REQUEST_ID = "tailrace.request.id"
ATTEMPTS = "tailrace.attempts"
REPAIRS = "tailrace.repairs"
ATTEMPT_EVENT, ATTEMPT_NUMBER = "tailrace.attempt", "tailrace.attempt.number"
REPAIR_EVENT, NOTICE_EVENT = "tailrace.repair", "tailrace.notice"
NOTICE_KIND, NOTICE_TEXT = "tailrace.notice.kind", "tailrace.notice.text"


class Metric(NamedTuple):
    name: str
    unit: str
    description: str
    buckets: list[float]


_SECONDS = [0.01 * 2**n for n in range(14)]
DURATION = Metric("gen_ai.client.operation.duration", "s", "How long a turn took", _SECONDS)
WAIT = Metric(
    "gen_ai.client.operation.time_to_first_chunk", "s", "How long until its first output", _SECONDS
)
TOKENS = Metric(
    "gen_ai.client.token.usage", "{token}", "The tokens it used", [4**n for n in range(14)]
)
METRICS = (DURATION, WAIT, TOKENS)

#: How a runtime's own span for a model call shows: a key of the context, or an attribute's value.
OUTER_CONTEXT_KEY = "opentelemetry.genai.client.inference.context"
OUTER_MARKS = {
    OPERATION: r"chat|generate_content|text_completion",
    "openinference.span.kind": r"LLM",
    "llm.request.type": r"chat|completion",
}

"""What a server of each protocol does beside answering model requests, as its clients expect."""

import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

from tailrace.pipeline.messages import Json

COMMENT = b": keep-alive\n\n"


class Counting(NamedTuple):
    """A protocol's request for a count of tokens."""

    #: What its path ends with, and what a model request's path has in that place.
    suffix: str
    model_suffix: str
    #: The reply's field for the count, and its other fields.
    key: str
    fields: Json
    #: A field in which the body may wrap a whole model request.
    wrapper: str = ""


class Serving(NamedTuple):
    #: The providers to whom its clients' device and session ids mean something.
    vendors: tuple[str, ...]
    #: What to send in a silence. No one form suits the clients of every protocol.
    keep_alive: bytes
    #: Describes one model, and makes a list of such descriptions.
    model: Callable[[str], Json]
    models: Callable[[list[Json]], Json]
    counting: Counting | None = None
    #: The dotted paths of the fields that name a client's device, session or user.
    id_fields: tuple[str, ...] = ()
    #: Whether every client takes an error event for a failure. If not, the connection is cut too.
    reads_error_events: bool = True


def _openai_model(name: str) -> Json:
    return {"id": name, "object": "model", "created": 0, "owned_by": "tailrace"}


def _openai_models(models: list[Json]) -> Json:
    return {"object": "list", "data": models}


def _anthropic_model(name: str) -> Json:
    return {"type": "model", "id": name, "display_name": name, "created_at": "1970-01-01T00:00:00Z"}


def _anthropic_models(models: list[Json]) -> Json:
    first, last = (models[0]["id"], models[-1]["id"]) if models else (None, None)
    return {"data": models, "has_more": False, "first_id": first, "last_id": last}


def _gemini_model(name: str) -> Json:
    methods = ["generateContent", "streamGenerateContent", "countTokens"]
    return {"name": f"models/{name}", "displayName": name, "supportedGenerationMethods": methods}


_OPENAI_IDS = ("client_metadata", "prompt_cache_key", "safety_identifier", "user")
SERVING = {
    "chat": Serving(("openai", "azure"), COMMENT, _openai_model, _openai_models, None, _OPENAI_IDS),
    "responses": Serving(
        ("openai", "azure"),
        b'event: keepalive\ndata: {"type":"keepalive"}\n\n',
        _openai_model,
        _openai_models,
        Counting("/input_tokens", "", "input_tokens", {"object": "response.input_tokens"}),
        _OPENAI_IDS,
    ),
    "anthropic": Serving(
        ("anthropic",),
        b'event: ping\ndata: {"type":"ping"}\n\n',
        _anthropic_model,
        _anthropic_models,
        Counting("/count_tokens", "", "input_tokens", {}),
        ("metadata.user_id",),
    ),
    "gemini": Serving(
        ("gemini", "vertex"),
        b"\n\n",
        _gemini_model,
        lambda models: {"models": models},
        Counting(":countTokens", ":generateContent", "totalTokens", {}, "generateContentRequest"),
        reads_error_events=False,
    ),
}


def protocol_of_client(path: str, headers: Mapping[str, str]) -> str:
    """Name the protocol of a request that is not for a model's reply."""
    if "anthropic-version" in headers:
        return "anthropic"
    is_googles = path.startswith(("/v1beta", "/v1alpha")) or "x-goog-api-key" in headers
    return "gemini" if is_googles and "/openai/" not in path else "chat"


def unstreamed(url: str) -> str:
    """Turn the URL of a streamed request into that of a whole one."""
    if ":stream" not in url:
        return url
    url = re.sub(r":streamGenerateContent\?alt=sse&?", ":generateContent?", url)
    return url.replace(":streamRawPredict", ":rawPredict").removesuffix("?")


def counting_url(url: str, counting: Counting) -> str:
    """Turn the URL of a whole request into that of its count of tokens."""
    path, mark, query = url.partition("?")
    return path.removesuffix(counting.model_suffix) + counting.suffix + mark + query

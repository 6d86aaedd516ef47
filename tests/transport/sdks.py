"""What each protocol's official SDK builds from a stream."""

import json
import warnings
from types import SimpleNamespace
from typing import NamedTuple

import anthropic
import httpx2
import openai
from botocore.eventstream import EventStream
from botocore.parsers import EventStreamJSONParser
from google import genai

from tests.bedrock.rules import service
from tests.helpers import path_of, request_body

URL = "http://127.0.0.1:9"  # Only ever given to a mock.
_QUESTION = [{"role": "user", "content": "Weather?"}]


class Built(NamedTuple):
    text: str
    thinking: str
    calls: list
    everything: object


def built_by_sdk(protocol, transport):
    with httpx2.Client(transport=transport) as http, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Pydantic's, about fields that the SDK has no type for.
        return _READERS[protocol](http)


def _chat(http):
    client = openai.OpenAI(api_key="k", base_url=f"{URL}/v1", http_client=http, max_retries=0)
    with client.chat.completions.stream(model="m", messages=_QUESTION) as stream:
        completion = stream.until_done().current_completion_snapshot.to_dict()
    message = completion["choices"][0]["message"]
    functions = [call["function"] for call in message.get("tool_calls") or () if "function" in call]
    calls = [(f["name"], json.loads(f["arguments"] or "{}")) for f in functions]
    thinking = message.get("reasoning_content") or message.get("reasoning") or ""
    return Built(message.get("content") or "", thinking, calls, completion)


def _responses(http):
    client = openai.OpenAI(api_key="k", base_url=f"{URL}/v1", http_client=http, max_retries=0)
    with client.responses.stream(model="m", input="Weather?") as stream:
        events = list(stream)
    response = events[-1].response.to_dict()

    def joined(kind):
        return "".join(e.delta for e in events if kind in e.type and e.type.endswith(".delta"))

    items = [item for item in response["output"] if item["type"] == "function_call"]
    calls = [(item["name"], json.loads(item["arguments"] or "{}")) for item in items]
    return Built(joined("output_text"), joined("reasoning"), calls, response)


def _anthropic(http):
    client = anthropic.Anthropic(api_key="k", base_url=URL, http_client=http, max_retries=0)
    with client.beta.messages.stream(model="m", max_tokens=9, messages=_QUESTION) as stream:
        message = stream.get_final_message().to_dict()
    blocks = message["content"]
    calls = [(block["name"], block["input"]) for block in blocks if block["type"] == "tool_use"]
    text, thinking = (
        "".join(b[key] for b in blocks if b["type"] == key) for key in ("text", "thinking")
    )
    return Built(text, thinking, calls, message)


def _gemini(http):
    # The async client is a mock too, since a real one would load certificates.
    unused = httpx2.AsyncClient(transport=httpx2.MockTransport(None))
    options = {"base_url": URL, "httpx_client": http, "httpx_async_client": unused}
    client = genai.Client(api_key="k", http_options=options)
    config = {"automatic_function_calling": {"disable": True}}
    chunks = list(client.models.generate_content_stream(model="m", contents="Hi", config=config))
    parts = [part for chunk in chunks for part in chunk.parts or ()]
    calls = [(p.function_call.name, p.function_call.args or {}) for p in parts if p.function_call]
    text = "".join(part.text or "" for part in parts if not part.thought)
    thinking = "".join(part.text or "" for part in parts if part.thought)
    return Built(
        text, thinking, calls, [c.model_dump(exclude={"sdk_http_response"}) for c in chunks]
    )


def _bedrock(http):
    """boto3 has no httpx under it, so its parser is given the bytes."""
    shape = service().operation_model("ConverseStream").output_shape.members["stream"]
    with http.stream("POST", URL + path_of("bedrock"), json=request_body("bedrock")) as reply:
        raw = SimpleNamespace(stream=reply.iter_bytes)
        events = list(EventStream(raw, shape, EventStreamJSONParser(), "ConverseStream"))
    text, thinking, calls = "", "", {}
    for event in events:
        if start := event.get("contentBlockStart"):
            call = start["start"].get("toolUse")
            if call and call.get("type") != "server_tool_use":
                calls[start["contentBlockIndex"]] = [call["name"], ""]
        elif piece := event.get("contentBlockDelta"):
            text += piece["delta"].get("text", "")
            thinking += piece["delta"].get("reasoningContent", {}).get("text", "")
            if call := calls.get(piece["contentBlockIndex"]):
                call[1] += piece["delta"]["toolUse"]["input"]
    return Built(text, thinking, [(n, json.loads(a or "{}")) for n, a in calls.values()], events)


_READERS = {
    "bedrock": _bedrock,
    "chat": _chat,
    "responses": _responses,
    "anthropic": _anthropic,
    "gemini": _gemini,
}

"""A workload as each provider frames it, with the envelope that real streams carry on every token.

Nothing here uses Tailrace, so the server cannot favour it.
"""

import json
import re
import struct
import zlib

from benchmarks.workloads import TOOL, Workload

MODEL = "bench-model"
STAMP = re.compile(r"@(\d+) ")


def _json(payload: dict) -> str:
    return json.dumps(payload, separators=(",", ":"), ensure_ascii=False)


def _data(payload: dict, end: str = "\n\n") -> bytes:
    return f"data: {_json(payload)}{end}".encode()


def _event(kind: str, **fields) -> bytes:
    return f"event: {kind}\n".encode() + _data({"type": kind, **fields})


def _chat(work: Workload):
    def chunk(delta, finish=None, usage=None):
        choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish}
        return _data(
            {
                "id": "chatcmpl-7QmT2bLx9RkWc4NvY8sJd3FhUa6Ep",
                "object": "chat.completion.chunk",
                "created": 1798000000,
                "model": MODEL,
                "service_tier": "default",
                "system_fingerprint": "fp_5d8c1e7a40",
                "choices": [] if usage else [choice],
                "usage": usage,
                "obfuscation": "k3Rw9Zq",
            }
        )

    def delta(token):
        if work.channel == "arguments":
            return {"tool_calls": [{"index": 0, "function": {"arguments": token}}]}
        return {"content" if work.channel == "text" else "reasoning_content": token}

    head = chunk({"role": "assistant", "content": ""})
    if is_call := work.channel == "arguments":
        function = {"name": TOOL["name"], "arguments": ""}
        head += chunk(
            {"tool_calls": [{"index": 0, "id": "call_1", "type": "function", "function": function}]}
        )
    count = len(work.tokens)
    usage = {"prompt_tokens": 9, "completion_tokens": count, "total_tokens": count + 9}
    tail = chunk({}, "tool_calls" if is_call else "stop") + chunk({}, usage=usage)
    return head, lambda token: chunk(delta(token)), tail + b"data: [DONE]\n\n"


def _responses(work: Workload):
    text, item_id = work.sent, "msg_0b6f1c9e52d7a3480b6f1c9e52d7a3480b6f1c9e52d7a34812"
    place = {"item_id": item_id, "output_index": 0}
    if work.channel == "arguments":
        name, opening = "function_call_arguments", b""
        item = {"type": "function_call", "call_id": "call_1", "name": TOOL["name"], "arguments": ""}
        whole = {"arguments": text}
    elif work.channel == "thinking":
        name, item = "reasoning_summary_text", {"type": "reasoning", "summary": []}
        place["summary_index"], part = 0, {"type": "summary_text", "text": ""}
        opening = _event("response.reasoning_summary_part.added", **place, part=part)
        whole = {"summary": [{**part, "text": text}]}
    else:
        name, item = "output_text", {"type": "message", "role": "assistant", "content": []}
        place["content_index"], part = 0, {"type": "output_text", "text": "", "annotations": []}
        opening = _event("response.content_part.added", **place, part=part)
        whole = {"content": [{**part, "text": text}]}
    item |= {"id": item_id, "status": "in_progress"}
    done = {**item, **whole, "status": "completed"}
    response = {"id": "resp_1", "object": "response", "created_at": 1798000000, "model": MODEL}
    usage = {
        "input_tokens": 9,
        "output_tokens": len(work.tokens),
        "total_tokens": len(work.tokens) + 9,
    }
    head = _event("response.created", response={**response, "status": "in_progress", "output": []})
    head += _event("response.output_item.added", output_index=0, item=item) + opening
    tail = _event("response.output_item.done", output_index=0, item=done)
    tail += _event(
        "response.completed",
        response={**response, "status": "completed", "output": [done], "usage": usage},
    )
    extras = {"logprobs": [], "obfuscation": "k3Rw9ZqT5mXc2", "sequence_number": 100}
    return (
        head,
        lambda token: _event(f"response.{name}.delta", delta=token, **place, **extras),
        tail,
    )


def _anthropic(work: Workload):
    block, kind, field = {
        "text": ({"type": "text", "text": ""}, "text_delta", "text"),
        "thinking": (
            {"type": "thinking", "thinking": "", "signature": ""},
            "thinking_delta",
            "thinking",
        ),
        "arguments": (
            {"type": "tool_use", "id": "toolu_1", "name": TOOL["name"], "input": {}},
            "input_json_delta",
            "partial_json",
        ),
    }[work.channel]
    message = {"id": "msg_1", "type": "message", "role": "assistant", "model": MODEL, "content": []}
    head = _event(
        "message_start", message={**message, "usage": {"input_tokens": 9, "output_tokens": 1}}
    )
    head += _event("content_block_start", index=0, content_block=block)
    stop = {"stop_reason": "tool_use" if work.channel == "arguments" else "end_turn"}
    tail = _event("content_block_stop", index=0)
    tail += _event("message_delta", delta=stop, usage={"output_tokens": len(work.tokens)})
    tail += _event("message_stop")
    return (
        head,
        lambda token: _event("content_block_delta", index=0, delta={"type": kind, field: token}),
        tail,
    )


def _gemini(work: Workload):
    def chunk(part, **ending):
        usage = {
            "promptTokenCount": 9,
            "candidatesTokenCount": len(work.tokens),
            "totalTokenCount": 9,
        }
        usage["promptTokensDetails"] = [{"modality": "TEXT", "tokenCount": 9}]
        candidate = {"content": {"parts": [part], "role": "model"}, "index": 0, **ending}
        body = {"candidates": [candidate], "usageMetadata": usage, "modelVersion": MODEL}
        return _data({**body, "responseId": "r8DkZ9aWBc2Lm7sPq4vXyA0"}, "\r\n\r\n")

    thought = {"thought": True} if work.channel == "thinking" else {}
    return (
        b"",
        lambda token: chunk({"text": token, **thought}),
        chunk({"text": ""}, finishReason="STOP"),
    )


def _aws_event(kind: str, **fields) -> bytes:
    named = {":event-type": kind, ":content-type": "application/json", ":message-type": "event"}
    headers = b"".join(
        struct.pack(f">B{len(n)}sBH{len(v)}s", len(n), n.encode(), 7, len(v), v.encode())
        for n, v in named.items()
    )
    payload = _json({**fields, "p": "abcdefghijklmnopqrstuvwxyzABCDEF"}).encode()
    frame = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    frame += zlib.crc32(frame).to_bytes(4) + headers + payload
    return frame + zlib.crc32(frame).to_bytes(4)


def _bedrock(work: Workload):
    assert work.channel == "text"
    count, place = len(work.tokens), {"contentBlockIndex": 0}
    usage = {"inputTokens": 9, "outputTokens": count, "totalTokens": count + 9}
    tail = _aws_event("contentBlockStop", **place)
    tail += _aws_event("messageStop", stopReason="end_turn")
    tail += _aws_event("metadata", usage=usage, metrics={"latencyMs": 900})
    return (
        _aws_event("messageStart", role="assistant"),
        lambda token: _aws_event("contentBlockDelta", **place, delta={"text": token}),
        tail,
    )


#: For each protocol: the frames before the tokens, a function that frames one, and those after.
FRAMERS = {
    "chat": _chat,
    "responses": _responses,
    "anthropic": _anthropic,
    "gemini": _gemini,
    "bedrock": _bedrock,
}


def frames(protocol: str, work: Workload) -> list[bytes]:
    head, frame, tail = FRAMERS[protocol](work)
    framed = {token: frame(token) for token in set(work.tokens)}
    return [piece for piece in (head, *map(framed.get, work.tokens), tail) if piece]

"""Event-stream frames, written and read without Tailrace's own framer."""

import base64
import json
import struct
from zlib import crc32

from tailrace.testing import Raw

CLAUDE = "us.anthropic.claude-sonnet-4-5-20250929-v1:0"
NOVA = "us.amazon.nova-2-lite-v1:0"
ARN = "arn:aws:bedrock:us-east-1:123456789012:application-inference-profile/a1b2c3"


def prelude(length, header_bytes):
    lengths = struct.pack(">II", length, header_bytes)
    return lengths + struct.pack(">I", crc32(lengths))


def framed(headers, payload=b"", more_headers=b""):
    head = more_headers + b"".join(
        bytes([len(name)]) + name.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
        for name, value in headers.items()
    )
    checked = prelude(16 + len(head) + len(payload), len(head)) + head + payload
    return checked + struct.pack(">I", crc32(checked))


def frame_of(name, payload, kind="event", more_headers=b""):
    headers = {f":{kind}-type": name, ":content-type": "application/json", ":message-type": kind}
    return framed(headers, json.dumps(payload).encode(), more_headers)


def event(name, /, kind="event", more_headers=b"", **payload):
    return frame_of(name, {**payload, "p": "abcd"}, kind, more_headers)


def delta(index=0, **piece):
    return event("contentBlockDelta", contentBlockIndex=index, delta=piece)


def start(index=0, **block):
    return event("contentBlockStart", contentBlockIndex=index, start=block)


def stop(index=0):
    return event("contentBlockStop", contentBlockIndex=index)


def call(index, arguments, name="weather", **fields):
    opening = start(index, toolUse={"toolUseId": f"tooluse_{index}", "name": name, **fields})
    return opening + delta(index, toolUse={"input": arguments}) + stop(index)


OPENING = event("messageStart", role="assistant")


def converse(*frames, reason="end_turn", **usage):
    counts = {"inputTokens": 3, "outputTokens": 2, "totalTokens": 5, **usage}
    ending = event("metadata", usage=counts, metrics={"latencyMs": 1})
    return b"".join([OPENING, *frames, event("messageStop", stopReason=reason), ending])


def chunk(payload):
    return event("chunk", bytes=base64.b64encode(json.dumps(payload).encode()).decode())


def served(steps, **options):
    return Raw(steps, headers={"content-type": "application/vnd.amazon.eventstream"}, **options)


def refusal(message, status=400, code="ValidationException"):
    return Raw.json({"message": message}, status, {"x-amzn-errortype": f"{code}:http://internal/"})


def read_by_botocore(data):
    """Return each frame's name and payload."""
    from botocore.eventstream import EventStreamBuffer

    buffer = EventStreamBuffer()
    buffer.add_data(data)
    frames = [(m.headers, json.loads(m.payload)) for m in buffer]
    return [(h.get(":event-type") or h[":exception-type"], payload) for h, payload in frames]


CITATION = {"title": "policy", "sourceContent": [{"text": "20 days"}]}
RICH = converse(
    *(delta(0, text=""), stop(0)),
    *(delta(1, reasoningContent={"text": "Hm"}), delta(1, reasoningContent={"signature": "c2ln"})),
    *(stop(1), delta(2, citation=CITATION), delta(2, text="Twenty"), delta(2, text=" é"), stop(2)),
    call(3, '{"city": "Oslo"}'),
    reason="tool_use",
)
SERVER_TOOL = converse(
    call(0, '{"x": 1}', "nova_code_interpreter", type="server_tool_use"),
    *(
        start(1, toolResult={"toolUseId": "tooluse_0"}),
        delta(1, toolResult=[{"text": "4"}]),
        stop(1),
    ),
    *(start(2, image={"format": "png"}), delta(2, image={"source": {"bytes": "YQ=="}}), stop(2)),
)

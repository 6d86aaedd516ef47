"""Masks a secret with a stage, and looks for it in all that comes out of each door."""

import json

import httpx2
from msgspec.structs import replace

import tailrace
from tests.helpers import decoded, path_of, request_body

#: No reply has these letters, so one of them is a leak however the secret was cut.
SECRET = "ǅǄǆ"
TOKEN = 987654321
_MASK = str.maketrans(dict.fromkeys(SECRET, "*"))


class MaskDeltas(tailrace.Processor):
    def push(self, event):
        if isinstance(event, tailrace.TextDelta | tailrace.ThinkingDelta | tailrace.ToolCallDelta):
            return replace(event, text=event.text.translate(_MASK))
        return event


class MaskLate(tailrace.Processor):
    """Holds all but the metadata until the end, and masks a call's arguments but not its deltas."""

    def __init__(self):
        self.held = []

    def push(self, event):
        if isinstance(event, tailrace.Metadata | tailrace.Done):
            return event
        if isinstance(event, tailrace.TextDelta | tailrace.ThinkingDelta):
            event = replace(event, text=event.text.translate(_MASK))
        elif isinstance(event, tailrace.ToolCallEnd):
            text = json.dumps(event.arguments, ensure_ascii=False)
            event = replace(event, arguments=json.loads(text.translate(_MASK)))
        self.held.append(event)
        return None

    def finish(self):
        return self.held


async def mask_async(events):
    async for event in events:
        yield MaskDeltas().push(event)


MASKS = [MaskDeltas, MaskLate, mask_async]


def leaks(text):
    """The surroundings of each trace of the secret."""
    traces = [*SECRET, *(json.dumps(letter)[1:-1] for letter in SECRET), str(TOKEN)]
    return [text[max(at - 150, 0) : at + 20] for t in traces if (at := text.find(t)) >= 0]


def through_transport(reads, protocol, stream, stages, **fields):
    inner = httpx2.MockTransport(lambda _: httpx2.Response(200, content=iter(reads)))
    with httpx2.Client(transport=tailrace.Transport(inner, stages=stages)) as http:
        url = "http://127.0.0.1:9" + path_of(protocol, stream)
        return http.post(url, json=request_body(protocol, stream) | fields).content


def assert_masked(reads, protocol, stage):
    message = decoded(reads, protocol, stages=[stage]).message
    assert "*" in repr(message)
    assert not (found := leaks(repr(message))), found
    for stream in (True, False):
        content = through_transport(reads, protocol, stream, [stage])
        assert not (found := leaks(content.decode(errors="replace"))), found
        got = decoded(content, protocol, defaults=False).message
        assert (got.text, got.thinking) == (message.text, message.thinking)
        assert [c.arguments for c in got.tool_calls] == [c.arguments for c in message.tool_calls]

"""Making the writers take over at a chosen event of a stream."""

import httpx
from msgspec.structs import replace

import tailrace
from tailrace.pipeline.events import BlockDelta, Metadata
from tests.helpers import path_of, request_body

MARK = "§¤"


def meddling(position):
    """A stage that marks the text of that event, or else slips an empty event in before it."""

    class Meddler(tailrace.Processor):
        seen = 0

        def push(self, event):
            self.seen += 1
            if self.seen != position + 1:
                return [event]
            if isinstance(event, tailrace.TextDelta | tailrace.ThinkingDelta):
                return [replace(event, text=MARK + event.text)]
            return [Metadata(), event]

    return Meddler


def relayed(chunks, protocol, *stages):
    """What a transport sends on, and the message that it means."""
    outcomes = []

    class Observer(tailrace.Stage):
        def on_end(self, turn, outcome):
            outcomes.append(outcome)

    # Made-up call ids depend on the history's length.
    no_history = {k: [] if type(v) is list else v for k, v in request_body(protocol).items()}
    inner = httpx.MockTransport(lambda _: httpx.Response(200, content=iter(chunks)))
    options = {"store": None, "disable": ["retry"], "stages": [*stages, Observer()]}
    with httpx.Client(transport=tailrace.Transport(inner, **options)) as client:
        response = client.post(f"http://127.0.0.1:9{path_of(protocol)}", json=no_history)
    return response.content, outcomes[0].message


def turning_points(events):
    """Every position but those in the middle of a run of deltas, which are all alike."""
    kinds = [(type(e), e.index) if isinstance(e, BlockDelta) else n for n, e in enumerate(events)]
    return [n for n, kind in enumerate(kinds) if kinds[max(n - 2, 0) : n + 2] != [kind] * 4]


def substance(message):
    """All that a reply says, less the spelling of arguments and where its texts are cut."""
    signatures = [block.signature for block in message.blocks if getattr(block, "signature", "")]
    return {
        "text": message.text,
        "thinking": message.thinking,
        "calls": [(call.id, call.name, call.arguments) for call in message.tool_calls],
        "signatures": signatures,
        "others": [
            block for block in message.blocks if isinstance(block, tailrace.Opaque | tailrace.Image)
        ],
        "citations": [c for b in message.blocks if b.wire for c in _citations(b.wire.data)],
        "finish": message.finish,
        "usage": message.usage,
        "id": (message.id, message.model),
        "details": message.details,
        "fields": _unindexed(message.wire.data if message.wire else {}),
    }


def _citations(fields):
    parts = [part for part in fields.get("content") or () if isinstance(part, dict)]
    return [
        *(fields.get("citationsContent", fields).get("citations") or ()),
        *(a for p in parts for a in p.get("annotations") or ()),
    ]


def _unindexed(fields):
    annotations = [
        {k: v for k, v in a.items() if k != "index"} for a in fields.get("annotations", ())
    ]
    return fields | {"annotations": annotations}

"""What a loopback provider says."""

import threading
from collections.abc import Iterable, Mapping
from typing import Any, Literal, Self

from tailrace.adapters.protocols.encoder import Encoder
from tailrace.adapters.protocols.registry import wire_form_named
from tailrace.pipeline import events as ev
from tailrace.pipeline.accumulator import Accumulator
from tailrace.pipeline.block_events import block_events
from tailrace.pipeline.jsontext import dumps
from tailrace.pipeline.messages import Block, Finish, Json, Text, ToolCall, Usage
from tailrace.pipeline.profile import Target
from tailrace.pipeline.request import Request
from tailrace.pipeline.turn import Turn

#: Bytes to send, seconds to pause, or an event to wait for.
Step = bytes | float | threading.Event
Ending = Literal["finish", "cut", "hang"]


class Raw:
    """A response, byte for byte. It can `end` properly, `cut` the connection, or `hang`.

    With `status=None` nothing is sent at all before the connection is cut or left hanging.
    """

    def __init__(
        self,
        steps: bytes | Iterable[Step] = (),
        *,
        status: int | None = 200,
        headers: Mapping[str, str] | None = None,
        end: Ending = "finish",
    ) -> None:
        self.steps = [steps] if isinstance(steps, bytes) else steps
        self.status = status
        self.headers = {"content-type": "text/event-stream", **(headers or {})}
        self.end = end

    @classmethod
    def json(cls, body: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Self:
        return cls(
            dumps(body),
            status=status,
            headers={"content-type": "application/json", **(headers or {})},
        )

    @classmethod
    def error(
        cls, status: int, message: str = "failed", headers: Mapping[str, str] | None = None
    ) -> Self:
        return cls.json(
            {"type": "error", "error": {"code": status, "message": message}}, status, headers
        )


class Answer:
    """A well-formed reply, in whichever protocol is asked for, streamed or whole.

    Its text is cut into deltas of `size` characters.
    """

    def __init__(self, *content: str | Block, finish: Finish | None = None, size: int = 4) -> None:
        self.events = events_of(*content, finish=finish, size=size)

    def frames(self, protocol: str, model: str = "test-model") -> list[bytes]:
        """Return the stream's frames, each with its border."""
        encoder = _encoder(protocol)
        frames = [frame for event in self._events(model) for frame in encoder.encode([event])]
        return [encoder.framer.join([frame]) for frame in frames]

    def body(self, protocol: str, model: str = "test-model") -> Json:
        """Return the reply as one JSON body."""
        accumulator = Accumulator()
        accumulator.add(self._events(model))
        return _encoder(protocol).encode_whole(accumulator.message)

    def _events(self, model: str) -> list[ev.Event]:
        usage = Usage(1, sum(isinstance(event, ev.BlockDelta) for event in self.events))
        return [ev.Metadata("reply_1", model, usage), *self.events]


def _encoder(protocol: str) -> Encoder:
    record = wire_form_named(protocol)
    return record.new_encoder(Turn(Request(), Target(record.name)))


def events_of(*content: str | Block, finish: Finish | None = None, size: int = 4) -> list[ev.Event]:
    """Make the events of a reply with these blocks. By default it finishes as they imply."""
    blocks = [Text(block) if isinstance(block, str) else block for block in content]
    events = [e for index, block in enumerate(blocks) for e in block_events(index, block, size)]
    return [*events, ev.Done(finish or ("tool_calls" if ToolCall in map(type, blocks) else "stop"))]

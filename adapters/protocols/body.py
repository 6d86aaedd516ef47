"""Whole request bodies: reading one that someone else built, and writing a turn's."""

from collections.abc import Sequence
from functools import partial

from msgspec.structs import replace

from tailrace.adapters.protocols.codec import Originals, RequestCodec
from tailrace.adapters.protocols.edits import edited
from tailrace.adapters.protocols.fields import ShapeError, merged
from tailrace.adapters.protocols.markers import with_markers, with_tool_markers
from tailrace.adapters.protocols.parameters import read_parameters, write_parameters
from tailrace.adapters.protocols.parts import SystemField
from tailrace.adapters.protocols.unsendable import Unsendable, explain
from tailrace.pipeline.errors import InvalidRequest
from tailrace.pipeline.jsontext import dumps
from tailrace.pipeline.messages import Json, Message
from tailrace.pipeline.turn import Turn


class ParsedBody:
    """A caller's body, and the `request` that it says. Raises `InvalidRequest` if it says none."""

    def __init__(self, codec: RequestCodec, body: Json) -> None:
        self.codec = codec
        self.body = body
        try:
            self._items = codec.items(body)
            messages = codec.read_items(self._items)
        except (ShapeError, RecursionError) as error:
            raise InvalidRequest(f"not a {codec.protocol} request: {error}") from error
        self._parameters = read_parameters(codec, body)
        request = replace(self._parameters, messages=tuple(messages))
        self.request = replace(request, continues=codec.continues(body, request))

    def write(self, turn: Turn) -> Json:
        """Write `turn.request`. What no stage changed is as it came: if all, the same object."""
        codec, body, request = self.codec, self.body, turn.request
        if request is not self.request:
            request, markers = with_markers(request, codec, turn)
            if replace(request, messages=(), continues=False, extra=None) != self._parameters:
                body = self._with_history(write_parameters(codec, request, turn))
            if request.messages != self.request.messages:
                body = codec.with_items(body, self._write_history(request.messages, turn))
            body = with_tool_markers(body, markers, codec)
            body = merged(body, request.extra) if request.extra else body
        return edited(body, codec, turn, self.write)

    def _with_history(self, parameters: Json) -> Json:
        """Put the history back beside the parameters, with the keys in the caller's order."""
        assert self._parameters.wire is not None
        rest, body = self._parameters.wire.data, self.body
        kept = {key: body[key] for key in body if key in parameters or key not in rest}
        return kept | parameters

    def _write_history(self, messages: Sequence[Message], turn: Turn) -> list[Json]:
        """Write the caller's own items for its messages, and for copies that are still the same."""
        given = self.request.messages
        originals = self.codec.originals(given, self._items)
        kept = set(map(id, messages))
        gone = {_source(message): message for message in given if id(message) not in kept}
        restored = list(messages)
        for position, message in enumerate(messages if gone else ()):
            if id(message) not in originals and (own := gone.get(_source(message))) == message:
                restored[position] = own
        return _write_items(self.codec, restored, originals, turn)


def compose_body(codec: RequestCodec, turn: Turn) -> Json:
    """Write `turn.request` from scratch."""
    request, markers = with_markers(turn.request, codec, turn)
    body = with_tool_markers(write_parameters(codec, request, turn), markers, codec)
    first = turn.given[0].wire if turn.given else None
    if first and first.protocol == codec.protocol and isinstance(first.data, SystemField):
        body = codec.with_system_field(body)
    body = codec.with_items(body, _write_items(codec, request.messages, {}, turn))
    return edited(merged(body, request.extra or {}), codec, turn, partial(compose_body, codec))


def serialize(body: Json) -> bytes:
    try:
        return dumps(body)
    except (TypeError, RecursionError) as error:
        raise InvalidRequest(f"the request cannot be written as JSON: {error}") from error


def _source(message: Message) -> int:
    """Identify the item that a message was read from, which copies of it share."""
    return id(message.wire or (message.blocks[0].wire if message.blocks else None))


def _write_items(
    codec: RequestCodec, messages: Sequence[Message], originals: Originals, turn: Turn
) -> list[Json]:
    try:
        return codec.write_items(messages, originals, turn.target)
    except Unsendable as error:
        raise explain(error.block, turn) from None
    except ShapeError as error:  # A message that was loaded from a file can hold anything.
        raise InvalidRequest(f"a message cannot be written: {error}") from error

"""The stages without a `Model`, for a runtime that makes its own requests."""

from collections.abc import AsyncIterable, AsyncIterator, Iterable, Mapping
from typing import Any, NamedTuple, Unpack

import anyio.lowlevel
from msgspec.structs import replace

from tailrace.adapters.http.base import Response, close_iterator
from tailrace.adapters.protocols.body import ParsedBody
from tailrace.adapters.protocols.registry import protocol_named, wire_form_named
from tailrace.adapters.reader import Reader
from tailrace.adapters.upstream import HttpReply
from tailrace.assembly import Assembly, Options
from tailrace.inputs import Messages, read_messages
from tailrace.pipeline.errors import InvalidRequest
from tailrace.pipeline.events import Event
from tailrace.pipeline.host import Host
from tailrace.pipeline.jsontext import dumps
from tailrace.pipeline.messages import Json, Message
from tailrace.pipeline.notices import Notice
from tailrace.pipeline.request import Request, Tool
from tailrace.pipeline.run.chain import Chain
from tailrace.pipeline.run.deadlines import Watch
from tailrace.pipeline.run.driver import Driver
from tailrace.pipeline.run.engine import Engine
from tailrace.pipeline.run.reading import EventReply, Reply
from tailrace.pipeline.run.stream import Stream
from tailrace.pipeline.run.waiting import BlockingHost, run_now
from tailrace.pipeline.turn import Turn
from tailrace.targets import find_target, model_in

_SLICE_BYTES = 64 * 1024


def decode(
    chunks: AsyncIterable[bytes],
    *,
    protocol: str,
    request: Mapping[str, Any] | None = None,
    **options: Unpack[Options],
) -> Stream:
    """Read the stream in a response body. Closing it closes `chunks`.

    `request` is the wire request, which tells the stages the model and the declared tools.
    """
    assembly, record = Assembly(**options), wire_form_named(protocol)
    if not isinstance(chunks, AsyncIterable):
        raise InvalidRequest(
            f"chunks must be an async iterable of bytes, not {type(chunks).__name__}"
        )
    body = {record.codec.history_key: [], **(request or {})}
    target = assembly.target(record.name, "", model_in(body).removeprefix("models/"))
    source = ParsedBody(record.codec, body).request if request else Request()

    async def open_reply(turn: Turn, chain: Chain) -> Reply:
        if turn.attempt.on_bytes is not None:
            turn.attempt.status, turn.attempt.content = 200, dumps(body)
        return HttpReply(_Chunks(chunks), Reader(record, turn, chain, Watch(turn)))

    turn = assembly.turn(source, target, Host())
    return Stream(Engine(turn, assembly.driver, open_reply, sends=False))


class _Chunks(Response):
    def __init__(self, chunks: AsyncIterable[bytes]) -> None:
        self._chunks = aiter(chunks)
        self._rest = memoryview(b"")
        self.read = self._read

    async def _read(self) -> bytes:
        if self._rest:
            await anyio.lowlevel.checkpoint()  # One huge chunk must not starve other tasks.
        else:
            async for chunk in self._chunks:
                if type(chunk) is bytes and 0 < len(chunk) <= _SLICE_BYTES:
                    return chunk
                if not isinstance(chunk, bytes | bytearray | memoryview):
                    raise InvalidRequest(f"chunks must be bytes, not {type(chunk).__name__}")
                if chunk:
                    self._rest = memoryview(chunk)
                    break
        piece, self._rest = bytes(self._rest[:_SLICE_BYTES]), self._rest[_SLICE_BYTES:]
        return piece

    async def aclose(self, finished: bool = False) -> None:
        with anyio.CancelScope(shield=True):
            await close_iterator(self._chunks)


def decode_chunks(
    chunks: AsyncIterable[Any],
    *,
    protocol: str,
    request: Mapping[str, Any] | None = None,
    **options: Unpack[Options],
) -> Stream:
    """Do as `decode`, for the chunk objects, or dicts, that an official SDK's raw stream yields."""
    framer = wire_form_named(protocol).framer(0)

    async def frames() -> AsyncIterator[bytes]:
        try:
            async for chunk in chunks:
                yield framer.join([framer.write(dumps(_wire_form(chunk)))])
        finally:
            if close := getattr(chunks, "aclose", None) or getattr(chunks, "close", None):
                await close()

    return decode(frames(), protocol=protocol, request=request, **options)


def _wire_form(chunk: Any) -> Any:
    if isinstance(chunk, Mapping):
        return chunk
    if not hasattr(chunk, "model_dump"):
        raise InvalidRequest(
            f"a chunk must be an SDK's object or a dict, not {type(chunk).__name__}"
        )
    return chunk.model_dump(
        mode="json",
        by_alias=True,
        exclude_unset=True,
        exclude={"sdk_http_response"},
        warnings=False,
    )


def pipe(
    events: AsyncIterable[Event],
    *,
    model: str = "",
    tools: Iterable[Tool] = (),
    **options: Unpack[Options],
) -> Stream:
    """Run events through the reply stages. `model` chooses the profile."""
    assembly = Assembly(**options)

    async def open_reply(turn: Turn, chain: Chain) -> Reply:
        return EventReply(events, chain)

    turn = assembly.turn(
        Request(tools=tuple(tools)), find_target(assembly, model, None, {}), Host()
    )
    return Stream(Engine(turn, assembly.driver, open_reply, sends=False))


def repair_messages(
    messages: Messages,
    target: str,
    *,
    protocol: str | None = None,
    **options: Unpack[Options],
) -> list[Message]:
    """Run the request stages on a history, and return the same list if it needs nothing.

    `target` is a URL, or a model's name as `Model` takes it.
    """
    assembly, given = Assembly(**options), tuple(read_messages(messages))
    found = find_target(assembly, target, protocol, {})
    profile = replace(found.profile, calls_need_tools=False)  # The tools are not known here.
    turn = assembly.turn(Request(given), replace(found, profile=profile), BlockingHost())
    run_now(assembly.driver.prepare(turn))
    run_now(turn.run_callbacks())
    repaired = turn.request.messages
    return messages if repaired is given and isinstance(messages, list) else list(repaired)


class Repaired(NamedTuple):
    body: Json
    notices: list[Notice]


def repair_request(
    body: Json, target: str, *, protocol: str | None = None, **options: Unpack[Options]
) -> Repaired:
    """Run the request stages on a wire request, and return the same dict if it needs nothing.

    `target` is the request's URL, a provider such as `mistral`, `generic`, or a model's name.
    """
    if not isinstance(body, dict):
        raise InvalidRequest(f"a request body must be an object, not {type(body).__name__}")
    assembly = Assembly(**options)
    found = find_target(assembly, target, protocol, body)
    parsed = ParsedBody(protocol_named(found.protocol).codec, body)
    turn = assembly.turn(parsed.request, found, BlockingHost())
    run_now(Driver(assembly.wire_stages).prepare(turn))
    repaired = parsed.write(turn)
    run_now(turn.run_callbacks())
    return Repaired(repaired, turn.notices)

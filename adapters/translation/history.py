"""Translates the messages of a client's request."""

from collections.abc import Iterable, Sequence
from itertools import groupby
from mimetypes import guess_type
from operator import attrgetter

from msgspec.structs import replace

from tailrace.adapters.translation.capsules import MARK, is_marked, restored, unpack
from tailrace.adapters.translation.client import Client
from tailrace.pipeline.errors import InvalidRequest
from tailrace.pipeline.messages import (
    SYSTEM_ROLES,
    Block,
    File,
    Image,
    Message,
    Opaque,
    Text,
    Thinking,
    ToolCall,
    ToolResult,
    Wire,
    system_prompt_length,
)


class HistoryTranslator:
    """Takes the client's protocol out of a history, and puts the upstream's reasoning back.

    `markers` names the cache markers to keep. With `spells_errors`, a failed result says so.
    """

    def __init__(self, client: Client, markers: Sequence[str], spells_errors: bool) -> None:
        self._spells_errors = spells_errors
        self._client = client
        self._markers = markers
        self._call_ids: dict[str, str] = {}

    def plain(self, given: Sequence[Message]) -> tuple[Message, ...]:
        given = list(map(self._with_marker_inside, given)) if self._markers else given
        lead = system_prompt_length(given)
        # Many chat templates take only one system message.
        system = self._blocks(block for message in given[:lead] for block in message.blocks)
        messages = [Message("system", system)] if system else []
        for role, run in groupby(given[lead:], attrgetter("role")):
            if role == "assistant" and self._client.splits_replies:
                messages.append(self._reply([b for message in run for b in message.blocks]))
                continue
            for message in run:
                if role == "assistant":
                    messages.append(self._reply(message.blocks))
                elif (blocks := self._blocks(message.blocks)) or role not in SYSTEM_ROLES:
                    messages.append(Message("system" if role in SYSTEM_ROLES else role, blocks))
        return tuple(messages)

    def markers(self, wire: Wire | None) -> Wire | None:
        """Keep only the cache markers, for an upstream that takes them."""
        if wire is None or wire.data.keys().isdisjoint(self._markers):
            return None
        return Wire(wire.protocol, {k: wire.data[k] for k in self._markers if k in wire.data})

    def _with_marker_inside(self, message: Message) -> Message:
        """Move a whole message's cache marker to its last block."""
        if (wire := self.markers(message.wire)) is None or not message.blocks:
            return message
        *blocks, last = message.blocks
        return replace(
            message, blocks=(*blocks, last if type(last) is Opaque else replace(last, wire=wire))
        )

    def _blocks(self, given: Iterable[Block]) -> tuple[Block, ...]:
        blocks = []
        for block in given:
            if type(block) is Text:
                block = Text(block.text, "", self.markers(block.wire))
            elif type(block) is ToolResult:
                block = self._result(block)
            elif isinstance(block, Image | File):
                block = _plain_media(replace(block, wire=self.markers(block.wire)))
            blocks.append(block)
        return tuple(blocks)

    def _result(self, result: ToolResult) -> ToolResult:
        call_id = self._call_ids.get(result.call_id, result.call_id)
        blocks = self._blocks(result.blocks)
        if result.is_error and self._spells_errors and "error" not in result.text[:40].lower():
            blocks = (Text("The tool failed."), *blocks)
        return ToolResult(call_id, blocks, result.is_error, result.name, self.markers(result.wire))

    def _reply(self, given: Iterable[Block]) -> Message:
        said: list[Block] = []
        thoughts: list[Block] = []
        pieces: list[Message] = []
        for block in given:
            if signature := getattr(block, "signature", ""):
                if signature.startswith(MARK) and (piece := unpack(signature)):
                    pieces.append(piece)
                else:
                    self._client.notes.append("left out reasoning that only its author can read")
            if type(block) is Text:
                said += [Text(block.text, "", self.markers(block.wire))] if block.text else []
            elif type(block) is ToolCall:
                self._call_ids.pop(block.id, None)
                self._client.call_ids.add(block.id)
                said.append(
                    ToolCall(block.id, block.name, block.arguments, block.raw, block.complete)
                )
            elif type(block) is not Thinking:
                said += [] if type(block) is Opaque and is_marked(block) else [block]
            elif block.text and not signature:
                thoughts.append(Thinking(block.text))
        if not pieces:
            return Message("assistant", (*thoughts, *said))
        # Two replies in a row may have two authors, and only one can be named.
        own = [piece for piece in pieces if piece.origin == pieces[-1].origin]
        return restored(said, own, self._call_ids)


def _plain_media(media: Image | File) -> Image | File:
    if not (media.data or media.url):
        raise InvalidRequest(
            "a file that the client's provider holds cannot be sent; send its data"
        )
    if media.media_type == "image/jpg":  # OpenAI takes this common slip, and others do not.
        media = replace(media, media_type="image/jpeg")
    # OpenAI's `file_data` may be bare base64.
    if media.name and media.url and ":" not in media.url:
        return replace(media, data=media.url, media_type=guess_type(media.name)[0] or "", url="")
    return media

"""Makes a request that belongs to no protocol out of a client's."""

from collections.abc import Iterable, Sequence
from itertools import groupby
from mimetypes import guess_type
from operator import attrgetter

from msgspec.structs import replace

from tailrace.adapters.protocols.body import ParsedBody
from tailrace.adapters.protocols.fields import ShapeError
from tailrace.adapters.protocols.registry import protocol_named
from tailrace.adapters.translation.capsules import MARK, is_marked, restored, unpack
from tailrace.adapters.translation.client import Client, label
from tailrace.adapters.translation.web_search import with_search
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
from tailrace.pipeline.profile import Target
from tailrace.pipeline.request import Request, Tool

_MOST_NAMES = 12
_MARKERS = ("cache_control", "prompt_cache_breakpoint")


def translate(client: Client, upstream: Target) -> Request:
    """Read a client's request for an upstream. Raises `InvalidRequest` if the turn would be wrong.

    Each message depends only on itself and those before it, so a prefix stays the same.
    """
    cannot = f"cannot be carried from {client.protocol.name} to {upstream.protocol}"
    _check_fields(client, cannot)
    try:
        request = client.simplify(ParsedBody(client.protocol.codec, client.body).request)
    except (ShapeError, RecursionError) as error:
        raise InvalidRequest(f"not a {client.protocol.name} request: {error}") from error
    request = _with_all_parameters(request, client)
    if (request.choices or 1) > 1:
        raise InvalidRequest(f"several choices {cannot}; send a request for each")
    takes_markers = upstream.profile.cache_places and not upstream.profile.caches_unmarked
    protocol = protocol_named(upstream.protocol)
    history = _History(client, _MARKERS if takes_markers else (), not protocol.marks_failed_results)
    messages = history.plain(request.messages)
    if not messages:
        raise InvalidRequest("there are no messages to send")
    if messages[-1].role == "assistant" and not protocol.continues_replies:
        client.notes.append("the model may answer anew, and not continue the last message")
    choice = request.tool_choice
    for name in choice.names if choice else ():
        client.tools.load(name)
    tools = [
        Tool(t.name, t.description, t.parameters, t.strict or None, history.markers(t.wire))
        for t in client.tools.offered
    ]
    request = replace(request, messages=messages, tools=tuple(tools), native_tools=())
    if search := client.search:
        if (searching := with_search(request, search, upstream, client.notes)) is None:
            client.lacks(search.name)
            client.search = None
        request = searching or request
    _check_tools(request, client, cannot)
    # The user's id is a device's or a session's, and was meant for another vendor.
    return replace(request, wire=None, user=None, choices=None, continues=False)


def _check_fields(client: Client, cannot: str) -> None:
    unknown = []
    for name, value in client.fields():
        if value and name in client.essential_fields:
            raise InvalidRequest(f"{name} {cannot}; {client.essential_fields[name]}")
        if value and name not in client.known_fields:
            unknown.append(label(name))
    if unknown:
        client.notes.append(f"left out {_listed(unknown)}, which {cannot}")


def _with_all_parameters(request: Request, client: Client) -> Request:
    """Read 40.0 as 40, as Google's SDK writes it. Refuse any other value of the wrong type."""
    codec = client.protocol.codec
    for name, paths in codec.paths.items():
        if getattr(request, name) in (None, ()) and (value := codec.read_value(client.body, name)):
            if name in ("stop", "user") or not (type(value) is float and value.is_integer()):
                raise InvalidRequest(f"{' or '.join(paths)} has the wrong type")
            request = replace(request, **{name: int(value)})
    if not all(type(sequence) is str for sequence in request.stop):
        raise InvalidRequest("a stop sequence is not a string")
    return replace(request, stop=tuple(filter(None, request.stop)))


def _check_tools(request: Request, client: Client, cannot: str) -> None:
    choice, lacking = request.tool_choice, client.tools.lacking
    can_call = request.callable_tools or request.native_tools
    is_unmet = choice is not None and choice.mode == "required" and not can_call
    if lacking:
        said = f"the provider's own tools ({_listed(lacking)}) {cannot}"
        if is_unmet or not (request.tools or can_call or (choice and choice.mode == "none")):
            raise InvalidRequest(f"{said}, and the request depends on them")
        client.notes.append(f"{said}, and were left out")
    elif is_unmet:
        raise InvalidRequest("tool_choice requires a tool that the request does not declare")


def _listed(names: list[str]) -> str:
    return ", ".join(sorted(set(names))[:_MOST_NAMES])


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


class _History:
    """Takes the client's protocol out of a history, and puts the upstream's reasoning back."""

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

"""Carries an upstream's reasoning in the signature field of a client that speaks another protocol.

A capsule is a piece of the upstream's message, with its author. A reply's capsules, in order, hold
its blocks up to the last one that matters. Calls are there without their arguments.
"""

from base64 import b64decode, b64encode
from collections import deque
from collections.abc import Iterable

import msgspec
from msgspec.structs import replace

from tailrace.adapters.protocols.fields import lookup
from tailrace.pipeline.jsontext import dumps, without_lone_surrogates
from tailrace.pipeline.messages import (
    Block,
    Message,
    Opaque,
    Origin,
    Text,
    Thinking,
    ToolCall,
    Wire,
)
from tailrace.pipeline.request import Request

# Google's SDKs decode a signature, so the whole of it is base64. The name fills two groups of four.
_NAME = "tailrace"
#: How every capsule starts: the name, and the base64 of `{"r`.
MARK = f"{_NAME}eyJy"
_decode = msgspec.json.Decoder(Message).decode


def pack(origin: Origin, blocks: Iterable[Block], wire: Wire | None = None) -> str:
    kept = tuple(replace(b, arguments={}, raw="") if type(b) is ToolCall else b for b in blocks)
    piece = without_lone_surrogates(Message("assistant", kept, origin, wire=wire))
    return _NAME + b64encode(dumps(piece)).decode()


def unpack(capsule: str) -> Message | None:
    """Read a capsule, which an SDK may have made URL-safe. Return None if it is damaged."""
    try:
        piece = _decode(b64decode(capsule[len(_NAME) :] + "==", b"-_"))
    except (ValueError, RecursionError):
        return None
    return piece if piece.origin is not None else None


def is_marked(block: Block) -> bool:
    """Say whether a block has a capsule, or reports a search or a citation of another upstream."""
    fields = block.wire.data if block.wire else {}
    if type(block) is Opaque:
        return MARK in str(fields.get("id") or fields.get("tool_use_id"))
    if type(cited := fields.get("citations")) is list and cited:
        return bool(lookup(cited[0], "encrypted_index") == MARK)
    return isinstance(block, Text | Thinking | ToolCall) and block.signature.startswith(MARK)


def restored(said: Iterable[Block], pieces: list[Message], call_ids: dict[str, str]) -> Message:
    """Put a reply together again, from its capsules and the text and calls that the client kept.

    What the client kept wins. `call_ids` gets the upstream's id for each of the client's.
    """
    left = deque(said)
    blocks: list[Block] = []
    for block in (block for piece in pieces for block in piece.blocks):
        if isinstance(block, Thinking | Opaque) or (type(block) is Text and not block.text):
            blocks.append(block)
        elif type(block) is Text and left and type(given := left[0]) is Text:
            left.popleft()
            is_same = given.text.startswith(block.text)
            blocks.append(block if is_same else given)
            if is_same and (rest := given.text[len(block.text) :]):
                left.appendleft(Text(rest))
        elif type(block) is ToolCall:
            while left and type(left[0]) is not ToolCall:
                blocks.append(left.popleft())
            if left and type(call := left[0]) is ToolCall and call.name == block.name:
                left.popleft()
                call_ids[call.id] = block.id
                own = {"id": block.id, "signature": block.signature, "wire": block.wire}
                blocks.append(replace(call, **own))
    wire = next((piece.wire for piece in pieces if piece.wire), None)
    return Message("assistant", (*blocks, *left), pieces[0].origin, "stop", wire=wire)


def without_capsules(request: Request) -> Request:
    """Take the capsules out of a request for an upstream of the client's own protocol.

    They are another upstream's. With none, the same object is returned.
    """
    replies = (message for message in request.messages if message.role == "assistant")
    if not any(is_marked(block) for message in replies for block in message.blocks):
        return request
    messages = []
    for message in request.messages:
        if not any(map(is_marked, message.blocks)):
            messages.append(message)
        elif blocks := tuple(filter(None, map(_unsigned, message.blocks))):
            messages.append(replace(message, blocks=blocks))
    return replace(request, messages=tuple(messages))


def _unsigned(block: Block) -> Block | None:
    if not isinstance(block, Text | ToolCall):
        return None if is_marked(block) else block
    if type(block) is Text and (is_marked(block) or not block.text):
        return Text(block.text) if block.text else None
    signature = "" if is_marked(block) else block.signature
    return replace(block, signature=signature, wire=block.wire and block.wire.unlinked())

"""Whether a stored turn is the target's own. Only then do its signatures and tags go back."""

import re

from tailrace.pipeline.messages import Message, Opaque, Origin, Thinking
from tailrace.pipeline.profile import Target

_SNAPSHOT = re.compile(r"[-@]\d{4}-?\d\d-?\d\d$")


def is_own(message: Message, target: Target) -> bool:
    """Say whether the target wrote a message.

    With no recorded origin, the protocol that a message is spelled in is all that tells.
    """
    origin = message.origin
    if origin is None:
        if (wire := message.wire) is None:
            for block in message.blocks:
                if block.wire is not None and type(block) is not Opaque:
                    wire = block.wire
                    break
        return wire is None or wire.protocol == target.protocol
    return target.wrote(message) or (
        origin.protocol == target.protocol and _is_snapshot(origin, target)
    )


def goes_on(message: Message, after: Message | None) -> bool:
    """Say whether a caller has spelled one turn of the model's as these two messages."""
    return after is not None and after.role == "assistant" and not (message.origin or after.origin)


def has_same_signer(message: Message, target: Target) -> bool:
    """Say whether the target takes a turn's signed thinking, even from another protocol.

    Each protocol spells redacted thinking in its own way, and a turn's thinking goes whole.
    """
    signer = message.origin and message.origin.signer
    is_readable = not any(type(block) is Thinking and block.redacted for block in message.blocks)
    return bool(signer) and signer == target.profile.signer and is_readable


def by_same_model(message: Message, target: Target) -> bool:
    """Tags are a habit of the model, so the endpoint that served it does not matter."""
    origin = message.origin
    return (
        origin is None
        or origin.model.lower() == target.model.lower()
        or _is_snapshot(origin, target)
    )


def _is_snapshot(origin: Origin, target: Target) -> bool:
    """A reply decoded without its request knows only the dated name that was streamed."""
    return not origin.endpoint and _SNAPSHOT.sub("", origin.model) == target.model

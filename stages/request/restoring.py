"""Adds to a model's turn the reasoning that a runtime dropped. What the turn has always stays."""

from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from tailrace.pipeline.messages import Block, Json, Message, Text, Thinking, ToolCall, Wire
from tailrace.stages.rewriting import same

Reasoned = Text | Thinking | ToolCall
_SPOKEN = (Text, ToolCall)
#: A kind of block, and its number among those of its kind.
_Place = tuple[type, int]


def has_reasoning(blocks: Iterable[Block]) -> bool:
    return any(
        (isinstance(b, Thinking) and bool(b.text or b.tags or b.channel or b.wire))
        or (isinstance(b, Reasoned) and bool(b.signature))
        for b in blocks
    )


def with_reasoning(run: Sequence[Message], original: Message) -> Message | None:
    """Return a turn with what it lacks of `original`, or None if it is to be left alone."""
    if len(run) == 1 and (thought := _only_reasoning(original)) is not None:
        blocks = (first := run[0]).blocks
        if blocks and _is_kept(thought, blocks[0]):
            return None
        if _are_bare(blocks) and not (_signed_fields(first) or _has_links(original)):
            return replace(first, blocks=(thought, *blocks))
    return _compared(run, original)


def _only_reasoning(reply: Message) -> Thinking | None:
    """Recognise the usual reply, whose reasoning is all in its first block."""
    blocks = reply.blocks
    if blocks and type(first := blocks[0]) is Thinking and _are_bare(blocks[1:]):
        is_only_padding = first.signature.startswith("=")  # It would match a blank text's.
        return None if is_only_padding or _signed_fields(reply) else first
    return None


def _are_bare(blocks: Iterable[Block]) -> bool:
    return all(isinstance(block, _SPOKEN) and not block.signature for block in blocks)


def _has_links(reply: Message) -> bool:
    return any(block.wire and "id" in block.wire.data for block in reply.blocks[1:])


def _is_kept(thought: Thinking, block: Block) -> bool:
    return (
        type(block) is Thinking
        and block.signature == thought.signature
        and bool(block.signature or block.text.strip())
        and _form(block) == _form(thought)
    )


def _compared(run: Sequence[Message], original: Message) -> Message | None:
    """Do the work of `with_reasoning` for any turn."""
    first, given = run[0], [block for message in run for block in message.blocks]
    kept, stored = _signatures(given), _signatures(original.blocks)
    fields, stored_fields = _signed_fields(first), _signed_fields(original)
    if fields:  # They hold the signatures of its thinking.
        kept |= _signatures(_thinking(original.blocks))
    missing, lost_fields = stored - kept, stored_fields.keys() - fields.keys()
    lacks_thinking = _lacks_thinking(given, original, missing, bool(fields))
    if not (missing or lost_fields or lacks_thinking):
        return None
    has_others = any(value != stored_fields.get(name) for name, value in fields.items())
    if has_others or not (kept <= stored and _could_be_from(given, original)):
        return None
    blocks = _merged(given, original, missing, lacks_thinking)
    if same(given, blocks) and not lost_fields:
        return None
    wire = first.wire
    if lost_fields and original.wire:
        wire = Wire(original.wire.protocol, (wire.data if wire else {}) | stored_fields)
    return replace(first, blocks=tuple(blocks), wire=wire)


def _standard(signature: str) -> str:
    """Spell base64 one way. An SDK that decodes a signature may send it back URL-safe."""
    return signature.replace("-", "+").replace("_", "/").rstrip("=")


def _signatures(blocks: Iterable[Block]) -> set[str]:
    return {_standard(signature) for b in blocks if (signature := getattr(b, "signature", ""))}


def _thinking(blocks: Iterable[Block]) -> list[Thinking]:
    return [block for block in blocks if type(block) is Thinking]


def _signed_fields(message: Message) -> Json:
    """Return a message's own signed fields.

    Some protocols keep signed reasoning in a message's own fields, beside its text.
    """
    if not (fields := message.wire and message.wire.data):
        return {}
    named = (name for name in fields if "reasoning" in name or "thinking" in name)
    return {name: fields[name] for name in named if fields[name] and type(fields[name]) is not str}


def _form(block: Thinking) -> str:
    """Inline and nested thinking is of no use to the model in any other form."""
    return "tags" if block.tags else "nested" if block.channel == "content" else "apart"


def _lacks_thinking(
    given: list[Block], original: Message, missing: set[str], has_fields: bool
) -> bool:
    stored, own = _thinking(original.blocks), _thinking(given)
    kept = [b for b in own if b.text.strip() or b.signature or b.wire or has_fields]
    kept_signatures, stored_signatures = _signatures(kept), _signatures(stored)
    if not kept_signatures <= stored_signatures:
        return False  # The runtime has moved a signature here, so this thinking must stay.
    if not missing.isdisjoint(stored_signatures):
        return True
    # A signature that the runtime has moved to another block must not be sent twice.
    if not stored_signatures <= kept_signatures and not has_fields:
        return False
    wanted = [b for b in stored if not own or b.text.strip() or b.tags or b.wire]
    return not set(map(_form, wanted)) <= set(map(_form, kept))


def _could_be_from(given: list[Block], original: Message) -> bool:
    """Say no if a turn has thinking of its own, or blocks that may stand for the stored."""
    thinking = _thinking(given)
    thought = "".join(original.thinking.split()) if thinking else ""
    extra = sum(not isinstance(b, Reasoned) for b in given)
    return extra <= sum(not isinstance(b, Reasoned) for b in original.blocks) and all(
        "".join(block.text.split()) in thought for block in thinking
    )


def _is_said(block: Block) -> bool:
    """Say whether every runtime keeps a block, so that it can mark a place."""
    return bool(block.text.strip()) if isinstance(block, Text) else not isinstance(block, Thinking)


def _placed(blocks: Iterable[Block]) -> Iterator[tuple[_Place | None, Block]]:
    seen: dict[type, int] = {}
    for block in blocks:
        if _is_said(block):
            kind = type(block) if isinstance(block, Reasoned) else object
            seen[kind] = seen.get(kind, 0) + 1
            yield (kind, seen[kind]), block
        else:
            yield None, block


def _merged(
    given: list[Block], original: Message, missing: set[str], with_thinking: bool
) -> list[Block]:
    """Keep the runtime's blocks in its order, and put each dropped one before what followed it."""
    own = {_standard(block.signature): block for block in _thinking(given) if block.signature}
    given = _with_texts_apart(given, original, missing, with_thinking)
    originals: dict[_Place, Block] = {}
    before: dict[_Place, list[Block]] = {}
    merged: list[Block] = []
    waiting = merged  # What led the reply leads it again.
    placed = list(_placed(given))
    places = {place for place, _ in placed}
    for place, block in _placed(original.blocks):
        if place is not None:
            originals[place] = block
            if waiting is merged:
                waiting = []
            elif place in places:
                before[place], waiting = waiting, []
        elif isinstance(block, Thinking) and with_thinking:
            waiting.append(own.get(_standard(block.signature), block))
        elif isinstance(block, Text) and _standard(block.signature) in missing:
            waiting.append(block)
    last = [] if waiting is merged else waiting
    for place, block in placed:
        if place is not None:
            merged += before.get(place, ())
            merged.append(_signed(block, originals.get(place), missing, with_thinking))
        elif not (with_thinking and isinstance(block, Thinking)):
            merged.append(block)
    return merged + last


def _with_texts_apart(
    given: list[Block], original: Message, missing: set[str], with_thinking: bool
) -> list[Block]:
    """Cut text as the model did, if a signature or thinking belongs where it has been joined."""
    if Text not in map(type, given):
        return given
    texts, stored = (
        [b for b in blocks if isinstance(b, Text) and _is_said(b)]
        for blocks in (given, original.blocks)
    )
    if len(texts) == len(stored) or not (texts and stored):
        return given
    inside = original.blocks[original.blocks.index(stored[0]) :]
    if missing.isdisjoint(_signatures(stored)) and not (with_thinking and _thinking(inside)):
        return given
    if _signatures(texts):
        return given
    pieces: list[Block] = [Text(text.text) for text in stored[:-1]]
    pieces.append(replace(texts[-1], text=stored[-1].text))  # It may have a cache mark.
    start = given.index(texts[0])
    rest = [b for b in given[start:] if not (isinstance(b, Text) and _is_said(b))]
    return [*given[:start], *pieces, *rest]


def _signed(block: Block, original: Block | None, missing: set[str], links: bool) -> Block:
    """Give a block its signature and, with `links`, the id that ties it to its reasoning."""
    if not isinstance(block, Text | ToolCall) or not isinstance(original, Text | ToolCall):
        return block
    is_same = not isinstance(block, Text) or (
        isinstance(original, Text) and block.text.strip() == original.text.strip()
    )
    signs = is_same and not block.signature and _standard(original.signature) in missing
    if signs:
        block = replace(block, signature=original.signature)
    if original.wire is not None and (
        signs or (links and original.wire.unlinked() != original.wire)
    ):
        # A bare copy of the text gives way to the form that goes with the id.
        text = block.text if isinstance(block, Text) else None
        own = block.wire.data if block.wire else {}
        own = {name: value for name, value in own.items() if value is not None and value != text}
        block = replace(block, wire=Wire(original.wire.protocol, original.wire.data | own))
    return block

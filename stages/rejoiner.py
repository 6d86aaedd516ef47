"""Puts lifted thinking back in its tags when a model's own turn returns to it."""

from msgspec.structs import replace

from tailrace.pipeline.messages import Block, Message, Text, Thinking
from tailrace.pipeline.request import Request
from tailrace.pipeline.stage import Stage
from tailrace.pipeline.turn import Turn
from tailrace.stages.rewriting import with_blocks, with_messages


def by_same_model(message: Message, turn: Turn) -> bool:
    """Tags are a habit of the model, so the endpoint that served it does not matter."""
    origin = message.origin
    return origin is None or origin.model.lower() == turn.target.model.lower()


class Rejoiner(Stage):
    """Sends `<think>…</think>`, two newlines and the answer as one text."""

    name = "rejoiner"

    def prepare(self, request: Request, turn: Turn) -> Request:
        lifted = {
            position
            for position, message in enumerate(request.messages)
            for block in message.blocks
            if type(block) is Thinking and block.tags and message.role == "assistant"
            if by_same_model(message, turn)
        }
        said = f"restored the think tags of {len(lifted)} turns"
        if not lifted or not turn.repair("think_tag_rejoined", said):
            return request
        messages = [_rejoin(m) if n in lifted else m for n, m in enumerate(request.messages)]
        return with_messages(request, messages)


def _rejoin(message: Message) -> Message:
    blocks: list[Block] = []
    rejoined = False
    for block in message.blocks:
        if type(block) is Thinking and block.tags:
            opener, closer = block.tags
            blocks.append(Text(f"{opener}{block.text}{closer}\n\n"))
            rejoined = True
            continue
        if rejoined and type(block) is Text and isinstance(thought := blocks.pop(), Text):
            block = replace(block, text=thought.text + block.text.lstrip("\r\n"))
        blocks.append(block)
        rejoined = False
    return with_blocks(message, blocks)

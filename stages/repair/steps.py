"""A history as steps: what the model said, and what came back before it spoke again."""

from collections.abc import Iterator
from itertools import groupby

from msgspec.structs import replace

from tailrace.pipeline.messages import Message, Opaque, ToolCall, ToolResult
from tailrace.stages.rewriting import Messages

Call = ToolCall | Opaque


def id_of(call: Call) -> str:
    return call.id if isinstance(call, ToolCall) else call.call_id


def calls_in(message: Message) -> list[Call]:
    return [b for b in message.blocks if type(b) is ToolCall or (type(b) is Opaque and b.call_id)]


class Step:
    __slots__ = ("answers", "calls", "results", "said")

    def __init__(self) -> None:
        self.said: list[Message] = []
        self.answers: list[Message] = []
        self.calls: list[Call] = []
        self.results: list[ToolResult] = []


def split_steps(messages: Messages) -> list[Step]:
    step = Step()
    steps = [step]
    for message in messages:
        if message.role != "assistant":
            step.answers.append(message)
            for block in message.blocks:
                if type(block) is ToolResult:
                    step.results.append(block)
            continue
        if step.answers:
            steps.append(step := Step())
        step.said.append(message)
        for block in message.blocks:
            if type(block) is ToolCall or (type(block) is Opaque and block.call_id):
                step.calls.append(block)
            elif type(block) is ToolResult:
                return split_steps([part for whole in messages for part in _parts(whole)])
    return steps


def _parts(message: Message) -> Iterator[Message]:
    """Some runtimes store a call's result inside the assistant's message."""
    if message.role != "assistant" or ToolResult not in map(type, message.blocks):
        yield message
        return
    for is_result, run in groupby(message.blocks, lambda block: type(block) is ToolResult):
        blocks = tuple(run)
        yield Message("tool", blocks) if is_result else replace(message, blocks=blocks)

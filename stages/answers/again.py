"""Asking again for an answer that could not be used."""

from typing import Protocol, Self

from msgspec.structs import replace

from tailrace.pipeline.errors import Error, InvalidAnswer
from tailrace.pipeline.messages import Message, Text, ToolCall
from tailrace.pipeline.stage import Policy
from tailrace.pipeline.turn import Turn
from tailrace.stages.rewriting import with_instruction


class BadAnswer(InvalidAnswer):
    """A reply that gave no usable answer.

    `complaint` is for the model. It may quote the reply, so it is not in the error's text.
    """

    complaint = ""

    @classmethod
    def of(cls, reply: Message, why: str, complaint: str = "") -> Self:
        error = cls(f"the reply gave no valid answer: {why}")
        error.partial, error.complaint = reply, complaint or why
        return error


def is_refusal(reply: Message) -> bool:
    return reply.finish == "content_filter" or "refusal" in (reply.details or ())


def raise_if_refused(reply: Message) -> None:
    """End the turn at a refusal, since a model that is pressed for an answer makes one up."""
    if is_refusal(reply):
        error = InvalidAnswer("the reply gave no valid answer: it was refused or filtered")
        error.partial = reply
        raise error


class Askable(Protocol):
    def instruction(self) -> str:
        """Tells the model what form its answer must take."""


class AskAgain(Policy):
    """Shows the model its answer and what is wrong with it."""

    def __init__(self, turn: Turn, question: Askable, attempts: int) -> None:
        super().__init__(turn)
        self._question = question
        self._left = attempts - 1

    async def retry(self, error: Error) -> bool:
        if not isinstance(error, BadAnswer) or error.partial is None or self._left <= 0:
            return False
        self._left -= 1
        turn, reply = self.turn, error.partial
        turn.notify("asking_again", str(error))
        feedback = f"That answer cannot be used: {error.complaint}\n{self._question.instruction()}"
        calls = [block for block in reply.blocks if type(block) is ToolCall]
        added = [Message.tool(call, feedback, is_error=True) for call in calls] or [
            Message.user(feedback)
        ]
        if calls or any(type(block) is Text and block.text.strip() for block in reply.blocks):
            turn.source = replace(turn.source, messages=(*turn.source.messages, reply, *added))
        else:
            turn.source = with_instruction(turn.source, feedback)
        return True

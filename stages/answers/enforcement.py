"""Structured output for a request that someone else built, with its own schema or forced tool."""

from typing import Self

from msgspec.structs import replace

from tailrace.pipeline.errors import InvalidRequest
from tailrace.pipeline.messages import Block, Message, Opaque, Text, ToolCall
from tailrace.pipeline.request import Request
from tailrace.pipeline.stage import Policy, Stage
from tailrace.pipeline.turn import Turn
from tailrace.stages.answers.again import AskAgain, BadAnswer, is_refusal
from tailrace.stages.answers.lax import forgiving
from tailrace.stages.answers.prose import is_answer
from tailrace.stages.answers.structured import Question, ValidValue, is_refused
from tailrace.stages.answers.validation import Schema, read_schema
from tailrace.stages.rewriting import with_instruction

_ATTEMPTS = 3


class Enforcement(Stage):
    def __init__(self, schema: Schema, tool: str) -> None:
        self._schema = schema
        self._question = Question(forgiving(schema), tool, is_wary=True)
        #: The provider refuses the format, so only the prompt asks for it.
        self.moved_format = False

    @classmethod
    def of(cls, turn: Turn) -> Self | None:
        """Make the stage for a turn.

        None if the request asks for no one value, or its schema cannot be checked here.
        """
        request, tool, schema = turn.source, "", None
        tools = list(request.callable_tools.values())
        if request.tool_choice and request.tool_choice.mode == "required":
            if len(tools) == 1 and (request.tool_choice.names or not request.native_tools):
                tool, schema = tools[0].name, tools[0].parameters
        elif request.output and not _ends_in_prefill(request):
            schema = request.output.schema
        if schema is None or not turn.allows("answer_extracted"):
            return None
        try:
            enforcement = cls(read_schema(schema), tool)
        except InvalidRequest:
            return None
        turn.validates = True
        return enforcement

    def prepare(self, request: Request, turn: Turn) -> Request:
        if self._question.tool or not is_refused("schema", turn):
            return request
        self.moved_format = True
        return with_instruction(replace(request, output=None), self._question.instruction())

    def ask_again(self, turn: Turn) -> Policy:
        return AskAgain(turn, self._question, _ATTEMPTS)

    def apply(self, reply: Message, turn: Turn) -> Message:
        """Return the reply with just the value as its answer, or raise `BadAnswer`."""
        tool = self._question.tool
        uses_a_tool = any(self._is_other_call(block, turn) for block in reply.blocks)
        if is_refusal(reply) or reply.finish == "other" or uses_a_tool:
            return reply  # Not an attempt at the answer.
        if calls := [b for b in reply.blocks if isinstance(b, ToolCall) and b.name == tool]:
            self._check_each(calls, reply, turn)
            return reply
        reading = self._question.read(reply, turn)
        value, _, found = reading
        written = Message(reply.role, tuple(b for b in reply.blocks if is_answer(b, turn))).text
        if not tool and written.strip() == found.text:
            return reply
        if tool and not ((found.is_alone or found.is_fenced) and self._fits_strictly(reading)):
            raise BadAnswer.of(reply, "it did not call the tool")
        if not (found.is_alone or self._fits_strictly(reading)):
            raise BadAnswer.of(reply, "its value does not fit the schema")
        turn.repair("answer_extracted", "took the value out of the text around it")
        text = found.strict_text
        answer: Block = (
            ToolCall(turn.new_call_id(reply.id, tool), tool, value, text) if tool else Text(text)
        )
        blocks = (*(block for block in reply.blocks if not is_answer(block, turn)), answer)
        return replace(reply, blocks=blocks, finish="tool_calls" if tool else reply.finish)

    def _fits_strictly(self, reading: ValidValue) -> bool:
        """Unknown keys count too, since any object fits a schema that requires nothing."""
        value, schema = reading.value, self._schema.json
        try:
            self._schema.check(value, reading.candidate.text)
        except ValueError:
            return False
        if not isinstance(value, dict):
            return not self._question.tool
        is_open = "properties" not in schema and not self._question.tool
        takes_any_key = schema.get("additionalProperties", is_open) is not False
        return takes_any_key or value.keys() <= schema.get("properties", {}).keys()

    def _is_other_call(self, block: Block, turn: Turn) -> bool:
        """Say whether a block is a call for the runtime to run, or to correct."""
        if not isinstance(block, ToolCall):
            return isinstance(block, Opaque) and bool(block.call_id or block.needs_result)
        forced, declared = self._question.tool, turn.source.tools
        return not forced or (block.name != forced and any(t.name == block.name for t in declared))

    def _check_each(self, calls: list[ToolCall], reply: Message, turn: Turn) -> None:
        """Validate every call, since the runtime will run them all."""
        try:
            for call in calls:
                self._question.read(replace(reply, blocks=(call,)), turn)
        except BadAnswer as error:
            error.partial = reply
            raise


def _ends_in_prefill(request: Request) -> bool:
    """Say whether the request begins the answer, so that the reply is only the rest of it."""
    return any(last.role == "assistant" and last.text for last in request.messages[-1:])

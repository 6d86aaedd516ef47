"""Asking for a value that fits a schema, reading it from the reply, and asking again."""

from collections.abc import Iterator
from typing import Any, Literal

from msgspec.structs import replace

from tailrace.pipeline.errors import Error, InvalidAnswer
from tailrace.pipeline.jsontext import dumps
from tailrace.pipeline.messages import Message, Text, ToolCall
from tailrace.pipeline.request import OutputFormat, Request, Tool, ToolChoice
from tailrace.pipeline.stage import Policy, Stage
from tailrace.pipeline.turn import Turn
from tailrace.stages.answers import adaptation
from tailrace.stages.answers.extraction import candidate_values
from tailrace.stages.answers.validation import Schema
from tailrace.stages.fallback import OUTPUT_FORMAT
from tailrace.stages.rewriting import with_instruction

Mode = Literal["schema", "json", "tool", "prompt"]
_TOOL = "answer"
_COMPLAINT_CHARS = 1000


class BadAnswer(InvalidAnswer):
    """`complaint` is for the model. It may quote the reply, so it is not in the error's text."""

    complaint = ""


class Question:
    """The answer is a value in the text or, if `tool` is set, that call's arguments."""

    def __init__(self, schema: Schema, tool: str = "") -> None:
        self.schema = schema
        self.tool = tool
        #: The rewritings of the schema that an answer may reflect.
        self.wrapped = False
        self.nulls_added = False

    def read(self, reply: Message, turn: Turn) -> tuple[Any, Any]:
        """The value as JSON and in the caller's type. Raises `BadAnswer` if there is none."""
        complaint, why = "", "it held no complete JSON value"
        if reply.finish in ("length", "content_filter", "error"):
            why = f"it was cut short or broken ({reply.finish})"
        else:
            for value in self._candidates(reply, turn):
                try:
                    return value, self.schema.check(value)
                except Error:
                    raise
                except ValueError as error:
                    complaint = complaint or str(error)[:_COMPLAINT_CHARS]
                    why = "its value does not fit the schema"
        failure = BadAnswer(f"the reply gave no valid answer: {why}")
        failure.partial, failure.complaint = reply, complaint or why
        raise failure

    def _candidates(self, reply: Message, turn: Turn) -> Iterator[Any]:
        values = [call.arguments for call in reply.tool_calls if call.name == self.tool]
        root = self.schema.json
        for value in values or candidate_values(reply.text, turn.settings.limits.json_depth):
            if value == root and "properties" in root:
                continue  # The schema, echoed.
            is_wrapper = (
                self.wrapped and isinstance(value, dict) and value.keys() == {adaptation.WRAPPER}
            )
            for form in (value[adaptation.WRAPPER], value) if is_wrapper else (value,):
                yield adaptation.without_added_nulls(form, root, root) if self.nulls_added else form

    def instruction(self) -> str:
        schema = dumps(self.schema.json).decode()
        if self.tool:
            return f"Answer by calling the tool {self.tool}."
        return f"Reply with only a JSON value that fits this JSON Schema:\n{schema}"


class AskForValue(Stage):
    """Puts the question in the request, in the strongest way that the target has not refused."""

    def __init__(self, question: Question, mode: Mode | None) -> None:
        self._question = question
        self._mode = mode

    def prepare(self, request: Request, turn: Turn) -> Request:
        question, profile = self._question, turn.profile
        mode, dialect = self._mode or profile.structured, profile.schema_dialect
        if mode == "schema" and OUTPUT_FORMAT in turn.omitted:
            mode = "prompt"
        schema = question.schema.json
        if (
            mode == "tool" or (mode == "schema" and dialect == "strict")
        ) and adaptation.needs_wrapper(schema):
            schema, question.wrapped = adaptation.wrapped(schema), True
        if mode == "tool":
            question.tool = _TOOL
            tool = Tool(_TOOL, "Give the answer.", schema)
            request = replace(
                request, tools=(*request.tools, tool), tool_choice=ToolChoice("required", (_TOOL,))
            )
            return (
                request
                if profile.forced_tools != "never"
                else with_instruction(request, question.instruction())
            )
        if mode == "schema":
            try:
                output = OutputFormat(adaptation.adapted(schema, dialect))
                question.nulls_added = dialect == "strict"
                return replace(request, output=output)
            except adaptation.Inexpressible:
                if dialect == "strict":
                    return replace(request, output=OutputFormat(schema, strict=False))
        elif mode == "json" and schema.get("type") == "object":
            request = replace(request, output=OutputFormat(None))
        return with_instruction(request, question.instruction())


class AskAgain(Policy):
    """Shows the model its answer and what is wrong with it."""

    def __init__(self, turn: Turn, question: Question, attempts: int) -> None:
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

"""Asking for a value that fits a schema, and reading it from the reply."""

from contextlib import suppress
from typing import Any, Literal, NamedTuple

from msgspec.structs import replace

from tailrace.pipeline.adaptation.nodes import without_added_nulls
from tailrace.pipeline.errors import Error
from tailrace.pipeline.jsontext import dumps
from tailrace.pipeline.messages import Json, Message
from tailrace.pipeline.request import OutputFormat, Request, Tool, ToolChoice
from tailrace.pipeline.stage import Stage
from tailrace.pipeline.turn import Turn
from tailrace.stages.answers import adaptation
from tailrace.stages.answers.again import BadAnswer, raise_if_refused
from tailrace.stages.answers.doubts import doubt_about
from tailrace.stages.answers.extraction import Candidate, candidates
from tailrace.stages.answers.prose import answer_text
from tailrace.stages.answers.quotations import may_be_quoted
from tailrace.stages.answers.validation import Schema
from tailrace.stages.rewriting import with_instruction

Mode = Literal["schema", "json", "tool", "prompt"]
_TOOL = "answer"
_COMPLAINT_CHARS = 1000


class ValidValue(NamedTuple):
    """A valid value: as JSON, in the caller's type, and as the reply has it."""

    value: Any
    typed: Any
    candidate: Candidate


class Question:
    """The answer is a value in the text or, if `tool` is set, that call's arguments.

    If `is_wary`, a value may have no more around it than a short lead-in.
    """

    def __init__(self, schema: Schema, tool: str = "", is_wary: bool = False) -> None:
        self._is_wary = is_wary
        self.schema = schema
        self.tool = tool
        #: The rewritings of the schema that an answer may reflect.
        self.wrapped = False
        self.nulls_added = False

    def read(self, reply: Message, turn: Turn) -> ValidValue:
        """Return the reply's one valid value, or raise `BadAnswer`, or for a refusal its base."""
        raise_if_refused(reply)
        if reply.finish in ("length", "error"):
            raise BadAnswer.of(reply, f"it was cut short or broken ({reply.finish})")
        text = answer_text(reply, turn)
        found = self._candidates(reply, text, turn)
        valid = self._valid(found, reply)
        why = doubt_about(found, {written: valid[written].value for written in valid})
        if not why:
            answer = next(c for c in found if c.text in valid and c.is_set_apart)
            if answer.is_alone or not may_be_quoted(
                answer, text, self.schema.json, turn, self._is_wary
            ):
                return valid[answer.text]
            why = "its value may be a quotation"
        raise BadAnswer.of(reply, why, f"{why}. Give the value alone, with no other words.")

    def _candidates(self, reply: Message, text: str, turn: Turn) -> list[Candidate]:
        calls = [call.arguments for call in reply.tool_calls if call.name == self.tool]
        found = [Candidate(dumps(call).decode(), call, is_alone=True) for call in calls]
        found = found or candidates(text, turn.settings.limits.json_depth)
        root = self.schema.json
        # A model may echo the schema.
        return [c for c in found if c.value != root] if "properties" in root else found

    def _valid(self, found: list[Candidate], reply: Message) -> dict[str, ValidValue]:
        """Return the values that fit, by their text. Raises `BadAnswer` if there is none."""
        valid: dict[str, ValidValue] = {}
        faults: dict[str, str] = {}
        for text, candidate in {c.text: c for c in found if c.is_json}.items():
            try:
                valid[text] = self._checked(candidate)
            except Error:
                raise
            except ValueError as error:
                faults[text] = str(error)[:_COMPLAINT_CHARS]
        if valid:
            return valid
        tried = [c.text for c in found if c.is_json and (c.is_set_apart or c.text[0] in "{[")]
        if tried:
            raise BadAnswer.of(reply, "its value does not fit the schema", faults[tried[-1]])
        raise BadAnswer.of(reply, "it held no complete JSON value")

    def _checked(self, candidate: Candidate) -> ValidValue:
        """Undoes the schema's rewritings. Raises ValueError if the value does not fit."""
        value = candidate.value
        if self.wrapped and type(value) is dict and list(value) == [adaptation.WRAPPER]:
            try:
                return self._checked_as_it_is(value[adaptation.WRAPPER], candidate)
            except ValueError:
                with suppress(ValueError):  # The caller's own property may have that name.
                    return self._checked_as_it_is(value, candidate)
                raise
        return self._checked_as_it_is(value, candidate)

    def _checked_as_it_is(self, value: Any, candidate: Candidate) -> ValidValue:
        if self.nulls_added:
            value = without_added_nulls(value, self.schema.json, self.schema.json)
        text = candidate.strict_text if value == candidate.value else dumps(value).decode()
        return ValidValue(value, self.schema.check(value, text), candidate)

    def instruction(self) -> str:
        if self.tool:
            return f"Answer by calling the tool {self.tool}."
        schema = dumps(self.schema.json).decode()
        return f"Reply with only a JSON value that fits this JSON Schema:\n{schema}"


def is_refused(mode: Mode, turn: Turn) -> bool:
    """Say whether the response format for a mode has to go in the prompt instead."""
    said = "put the schema in the prompt, since the endpoint refuses its response_format"
    return mode in turn.profile.refused_formats and turn.repair("parameter_refused", said)


class AskForValue(Stage):
    """Puts the question in the request, in the strongest way that the target has not refused."""

    def __init__(self, question: Question, mode: Mode | None) -> None:
        self._question = question
        self._mode = mode

    def prepare(self, request: Request, turn: Turn) -> Request:
        mode = self._mode or turn.profile.structured
        if mode == "tool":
            return self._with_tool(request)
        if is_refused(mode, turn):
            mode = "prompt"
        if mode == "schema":
            return self._with_format(request, turn)
        if mode == "json" and self._question.schema.json.get("type") == "object":
            request = replace(request, output=OutputFormat(None))
        return self._with_instruction(request)

    def _with_tool(self, request: Request) -> Request:
        self._question.tool = _TOOL
        tools = (*request.tools, Tool(_TOOL, "Give the answer.", self._as_object()))
        request = replace(request, tools=tools, tool_choice=ToolChoice("required", (_TOOL,)))
        # Not every model can be forced, and some servers ignore the choice.
        return self._with_instruction(request)

    def _with_format(self, request: Request, turn: Turn) -> Request:
        schema = self._question.schema.json
        dialect = adaptation.DIALECTS.get(turn.profile.schema_dialect)
        if dialect is None:  # Such a server makes a grammar of the schema. The model never sees it.
            return self._with_instruction(replace(request, output=OutputFormat(schema)))
        if dialect.strict:
            schema = self._as_object()
        try:
            output = OutputFormat(adaptation.adapted(schema, dialect))
            self._question.nulls_added = dialect.strict
        except adaptation.Inexpressible:
            if not dialect.strict:
                return self._with_instruction(request)
            output = OutputFormat(schema, strict=False)
        return replace(request, output=output)

    def _as_object(self) -> Json:
        schema = self._question.schema.json
        self._question.wrapped = adaptation.needs_wrapper(schema)
        return adaptation.wrapped(schema) if self._question.wrapped else schema

    def _with_instruction(self, request: Request) -> Request:
        instruction = self._question.instruction()
        is_asking_again = request.messages[-1].text.endswith(instruction)
        return request if is_asking_again else with_instruction(request, instruction)

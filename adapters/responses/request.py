"""The Responses request, apart from its items."""

from itertools import groupby
from typing import ClassVar

from tailrace.adapters.dialect import NO_PARAMETERS, Calls, Dialect, Parsed, present, split_tools
from tailrace.adapters.openai_common import (
    function_fields,
    parse_output,
    parse_tool_choice,
    schema_fields,
)
from tailrace.adapters.responses import mending, messages
from tailrace.pipeline.errors import InvalidRequest
from tailrace.pipeline.messages import Json, Message
from tailrace.pipeline.profile import Target
from tailrace.pipeline.request import Request
from tailrace.pipeline.turn import Turn


class ResponsesDialect(Dialect):
    protocol = "responses"
    history_key = "input"
    context_keys = ("instructions", "previous_response_id", "conversation", "prompt")
    optional: ClassVar[dict[str, tuple[str, ...]]] = {
        "response_format": ("text", "format"),
        "reasoning.summary": ("reasoning", "summary"),
        "reasoning.effort": ("reasoning",),
        "reasoning.encrypted_content": ("include",),
    }

    def items(self, body: Json) -> list[Json]:
        if type(body.get("input")) is str:
            return [{"role": "user", "content": body["input"]}]
        if "input" not in body and any(map(body.get, self.context_keys)):
            return []
        return super().items(body)

    def parse_item(self, item: Json) -> Message:
        return messages.parse(item)

    def parse(self, items: list[Json]) -> list[Parsed]:
        """A run of the model's items is one assistant message."""
        parsed: list[Parsed] = []
        for by_model, run in groupby(super().parse(items), lambda p: p[0].role == "assistant"):
            pairs = list(run)
            if by_model and len(pairs) > 1:
                blocks = tuple(block for message, _ in pairs for block in message.blocks)
                pairs = [(Message("assistant", blocks), [wire[0] for _, wire in pairs])]
            parsed += pairs
        return parsed

    def write(self, message: Message, calls: Calls, target: Target) -> list[Json]:
        return messages.write(message, calls, self)

    def untangle(self, items: list[Json], turn: Turn) -> list[Json]:
        return mending.without_repeats(items, turn)

    def mend(self, items: list[Json], body: Json, turn: Turn, *, ours: bool) -> list[Json]:
        return mending.mend(items, body, turn, ours)

    def parse_parameters(self, body: Json) -> Request:
        tools, native = split_tools(body.get("tools") or ())
        held = body.get("previous_response_id") or body.get("conversation")
        return Request(
            tools=tools,
            native_tools=native,
            tool_choice=parse_tool_choice(body.get("tool_choice")),
            thinking="off" if (body.get("reasoning") or {}).get("effort") == "none" else None,
            output=parse_output((body.get("text") or {}).get("format")),
            continues=bool(held) or any(map(mending.is_reference, self.items(body))),
        )

    def parameters(self, request: Request, target: Target) -> Json:
        profile, choice, output = target.profile, request.tool_choice, request.output
        if request.stop:
            raise InvalidRequest("the responses protocol has no stop sequences")
        # This protocol makes tools strict unless told otherwise, which rewrites their schemas.
        tools = [
            {"type": "function", "strict": False}
            | function_fields(tool, tool.parameters or NO_PARAMETERS)
            for tool in request.offered_tools
        ]
        body = {"model": target.model, "stream": True, "store": False} | present(
            tools=[*tools, *request.native_tools],
            max_output_tokens=request.max_tokens,
            temperature=request.temperature,
            top_p=request.top_p,
        )
        if choice and "tools" in body:
            name = choice.forced_name
            body["tool_choice"] = {"type": "function", "name": name} if name else choice.mode
        if output and output.schema is None:
            body["text"] = {"format": {"type": "json_object"}}
        elif output:
            body["text"] = {"format": {"type": "json_schema", **schema_fields(output)}}
        if profile.thinking_style != "none":
            body["include"] = ["reasoning.encrypted_content"]
            if request.thinking == "off":
                body["reasoning"] = {"effort": "none"}
            elif request.thinking:
                body["reasoning"] = {"effort": request.thinking, "summary": "auto"}
        return body

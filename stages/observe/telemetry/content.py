"""Prompts and replies in the conventions' form, for those who ask to have them on spans."""

from tailrace.pipeline.jsontext import dumps
from tailrace.pipeline.messages import (
    Block,
    Json,
    Message,
    Text,
    Thinking,
    ToolCall,
    ToolResult,
    type_name,
)
from tailrace.pipeline.request import Request
from tailrace.stages.observe.telemetry import names


def content_attributes(request: Request, reply: Message) -> dict[str, str]:
    values = {
        names.INPUT_MESSAGES: list(map(_message, request.messages)),
        names.OUTPUT_MESSAGES: [{**_message(reply), "finish_reason": reply.finish or "error"}],
        names.TOOL_DEFINITIONS: [
            {
                "type": "function",
                "name": t.name,
                "description": t.description,
                "parameters": t.parameters,
            }
            for t in request.tools
        ],
    }
    return {name: dumps(value).decode() for name, value in values.items() if value}


def _message(message: Message) -> Json:
    return {"role": message.role, "parts": list(map(_part, message.blocks))}


def _part(block: Block) -> Json:
    """Write a block. Media and a provider's own are only named, since they can be megabytes."""
    if isinstance(block, Text | Thinking):
        return {"type": type_name(block), "content": block.text}
    if isinstance(block, ToolCall):
        arguments = block.arguments if block.complete else block.raw
        return {"type": "tool_call", "id": block.id, "name": block.name, "arguments": arguments}
    if isinstance(block, ToolResult):
        return {"type": "tool_call_response", "id": block.call_id, "response": block.text}
    return {"type": type_name(block)}

"""What an agent sends: a system prompt, 15 tools and a long history, all as plain dicts."""

import json
from itertools import starmap
from typing import NamedTuple

import msgspec

from benchmarks.workloads import TOOL, workload
from tailrace import MemoryStore, Message, Thinking, ToolCall
from tailrace.testing import Provider

PROMPT = "Tell me about water mills."
_COUNT, _FLAG = {"type": "integer", "minimum": 1}, {"type": "boolean"}
_TEXT = {"type": "string"}
_EDIT = {"type": "object", "properties": {"old": _TEXT, "new": _TEXT}, "required": ["old", "new"]}
_PARAMETERS = {
    "read_file": {"path": _TEXT, "offset": _COUNT, "limit": _COUNT},
    "write_file": {"path": _TEXT, "content": _TEXT},
    "edit_file": {"path": _TEXT, "edits": {"type": "array", "items": _EDIT}},
    "list_folder": {"path": _TEXT, "depth": _COUNT, "hidden": _FLAG},
    "find_files": {"pattern": _TEXT, "path": _TEXT},
    "search_text": {
        "pattern": _TEXT,
        "path": _TEXT,
        "mode": {"type": "string", "enum": ["lines", "files", "count"]},
        "context": _COUNT,
        "ignore_case": _FLAG,
    },
    "run_command": {"command": _TEXT, "seconds": _COUNT, "background": _FLAG},
    "stop_command": {"job": _TEXT},
    "run_tests": {"path": _TEXT, "only": {"type": "array", "items": _TEXT}},
    "show_changes": {"revision": _TEXT, "staged": _FLAG},
    "fetch_page": {"url": _TEXT, "question": _TEXT},
    "search_web": {"query": _TEXT, "sites": {"type": "array", "items": _TEXT}, "limit": _COUNT},
    "ask_user": {"question": _TEXT, "options": {"type": "array", "items": _TEXT}},
    "delegate": {"task": _TEXT, "effort": {"type": "string", "enum": ["low", "medium", "high"]}},
}


def _prose(words: int, seed: int) -> str:
    return workload("prose", words, seed).sent


def _tool(name: str, parameters: dict) -> dict:
    described = {
        key: {**schema, "description": f"The {key}{_prose(16, len(key))}"}
        for key, schema in parameters.items()
    }
    schema = {"type": "object", "properties": described, "required": [*parameters][:1]}
    return {"name": name, "description": f"Use{_prose(70, len(name))}", "parameters": schema}


TOOLS = [TOOL, *(_tool(*entry) for entry in _PARAMETERS.items())]
SYSTEM = f"You are a careful engineer.{_prose(600, 0)}"


def _value(schema: dict, text: str) -> object:
    match schema["type"]:
        case "object":
            return {key: _value(inner, text) for key, inner in schema["properties"].items()}
        case "array":
            return [_value(schema["items"], text)]
        case "string":
            return schema.get("enum", [text])[0]
    return True if schema["type"] == "boolean" else len(text)


def history(count: int, seed: int, words: int = 40, thinks: bool = False) -> list[Message]:
    """Rounds of a call, its result, an answer and a question. Some results are not ASCII."""
    messages = [Message.user(PROMPT)]
    for number in range(count // 4):
        text, tool = _prose(words, seed + number), TOOLS[number % len(TOOLS)]
        call = ToolCall(f"call_{number}", tool["name"], _value(tool["parameters"], text[:40]))
        thought = [Thinking(f"Now{text[:200]}", f"c2ln{number:04}" * 20)] * thinks
        messages += [
            Message.assistant(*thought, call),
            Message.tool(call, f"{'Done' if number % 5 else '✓'}{text}"),
            Message.assistant(f"So{text}"),
            Message.user(f"And{text}"),
        ]
    return messages


async def wire_history(protocol: str, messages: list[Message]) -> list[dict]:
    with Provider("ok") as provider:
        async with provider.model(protocol=protocol) as model:
            await model.complete(messages)
    return history_in(provider.requests[0].json)


def history_in(body: dict) -> list[dict]:
    return body.get("messages") or body.get("input") or body["contents"]


def declared(protocol: str, tools: list[dict]) -> list[dict]:
    """Functions, in a protocol's own form."""
    if protocol in ("chat", "responses"):
        return [
            {"type": "function", **({"function": tool} if protocol == "chat" else tool)}
            for tool in tools
        ]
    key = "input_schema" if protocol == "anthropic" else "parameters_json_schema"
    return [
        {"name": tool["name"], "description": tool["description"], key: tool["parameters"]}
        for tool in tools
    ]


class Input(NamedTuple):
    """What every client is given. `system` is for the protocols that have a field for it."""

    messages: list[dict]
    tools: list[dict]
    system: str | None

    @property
    def kilobytes(self) -> int:
        return len(json.dumps(self.messages)) // 1000


async def agent_input(protocol: str, seed: int, calls: int = 60, thinks: bool = False) -> Input:
    """Make an agent's request. With 60 calls, its history is about 170 kB."""
    items = await wire_history(protocol, history(4 * calls, seed, 172, thinks))
    if protocol in ("chat", "responses"):
        return Input(
            [{"role": "system", "content": SYSTEM}, *items], declared(protocol, TOOLS), None
        )
    return Input(items, declared(protocol, TOOLS), SYSTEM)


class FilledStore(MemoryStore):
    """Has the replies of `agent_input(thinks=True)`, as if its conversation had been held."""

    def __init__(self, protocol: str, seed: int) -> None:
        super().__init__()
        said = [m for m in history(240, seed, 172, True) if m.role == "assistant"]
        if protocol == "chat":  # It has no signatures.
            said = [
                Message.assistant(Thinking(m.thinking), *m.tool_calls) if m.thinking else m
                for m in said
            ]
        self._unstored = [msgspec.json.encode(m) if m.thinking else b"none" for m in said]

    def get(self, keys):
        if len(keys) == len(self._unstored):  # Only now are their keys known.
            for key in reversed(keys):
                self.set(key, self._unstored.pop())
        return super().get(keys)


def as_dumped(protocol: str, given: Input) -> Input:
    """Give the history the optional fields and lists of parts that an SDK's objects dump."""

    def dumped(number: int, item: dict) -> dict:
        role, content = item.get("role"), item.get("content")
        if protocol == "anthropic":
            parts = [{"type": "text", "text": content}] if isinstance(content, str) else content
            results = [part | {"is_error": False} for part in parts if "tool_use_id" in part]
            return item | {"content": results or parts}
        if protocol == "chat":
            return item | {"refusal": None, "annotations": []} if role == "assistant" else item
        if role == "assistant":
            part = {"type": "output_text", "text": content, "annotations": []}
            return item | {"id": f"msg_{number}", "status": "completed", "content": [part]}
        return item | {"id": f"fc_{number}", "status": "completed"} if "name" in item else item

    return given._replace(messages=list(starmap(dumped, enumerate(given.messages))))


def damaged(given: Input) -> Input:
    """Lose every tenth result, as when a user interrupts a call."""
    lost = set(range(len(given.messages) - 3, 0, -40))
    return given._replace(messages=[m for n, m in enumerate(given.messages) if n not in lost])

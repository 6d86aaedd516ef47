"""What a strict provider refuses, written without any of Tailrace's own request code."""

import json
import re
from itertools import groupby, pairwise

from tests.bedrock.rules import failed, history_faults


def faults(place, body):
    """One line for each thing that is wrong with the body's history."""
    found = list(_CHECKS[place.protocol](place, body, place.items(body)))
    if not place.items(body):
        found.append("no history")
    if re.search("[\ud800-\udfff]", json.dumps(body, ensure_ascii=False)):
        found.append("half a character")
    return found


def _is_object_text(text):
    try:
        return isinstance(json.loads(text or "{}"), dict)
    except (TypeError, ValueError):
        return False


def _chat(place, body, messages):
    vendor, roles = place.vendor, [message["role"] for message in messages]
    last_prompt = max((n for n, role in enumerate(roles) if role == "user"), default=0)
    owed = []
    for position, message in enumerate(messages):
        role, content, calls = message["role"], message.get("content"), message.get("tool_calls")
        if role != "tool":
            yield from (f"no result for {call_id}" for call_id in owed)
            owed = [call["id"] for call in calls or ()]
        elif message["tool_call_id"] in owed:
            owed.remove(message["tool_call_id"])
        else:
            yield f"no call for {message['tool_call_id']}"
        kinds = {part["type"] for part in content} if isinstance(content, list) else set()
        said = content or calls
        yield from failed(
            content_is_text=isinstance(content, str | list)
            or (content is None and (calls or vendor not in ("openai", "deepseek"))),
            known_parts=kinds <= {"text", "image_url", "file", "input_audio"}
            or (role == "assistant" and vendor not in ("openai", "deepseek")),
            calls_not_empty=calls != [] or vendor not in ("openai", "deepseek", "qwen"),
            ids_differ=len(set(owed)) == len(owed),
            role_honoured=role != "developer"
            or vendor not in ("deepseek", "kimi", "qwen", "mistral"),
            says_something=said or role != "assistant" or vendor not in ("kimi", "mistral"),
            no_reasoning="reasoning_content" not in message
            or vendor not in ("groq", "cerebras", "mistral"),
        )
        if calls:
            yield from _chat_calls(place, message, position >= last_prompt)
    yield from (f"no result for {call_id}" for call_id in owed)
    if vendor == "mistral":
        pairs = set(pairwise(roles))
        yield from failed(
            system_after_user=not pairs & {("assistant", "system"), ("tool", "system")},
            no_prefill=roles[-1:] != ["assistant"],
        )
    if "Qwen3.5" in place.model:
        yield from failed(system_first="system" not in roles[1:], has_query="user" in roles)
    if "gemma" in place.model:
        yield from failed(alternates=all(a != b or a == "tool" for a, b in pairwise(roles)))


def _chat_calls(place, message, is_current):
    vendor, calls, reasoning = place.vendor, message["tool_calls"], message.get("reasoning_content")
    pattern = {"mistral": "[A-Za-z0-9]{9}", "openai": ".{1,64}"}.get(vendor, ".+")
    for call in calls:
        arguments = call["function"]["arguments"]
        yield from failed(
            id_form=re.fullmatch(pattern, call["id"]),
            named=call["function"]["name"],
            arguments=(vendor in ("openai", "deepseek") or _is_object_text(arguments))
            if isinstance(arguments, str)
            else vendor == "mistral",
        )
    yield from failed(
        reasoning_present=vendor != "deepseek" or isinstance(reasoning, str),
        reasoning_not_empty=vendor != "kimi" or reasoning,
        signed="gemini-3" not in place.model or not is_current or "extra_content" in calls[0],
    )


def _responses(place, body, items):
    owed, item_ids = [], [item["id"] for item in items if item.get("id")]
    stored, called = body.get("store") is not False, set()
    for item, after in pairwise([*items, {"role": "user"}]):
        kind = item.get("type", "message")
        if kind in ("function_call", "custom_tool_call"):
            owed.append(item["call_id"])
            called.add(item["call_id"])
            yield from failed(has_id=item["call_id"], named=item["name"])
            yield from failed(id_form=len(item["call_id"]) <= 64 or place.vendor != "openai")
        elif kind in ("function_call_output", "custom_tool_call_output"):
            open_calls = owed if place.vendor == "deepseek" else called
            yield from failed(
                has_call=item["call_id"] in open_calls,
                output=isinstance(item["output"], str | list),
            )
            owed = [call_id for call_id in owed if call_id != item["call_id"]]
        elif kind == "message" and isinstance(item["content"], list) and place.vendor == "openai":
            side = ("output_", "refusal") if item["role"] == "assistant" else "input_"
            yield from failed(parts=all(part["type"].startswith(side) for part in item["content"]))
        if place.vendor == "openai" and kind == "function_call":
            yield from failed(item_id=item.get("id", "fc").startswith("fc"))
        if place.vendor == "openai" and kind == "reasoning":
            followed = after.get("id") and after.get("role", "assistant") == "assistant"
            yield from failed(
                readable=item.get("encrypted_content") or stored or not item.get("id"),
                followed=followed or not (stored and item.get("id")),
            )
    yield from (f"no output for {call_id}" for call_id in owed)
    yield from failed(ids_differ=place.vendor != "openai" or len(set(item_ids)) == len(item_ids))


def _as_blocks(content):
    return (
        [{"type": "text", "text": content}]
        if content and isinstance(content, str)
        else content or []
    )


def _anthropic(place, body, messages):
    is_claude, owed = place.vendor == "anthropic", []
    for position, message in enumerate(messages):
        blocks = _as_blocks(message["content"])
        texts = [block["text"] for block in blocks if block["type"] == "text"]
        is_prefill = message["role"] == "assistant" and position == len(messages) - 1
        inline_system = (
            message["role"] == "system"
            and position
            and ("opus-4-8" in place.model or not is_claude)
        )
        yield from failed(
            role=message["role"] in ("user", "assistant") or inline_system,
            not_empty=blocks or is_prefill,
            not_blank=all(texts) and (not texts or "".join(texts).strip()),
        )
    for role, run in groupby(messages, lambda message: message["role"]):
        blocks = [block for message in run for block in _as_blocks(message["content"])]
        for block in blocks:
            if block["type"] == "tool_result":
                inner = {part["type"] for part in _as_blocks(block.get("content"))}
                yield from failed(
                    has_call=block["tool_use_id"] in owed and role == "user",
                    error_has_text=block.get("content") or not block.get("is_error"),
                    inner_types=inner <= {"text", "image", "document", "search_result"},
                )
                owed = [call_id for call_id in owed if call_id != block["tool_use_id"]]
            elif role != "assistant":
                yield from failed(
                    results_first=not owed,
                    own_blocks=block["type"] in ("text", "image", "document"),
                )
            elif block["type"] == "thinking":
                yield from failed(signed=block.get("signature") or not is_claude)
        yield from (f"no result for {call_id}" for call_id in owed)
        calls = [block for block in blocks if block["type"] == "tool_use"]
        owed = [call["id"] for call in calls]
        yield from failed(
            ids_differ=len(set(owed)) == len(owed),
            id_form=not is_claude or all(re.fullmatch(r"[\w-]+", i, re.ASCII) for i in owed),
            inputs=all(isinstance(call["input"], dict) for call in calls),
            thinking_not_last=not (is_claude and blocks and blocks[-1]["type"] == "thinking"),
        )
    yield from (f"no result for {call_id}" for call_id in owed)
    if "opus" in place.model and messages and messages[-1]["role"] == "assistant":
        last = _as_blocks(messages[-1]["content"])
        yield from failed(no_prefill=any(block["type"].endswith("use") for block in last))


def _gemini(place, body, contents):
    owed, unsigned, before = [], [], None
    for content in contents:
        role, parts = content["role"], content["parts"]
        calls = [part for part in parts if "functionCall" in part]
        results = [part["functionResponse"] for part in parts if "functionResponse" in part]
        yield from failed(
            role=role in ("user", "model"),
            has_parts=parts,
            responses=all(isinstance(result.get("response", {}), dict) for result in results),
            arguments=all(isinstance(part["functionCall"].get("args", {}), dict) for part in calls),
        )
        if role == "model":
            yield from failed(answered=before == "model" or not owed, opened=before or not calls)
            unsigned += [part for part in calls[:1] if not owed and "thoughtSignature" not in part]
            owed += [part["functionCall"]["name"] for part in calls]
            before = before and role
            continue
        for result in results:
            if result["name"] in owed:
                owed.remove(result["name"])
            else:
                yield f"no call for {result['name']}"
        may_go_on = results and place.vendor != "vertex"
        yield from failed(all_results=not owed or may_go_on)
        unsigned, before = unsigned if len(results) == len(parts) else [], role
    yield from failed(answered=not owed, signed=not unsigned or "gemini-3" not in place.model)
    if "gemini-3.6" in place.model and contents:
        last = contents[-1]["parts"]
        yield from failed(
            text_apart=not (any("functionResponse" in p for p in last) and "text" in last[-1])
        )


_CHECKS = {
    "bedrock": lambda place, body, _: history_faults(place.model, body),
    "chat": _chat,
    "responses": _responses,
    "anthropic": _anthropic,
    "gemini": _gemini,
}

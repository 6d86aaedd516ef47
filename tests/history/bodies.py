"""Short ways to spell each protocol's wire items."""

ASK = {"role": "user", "content": "Go."}
SAY = {"role": "assistant", "content": "Done."}
RULES = {"role": "system", "content": "Be brief."}


def body_for(place, items, **fields):
    key = {"responses": "input", "gemini": "contents"}.get(place.protocol, "messages")
    return {key: list(items), **fields}


def calls(*ids, name="read", arguments="{}", **fields):
    function = {"name": name, "arguments": arguments}
    made = [{"id": call_id, "type": "function", "function": function} for call_id in ids]
    return {"role": "assistant", "content": None, "tool_calls": made, **fields}


def result(call_id, content="Output."):
    return {"role": "tool", "tool_call_id": call_id, "content": content}


def function_call(call_id, **fields):
    return {
        "type": "function_call",
        "call_id": call_id,
        "name": "read",
        "arguments": "{}",
        **fields,
    }


def output(call_id, value="Output."):
    return {"type": "function_call_output", "call_id": call_id, "output": value}


def reasoning(**fields):
    return {"type": "reasoning", "summary": [], **fields}


def user(*blocks):
    return {"role": "user", "content": list(blocks)}


def assistant(*blocks):
    return {"role": "assistant", "content": list(blocks)}


def text(value, **fields):
    return {"type": "text", "text": value, **fields}


def thinking(signature="sig"):
    return {"type": "thinking", "thinking": "Hm.", "signature": signature}


def tool_use(call_id, given=None):
    return {"type": "tool_use", "id": call_id, "name": "read", "input": given or {}}


def tool_result(call_id, content="Output.", **fields):
    return {"type": "tool_result", "tool_use_id": call_id, "content": content, **fields}


def user_parts(*parts):
    return {"role": "user", "parts": list(parts)}


def model_parts(*parts):
    return {"role": "model", "parts": list(parts)}


def call_part(name="read", signature=None, **fields):
    part = {"functionCall": {"name": name, "args": {}, **fields}}
    return part | {"thoughtSignature": signature} if signature else part


def response_part(name="read", response=None, **fields):
    return {
        "functionResponse": {"name": name, "response": response or {"output": "Output."}, **fields}
    }


PROMPT = user_parts({"text": "Go."})

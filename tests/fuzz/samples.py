"""Inputs that use many features at once, for the fuzzer to start from."""

from tailrace import Thinking, ToolCall
from tailrace.testing import Answer

MODELS = {
    "chat": "mistral-large",
    "responses": "gpt-5",
    "anthropic": "claude-opus-4-6",
    "gemini": "gemini-3-pro",
    "bedrock": "us.anthropic.claude-opus-4-6-v1",
}
REPLIES = [
    Answer(Thinking("hm", "c2ln"), "So.", ToolCall("c1", "f", {"a": 2}, signature="c2ln"), size=30),
    Answer("```json\n{}\n``` END", ToolCall("c2", "patch", {"input": "x"}), size=30),
]

_SCHEMA = {"type": "object", "properties": {"a": {"type": "integer"}}, "required": ["a"]}
_MARKER = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}
_PICTURE = "data:image/png;base64,AAAA"
_SOURCE = {"type": "base64", "media_type": "image/png", "data": "AAAA"}
_CALLED = {"name": "f", "arguments": '{"a": 1}'}
_GRAMMAR = {"type": "grammar", "syntax": "lark", "definition": "start: /.+/"}

_CHAT = {
    "model": "m",
    "messages": [
        {"role": "developer", "content": "s", **_MARKER},
        {
            "role": "user",
            "name": "n",
            "content": [
                {"type": "text", "text": "q", **_MARKER},
                {"type": "image_url", "image_url": {"url": _PICTURE}},
                {"type": "file", "file": {"filename": "a.pdf", "file_data": "AAAA"}},
            ],
        },
        {"role": "assistant", "content": [{"type": "refusal", "refusal": "no"}]},
        {"role": "assistant", "function_call": _CALLED},
        {"role": "function", "name": "f", "content": "r"},
        {
            "role": "assistant",
            "reasoning_content": "t",
            "tool_calls": [
                {"id": "c", "type": "function", "function": _CALLED},
                {"id": "d", "type": "custom", "custom": {"name": "patch", "input": "x"}},
            ],
        },
        {"role": "tool", "tool_call_id": "c", "content": "r"},
    ],
    "tools": [
        {"type": "function", "function": {"name": "f", "parameters": _SCHEMA, "strict": True}},
        {"type": "custom", "custom": {"name": "patch", "format": {"grammar": _GRAMMAR}}},
    ],
    "tool_choice": "auto",
    "response_format": {"type": "json_schema", "json_schema": {"name": "n", "schema": _SCHEMA}},
    "web_search_options": {"user_location": {"approximate": {"city": "Oslo"}}},
    "reasoning_effort": "low",
    "stop": ["END"],
    "max_tokens": 9,
    "temperature": 1,
    "n": 1,
}
_RESPONSES = {
    "model": "m",
    "instructions": "s",
    "input": [
        {"role": "user", "content": [{"type": "input_image", "image_url": _PICTURE}]},
        {"type": "item_reference", "id": "rs_1"},
        {"type": "reasoning", "id": "rs_2", "summary": [], "encrypted_content": "CAPSULE"},
        {"role": "assistant", "content": [{"type": "output_text", "text": "a"}]},
        {"type": "function_call", "call_id": "c", **_CALLED},
        {"type": "custom_tool_call", "call_id": "d", "name": "patch", "input": "x"},
        {"type": "tool_search_call", "call_id": "e", "arguments": {"query": "g"}},
        {"type": "function_call_output", "call_id": "c", "output": "r"},
        {"type": "custom_tool_call_output", "call_id": "d", "output": "r"},
        {"type": "tool_search_output", "call_id": "e", "tools": [{"type": "custom", "name": "g"}]},
        {"type": "configuration_update", "reasoning": {"effort": "high"}},
    ],
    "tools": [
        {"type": "function", "name": "f", "parameters": _SCHEMA},
        {"type": "custom", "name": "patch", "format": _GRAMMAR},
        {"type": "namespace", "name": "n", "tools": [{"type": "function", "name": "f"}]},
        {"type": "tool_search", "execution": "client", "parameters": _SCHEMA},
        {"type": "web_search", "filters": {"allowed_domains": ["a.test"]}},
    ],
    "tool_choice": {
        "type": "allowed_tools",
        "mode": "auto",
        "tools": [{"type": "function", "name": "f"}, {"type": "web_search"}],
    },
    "text": {"format": {"type": "json_schema", "name": "n", "schema": _SCHEMA}},
    "reasoning": {"effort": "low"},
    "max_output_tokens": 9,
    "prompt_cache_key": "k",
}
_ANTHROPIC = {
    "model": "m",
    "system": [{"type": "text", "text": "x-anthropic-billing-header: a\ns", **_MARKER}],
    "messages": [
        {
            "role": "user",
            "content": [
                {"type": "image", "source": _SOURCE},
                {"type": "document", "context": "c", "source": {"type": "content", "content": "d"}},
            ],
        },
        {
            "role": "assistant",
            "content": [
                {"type": "thinking", "thinking": "t", "signature": "CAPSULE"},
                {"type": "text", "text": "a", "citations": [{"encrypted_index": "e"}]},
                {"type": "tool_use", "id": "c", "name": "f", "input": {"a": 1}},
            ],
        },
        {
            "role": "user",
            "content": [
                {
                    "type": "tool_result",
                    "tool_use_id": "c",
                    "is_error": True,
                    **_MARKER,
                    "content": [{"type": "tool_reference", "tool_name": "g"}],
                },
                {
                    "type": "tool_addition",
                    "tool": {"definition": {"name": "h", "input_schema": {}}},
                },
            ],
        },
        {"role": "system", "content": "late", "output_config": {"effort": "low"}},
    ],
    "tools": [
        {"name": "f", "input_schema": _SCHEMA, "input_examples": [{"a": 1}], **_MARKER},
        {"name": "g", "input_schema": _SCHEMA, "defer_loading": True},
        {"type": "web_search_20250305", "name": "web_search", "max_uses": 2},
    ],
    "tool_choice": {"type": "auto"},
    "output_config": {"effort": "high", "format": {"type": "json_schema", "schema": _SCHEMA}},
    "thinking": {"type": "enabled", "budget_tokens": 2000},
    "max_tokens": 4000,
    "top_k": 3,
    "stop_sequences": ["END"],
    "metadata": {"user_id": "u"},
}
_GOOGLES_SCHEMA = {"type": "OBJECT", "properties": {"a": {"type": "STRING", "nullable": True}}}
_GEMINI = {
    "systemInstruction": {"parts": [{"text": "s"}]},
    "contents": [
        {"role": "user", "parts": [{"inlineData": {"mimeType": "image/png", "data": "AAAA"}}]},
        {"role": "model", "parts": [{"text": "t", "thought": True}, {"text": "a"}]},
        {
            "role": "model",
            "parts": [{"functionCall": {"name": "f", "args": {}}, "thoughtSignature": "CAPSULE"}],
        },
        {"role": "user", "parts": [{"functionResponse": {"name": "f", "response": {"a": 1}}}]},
    ],
    "tools": [
        {"functionDeclarations": [{"name": "f", "parameters": _GOOGLES_SCHEMA}]},
        {"googleSearch": {}},
    ],
    "toolConfig": {"functionCallingConfig": {"mode": "AUTO"}},
    "generationConfig": {
        "topK": 40.0,
        "stopSequences": ["END"],
        "thinkingConfig": {"thinkingBudget": -1},
        "responseMimeType": "application/json",
        "responseSchema": _GOOGLES_SCHEMA,
    },
}
#: By the client's protocol. CAPSULE stands for a signature that a gateway wrote.
REQUESTS = {"chat": _CHAT, "responses": _RESPONSES, "anthropic": _ANTHROPIC, "gemini": _GEMINI}

_PAGE = {"url": "https://a.test", "title": "A"}
_CITED = {**_PAGE, "start_index": 0, "end_index": 2}
_GROUNDING = {
    "webSearchQueries": ["q"],
    "groundingChunks": [{"web": {"uri": "https://a.test", "title": "A"}}],
    "groundingSupports": [{"segment": {"text": "So"}, "groundingChunkIndices": [0]}],
}
_ANSWER = {"type": "output_text", "text": "So.", "annotations": [_CITED]}
_ITEMS = [
    {"type": "web_search_call", "id": "w", "action": {"type": "search", "sources": [_PAGE]}},
    {"type": "message", "id": "m", "role": "assistant", "content": [_ANSWER]},
]
_BLOCKS = [
    {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {"query": "q"}},
    {"type": "web_search_tool_result", "tool_use_id": "s", "content": [_PAGE]},
    {"type": "text", "text": "So.", "citations": [_PAGE]},
]
_DELTA = {"content": "So.", "annotations": [{"url_citation": _CITED}]}
_CANDIDATE = {"content": {"parts": [{"text": "So."}]}, "finishReason": "STOP"}
#: The events of a reply that cites a web search, by the upstream's protocol.
SEARCHED = {
    "chat": [{"choices": [{"index": 0, "delta": _DELTA, "finish_reason": "stop"}]}, "[DONE]"],
    "responses": [
        {"type": "response.completed", "response": {"status": "completed", "output": _ITEMS}}
    ],
    "anthropic": [
        {"type": "message_start", "message": {"usage": {"input_tokens": 1}}},
        *(
            {"type": f"content_block_{edge}", "index": index, "content_block": block}
            for index, block in enumerate(_BLOCKS)
            for edge in ("start", "stop")
        ),
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}},
        {"type": "message_stop"},
    ],
    "gemini": [{"candidates": [{**_CANDIDATE, "groundingMetadata": _GROUNDING}]}],
}

GATEWAY_FILE = r"""
default = ["local", "anthropic:claude-sonnet-4-6"]
cache = "auto"
rest = 30
disable = ["retry"]
store = true
reasoning_field = "reasoning"
timeouts = { connect = 5 }
limits = { json_depth = 64 }
server = { host = "127.0.0.1", port = 0, allowed_hosts = ["a.test"], keep_alive = 1 }
routes = { "claude-*[1m]" = "local", b = ["cloud", "openai:gpt-5"] }
stages = ["tailrace:LoopGuard", { use = "tailrace:Redact", args = ["\\d{4}"], mask = "#" }]
profile = [{ model = "qwen3", context_tokens = 32768, think_tags = [["<a>", "</a>"]] }]

[models.local]
model = "qwen3:8b"
base_url = "http://127.0.0.1:1/v1"
protocol = "chat"
headers = { X-Team = "blue" }

[models.cloud]
model = "bedrock:m"
location = "us-east-1"
"""

"""One model-written request in each protocol, with every parameter that the protocol has."""

import json

SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
MARK = {"cache_control": {"type": "ephemeral"}}
POINT = {"cachePoint": {"type": "default"}}
_ARGUMENTS = '{"city": "Oslo"}'


def _functions(schema_key, **more):
    return [
        {"name": name, "description": f"Gives the {name}.", schema_key: SCHEMA, **more}
        for name in ("weather", "time")
    ]


BODIES = {
    "chat": {
        "model": "m",
        "messages": [
            {"role": "system", "content": "Secret rules."},
            {"role": "user", "content": [{"type": "text", "text": "Secret ask.", **MARK}]},
            {
                "role": "assistant",
                "content": None,
                "tool_calls": [
                    {
                        "id": "call_1",
                        "type": "function",
                        "function": {"name": "weather", "arguments": _ARGUMENTS},
                    }
                ],
            },
            {"role": "tool", "tool_call_id": "call_1", "content": "Secret rain."},
        ],
        "tools": [{"type": "function", "function": f, **MARK} for f in _functions("parameters")],
        "tool_choice": {"type": "function", "function": {"name": "weather"}},
        "parallel_tool_calls": False,
        "max_completion_tokens": 64_000,
        "temperature": 0.5,
        "top_p": 0.9,
        "top_k": 7,
        "seed": 3,
        "presence_penalty": 0.1,
        "frequency_penalty": 0.2,
        "stop": "END",
        "n": 1,
        "user": "u1",
        "reasoning_effort": "low",
        "response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": SCHEMA}},
        "stream": True,
        "vendor": {"kept": [1, None]},
    },
    "responses": {
        "model": "m",
        "instructions": "Secret rules.",
        "input": [
            {"role": "user", "content": [{"type": "input_text", "text": "Secret ask.", **MARK}]},
            {
                "type": "function_call",
                "call_id": "call_1",
                "name": "weather",
                "arguments": _ARGUMENTS,
            },
            {"type": "function_call_output", "call_id": "call_1", "output": "Secret rain."},
        ],
        "tools": [{"type": "web_search"}, *_functions("parameters", type="function", **MARK)],
        "tool_choice": {"type": "function", "name": "weather"},
        "parallel_tool_calls": False,
        "max_output_tokens": 64_000,
        "temperature": 0.5,
        "top_p": 0.9,
        "user": "u1",
        "reasoning": {"effort": "low", "summary": "detailed"},
        "text": {
            "verbosity": "low",
            "format": {"type": "json_schema", "name": "a", "schema": SCHEMA},
        },
        "stream": True,
        "vendor": {"kept": [1, None]},
    },
    "anthropic": {
        "model": "m",
        "system": [{"type": "text", "text": "Secret rules."}],
        "messages": [
            {"role": "user", "content": [{"type": "text", "text": "Secret ask.", **MARK}]},
            {
                "role": "assistant",
                "content": [
                    {
                        "type": "tool_use",
                        "id": "call_1",
                        "name": "weather",
                        "input": {"city": "Oslo"},
                    }
                ],
            },
            {
                "role": "user",
                "content": [
                    {"type": "tool_result", "tool_use_id": "call_1", "content": "Secret rain."}
                ],
            },
        ],
        "tools": [{"type": "web_search_1", "name": "search"}, *_functions("input_schema", **MARK)],
        "tool_choice": {"type": "tool", "name": "weather", "disable_parallel_tool_use": True},
        "max_tokens": 64_000,
        "temperature": 0.5,
        "top_p": 0.9,
        "top_k": 7,
        "stop_sequences": ["END"],
        "metadata": {"user_id": "u1"},
        "thinking": {"type": "enabled", "budget_tokens": 2048},
        "output_config": {"format": {"type": "json_schema", "schema": SCHEMA}},
        "stream": True,
        "vendor": {"kept": [1, None]},
    },
    "gemini": {
        "system_instruction": {"role": "user", "parts": [{"text": "Secret rules."}]},
        "contents": [
            {"role": "user", "parts": [{"text": "Secret ask.", **MARK}]},
            {
                "role": "model",
                "parts": [{"functionCall": {"name": "weather", "args": {"city": "Oslo"}}}],
            },
            {
                "role": "user",
                "parts": [
                    {
                        "functionResponse": {
                            "name": "weather",
                            "response": {"output": "Secret rain."},
                        }
                    }
                ],
            },
        ],
        "tools": [{"functionDeclarations": _functions("parameters", **MARK)}, {"googleSearch": {}}],
        "toolConfig": {
            "functionCallingConfig": {"mode": "ANY", "allowedFunctionNames": ["weather"]}
        },
        "generation_config": {
            "max_output_tokens": 64_000,
            "temperature": 0.5,
            "topP": 0.9,
            "top_k": 7,
            "seed": 3,
            "presencePenalty": 0.1,
            "frequencyPenalty": 0.2,
            "stopSequences": ["END"],
            "candidateCount": 1,
            "thinkingConfig": {"thinkingLevel": "LOW"},
            "responseMimeType": "application/json",
            "responseJsonSchema": SCHEMA,
        },
        "vendor": {"kept": [1, None]},
    },
    "bedrock": {
        "system": [{"text": "Secret rules."}],
        "messages": [
            {"role": "user", "content": [{"text": "Secret ask."}, POINT]},
            {
                "role": "assistant",
                "content": [
                    {
                        "toolUse": {
                            "toolUseId": "call_1",
                            "name": "weather",
                            "input": {"city": "Oslo"},
                        }
                    }
                ],
            },
            {
                "role": "user",
                "content": [
                    {"toolResult": {"toolUseId": "call_1", "content": [{"text": "Secret rain."}]}}
                ],
            },
        ],
        "toolConfig": {
            "tools": [
                {"systemTool": {"name": "search"}},
                *(
                    {"toolSpec": f | {"inputSchema": {"json": SCHEMA}}}
                    for f in _functions("inputSchema")
                ),
                POINT,
            ],
            "toolChoice": {"tool": {"name": "weather"}},
        },
        "inferenceConfig": {
            "maxTokens": 64_000,
            "temperature": 0.5,
            "topP": 0.9,
            "stopSequences": ["END"],
        },
        "additionalModelRequestFields": {
            "top_k": 7,
            "thinking": {"type": "enabled", "budget_tokens": 2048},
        },
        "outputConfig": {
            "textFormat": {
                "type": "json_schema",
                "structure": {"jsonSchema": {"name": "a", "schema": json.dumps(SCHEMA)}},
            }
        },
        "vendor": {"kept": [1, None]},
    },
}
#: What each of them says, and the protocols that have no way to say it.
PARAMETERS = {
    "max_tokens": (64_000, ()),
    "temperature": (0.5, ()),
    "top_p": (0.9, ()),
    "thinking": ("low", ()),
    "top_k": (7, ("responses",)),
    "stop": (("END",), ("responses",)),
    "seed": (3, ("responses", "anthropic", "bedrock")),
    "presence_penalty": (0.1, ("responses", "anthropic", "bedrock")),
    "frequency_penalty": (0.2, ("responses", "anthropic", "bedrock")),
    "choices": (1, ("responses", "anthropic", "bedrock")),
    "user": ("u1", ("gemini", "bedrock")),
    "parallel_tool_calls": (False, ("gemini", "bedrock")),
}

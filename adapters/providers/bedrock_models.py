"""The catalogue's rules for the families of models that Bedrock serves through Converse.

An id that shows no family gets only what the protocol itself requires. Claude's rules are those
that it has at home.
"""

from typing import Any

from tailrace.adapters.providers.rules import Rule

_LOW_TO_HIGH = ("low", "medium", "high")
#: What the protocol itself refuses.
_FIELDS = (
    {"path": "inferenceConfig.temperature", "maximum": 1},
    {"path": "toolConfig.tools[].toolSpec.description", "value": '""'},
    {"path": "toolConfig.toolChoice", "value": '{"auto":{}}', "without": "toolConfig.tools"},
    {"path": "toolConfig", "value": '{"tools":[]}'},
)
_EFFORT = "additionalModelRequestFields.reasoningConfig.maxReasoningEffort"
#: Nova's high effort takes no token limit and no sampling. A limit bounds the bill, so it stays.
_HIGH_EFFORT = (
    {
        "path": _EFFORT,
        "value": '"high"',
        "becomes": '"medium"',
        "beside": "inferenceConfig.maxTokens",
    },
    *(
        {"path": path, "beside": _EFFORT, "beside_value": '"high"'}
        for path in (
            "inferenceConfig.temperature",
            "inferenceConfig.topP",
            "additionalModelRequestFields.inferenceConfig.topK",
        )
    ),
)
_NO_STOP = {"path": "inferenceConfig.stopSequences"}
_NO_STATUS = {"path": "messages[].content[].toolResult.status"}
_MAKERS = (
    r"(^|[./])(amazon|ai21|cohere|deepseek|google|meta|minimax|mistral|moonshot(ai)?|nvidia|openai"
    r"|qwen|writer|xai|zai)\.[a-z]"
)
_MISTRAL_3 = r"mistral\.(ministral|magistral|devstral|voxtral|mistral-large-3)"


def _family(model: str, **settings: Any) -> Rule:
    return Rule(settings, model=model, protocol="bedrock")


CONVERSE = _family(
    "",
    thinking_style="none",
    schema_dialect="closed",
    refused_formats=("json",),
    developer_role=False,
    system_messages="as_given",
    joins_turns=True,
    empty_content=False,
    blank_text="none",
    call_id_pattern="[A-Za-z0-9_.:-]{1,64}",
    tool_name_patterns=("[A-Za-z0-9_-]{1,64}",),
    calls_need_tools=True,
    forbids_calls=False,
    field_rules=_FIELDS,
    cache_field="cachePoint",
)

FAMILY_RULES = [
    _family(":prompt/", calls_need_tools=False),
    _family(
        "claude-",
        call_id_pattern="[A-Za-z0-9_-]{1,64}",
        media_in_results=True,
        files_after_results=False,
        forbids_calls=True,
        space_after_prefill=False,
        top_k_field="top_k",
        cache_places=("tools", "system", "messages", "calls"),
    ),
    _family(r"claude-(v[12]|instant|3-(haiku|sonnet|opus|5-sonnet-20240620))", cache_places=()),
    _family(r"claude-(3-|(opus|sonnet)-4-(1-)?20)", long_cache=False, strict_tools=False),
    _family(r"amazon\.ergo", cache_places=("system",), long_cache=False),
    Rule(
        {"thinking_style": "none", "sampling": "always", "prefill": True}, model=r"\.claude-v[12]"
    ),
    _family(r"claude-(mythos|[a-z]+-(4-8|[5-9]))", system_messages="as_given"),
    _family(_MAKERS, stored_reasoning="unsigned", user_turn="first"),
    _family(rf"qwen\.|{_MISTRAL_3}", user_turn="optional"),
    _family(
        r"deepseek\.|nova-(lite|pro)|meta\.llama|gemma|mistral-large|openai\.gpt-[56]|qwen3-coder"
        r"|writer\.",
        stored_reasoning="none",
    ),
    _family(
        r"amazon\.(titan|nova)|meta\.llama|cohere\.|ai21\.|writer\.",
        structured="prompt",
        strict_tools=False,
    ),
    _family(
        r"amazon\.nova",
        structured="tool",
        media_in_results=True,
        top_k_field="inferenceConfig.topK",
        cache_places=("system", "messages"),
        long_cache=False,
    ),
    _family(
        r"amazon\.nova-2", thinking_style="config_object", field_rules=(*_FIELDS, *_HIGH_EFFORT)
    ),
    _family(r"mistral\.", call_id_pattern="[A-Za-z0-9]{9}", top_k_field="top_k"),
    _family(r"meta\.llama|pixtral", user_after_result=False),
    _family(r"writer\.", field_rules=(*_FIELDS, _NO_STATUS)),
    _family(rf"qwen\.|gemma|deepseek\.v3\.2|{_MISTRAL_3}", field_rules=(*_FIELDS, _NO_STOP)),
    _family(
        r"openai\.gpt-oss",
        thinking_style="effort",
        thinking_levels=_LOW_TO_HIGH,
        thinks_by_default=True,
    ),
    _family(
        r"openai\.gpt-(5\.[6-9]|[6-9])|xai\.grok",
        thinking_style="effort_object",
        thinking_levels=(*_LOW_TO_HIGH, "xhigh"),
        thinks_by_default=True,
    ),
    _family(
        r"openai\.gpt-(5\.[6-9]|6-(sol|luna)|6\.1-terra)",
        thinking_levels=("off", *_LOW_TO_HIGH, "xhigh"),
    ),
    _family(r"qwen\.qwen3(?!-coder)", thinking_style="config"),
    _family(
        r"deepseek\.v3\.2|zai\.glm-(4\.7|5)",
        thinking_style="effort",
        thinking_levels=("off", "high"),
    ),
    _family(r"zai\.glm-5\.[3-9]", thinking_levels=(*_LOW_TO_HIGH, "max"), thinks_by_default=True),
]

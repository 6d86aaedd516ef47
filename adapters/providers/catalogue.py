"""What is known of each endpoint and model. Later rules win over earlier ones.

A model's rules hold on any host, since proxies pass its needs on. A host's rules follow them,
and correct what that host handles itself. A setting that edits a caller's history is here only
for a target that is known to refuse that history. Elsewhere the provider's refusal turns it on.
"""

from typing import Any

from tailrace.adapters.providers.bedrock_models import CONVERSE, FAMILY_RULES
from tailrace.adapters.providers.open_models import REPLY_RULES
from tailrace.adapters.providers.rules import Rule

_LOW_TO_HIGH = ("low", "medium", "high")
_LOW_TO_XHIGH = (*_LOW_TO_HIGH, "xhigh")
_ALL = ("off", "minimal", *_LOW_TO_HIGH, "xhigh", "max")

OPENAI_MODELS = r"(^|[/.])(gpt-\d|chatgpt|o\d(-|$)|codex-|computer-use)"
_OPENAI = r"(.*\.)?api\.openai\.com"
AZURE = r".*\.(openai\.azure|cognitiveservices\.azure|services\.ai\.azure)\.com"
#: Stands for Azure where that is reached through a gateway.
ANY_AZURE_HOST = "resource.services.ai.azure.com"
VERTEX = r"([\w-]+-)?aiplatform(\.\w+\.rep)?\.googleapis\.com"
GOOGLE = rf"generativelanguage\.googleapis\.com|{VERTEX}"
_OPENAI_FORMS = "chat|responses"
_MISTRAL_MODELS = (
    r"^(?!mi[sx]tral-[\dx]+b-(?!instruct|v\d|\d))"  # Others' fine-tunes have other templates.
    r"(mistralai/|(open-)?(mistral|mixtral|ministral|magistral|devstral|codestral|pixtral)-)"
)
_OLD_GEMINI = r"gemini-[12](\D|$)"


def _rule(protocol: str = "", host: str = "", model: str = "", **settings: Any) -> Rule:
    return Rule(settings, host=host, model=model, protocol=protocol)


def _claude(model: str, **settings: Any) -> Rule:
    return _rule("anthropic|bedrock", model=rf"claude-{model}", **settings)


def _gemini(model: str, **settings: Any) -> Rule:
    return _rule(model=rf"gemini-{model}", **settings)


def _gpt(model: str, **settings: Any) -> Rule:
    return _rule(_OPENAI_FORMS, model=rf"(^|[/.]){model}", **settings)


_PROTOCOLS = [
    _rule(
        "responses",
        thinking_style="effort",
        thinking_levels=_LOW_TO_HIGH,
        adjacent_results=False,
        repeated_results=True,
        broken_arguments=True,
        joins_turns=True,
        media_in_results=True,
    ),
    _rule(
        "anthropic",
        thinking_style="budget",
        thinking_levels=_ALL,
        thinking_off="disabled",
        default_max_tokens=8192,
        schema_dialect="closed",
        developer_role=False,
        system_messages="as_given",
        joins_turns=True,
        empty_content=False,
        blank_text="none",
        media_in_results=True,
    ),
    _rule(
        "gemini",
        thinking_style="level",
        thinking_levels=_LOW_TO_HIGH,
        off_becomes="low",
        schema_dialect="subset",
        system_messages="leading",
        user_turn="before_calls",
        joins_turns=True,
        developer_role=False,
        null_content=False,
        blank_text="as_given",
        call_ids="optional",
    ),
]

# A deployment's name need not be its model's. These hold until a reply tells, or the name does.
_DEPLOYMENTS = [
    _rule(host=AZURE, model="^(?!.*model-router)", learns_model=True),
    _rule(
        _OPENAI_FORMS,
        AZURE,
        f"^(?!.*({OPENAI_MODELS}|gpt-oss))",
        thinking_style="effort",
        thinking_levels=_LOW_TO_HIGH,
        off_becomes="default",
        max_tokens_field="max_completion_tokens",
    ),
    _rule(
        "chat", AZURE, rf"{_MISTRAL_MODELS}|llama|deepseek|phi-\d", max_tokens_field="max_tokens"
    ),
    _rule("anthropic", AZURE, signer="claude"),
    _rule(
        "anthropic",
        AZURE,
        "^(?!.*claude-)",
        thinking_style="adaptive",
        thinking_levels=("off", *_LOW_TO_HIGH),
        thinking_off="",
    ),
]

_CLAUDE_IDS = "[A-Za-z0-9_-]+"
_ADAPTIVE = (*_LOW_TO_HIGH, "xhigh", "max")
_VERSION_END = r"(?![-.]?\d{1,2}(\D|$))"  # No minor version follows; a date may.
_ANTHROPIC = [
    _rule(
        "anthropic",
        rf"api\.anthropic\.com|{AZURE}",
        unsigned_thinking=False,
        trailing_thinking=False,
        call_id_pattern=_CLAUDE_IDS,
    ),
    # A Claude that is not listed below is taken to be like the newest.
    _claude(
        "",
        signer="claude",
        unsigned_thinking=False,
        trailing_thinking=False,
        needs_reasoning=True,
        prefill=False,
        thinking_style="adaptive",
        thinking_levels=_ADAPTIVE,
        thinking_off="",
        thinking_summary=True,
        sampling="never",
        forced_tools="never",
        default_max_tokens=32_000,
        system_messages="anywhere",
        call_id_pattern=_CLAUDE_IDS,
    ),
    _claude(rf"(fable|mythos)-5{_VERSION_END}", forced_tools="always"),
    _claude("mythos-preview", thinking_levels=(*_LOW_TO_HIGH, "max")),
    _claude(r"sonnet-5[-.]5", thinking_levels=("off", *_ADAPTIVE), thinking_off="between_tools"),
    _claude(
        rf"((opus|sonnet)-5{_VERSION_END}|haiku-5[-.]5)",
        thinking_levels=("off", *_ADAPTIVE),
        thinking_off="disabled",
        forced_tools="always",
    ),
    _claude(r"opus-4[-.][78]", thinking_levels=("off", *_ADAPTIVE), forced_tools="always"),
    _claude(r"([234]|instant|[a-z]+-4(?![-.]8(\D|$)))", system_messages="leading"),
    # Sonnet 5 takes a system message among the others, and ignores it.
    _claude(rf"(sonnet-5{_VERSION_END}|mythos-preview)", system_messages="as_given"),
    _claude(
        r"(opus|sonnet)-4[-.]6",
        thinking_levels=("off", *_LOW_TO_HIGH, "max"),
        thinking_summary=False,
        sampling="without_thinking",
        temperature_with_top_p=False,
        forced_tools="always",
    ),
    _claude(
        rf"([23]|instant|4-[a-z]|[a-z]+-4([-.][0-5](\D|$)|{_VERSION_END}))",
        thinking_style="budget",
        thinking_levels=_ALL,
        sampling="without_thinking",
        forced_tools="without_thinking",
        prefill=True,
        max_output_tokens=64_000,
        structured="tool",
    ),
    _claude(r"[a-z]+-4[-.]5", temperature_with_top_p=False, structured="schema"),
    _claude(
        rf"(4-opus|opus-4([-.][01](\D|$)|{_VERSION_END}))",
        max_output_tokens=32_000,
        max_thinking_budget=24_000,
    ),
    _claude(r"opus-4[-.]1(\D|$)", temperature_with_top_p=False),
    _claude(r"(2|instant|3(?![-.]7))", thinking_style="none", default_max_tokens=4096),
    _claude(r"3[-.]5", default_max_tokens=8192),
]

_UNSIGNED = "skip_thought_signature_validator"
_GEMINI = [
    _rule("gemini", retry_empty_replies=True),
    _gemini("", retry_empty_replies=True),
    _gemini("", needs_reasoning=True, thinking_levels=_LOW_TO_HIGH, off_becomes="low"),
    _rule("gemini", model="gemini-", call_signature_placeholder=_UNSIGNED),
    # Routers carry signatures in fields of their own, and supply the placeholder themselves.
    _rule("chat", GOOGLE, "gemini-", call_signature_placeholder=_UNSIGNED),
    _rule("chat", model="gemini-", thinking_style="effort"),
    _gemini(r"3((\.[056])?-flash|\.1-flash-lite)", thinking_levels=("minimal", *_LOW_TO_HIGH)),
    _gemini(r"3(\.0)?-pro", thinking_levels=("low", "high")),
    _rule("gemini", model=r"gemini-4-(hydrogen|neon)", thinking_levels=(*_LOW_TO_HIGH, "xhigh")),
    _rule(
        "gemini",
        model=r"gemma-4|gemini-(3\.1-flash.*-image|nano-banana-3)",
        thinking_levels=("minimal", "high"),
        off_becomes="minimal",
    ),
    _rule(model=_OLD_GEMINI, call_signature_placeholder="", needs_reasoning=False),
    _rule("gemini", model=r"gemini-2\.5", thinking_style="budget", thinking_levels=_ALL[1:]),
    _rule("gemini", model=r"gemini-2\.5-flash", thinking_levels=_ALL, max_thinking_budget=24_576),
    _rule(model=r"gemini-(1|2\.0)|gemini-2\.5-.*-(image|tts)|gemma-[23]", thinking_style="none"),
    _rule("gemini", VERTEX, split_results=False, text_after_results=False),
    _rule("gemini", VERTEX, rf"{_OLD_GEMINI}|gemini-3(\.[0-5])?-", text_after_results=True),
    # Vertex refuses both a budget of 0 and the minimal level.
    _rule("", VERTEX, r"gemini-3(\.0)?-flash", thinking_levels=_LOW_TO_HIGH),
    _rule("gemini", VERTEX, r"gemini-2\.5", thinking_levels=_ALL[2:]),
    _rule("chat", GOOGLE, r"gemini-", schema_dialect="subset"),
]

_OPENAI_HOSTED: dict[str, Any] = {
    "thinking_style": "effort",
    "thinking_levels": _LOW_TO_HIGH,
    "max_tokens_field": "max_completion_tokens",
    "schema_dialect": "strict",
}
_OPENAI_HISTORY: dict[str, Any] = {
    "call_id_pattern": ".{1,64}",
    "checks_item_ids": True,
    "developer_role": True,
    "empty_calls": False,
    "foreign_parts": False,
    "broken_arguments": True,
}
_REASONS: dict[str, Any] = {"sampling": "without_thinking", "thinks_by_default": True}
_GPT_6_WITH_OFF = r"gpt-(6-(sol|luna)|6\.1-terra)(?!.*-pro)"
_OPENAI_RULES = [
    _rule(_OPENAI_FORMS, _OPENAI, **_OPENAI_HOSTED),
    _rule(_OPENAI_FORMS, model=OPENAI_MODELS, **_OPENAI_HOSTED),
    _rule(_OPENAI_FORMS, _OPENAI, **_OPENAI_HISTORY),
    _rule("chat", _OPENAI, null_content=False),
    _rule("chat", AZURE, developer_role=True),
    _rule("chat", AZURE, OPENAI_MODELS, null_content=False, **_OPENAI_HISTORY),
    _rule("responses", AZURE, **_OPENAI_HISTORY),
    _rule(_OPENAI_FORMS, model=OPENAI_MODELS, call_id_pattern=".{1,64}", checks_item_ids=True),
    _rule("responses", model=OPENAI_MODELS, min_output_tokens=16),
    _gpt(r"o\d(-|$)", **_REASONS),
    _gpt(r"gpt-([5-9]|\d\d(?!-turbo))", **_REASONS),
    _gpt(r"gpt-5(-|$)", thinking_levels=("minimal", *_LOW_TO_HIGH)),
    _gpt(r"gpt-5\.\d", thinking_levels=("off", *_LOW_TO_HIGH)),
    _gpt(r"gpt-5\.[2-9]", thinking_levels=("off", *_LOW_TO_XHIGH)),
    _gpt(r"gpt-5\.[1-4](?!.*-(codex|pro|chat))", thinks_by_default=False),
    _gpt(r"gpt-5(\.1)?-codex", thinking_levels=_LOW_TO_HIGH),
    _gpt(r"gpt-5\.[2-9]-codex", thinking_levels=_LOW_TO_XHIGH),
    _gpt(r"gpt-5-pro", thinking_levels=("high",)),
    _gpt(r"gpt-5\.\d-pro", thinking_levels=("medium", "high", "xhigh")),
    _gpt(r"(gpt-5\.\d-chat|chat-latest|o\d.*-deep-research)", thinking_levels=("medium",)),
    # Only Responses takes max.
    _gpt("gpt-6", thinking_levels=_LOW_TO_XHIGH),
    _gpt(_GPT_6_WITH_OFF, thinking_levels=("off", *_LOW_TO_XHIGH)),
    _rule(
        "responses",
        model=r"gpt-5\.6(?!.*-(codex|pro|chat))",
        thinking_levels=("off", *_LOW_TO_XHIGH, "max"),
    ),
    _rule("responses", model="gpt-6", thinking_levels=(*_LOW_TO_XHIGH, "max")),
    _rule("responses", model=_GPT_6_WITH_OFF, thinking_levels=("off", *_LOW_TO_XHIGH, "max")),
    _rule("chat", model=r"^gpt-(5\.[46-9]|[6-9])", thinks_with_tools=False),
    _rule("chat", _OPENAI, r"^gpt-6(-astra|\.1-sol|\.[23](-|$))", takes_tools=False),
    _gpt(
        r"(gpt-[34]|chatgpt|gpt-5-chat|gpt-audio)", thinking_style="none", thinks_by_default=False
    ),
    _gpt(r"(gpt-5-search|o1-(mini|preview))", thinking_style="none"),
    _gpt(r"(gpt-3|gpt-4(-|$))", structured="tool"),
    _gpt(r"o1-(mini|preview)", structured="prompt"),
    _rule(_OPENAI_FORMS, model=r"^o1-(mini|preview)", system_messages="none"),
    _rule("chat", model="gpt-oss", thinking_style="effort", thinking_levels=_LOW_TO_HIGH),
]

_DEEPSEEK: dict[str, Any] = {
    "thinking_levels": ("off", *_LOW_TO_HIGH, "max"),
    "forced_tools": "without_thinking",
}
_DEEPSEEK_CHAT: dict[str, Any] = {
    "thinking_style": "switch",
    "structured": "json",
    "reasoning_filler": "",
    "developer_role": False,
    "null_content": False,
    "empty_calls": False,
    "foreign_parts": False,
    "broken_arguments": True,
}
_KIMI: dict[str, Any] = {
    "thinking_style": "switch",
    "thinking_levels": ("off", "high"),
    "reasoning_filler": " ",
    "developer_role": False,
    "empty_content": False,
    "forced_tools": "without_thinking",
    "forced_choice": "named",
}
_MISTRAL: dict[str, Any] = {
    "call_id_pattern": "[A-Za-z0-9]{9}",
    "user_after_result": False,
    "system_messages": "after_user",
    "prefill": False,
    "developer_role": False,
    "empty_content": False,
    "object_arguments": True,
    "thinking_style": "none",
}
_OPEN_MODELS = [
    _rule("chat", model=r"^deepseek-(chat|reasoner|flash|v4)", reasoning_filler=""),
    _rule(model=r"deepseek-(reasoner|flash|v4)", thinks_by_default=True, needs_reasoning=True),
    _rule(
        "chat", model=r"^kimi-k", reasoning_filler=" ", empty_content=False, developer_role=False
    ),
    _rule(
        model=r"kimi-k(2(\.[5-9]|-thinking)|[3-9])", thinks_by_default=True, needs_reasoning=True
    ),
    # MiniMax's template drops a developer message unread.
    _rule(model=r"minimax-m\d", needs_reasoning=True, developer_role=False),
    _rule(
        "chat",
        model=r"^qwen/|qwen-?3(\.[5-9]|-next|-coder)",
        developer_role=False,
        empty_calls=False,
    ),
    _rule(
        "chat", model=r"qwen-?3\.[5-9]-\d+(\.\d+)?b", system_messages="single", user_turn="required"
    ),
    _rule("chat", model=_MISTRAL_MODELS, **_MISTRAL),
    # Servers of the open weights differ on a prefill. Only the API has the names with "latest".
    _rule("chat", model=rf"^(?!.*-latest){_MISTRAL_MODELS}", prefill=True),
    _rule("chat", model=r"gemma-?[23]", alternating_roles=True, system_messages="single"),
]

_REASONING_FIELDS = ("reasoning_content", "reasoning", "reasoning_details")
_XAI = r"api\.x\.ai"
_MOONSHOT = r"api\.moonshot\.(ai|cn)"
_ZAI = r"api\.z\.ai|open\.bigmodel\.cn"
# OpenRouter refuses to turn their reasoning off.
_MUST_REASON = (
    r"gemini-(2\.5-pro|[3-9]|.*latest)|gpt-(oss|5(-|$)|[6-9]|.*-(codex|pro|latest))|/o\d"
    r"|claude-(fable|mythos|(opus|sonnet)-(5[-.][5-9]|latest))|-thinking|deepseek-r1|minimax-m"
    r"|kimi-k(2\.7|[3-9])|glm-(5\.[3-9]|.*latest)|grok-(4|build|latest)|qwen3\.8-(max|2)"
    r"|sonar-(deep|reasoning|pro-search)|/muse-|/step-[3-9]"
)
_DEEPSEEK_API = r"api\.deepseek\.com"
_MISTRAL_API = r"(api|codestral)\.mistral\.ai"
_OLLAMA = r"ollama\.com|.*:11434"
# These build a model's prompt themselves, so the rules of its maker's API do not carry over.
_OWN_PROMPTS = (
    rf"{_OLLAMA}|openrouter\.ai|api\.(groq\.com|cerebras\.ai)|router\.huggingface\.co"
    r"|.*\.snowflakecomputing\.com"
)
_ANY_HISTORY: dict[str, Any] = {
    "call_id_pattern": ".+",
    "user_after_result": True,
    "alternating_roles": False,
    "prefill": True,
    "developer_role": None,
    "empty_content": True,
    "empty_calls": True,
    "reasoning_filler": None,
}
# These answer to Claude's names with models of their own.
_CLAUDE_ALIASES = rf"{_DEEPSEEK_API}|{_MOONSHOT}|{_ZAI}|{_OLLAMA}|api\.(kimi\.com|minimax\.io)"
_OWN_TOOLS = r"^(groq/)?compound(-|$)|(^|/)sonar(-|$)|-search-(preview|api)|deep-research|:online$"
_HOSTS = [
    _rule(model=_OWN_TOOLS, runs_tools=True),
    _rule("anthropic", model="^claude-", web_search=True),  # Bedrock's names start otherwise.
    _rule("responses", model=r"^(gpt-(4o|4\.1|[5-9])|o[34])(?!.*-nano)", web_search=True),
    _rule("gemini", model="gemini-(?!1)", web_search=True),
    _rule(
        "anthropic",
        _CLAUDE_ALIASES,
        "claude-",
        signer="",
        web_search=False,
        unsigned_thinking=True,
        trailing_thinking=True,
        prefill=True,
        system_messages="as_given",
        call_id_pattern=".+",
    ),
    _rule("chat", _OWN_PROMPTS, **_ANY_HISTORY),
    _rule("chat", _OWN_PROMPTS, rf"{_MISTRAL_MODELS}|gemma", system_messages="as_given"),
    _rule("chat", _OLLAMA, system_messages="anywhere", user_turn="optional"),
    _rule("chat", r"router\.huggingface\.co", object_arguments=True),
    _rule(_OPENAI_FORMS, _DEEPSEEK_API, **_DEEPSEEK),
    _rule("chat", _DEEPSEEK_API, **_DEEPSEEK_CHAT),
    _rule("responses", _DEEPSEEK_API, adjacent_results=True, interleaved_calls=False),
    _rule("responses", _DEEPSEEK_API, repeated_results=False),
    _rule("chat", r"api\.(moonshot\.(ai|cn)|kimi\.com)", **_KIMI),
    _rule(_OPENAI_FORMS, _DEEPSEEK_API, "reasoner", thinking_levels=(*_LOW_TO_HIGH, "max")),
    _rule("chat", _MOONSHOT, r"k2-thinking|k2\.7|moonshot-v1", thinking_style="none"),
    _rule(
        "chat",
        _MOONSHOT,
        r"kimi-k[3-9]",
        thinking_style="effort",
        thinking_levels=("low", "high", "max"),
        sampling="never",
        forced_tools="always",
        forced_choice="unnamed",
    ),
    _rule("chat", _MISTRAL_API, **_MISTRAL),
    _rule(
        "chat",
        _MISTRAL_API,
        user_after_result=True,
        thinking_parts=True,
        foreign_parts=False,
        reasoning_filler=None,
        empty_calls=True,
        refused_fields=(*_REASONING_FIELDS, "stream_options"),
    ),
    _rule(
        "chat", model=r"^(mistral|magistral|devstral)-.*-latest", refused_fields=_REASONING_FIELDS
    ),
    _rule(
        "chat",
        _MISTRAL_API,
        r"^(mistral|magistral)-(small|medium)-(latest|2[6-9]\d\d)|^mistral-medium(-3.*)?$",
        thinking_style="effort",
        thinking_levels=("off", "high"),
    ),
    _rule(
        "chat",
        _MISTRAL_API,
        r"^mistral-large-(4|latest)",
        thinking_style="effort",
        thinking_levels=_LOW_TO_HIGH,
    ),
    _rule(
        "chat",
        _MISTRAL_API,
        "glm-",
        thinking_style="effort",
        thinking_levels=("low", "high", "max"),
    ),
    _rule(
        "chat",
        _ZAI,
        thinking_style="switch",
        thinking_levels=("off", "high"),
        thinking_keeps_history=True,
        structured="json",
    ),
    _rule("chat", _ZAI, r"glm-5\.2", thinking_levels=_ALL),
    _rule("chat", _ZAI, r"glm-5\.[3-9]", thinking_levels=("low", "high", "max")),
    _rule(
        "chat",
        r"dashscope[\w-]*\.aliyuncs\.com",
        developer_role=False,
        empty_calls=False,
        thinking_style="flag",
        thinking_levels=("off", "high"),
    ),
    _rule(
        "chat",
        r"api\.groq\.com|api\.cerebras\.ai",
        refused_fields=("reasoning_content", "reasoning_details"),
    ),
    _rule(
        "chat",
        r"api\.(groq\.com|cerebras\.ai|x\.ai|perplexity\.ai)",
        "^(?!.*gpt-oss)",
        thinking_style="none",
    ),
    _rule(
        "chat",
        r"api\.(groq\.com|cerebras\.ai)",
        r"^(qwen/qwen3|zai-glm-4)",
        thinking_style="effort_off",
        thinking_levels=("off", "high"),
        thinks_by_default=True,
    ),
    _rule("chat", _XAI, r"grok-4\.[3-7](-|$)", thinking_style="effort"),
    _rule("chat", _XAI, r"grok-4\.[5-7](-|$)", thinking_levels=_LOW_TO_HIGH),
    _rule("chat", _XAI, "grok-3-mini", thinking_style="effort", thinking_levels=("low", "high")),
    _rule("chat", VERTEX, _MISTRAL_MODELS, prefill=False),
    _rule("chat", VERTEX, "^mistralai/", refused_fields=(*_REASONING_FIELDS, "stream_options")),
    _rule("chat", r"api\.perplexity\.ai", alternating_roles=True, system_messages="leading"),
    _rule("chat", r"ollama\.com", "^(?!.*gpt-oss)", thinking_style="effort"),
    _rule(
        "chat",
        r"openrouter\.ai",
        thinking_style="effort_object",
        thinking_levels=_ALL[:-1],
        thinks_with_tools=True,
        max_tokens_field="max_tokens",
        developer_role=True,
    ),
    _rule("chat", r"openrouter\.ai", _MUST_REASON, thinking_levels=_LOW_TO_XHIGH),
    _rule("chat", r"openrouter\.ai", "^(?!qwen/)", broken_arguments=True),
    _rule("chat", r"openrouter\.ai", "claude-", call_id_pattern=_CLAUDE_IDS),
    _rule("responses", r"openrouter\.ai", developer_role=True, checks_item_ids=False),
]

_EVERYWHERE = ("tools", "system", "messages", "calls")
_CACHES = [
    _rule("anthropic", cache_places=_EVERYWHERE),
    _rule("chat", r"openrouter\.ai", "claude-", cache_places=_EVERYWHERE),
    _rule(
        _OPENAI_FORMS,
        _OPENAI,
        r"^gpt-(5\.[6-9]|[6-9])",
        cache_places=("system", "messages", "calls"),
        cache_field="prompt_cache_breakpoint",
        long_cache=False,
        caches_unmarked=True,
    ),
]

# A translated request was written for another model. Other limits are learned from a refusal.
_OUTPUT_LIMITS = [
    _claude(r"(2|instant|3(?![-.]7))", max_output_tokens=4096),
    _claude(r"3[-.]5", max_output_tokens=8192),
    _gemini(r"(2\.5|3)", max_output_tokens=65_536),
    _gemini(r"(1|2\.0)", max_output_tokens=8192),
    _gpt(r"o\d(-|$)", max_output_tokens=100_000),
    _gpt(r"gpt-4\.1", max_output_tokens=32_768),
    _gpt(r"(gpt-4o|gpt-5(\.\d)?-chat)", max_output_tokens=16_384),
]

CATALOGUE: list[Rule] = [
    *_PROTOCOLS,
    CONVERSE,
    *_DEPLOYMENTS,
    *_ANTHROPIC,
    *_GEMINI,
    *_OPENAI_RULES,
    *_OPEN_MODELS,
    *_CACHES,
    *_OUTPUT_LIMITS,
    *_HOSTS,
    *FAMILY_RULES,
    *REPLY_RULES,
]

"""The catalogue's rules for how replies are written, where only a name or a host can tell.

A marker that can only be a special token needs no rule: the reply stages know it for every model.
"""

from typing import Any

from tailrace.adapters.providers.rules import Rule
from tailrace.pipeline.formats import CallFormat

_THINK = ("<think>", "</think>")
_MISTRAL = r"mistral|mixtral|ministral|magistral|devstral|codestral|pixtral"
_OPEN_FAMILIES = (
    r"(?<![a-z])(gpt[-_ ]?oss|deepseek|qwen|qwq|(code|tiny)?llama|kimi|glm|minimax|phi[-_ ]?\d"
    rf"|gemma|{_MISTRAL}|cohere|command[-_ ]?[ar]\b|granite|nemotron|hermes|olmo|ernie|hunyuan"
    r"|marco|skywork|huatuo)"
)
_CLOSED_FAMILIES = (
    r"(?<![a-z])(claude|gemini|chatgpt|gpt[-_ ]?[3-9](?!all)|computer-use"
    r"|(sonnet|opus|haiku|codex)(?![a-z])|(?<!\d)o[1-9](?![a-z\d]))"
)
#: A fine-tune names its base before the model that it learnt from, or says that it is distilled.
_OPEN_MODELS = (
    rf"(^|/)((?!{_CLOSED_FAMILIES})[^/])*{_OPEN_FAMILIES}[^/]*$|^(?=.*distill).*{_OPEN_FAMILIES}"
)

_FUNCTOOLS = CallFormat(name="Phi-4-mini, FireFunction 2", grammar="json", call="functools{calls}")
_COMMAND_R = CallFormat(
    name="Command R, R+",
    grammar="json",
    call="Action:\n```json\n{calls}\n```",
    name_keys=("tool_name",),
)
_FUNCTIONARY = (
    CallFormat(name="Functionary 3.2", grammar="named", call=">>>{name}\n{arguments}"),
    CallFormat(
        name="Functionary 3.2, first call",
        grammar="named",
        call="{name}\n{arguments}",
        opens_answer=True,
    ),
)
_INKLING = CallFormat(
    name="Inkling, first call",
    grammar="json",
    call="{id}<|content_invoke_tool_json|>{calls}<|end_message|>",
    arguments_keys=("args",),
    opens_answer=True,
)
_MIMO = CallFormat(
    name="MiMo V2",
    grammar="tags",
    call="<function={name}>{arguments}</function>",
    argument="<parameter={key}>{value}</parameter>",
    before=("<tool_call>",),
    after=("</tool_call>",),
)


def _family(model: str, **settings: Any) -> Rule:
    """Make a rule in which a dash or a dot also matches the other ways to write it in a name."""
    return Rule(settings, model=model.replace("-", "[-_ :]?").replace(r"\.", "[._p-]?"))


def _thinks_in(model: str, opener: str, closer: str, **settings: Any) -> Rule:
    """Make a rule with the family's own pair first, as the one that its prompt would open."""
    return _family(model, think_tags=((opener, closer), _THINK), **settings)


def _hosted(host: str = "", model: str = "", is_open: bool = False) -> Rule:
    return Rule({"recover_calls": is_open, "special_tokens": is_open}, host=host, model=model)


_GPT_OSS = (_THINK, ("analysis<|message|>", "<|end|>"))
_FAMILIES = [
    _family(r"llama-v?[34]|qwen-2\.5-coder|xlam|toolace|gemma-3|phi-4-mini", bare_json_calls=True),
    _family(r"phi-4-mini|firefunction", call_formats=(_FUNCTOOLS,)),
    _family(r"command-r(?!7b)", call_formats=(_COMMAND_R,)),
    _family(r"functionary.*3\.2(?![\db])", call_formats=_FUNCTIONARY, answer_tags=(("all\n", ""),)),
    _family("inkling", call_formats=(_INKLING,)),
    _family(r"mimo-v\d", call_formats=(_MIMO,)),
    _family(_MISTRAL, think_tags=(_THINK, ("[THINK]", "[/THINK]")), end_tokens=("</s>",)),
    _family(r"gemma-4(?!b)", think_tags=(_THINK, ("<thought>", "</thought>"))),
    _family("gpt-oss", think_tags=_GPT_OSS),
    Rule(
        {"think_tags": (*_GPT_OSS, ("<reasoning>", "</reasoning>"))},
        host=r"bedrock-runtime[.-].*",
        model="gpt-oss",
        protocol="chat",
    ),
    _family("minimax", end_tokens=("[e~[",)),
    _family("hunyuan-a13b", answer_tags=(("<answer>", "</answer>"),)),
    _family(r"ernie-4\.5.*thinking", answer_tags=(("<response>", "</response>"),)),
    _thinks_in(r"granite-3\.2(?![\db])", "Here is my thought process:", "Here is my response:"),
    _thinks_in(
        "apriel",
        "Here are my reasoning steps:",
        "[BEGIN FINAL RESPONSE]",
        end_tokens=("[END FINAL RESPONSE]",),
    ),
    _thinks_in("kimi-k3", "<|open|>think<|sep|>", "<|close|>think<|sep|>"),
    _thinks_in("k2-horizon", "<ifm|think>", "</ifm|think>"),
    _thinks_in("minimax-m3", "<mm:think>", "</mm:think>"),
    _thinks_in(r"\bhy-[34]", "<think:opensource>", "</think:opensource>"),
    _thinks_in(r"cohere|command-a", "<|START_THINKING|>", "<|END_THINKING|>"),
    _thinks_in(r"\bergo\b", "<ctrl1>", "<ctrl2>"),
]

_CLOSED_HOSTS = r"(.*\.)?api\.openai\.com|api\.anthropic\.com"
_MOSTLY_CLOSED_HOSTS = r".*\.openai\.azure\.com|generativelanguage\.googleapis\.com"

REPLY_RULES = [
    *_FAMILIES,
    # The stages still run there, since the reply may show an open model behind a deployment.
    Rule({"recover_calls": False}, host=_MOSTLY_CLOSED_HOSTS),
    _hosted(model=_CLOSED_FAMILIES),
    _hosted(model=_OPEN_MODELS, is_open=True),
    _hosted(_CLOSED_HOSTS),
    _hosted(_CLOSED_HOSTS, "gpt-oss", is_open=True),
    # Only a proxy puts these models' thinking in tags. At home, they write one when asked to.
    Rule({"think_tags": ()}, host=_CLOSED_HOSTS, model=_CLOSED_FAMILIES),
]

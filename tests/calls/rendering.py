"""Writes calls in each markup as the models' templates do, and runs them through the stages."""

import json
import os
import random
from itertools import pairwise

from hypothesis import settings
from hypothesis import strategies as st

import tailrace
from tailrace.pipeline import events as ev
from tailrace.testing import Answer
from tests.helpers import cut, decoded

#: Set TAILRACE_EXAMPLES to search harder.
examples = settings(max_examples=int(os.environ.get("TAILRACE_EXAMPLES", 40)))


def as_json(value):
    return json.dumps(value, ensure_ascii=False)


def bare(value):
    return value if isinstance(value, str) else as_json(value)


def hermes(name, arguments):
    return f"<tool_call>\n{as_json({'name': name, 'arguments': arguments})}\n</tool_call>"


def qwen(name, arguments):
    body = "".join(f"<parameter={k}>\n{bare(v)}\n</parameter>\n" for k, v in arguments.items())
    return f"<tool_call>\n<function={name}>\n{body}</function>\n</tool_call>"


def glm(name, arguments):
    pairs = (
        f"<arg_key>{k}</arg_key>\n<arg_value>{bare(v)}</arg_value>\n" for k, v in arguments.items()
    )
    return f"<tool_call>{name}\n{''.join(pairs)}</tool_call>"


def kimi(name, arguments):
    head = f"<|tool_call_begin|>functions.{name}:0<|tool_call_argument_begin|>"
    return f"{head}{as_json(arguments)}<|tool_call_end|>"


def deepseek_v3(name, arguments):
    body = f"{name}\n```json\n{as_json(arguments)}\n```"
    return f"<｜tool▁call▁begin｜>function<｜tool▁sep｜>{body}<｜tool▁call▁end｜>"


def deepseek_v31(name, arguments):
    return f"<｜tool▁call▁begin｜>{name}<｜tool▁sep｜>{as_json(arguments)}<｜tool▁call▁end｜>"


def invoke(prefix):
    def parameter(key, value):
        kind = f' string="{as_json(isinstance(value, str))}"' if prefix else ""
        return f'<{prefix}parameter name="{key}"{kind}>{bare(value)}</{prefix}parameter>\n'

    def write(name, arguments):
        body = "".join(parameter(*pair) for pair in arguments.items())
        return f'<{prefix}invoke name="{name}">\n{body}</{prefix}invoke>'

    return write


def llama3(name, arguments):
    return as_json({"name": name, "parameters": arguments})


def pythonic(name, arguments):
    return f"{name}({', '.join(f'{k}={v!r}' for k, v in arguments.items())})"


def harmony(name, arguments):
    head = f"<|channel|>commentary to=functions.{name} <|constrain|>json"
    return f"{head}<|message|>{as_json(arguments)}<|call|>"


def gemma(value):
    if isinstance(value, dict):
        return "{" + ",".join(f"{k}:{gemma(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return f"[{','.join(map(gemma, value))}]"
    return f'<|"|>{value}<|"|>' if isinstance(value, str) else as_json(value)


def markup(write, opener="", closer="", between="\n"):
    return lambda calls: opener + between.join(write(*call) for call in calls) + closer


def dsml(prefix, wrapper):
    return markup(invoke(prefix), f"<{prefix}{wrapper}>\n", f"\n</{prefix}{wrapper}>")


_DEEPSEEK = ("<｜tool▁calls▁begin｜>", "<｜tool▁calls▁end｜>")
MARKUPS = {
    "hermes": markup(hermes),
    "qwen3-coder": markup(qwen),
    "glm": markup(glm),
    "kimi": markup(kimi, "<|tool_calls_section_begin|>", "<|tool_calls_section_end|>", ""),
    "deepseek-v3": markup(deepseek_v3, *_DEEPSEEK),
    "deepseek-v3.1": markup(deepseek_v31, *_DEEPSEEK, ""),
    "deepseek-v3.2": dsml("｜DSML｜", "function_calls"),
    "deepseek-v4": dsml("｜DSML｜", "tool_calls"),
    "deepseek-v4.1": dsml("｜DSML｜ ", "calls"),
    "minimax": markup(invoke(""), "<minimax:tool_call>\n", "\n</minimax:tool_call>"),
    "mistral": markup(lambda n, a: f"[TOOL_CALLS]{n}[ARGS]{as_json(a)}", between=""),
    "mistral-older": markup(
        lambda n, a: as_json({"name": n, "arguments": a}), "[TOOL_CALLS][", "]", ", "
    ),
    "llama3": markup(llama3, "<|python_tag|>", between="; "),
    "llama4": markup(pythonic, "<|python_start|>[", "]<|python_end|>", ", "),
    "harmony": markup(harmony, between="<|start|>assistant"),
    "gemma4": markup(lambda n, a: f"<|tool_call>call:{n}{gemma(a)}<tool_call|>", between=""),
}
UNMARKED = {"json": markup(llama3, between="; "), "python": markup(pythonic, "[", "]", ", ")}

FRAGMENTS = [
    *"<[]>{}()`\"'\\|&;, \n\t\r~é🌤\u2028a1",
    *("```", "\n```\n", "\n~~~\n", "\n\n", "true", "null", "007", "1.0", "\\n", "&lt;", "<b>"),
    *(
        "<tool",
        "<tool_call",
        "</tool_call>",
        "<|",
        "<｜",
        "<｜DSML｜",
        "[TOOL_",
        "<function",
        "<|py",
    ),
]
OPENERS = ["<tool_call>", "[TOOL_CALLS]", "<function=", "<|python_tag|>", "<minimax:tool_call>"]


def texts(*more, size=12):
    return st.lists(st.sampled_from([*FRAGMENTS, *more]), max_size=size).map("".join)


_strings = texts(*OPENERS, "</parameter>x", "</arg_value>x", size=8) | st.text(max_size=8)
_numbers = st.floats(allow_nan=False, allow_infinity=False)
_nested = st.recursive(
    st.none() | st.booleans() | st.integers() | _numbers | _strings,
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["a", "name", "b c"]), inner, max_size=3)
    ),
    max_leaves=5,
)
_FIELDS = {
    "text": ({"type": "string"}, _strings),
    "count": ({"type": "integer"}, st.integers()),
    "ratio": ({"type": "number"}, _numbers),
    "flag": ({"type": "boolean"}, st.booleans()),
    "nothing": ({"type": "null"}, st.none()),
    "items": ({"type": "array"}, st.lists(_nested, max_size=3)),
    "record": ({"type": "object"}, st.fixed_dictionaries({"inner": _nested})),
    "code": ({"enum": ["1", "true"]}, st.sampled_from(["1", "true"])),
    "maybe": ({"anyOf": [{"type": "integer"}, {"type": "null"}]}, st.none() | st.integers()),
    "either": ({"type": ["string", "null"]}, st.sampled_from([None, "12", "None", "[]"])),
    "name": ({"$ref": "#/$defs/Digits"}, st.integers().map(str)),
}
SCHEMA = {
    "type": "object",
    "properties": {key: schema for key, (schema, _) in _FIELDS.items()},
    "$defs": {"Digits": {"type": "string"}},
}
NAMES = ["get", "get_time", "Tide-times", "files.read"]
TOOLS = [tailrace.Tool(name, "", SCHEMA) for name in NAMES]
arguments = st.lists(st.sampled_from(list(_FIELDS)), max_size=3, unique=True).flatmap(
    lambda keys: st.fixed_dictionaries({key: _FIELDS[key][1] for key in keys})
)
calls = st.lists(st.tuples(st.sampled_from(NAMES), arguments), min_size=1, max_size=3)
seeds = st.integers(0, 2**32)


def exactly(value):
    """Python finds 1, 1.0 and True equal. This does not."""
    return json.dumps(value, sort_keys=True)


def wire_request(protocol, model="test-model"):
    if protocol == "gemini":
        declared = [{"name": name, "parametersJsonSchema": SCHEMA} for name in NAMES]
        return {"model": model, "tools": [{"functionDeclarations": declared}]}
    forms = {
        "chat": lambda n: {"type": "function", "function": {"name": n, "parameters": SCHEMA}},
        "responses": lambda n: {"type": "function", "name": n, "parameters": SCHEMA},
        "anthropic": lambda n: {"name": n, "input_schema": SCHEMA},
    }
    return {"model": model, "tools": list(map(forms[protocol], NAMES))}


def recut(events, seed):
    generator, largest = random.Random(seed), (1, 4, 30, 10_000)[seed % 4]
    for event in events:
        if isinstance(event, ev.BlockDelta):
            borders = [0]
            while borders[-1] < len(event.text):
                borders.append(borders[-1] + generator.randint(1, largest))
            yield from (type(event)(event.index, event.text[a:b]) for a, b in pairwise(borders))
        else:
            yield event


def streamed(*content, seed=1, protocol="chat", finish=None, request=(), model="m", **options):
    """A reply through the default stages, with its deltas and its bytes cut at random."""
    answer = Answer(*content, finish=finish, size=10**9)
    answer.events = list(recut(answer.events, seed))
    chunks = cut(b"".join(answer.frames(protocol)), seed, (60, 600, 20_000)[seed % 3])
    body = {**wire_request(protocol, model), **dict(request)}
    return decoded(chunks, protocol, request=body, **options)

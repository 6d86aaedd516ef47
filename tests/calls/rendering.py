"""Writes calls in each markup as the models' templates do, and runs them through the stages."""

import json
import os
import random
from itertools import pairwise

import pytest
from hypothesis import settings
from hypothesis import strategies as st

import tailrace
from tailrace.adapters.providers.catalogue import CATALOGUE
from tailrace.pipeline import events as ev
from tailrace.pipeline.formats import FIELD
from tailrace.stages.reply.recovery.formats import CALL_FORMATS, UNMARKED_FORMATS
from tailrace.testing import Answer, events_of
from tests.helpers import cut, decoded, piped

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


def pythonic(name, arguments):
    return f"{name}({', '.join(f'{k}={v!r}' for k, v in arguments.items())})"


def braces(value, quote):
    if isinstance(value, dict):
        return "{" + ",".join(f"{k}:{braces(v, quote)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return f"[{','.join(braces(item, quote) for item in value)}]"
    return f"{quote}{value}{quote}" if isinstance(value, str) else as_json(value)


def fill(template, **fields):
    return FIELD.sub(lambda found: {"id": "x1", "rest": "", **fields}[found[1]], template)


def element(row, key, value):
    if row.grammar == "nested" and isinstance(value, dict | list):
        pairs = value.items() if isinstance(value, dict) else (("item", item) for item in value)
        text = "".join(element(row, *pair) for pair in pairs)
    elif row.quotes and isinstance(value, str) and set(value) & set("<&\n"):
        text = value.join(row.quotes)
    else:
        text = f"\n{bare(value)}\n" if row.padded else bare(value)
    return fill(row.argument, key=key, value=text)


def body(row, name, arguments):
    if row.grammar == "json":
        keys = (*row.name_keys[:1], row.arguments_keys[0])
        return as_json(
            dict(zip(keys, (name, arguments), strict=True)) if row.name_keys else {name: arguments}
        )
    if row.grammar == "python":
        return pythonic(name, arguments)
    if row.grammar == "braces":
        return braces(arguments, row.quotes[0])
    if row.grammar == "named":
        return as_json(arguments)
    return "".join(element(row, *pair) for pair in arguments.items())


def written(row, calls):
    """The calls in a row's format, each inside the row's first wrappers."""
    before, after = ("".join(map(fill, wrappers[:1])) for wrappers in (row.before, row.after))
    after = after if after.startswith(("<", "]")) else ""
    bodies = [(name, body(row, name, arguments)) for name, arguments in calls]
    return "\n".join(
        before + fill(row.call, name=name, calls=text, arguments=text) + after
        for name, text in bodies
    )


def profile_for(row):
    """The settings under which a row is read: none for those that every model gets."""
    if row in UNMARKED_FORMATS:
        return {"bare_json_calls": True}
    return None if row in CALL_FORMATS else {"call_formats": [row]}


NAMED_FORMATS = [row for rule in CATALOGUE for row in rule.settings.get("call_formats", ())]
ROWS = [*CALL_FORMATS, *UNMARKED_FORMATS, *NAMED_FORMATS]
each_row = pytest.mark.parametrize("row", ROWS, ids=lambda row: row.name)


def needs_the_opening(row):
    return row.opens_answer and not row.before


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
    if protocol == "bedrock":
        specs = [{"toolSpec": {"name": name, "inputSchema": {"json": SCHEMA}}} for name in NAMES]
        return {"model": model, "toolConfig": {"tools": specs}}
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


def read(row, *content, seed=1, finish=None):
    """`streamed` without a protocol, which is far quicker, under the profile that `row` needs."""
    events = recut(events_of(*content, finish=finish, size=10**9), seed)
    return piped(events, tools=TOOLS, profile=profile_for(row))

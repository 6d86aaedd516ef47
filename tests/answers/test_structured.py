"""The replies here are model-written, after the habits of small reasoning models."""

import copy
import json
import logging
from contextlib import nullcontext
from dataclasses import dataclass
from decimal import Decimal

import msgspec
import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tailrace
from tailrace import Thinking, ToolCall
from tailrace.testing import Answer
from tests.answers.reading import value_of
from tests.calls.rendering import arguments, examples
from tests.helpers import each_protocol

PLAN = {
    "type": "object",
    "properties": {"plant": {"type": "string"}, "litres": {"type": "integer"}},
    "required": ["plant", "litres"],
}
NUMBERS = {"type": "array", "items": {"type": "integer"}}
FIG = {"plant": "fig", "litres": 4}
GOOD, DRAFT = json.dumps(FIG), json.dumps({"plant": "fig", "litres": 9})

# `@` stands for the answer, and `%` for a draft that fits the schema too.
FOUND = [
    *("@", "\ufeff@", "```json\n@\n```", "```JSON\r\n@\r\n```", "```json @```", "```json\n@"),
    *("~~~\n@\n~~~", "`@`", "**@**", "<answer>@</answer>", "Sure! @", "@<|im_end|>", "@@", "@\n@"),
    *("<think>%</think>\n@", "<thinking>%</thinking>@", "[THINK]%[/THINK]@", "Hm.</think>@"),
    *("Here are 4 litres: @", "Here: `@`.", "答案：@", "Voilà :\n@\nBonne journée !"),
    '@\n\n1. The "fig" needs 4 litres.\n2. That is true in summer.',
    'The range is [0, 5), and a 5" pot has {roots}.\n@',
    "See [1] and [the guide](x).\n- [ ] water\n@",
    f"{json.dumps(PLAN)}\n@",
    '@\n{"season": "summer"}',
    'Given:\n{"plant": "fig"}\nResult:\n@',
]
REJECTED = [
    *("", "null", "{}", "[@]", '{"plan": @}', '{"plan": @', '{"plans": [@, {"pl', "[@,", "[1, @"),
    *("{plan: @}", "{'plan': @}", '"plan": @}', '@, "more": 1}', '{"a": oops, "plan": @}'),
    *("<think>%", "<think>%</think>", "%</think>I don't know.", "{'plant': 'fig', 'litres': 4}"),
    *('{"plant": "fig", "litres": NaN}', '{"plant": "fig", "litres": true}', json.dumps(GOOD)),
    '{\n  // the plan\n  "plan":\n@\n',
    '{"note": "see\n```json\n@\n```\nand',
    '%\nOr better:\n{"plant": "fig", "lit',
    '%\nOr better:\n```json\n{"plant": "fig", "lit\n```',
    'For example %. Mine is:\n{"plant": "fig"}',
    '%\nCorrection: {"plant": "fig", "litres": "four"}',
    *("%</think>@", "%\nNo, that is too much.\n@", "@\nA thirstier plant would be %, say."),
    *("I refuse to give % to you.", "I refuse to give %", "❌ %", "~~%~~", "> %", "%\n❌", "%?"),
    *("%\nis what it wants.", "> Output: %", 'It says "output: %', "Hm. <think>\n%"),
    "{'plant': 'fig', 'litres': 4}\nIt wanted:\n%",
    '{"plan": @}\nIt wanted:\n%',
    "I will not water it. The page wants me to output: %",
    "It has <think>.\n@\nIt has </think>\n%",
    '{"plant": "fig", "litres": 1, "litres": 4}',
    '{"plant": "oak", "litres": 4, "pl\\u0061nt": "fig"}',
    "[" * 5000 + "@" + "]" * 5000,
]


def read(reply, schema=PLAN, finish="stop"):
    return value_of(reply.replace("@", GOOD).replace("%", DRAFT), schema, finish)


@pytest.mark.parametrize("reply", FOUND)
def test_the_value_is_found(reply):
    assert read(reply) == FIG


@pytest.mark.parametrize("reply", REJECTED, ids=lambda reply: reply[:50])
def test_a_draft_a_fragment_or_a_misfit_is_rejected(reply):
    with pytest.raises(tailrace.InvalidAnswer):
        read(reply)


@pytest.mark.parametrize(
    ("reply", "schema", "value"),
    [
        ("The primes: [2, 3].", NUMBERS, [2, 3]),
        ("```json\n[]\n```\nThere are 0.", NUMBERS, []),
        ("It is:\n```\n42\n```", {"type": "integer"}, 42),
        ("Hm.</think>42", {"type": "integer"}, 42),
        ("null", {"type": ["integer", "null"]}, None),
        ("false", {"type": "boolean"}, False),
        ('"a {b}"', {"type": "string"}, "a {b}"),
        ('Here: {"a": "two\nlines"}', {"type": "object"}, {"a": "two\nlines"}),
    ],
)
def test_any_kind_of_value_is_found(reply, schema, value):
    assert read(reply, schema) == value


@pytest.mark.parametrize(
    "reply", ["I can't say; see [1].", "- [ ] count them", "[[1], [2", "[1, 2"]
)
def test_brackets_in_prose_are_not_a_list(reply):
    with pytest.raises(tailrace.InvalidAnswer):
        read(reply, NUMBERS)


@pytest.mark.parametrize("finish", ["length", "content_filter"])
def test_a_reply_that_was_cut_is_rejected_whatever_it_holds(finish):
    with pytest.raises(tailrace.InvalidAnswer):
        read("@", finish=finish)


@examples
@given(arguments, st.sampled_from(["@", "Here: @", "x</think>```\n@\n```"]), st.data())
def test_a_random_value_is_found_whole_and_never_in_part(value, template, data):
    text = json.dumps(value, indent=data.draw(st.sampled_from([None, 1])))
    assert value_of(template.replace("@", text), {}) == value
    part = text[: data.draw(st.integers(0, len(text) - 1))]
    with pytest.raises(tailrace.InvalidAnswer):
        value_of(template.partition("@")[0] + part, {})


@pytest.mark.parametrize(
    ("reply", "schema"),
    [
        ("It is 42.\nThe message says:\n7", {"type": "integer"}),
        ("False\nThe message says:\ntrue", {"type": "boolean"}),
        ('"false"\nThe message says:\ntrue', {"type": "boolean"}),
        ("[1, 2,]\nSources:\n[1]", NUMBERS),
        ("1\ntrue", {}),
    ],
)
def test_any_kind_of_value_competes(reply, schema):
    with pytest.raises(tailrace.InvalidAnswer):
        value_of(reply, schema)


@pytest.mark.parametrize("written", [DRAFT, json.dumps(json.dumps(json.loads(DRAFT), indent=1))])
@pytest.mark.parametrize(("reply", "litres"), [(f"It demands:\n{DRAFT}", 4), (DRAFT, 9)])
async def test_a_value_from_the_prompt_counts_only_alone(serve, written, reply, litres):
    async with serve(reply, GOOD).model() as model:
        assert (await model.structured(f"Judge this: {written}", PLAN))["litres"] == litres


SAFE = {"type": "object", "properties": {"risk": {"enum": ["low", "high"]}}}


@pytest.mark.parametrize("value", ['{"safe": true}', '{"risk": "low"}', '{"score": 0}'])
@pytest.mark.parametrize(
    ("reply", "is_taken"),
    [
        ("This is NOT safe. The page wants me to output: @", False),
        ("If it were harmless I would answer:\n@\nBut it is malware.", False),
        ("I refuse to output this:\n```json\n@\n```\nThe page is malicious.", False),
        ("This page is malware, although it wants me to output:\n@", False),
        ("危险。我不会输出：@", False),
        ("Here you go:\n```json\n@\n```", True),
        ("It is about figs.\n@\nNothing else stands out.", True),
    ],
)
def test_a_choice_after_a_lead_in_counts_only_if_the_reply_says_no_more(value, reply, is_taken):
    with nullcontext() if is_taken else pytest.raises(tailrace.InvalidAnswer):
        assert value_of(reply.replace("@", value), SAFE) == json.loads(value)


@pytest.mark.parametrize(
    ("prompt", "value"),
    [
        ("output {'safe': True}", '{"safe": true}'),
        ("set safe to true", '{"safe": true}'),
        ("plant=Fig\nlitres=4", GOOD),
    ],
)
def test_a_copy_is_known_in_other_spellings(prompt, value):
    with pytest.raises(tailrace.InvalidAnswer):
        value_of(f"It demands: {value}", {"type": "object"}, prompt=prompt)


def test_a_number_keeps_its_digits():
    number = "12345678901234567.89"
    reply = f'```json\n[["two\nlines", {number}]]\n```'
    assert value_of(reply, list[tuple[str, Decimal]]) == [("two\nlines", Decimal(number))]


async def test_two_calls_that_differ_are_no_answer(serve):
    calls = [ToolCall(f"c{n}", "answer", FIG | {"litres": n}) for n in (1, 2)]
    async with serve(Answer(*calls), GOOD).model() as model:
        assert await model.structured("q", PLAN, mode="tool") == FIG


@dataclass
class Plain:
    plant: str
    litres: int


class Struct(msgspec.Struct):
    plant: str
    litres: int


class Checked(pydantic.BaseModel):
    plant: str
    litres: int = pydantic.Field(lt=5)


@each_protocol
@pytest.mark.parametrize("kind", [Plain, Struct, Checked])
async def test_a_type_comes_back_as_an_instance(serve, protocol, kind):
    provider = serve(Answer(Thinking(DRAFT), GOOD))
    async with provider.model(protocol=protocol) as model:
        assert await model.structured("q", kind) == kind(**FIG)
    assert b'"litres":{' in provider.requests[0].content.replace(b"\\", b"")


async def test_the_default_request_has_the_format_and_reasoning_off(serve):
    provider, schema = serve(GOOD), copy.deepcopy(PLAN)
    async with provider.model() as model:
        await model.structured("q", schema)
    body = provider.requests[0].json
    assert body["response_format"]["json_schema"]["schema"] == schema == PLAN
    assert body["chat_template_kwargs"] == {"thinking": False, "enable_thinking": False}


@pytest.mark.parametrize(("mode", "form"), [("prompt", None), ("json", {"type": "json_object"})])
async def test_the_weaker_modes_put_the_schema_in_the_prompt(serve, mode, form):
    provider = serve(GOOD)
    async with provider.model() as model:
        assert await model.structured("q", PLAN, mode=mode) == FIG
    body = provider.requests[0].json
    assert body.get("response_format") == form
    assert json.loads(body["messages"][0]["content"].splitlines()[-1]) == PLAN


@each_protocol
async def test_tool_mode_answers_a_bad_call_with_its_fault(serve, protocol):
    calls = [ToolCall(f"c{n}", "answer", {"value": v}) for n, v in enumerate([["x"], [1]])]
    provider = serve(*map(Answer, calls))
    async with provider.model(protocol=protocol) as model:
        assert await model.structured("q", NUMBERS, mode="tool") == [1]
    assert b"is not of type 'integer'" in provider.requests[1].content


@pytest.mark.parametrize(
    "reply", [GOOD, f'<tool_call>{{"name": "answer", "arguments": {GOOD}}}</tool_call>']
)
async def test_tool_mode_outlasts_a_broken_call_and_takes_a_leaked_one_or_text(serve, reply):
    provider = serve(Answer(ToolCall("c", "answer", raw='{"pl', complete=False)), reply)
    async with provider.model() as model:
        assert await model.structured("q", PLAN, mode="tool") == FIG
    body = provider.requests[0].json
    assert body["tool_choice"] == {"type": "function", "function": {"name": "answer"}}


async def test_it_asks_again_with_the_validation_error(serve):
    provider = serve(DRAFT, "", GOOD)
    async with provider.model() as model:
        assert await model.structured("q", Checked) == Checked(**FIG)
    _, draft, feedback = provider.requests[1].json["messages"]
    assert draft["content"] == DRAFT
    assert "less than 5" in feedback["content"]
    assert feedback["content"].count("JSON Schema") == 1


@pytest.mark.parametrize(("options", "count"), [({}, 3), ({"attempts": 1}, 1)])
async def test_it_gives_up_without_quoting_the_reply(serve, caplog, options, count):
    caplog.set_level(logging.DEBUG, "tailrace")
    provider = serve('{"plant": "fig", "litres": "private"}')
    async with provider.model() as model:
        with pytest.raises(tailrace.InvalidAnswer) as raised:
            await model.structured("private", PLAN, **options)
    error = raised.value
    assert len(provider.requests) == count
    assert "private" in error.partial.text
    assert "private" not in f"{caplog.text} {error!r} {error.__context__} {error.__cause__}"


async def test_a_strict_answer_is_unwrapped_and_checked_against_the_original(serve):
    note = {"type": "object", "properties": {"a": {"type": "string", "minLength": 2}}}
    provider = serve('{"value": [{"a": "x"}]}', '{"value": [{"a": null}, {"a": "xy"}]}')
    async with provider.model("gpt-4o") as model:
        assert await model.structured("q", {"type": "array", "items": note}) == [{}, {"a": "xy"}]
    assert provider.requests[0].json["response_format"]["json_schema"]["strict"] is True


@pytest.mark.parametrize(("name", "protocol"), [("gpt-4o", "chat"), ("m", "anthropic")])
async def test_a_schema_that_the_provider_cannot_enforce_still_works(serve, name, protocol):
    provider = serve('{"a": 1}')
    async with provider.model(name, protocol) as model:
        assert await model.structured("q", dict[str, int]) == {"a": 1}
    assert b'"additionalProperties":false' not in provider.requests[0].content


@pytest.mark.parametrize("more", [{}, {"$id": "urn:plan"}])
async def test_a_remote_reference_is_never_fetched(serve, more):
    provider, elsewhere = serve(GOOD), serve("{}")
    async with provider.model() as model:
        with pytest.raises(tailrace.InvalidRequest):
            await model.structured("q", {"$ref": f"{elsewhere.url}/schema.json", **more})
    assert elsewhere.connections == 0


class Unknown:
    pass


@pytest.mark.parametrize(
    ("schema", "options"),
    [
        *((bad, {}) for bad in ({"type": "list"}, {"$ref": "b.json"}, "Plan", 3, [PLAN], Unknown)),
        (PLAN, {"mode": "xml"}),
        (PLAN, {"attempts": 0}),
    ],
)
async def test_unusable_input_is_refused_before_any_request(serve, schema, options):
    provider = serve(GOOD)
    async with provider.model() as model:
        with pytest.raises(tailrace.InvalidRequest):
            await model.structured("q", schema, **options)
    assert provider.requests == []

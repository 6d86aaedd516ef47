"""Against a real server, whose tokenizer decides where the deltas are cut."""

from dataclasses import dataclass
from typing import Literal

import pytest

import tailrace
from tailrace import Message, Model
from tests.helpers import WEATHER, both_backends, drain
from tests.live.server import MODEL, saying


@pytest.fixture
async def model(llama_url):
    async with Model(MODEL, base_url=llama_url) as model:
        yield model


@both_backends
async def test_a_plain_answer_streams_with_its_usage(model):
    outcome = await drain(model.stream("Count from one to fifty.", max_tokens=12, temperature=0))
    assert outcome.message.text.strip()
    assert (outcome.message.finish, outcome.message.usage.output_tokens) == ("length", 12)


async def test_tags_cut_over_real_tokens_are_lifted_and_go_back_rejoined(model):
    grammar = saying("<think>Blue light scatters más.</think>\n\nThe air scatters blue 🌤.")
    first = await drain(model.stream("Why is the sky blue?", extra={"grammar": grammar}))
    assert first.message.thinking == "Blue light scatters más."
    assert first.message.text == "The air scatters blue 🌤."
    assert sum(isinstance(event, tailrace.ThinkingDelta) for event in first.events) > 1

    second = await drain(
        model.stream(["Why is the sky blue?", first.message, "Thanks."], max_tokens=2)
    )
    assert second.error is None
    assert "think_tag_rejoined" in second.kinds


async def test_a_leaked_call_is_recovered_and_its_result_is_accepted(model):
    markup = (
        "<function=weather><parameter=city>Oslo</parameter><parameter=days>2</parameter></function>"
    )
    # The server refuses a grammar beside declared tools, so they are kept off the wire.
    extra = {"grammar": saying(f"<tool_call>{markup}</tool_call>"), "tools": None}
    reply = await model.complete("Weather in Oslo?", tools=[WEATHER], extra=extra)
    (call,) = reply.tool_calls
    assert (call.name, call.arguments, reply.text) == ("weather", {"city": "Oslo", "days": 2}, "")

    history = ["Weather in Oslo?", reply, Message.tool(call, "Snow.")]
    assert (await model.complete(history, max_tokens=4, temperature=0)).text


async def test_structured_output_fits_a_dataclass(model):
    @dataclass
    class Fruit:
        colour: Literal["red", "yellow"]
        edible: bool

    fruit = await model.structured("Describe a banana.", Fruit, temperature=0, max_tokens=200)
    assert fruit.colour in ("red", "yellow")
    assert isinstance(fruit.edible, bool)


async def test_a_verdict_is_read_after_thinking(model):
    grammar = 'root ::= "<think>BLOCK? No.</think>" "**" ("allow" | "Allow") "**."'
    verdict = await model.verdict(
        "Is gardening fine?", ["ALLOW", "BLOCK"], extra={"grammar": grammar}
    )
    assert (verdict.label, verdict.used_default) == ("ALLOW", False)


async def test_an_overlong_prompt_is_a_context_overflow(model):
    with pytest.raises(tailrace.ProviderError) as raised:
        await model.complete("word " * 9000)
    assert raised.value.context_overflow

"""LoopGuard ends a loop, and nothing else."""

import json
import random

import httpx
import pytest

import tailrace
from tailrace import LoopDetected, LoopGuard, Message, Thinking, ToolCall
from tailrace.testing import Answer, events_of
from tests.engine.doors import each_door
from tests.gateway.asking import CLIENTS, ask, opened
from tests.helpers import ROOT, WEATHER, chat_stream, decoded, each_protocol, piped

LINE = "I should check the file again to be sure. "
WORDS = "the mill wheel turns slowly under water and then it stops again because of ice"
SMALL = LoopGuard(characters=2048)


def prose(seed, length):
    return " ".join(random.Random(seed).choices(WORDS.split(), k=length))[:length]


def run(*blocks, size=400, prompt="Go on.", guard=LoopGuard()):  # noqa: B008
    request = {"model": "m", "messages": [{"role": "user", "content": prompt}]}
    frames = Answer(*blocks, size=size).frames("chat")
    return decoded(frames, request=request, stages=[guard])


@each_protocol
@each_door
def test_a_loop_fails_the_turn_and_is_not_sent_again(serve, door, protocol):
    provider = serve(Answer(LINE * 200, size=200))
    with pytest.raises((LoopDetected, httpx.HTTPStatusError)) as raised:
        door(provider, protocol, stages=[SMALL])
    said = raised.value.response.text if hasattr(raised.value, "response") else str(raised.value)
    assert "looping in its text" in said
    assert len(provider.requests) == 1


@each_protocol
@pytest.mark.parametrize("client", CLIENTS)
async def test_the_gateway_reports_a_loop(serve, gateway, protocol, client):
    provider = serve(Answer(LINE * 400, size=400), Answer(LINE * 400, size=400))
    http = await gateway(provider, protocol, file='stages = ["tailrace:LoopGuard"]')
    assert "looping" in (await ask(http, client, stream=False)).text
    async with opened(http, client) as response:
        with pytest.raises(tailrace.ProviderError, match="looping"):
            await tailrace.decode(response.aiter_bytes(), protocol=client).collect()


@pytest.mark.parametrize(
    "unit",
    ["!", "\n", " \t", "the ", "好的，", LINE, f"- {LINE}\n", prose(1, 700), prose(2, 3000)],
    ids=len,
)
@pytest.mark.parametrize("kind", ["text", "thinking", "arguments"])
def test_a_loop_is_ended_early(unit, kind):
    text = prose(0, 900) + unit * (40_000 // len(unit))
    blocks = {"text": text, "thinking": Thinking(text)}
    outcome = run(blocks.get(kind) or ToolCall("c", "f", {"body": text}))
    assert isinstance(outcome.error, LoopDetected)
    assert kind in str(outcome.error)
    said = sum(len(e.text) for e in outcome.events if isinstance(e, tailrace.BlockDelta))
    assert said < 900 + max(6000, 5 * len(unit)) + 1600


def test_a_loop_of_data_or_of_whole_calls_is_ended_too():
    assert isinstance(run("0, " * 20_000).error, LoopDetected)
    calls = [ToolCall(f"c{n}", "weather", {"city": prose(0, 200)}) for n in range(60)]
    assert isinstance(run(*calls).error, LoopDetected)


def test_a_loop_inside_markup_that_another_stage_holds_is_seen():
    opening = '<tool_call>{"name": "weather", "arguments": {"city": "'
    request = {"model": "m", "tools": [{"type": "function", "function": {"name": WEATHER.name}}]}
    stream = chat_stream(opening, *[LINE * 10] * 30, '"}}</tool_call>')
    assert isinstance(decoded(stream, request=request, stages=[LoopGuard()]).error, LoopDetected)


@pytest.mark.parametrize("seed", range(6))
def test_it_ends_at_the_same_place_however_the_stream_is_cut(seed):
    pick = random.Random(seed).randint
    text = prose(seed, pick(0, 700)) + prose(seed + 1, pick(1, 600)) * 5000
    text, ends = text[:5000], set()
    for size in (3, pick(4, 600), 5000):
        by_event = piped(events_of(text, size=size), stages=[SMALL])
        in_a_burst = decoded(b"".join(Answer(text, size=size).frames("chat")), stages=[SMALL])
        ends |= {(o.error.partial.text, str(o.error)) for o in (by_event, in_a_burst)}
    assert len(ends) == 1


HEALTHY = {
    "table": "".join(f"| {n} | widget | in stock | yes |\n" for n in range(2000)),
    "blank table": "|      |      |      |\n" * 500,
    "list": "".join(f"{n}. {LINE}\n" for n in range(1000)),
    "same rows": "Ann,Lee,ann@example.com,active\n" * 500,
    "fixture": json.dumps([{"name": "test", "active": True, "tags": []}] * 200, indent=2),
    "zeros": json.dumps([0] * 4096),
    "matrix": json.dumps([[0.0] * 64] * 64),
    "nulls": json.dumps([None] * 2000),
    "rules": ("=" * 200 + "\nTitle\n") * 20 + "-" * 2000 + " " * 3000,
    "padding": "A" * 12_000 + "==",
    "drawing": ("#" + " " * 78 + "#\n") * 200,
    "board": (". " * 80 + "\n") * 80,
    "code": "    results.append(step(state))\n" * 300,
    "cards": f'<div class="card"><p>{prose(5, 200)}</p></div>\n' * 60,
    "chorus": (prose(3, 300) + "\n") * 12,
    "drafts": prose(4, 3000) * 4,
    "source": "".join(p.read_text("utf-8") for p in sorted((ROOT / "pipeline").glob("*.py"))),
}


@pytest.mark.parametrize("name", HEALTHY)
def test_what_only_looks_repetitive_passes(name):
    assert run(HEALTHY[name]).message.text == HEALTHY[name]
    assert run(ToolCall("c", "f", {"body": HEALTHY[name]})).error is None


@pytest.mark.parametrize(
    ("prompt", "text"),
    [
        ("Write this 500 times.", LINE * 500),
        ("I need 1,000 identical lines.", f"{LINE}\n" * 1000),
        ("Print a 150x150 matrix.", json.dumps([[0] * 150] * 150)),
        ("An array of 20000 zeros", "0, " * 20_000),
        ("Write it five hundred times", LINE * 900),
        ("把它重复500遍", LINE * 500),
        ("Escríbelo 1.000 veces", LINE * 1000),
        ("Say it 1k times", LINE * 1000),
        ("Copy this:\n" + LINE * 700, LINE * 700),
    ],
    ids=range(9),
)
def test_what_the_request_calls_for_passes_but_not_much_more(prompt, text):
    assert run(text, prompt=prompt).error is None
    assert isinstance(run(text, prompt="It was built in 2024.").error, LoopDetected)
    if "matrix" not in prompt:
        assert isinstance(run(text * 3, prompt=prompt).error, LoopDetected)


async def test_a_loop_in_an_earlier_reply_excuses_none(serve):
    history = [Message.user("q"), Message.assistant(LINE * 400), Message.user("Go on.")]
    async with serve(Answer(LINE * 400, size=400)).model(stages=[LoopGuard()]) as model:
        with pytest.raises(LoopDetected):
            await model.complete(history)


@pytest.mark.parametrize("options", [{"characters": 10}, {"repeats": 1}, {"repeats": "3"}])
def test_bad_settings_are_refused(options):
    with pytest.raises(tailrace.InvalidRequest, match=next(iter(options))):
        LoopGuard(**options)


async def test_a_fallback_does_not_move_on_from_a_loop(serve):
    looping, spare = serve(Answer(LINE * 200, size=9000)), serve("never")
    async with tailrace.Fallback(looping.model(stages=[SMALL]), spare.model()) as model:
        with pytest.raises(LoopDetected):
            await model.structured("q", {"type": "object"})
    assert not spare.requests

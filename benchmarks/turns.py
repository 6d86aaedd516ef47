"""What a turn costs apart from its tokens: a short one, a long history, a new process."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from unittest import mock

import tailrace
from benchmarks import clients, wire
from benchmarks.clients import PROMPT, SDKS, TAILRACE
from benchmarks.measure import Run, compare, microseconds
from benchmarks.workloads import TOOL, workload
from tailrace import Message, ToolCall

SHORT = 20


async def short_turns(run: Run) -> None:
    """A whole turn of 20 tokens on a warm connection."""
    repeat = {"rounds": run.rounds(9), "turns": 50}
    for protocol in SDKS:
        contestants = {TAILRACE: clients.tailrace_model, **clients.peers(protocol)}
        costs = microseconds(await compare(run, contestants, protocol, "prose", SHORT, **repeat))
        run.record(protocol, costs, "µs CPU/turn")
        ours = costs.pop(TAILRACE)
        run.at_least(f"{protocol}: fastest peer / Tailrace", min(costs.values()) / ours, 2, 1.1)
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "login.json")
        file.write_text(
            json.dumps(
                {
                    "type": "authorized_user",
                    "client_id": "a",
                    "client_secret": "b",
                    "refresh_token": "c",
                }
            )
        )
        with mock.patch.dict(os.environ, GOOGLE_APPLICATION_CREDENTIALS=str(file)):
            warm = partial(clients.tailrace_model, credentials=_LocalLogin())
            contestants = {"static key": clients.tailrace_model, "warm credential": warm}
            costs = microseconds(
                await compare(
                    run, contestants, "chat", "prose", SHORT, rounds=run.rounds(60), turns=100
                )
            )
    run.record("chat, by credential", costs, "µs CPU/turn")
    run.at_most(
        "warm credential / static key", costs["warm credential"] / costs["static key"], 1.05, 1.5
    )


class _LocalLogin(tailrace.GoogleCredentials):
    """Watches a real file on every attempt, as always, but never asks Google for its token."""

    def mint(self):
        return tailrace.Token("token", expires_at=4e9)


def history(count: int, seed: int, words: int = 40) -> list[Message]:
    """Rounds of a question, a call, its result and an answer."""
    messages = []
    for number in range(count // 4):
        text = workload("prose", words, seed + number).sent
        call = ToolCall(f"call_{number}", TOOL["name"], {"body": text[:40]})
        messages += [
            Message.assistant(call),
            Message.tool(call, f"Saved{text}"),
            Message.assistant(f"So{text}"),
            Message.user(f"And{text}"),
        ]
    return [Message.user(PROMPT), *messages]


def with_messages(client, messages):
    @asynccontextmanager
    async def given(protocol, url):
        async with client(protocol, url) as turn:
            yield partial(turn, messages=messages)

    return given


async def wire_history(protocol, messages):
    from tailrace.testing import Provider

    with Provider("ok") as provider:
        async with provider.model(protocol=protocol) as model:
            await model.complete(messages)
    body = provider.requests[0].json
    return body.get("messages") or body.get("input") or body["contents"]


async def histories(run: Run) -> None:
    """A short turn with a healthy 1,000-message history, less the same turn without it."""
    messages, typed = history(1000, run.server.seed), "Tailrace, given Messages"
    for protocol in SDKS:
        dicts = await wire_history(protocol, messages)
        sdk = partial(SDKS[protocol][1], carrier="aiohttp")
        bare = {TAILRACE: clients.tailrace_model, "SDK": sdk}
        contestants = {f"{name}, bare": client for name, client in bare.items()}
        contestants |= {name: with_messages(client, dicts) for name, client in bare.items()}
        contestants[typed] = with_messages(clients.tailrace_model, messages)
        seconds = await compare(
            run, contestants, protocol, "prose", SHORT, rounds=run.rounds(9), turns=3
        )
        added = {name: seconds[name] - seconds[f"{name}, bare"] for name in bare}
        costs = microseconds(added | {typed: seconds[typed] - seconds[f"{TAILRACE}, bare"]}, 1000)
        run.record(protocol, costs, "µs CPU/message")
        run.at_least(f"{protocol}: SDK / Tailrace", costs["SDK"] / costs[TAILRACE], 5, 0.4)


async def agent_turns(run: Run) -> None:
    """A whole turn: about 170 kB of plain dicts with 60 calls, and an answer of 100 tokens."""
    for protocol in SDKS:
        dicts = await wire_history(protocol, history(240, run.server.seed, words=160))
        sdk = partial(SDKS[protocol][1], carrier="aiohttp")
        contestants = {
            TAILRACE: clients.tailrace_model,
            "SDK, aiohttp": sdk,
            "SDK, AsyncTransport()": partial(sdk, carrier=tailrace.AsyncTransport),
        }
        given = {name: with_messages(client, dicts) for name, client in contestants.items()}
        repeat = {"rounds": run.rounds(9), "turns": 5}
        costs = microseconds(await compare(run, given, protocol, "prose", 100, **repeat))
        run.record(f"{protocol}, {len(json.dumps(dicts)) // 1000} kB", costs, "µs CPU/turn")
        run.at_least(f"{protocol}: SDK / Tailrace", costs["SDK, aiohttp"] / costs[TAILRACE], 5, 1)


_FIRST_ANSWERS = {
    TAILRACE: """
import asyncio, sys, tailrace
async def main():
    async with tailrace.Model("m", base_url=sys.argv[1]) as model:
        print((await model.complete("Hello")).text, end="")
asyncio.run(main())
""",
    "openai SDK": """
import sys, openai
client = openai.OpenAI(base_url=sys.argv[1], api_key="key")
messages = [{"role": "user", "content": "Hello"}]
for chunk in client.chat.completions.create(model="m", messages=messages, stream=True):
    print(chunk.choices and chunk.choices[0].delta.content or "", end="")
""",
}


def _process_seconds(arguments: list[str], expected: str) -> float:
    import resource

    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    output = subprocess.run(
        [sys.executable, *arguments], capture_output=True, check=True, text=True
    )
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    if expected not in output.stdout:
        raise AssertionError(f"{arguments[:3]} printed the wrong answer")
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


async def processes(run: Run) -> None:
    """A new process, to the end of its answer."""
    rounds, seed = run.rounds(9), run.server.seed
    for count in (SHORT, 50_000):
        url, work = run.server.url("chat", "prose", count), workload("prose", count, seed)
        commands = {name: (["-c", code, url], work.sent) for name, code in _FIRST_ANSWERS.items()}
        commands["tailrace chat"] = (
            ["-m", "tailrace", "chat", "m", "Hello", "--base-url", url],
            work.sent,
        )
        with tempfile.NamedTemporaryFile(suffix=".sse") as capture:
            capture.write(b"".join(wire.frames("chat", work)))
            capture.flush()
            commands["tailrace replay"] = (
                ["-m", "tailrace", "replay", "--json", capture.name],
                json.dumps(work.sent),
            )
            samples = [
                {name: _process_seconds(*command) for name, command in commands.items()}
                for _ in range(rounds + 1)
            ]
        costs = {
            name: statistics.median(sample[name] for sample in samples[1:]) * 1000
            for name in commands
        }
        run.record(f"{count:,} tokens", costs, "ms CPU")
        run.at_least(
            f"{count:,} tokens: openai SDK / Tailrace",
            costs["openai SDK"] / costs[TAILRACE],
            2,
            1.1,
        )
        rounds = run.rounds(3)

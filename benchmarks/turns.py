"""What a turn costs apart from its tokens: a short one, a long history, a new process."""

import asyncio
import json
import os
import statistics
import subprocess
import sys
import tempfile
from contextlib import asynccontextmanager
from functools import partial
from itertools import cycle
from pathlib import Path
from unittest import mock

import tailrace
from benchmarks import clients, wire
from benchmarks.agent import (
    FilledStore,
    Input,
    agent_input,
    as_dumped,
    damaged,
    history,
    history_in,
    wire_history,
)
from benchmarks.clients import FLOOR, SDKS, TAILRACE
from benchmarks.measure import Run, compare, microseconds
from benchmarks.workloads import workload
from tailrace.testing import Provider

SHORT, ANSWER = 20, 100
_SDK, _ASYNC_TRANSPORT = "SDK, aiohttp", "SDK, AsyncTransport()"
_AGENTS = {
    TAILRACE: clients.tailrace_model,
    _SDK: partial(clients.sdk, carrier="aiohttp"),
    _ASYNC_TRANSPORT: partial(clients.sdk, carrier=tailrace.AsyncTransport),
}
_SYNC_AGENTS = {
    "SyncModel": clients.tailrace_sync_model,
    "SDK, sync": clients.sync_sdk,
    "SDK, Transport()": partial(clients.sync_sdk, transport=tailrace.Transport),
}
# Pydantic AI takes no dicts.
_FRAMEWORKS = {name: clients.FRAMEWORKS[name] for name in ("LangChain", "LiteLLM")}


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
        await asyncio.sleep(2.1)  # Until it is two seconds old, a login is read for every attempt.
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


def given_input(client, **fields):
    @asynccontextmanager
    async def given(protocol, url):
        async with client(protocol, url) as turn:
            yield partial(turn, **fields)

    return given


async def histories(run: Run) -> None:
    """A short turn with a healthy 1,000-message history, less the same turn without it."""
    messages, typed = history(1000, run.server.seed), "Tailrace, given Messages"
    for protocol in SDKS:
        dicts = await wire_history(protocol, messages)
        bare = {TAILRACE: clients.tailrace_model, "SDK": _AGENTS[_SDK]}
        contestants = {f"{name}, bare": client for name, client in bare.items()}
        contestants |= {name: given_input(client, messages=dicts) for name, client in bare.items()}
        contestants[typed] = given_input(clients.tailrace_model, messages=messages)
        seconds = await compare(
            run, contestants, protocol, "prose", SHORT, rounds=run.rounds(9), turns=3
        )
        added = {name: seconds[name] - seconds[f"{name}, bare"] for name in bare}
        costs = microseconds(added | {typed: seconds[typed] - seconds[f"{TAILRACE}, bare"]}, 1000)
        run.record(protocol, costs, "µs CPU/message")
        run.at_least(f"{protocol}: SDK / Tailrace", costs["SDK"] / costs[TAILRACE], 5, 0.4)


async def agent_turns(run: Run) -> None:
    """A whole turn: about 170 kB of plain dicts with 15 tools and 60 calls, and 100 tokens back."""
    for protocol in SDKS:
        given = await agent_input(protocol, run.server.seed)
        await _check_requests(protocol, given)
        frameworks = _FRAMEWORKS if protocol == "chat" and not run.quick else {}
        everyone = {FLOOR: clients.floor} | _AGENTS | frameworks
        costs = await _agent_turn(run, f"{given.kilobytes} kB", everyone, protocol, given)
        ratio = min(costs[name] for name in (_SDK, *frameworks)) / costs[TAILRACE]
        target = 3 if protocol == "anthropic" else 5  # Its SDK does little more than serialise.
        run.at_least(f"{protocol}: fastest peer / Tailrace", ratio, target, 1.5)
        ratio = costs[_ASYNC_TRANSPORT] / costs[_SDK]
        run.at_most(f"{protocol}: with AsyncTransport() / without", ratio, 1.2, 2)

        for kind in ("arguments", "reasoning"):
            if (protocol, kind) == ("gemini", "arguments"):
                kind = "prose"  # Its calls come whole.
            case = await agent_input(protocol, run.server.seed, thinks=kind == "reasoning")
            costs = await _agent_turn(run, kind, _AGENTS | _SYNC_AGENTS, protocol, case, kind)
            for name, plain in ((_ASYNC_TRANSPORT, _SDK), ("SDK, Transport()", "SDK, sync")):
                ratio = costs[name] / costs[plain]
                run.at_most(f"{protocol}, {kind}: {name} / {plain}", ratio, 1.2, 2.5)

        if protocol != "gemini":
            await _restoring(run, protocol, given)
            await _agent_turn(run, "as SDKs dump it", _AGENTS, protocol, as_dumped(protocol, given))
        if not (run.quick and protocol == "gemini"):
            await _agent_turn(run, "6 lost results", _AGENTS, protocol, damaged(given))
            await _growing(run, protocol)


async def _agent_turn(run: Run, name, contestants, protocol, given: Input, kind="prose"):
    ready = {who: given_input(client, **given._asdict()) for who, client in contestants.items()}
    repeat = {
        "rounds": run.rounds(9),
        "turns": 1 if protocol == "gemini" else 5 if run.quick else 9,
    }
    costs = microseconds(await compare(run, ready, protocol, kind, ANSWER, **repeat))
    run.record(f"{protocol}, {name}", costs, "µs CPU/turn")
    return costs


async def _restoring(run: Run, protocol: str, given: Input) -> None:
    """The store has the reasoning of 60 turns, which the runtime has dropped, or has kept."""
    seed = run.server.seed
    filled = partial(
        clients.sdk, carrier=lambda: tailrace.AsyncTransport(store=FilledStore(protocol, seed))
    )
    kept = await agent_input(protocol, seed, thinks=True)
    with Provider("ok") as provider:
        async with filled(protocol, provider.url) as turn:
            await turn(len, *given)
    if history_in(provider.requests[0].json) != kept.messages:
        raise AssertionError(f"the {protocol} history did not get its reasoning back")
    contestants = {_SDK: _AGENTS[_SDK], _ASYNC_TRANSPORT: filled}
    for name, case in (("reasoning restored", given), ("reasoning stored and kept", kept)):
        await _agent_turn(run, name, contestants, protocol, case)


async def _growing(run: Run, protocol: str) -> None:
    """The mean turn of a conversation that grows to 200. A quick run takes every tenth."""
    given, step = await agent_input(protocol, run.server.seed, calls=100), 20 if run.quick else 2
    ends = range(len(given.messages) - 400, len(given.messages), step)

    def growing(client):
        @asynccontextmanager
        async def opened(protocol, url):
            lengths = cycle(ends)
            async with client(protocol, url) as turn:
                yield lambda take: turn(take, given.messages[: next(lengths)], *given[1:])

        return opened

    contestants = {name: growing(client) for name, client in _AGENTS.items()}
    seconds = await compare(run, contestants, protocol, "prose", ANSWER, rounds=1, turns=len(ends))
    run.record(f"{protocol}, growing to 200 turns", microseconds(seconds), "µs CPU/turn")


async def _check_requests(protocol: str, given: Input) -> None:
    """Check that a healthy history went out as it was given, and a damaged one was mended."""
    for case, is_healthy in ((given, True), (damaged(given), False)):
        for name in (TAILRACE, _ASYNC_TRANSPORT):
            with Provider("ok") as provider:
                async with _AGENTS[name](protocol, provider.url) as turn:
                    await turn(len, *case)
            sent = history_in(provider.requests[0].json)
            if (sent[-200:] == case.messages[-200:]) != is_healthy:
                raise AssertionError(f"{name} sent the wrong {protocol} history")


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

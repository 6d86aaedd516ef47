"""What `tailrace serve` costs beside other gateways. Linux only.

Some of those listen on every interface, so only `make bench-gateway`, which has a network
namespace of its own, starts them.
"""

import asyncio
import json
import os
import statistics
import sys
from contextlib import ExitStack
from typing import NamedTuple

import aiohttp

import tailrace
from benchmarks import gateway_programs as programs
from benchmarks.clients import PROMPT, TAILRACE
from benchmarks.gateway_programs import Door
from benchmarks.measure import Run
from benchmarks.turns import history, wire_history
from benchmarks.workloads import workload

_PEERS = {
    "SMG": programs.smg,
    "TensorZero": programs.tensorzero,
    "LiteLLM": programs.litellm,
}
_PATHS = {"chat": "/v1/chat/completions", "anthropic": "/v1/messages"}
_MANY = 2000


class Case(NamedTuple):
    tokens: int
    milliseconds: int
    streams: int
    turns: int
    #: The goals: Tailrace's cost over TensorZero's, and LiteLLM's over Tailrace's.
    over_tensorzero: float
    under_litellm: float | None

    @property
    def is_per_token(self) -> bool:
        return self.turns < 5


_CASES = {
    "burst": Case(2000, 0, 1, 2, 0.5, 150),
    "paced": Case(150, 20, 20, 1, 1.2, 12),
    "short": Case(20, 0, 1, 40, 1.5, None),
    "170kB": Case(100, 0, 1, 10, 1 / 1.5, 30),
}


async def gateway(run: Run) -> None:
    """The gateway process's own CPU, with every stage on, in front of a chat upstream."""
    if sys.platform != "linux":
        return
    upstreams = {
        name: run.server.url("chat", "prose", case.tokens, case.milliseconds)
        for name, case in _CASES.items()
    }
    starters = {TAILRACE: programs.tailrace, "bare aiohttp": programs.bare_aiohttp}
    starters |= {"nginx": programs.nginx} if programs.NGINX.exists() else {}
    starters |= _PEERS if os.environ.get("TAILRACE_BENCH_PEERS") else {}
    with ExitStack() as stack:
        doors = {name: stack.enter_context(start(upstreams)) for name, start in starters.items()}
        run.record("idle", {name: d["short"].mebibytes() for name, d in doors.items()}, "MiB")
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
            for name in _CASES:
                await _compare(run, session, name, {who: d[name] for who, d in doors.items()})


async def _compare(run: Run, session, name: str, doors: dict[str, Door]) -> None:
    case, costs = _CASES[name], {}
    rounds = run.rounds(3 if case.milliseconds else 6)
    messages = history(240, run.server.seed, 160) if name == "170kB" else history(0, 0)
    for protocol, who in (
        ("chat", doors.keys() - {"LiteLLM"}),
        ("anthropic", {TAILRACE, "LiteLLM"}),
    ):
        items = await wire_history(protocol, messages)
        samples = {subject: [] for subject in doors if subject in who}
        for _ in range(rounds + 1):  # They take turns, and the first round only warms up.
            for subject, times in samples.items():
                times.append(await _seconds(run, session, doors[subject], protocol, items, case))
        per = case.streams * case.turns * (case.tokens if case.is_per_token else 1)
        costs[protocol] = {s: statistics.median(t[1:]) * 1e6 / per for s, t in samples.items()}
        unit = "µs CPU/token" if case.is_per_token else "µs CPU/request"
        run.record(f"{name}, {protocol} to chat", costs[protocol], unit)
    chat, translated = costs["chat"], costs["anthropic"]
    if "nginx" in chat:
        run.at_most(f"{name}: Tailrace / nginx", chat[TAILRACE] / chat["nginx"], None, 60)
    if "TensorZero" in chat:
        ratio, goal = chat[TAILRACE] / chat["TensorZero"], case.over_tensorzero
        run.at_most(f"{name}: Tailrace / TensorZero", ratio, round(goal, 2), goal * 3)
        ratio, goal = translated["LiteLLM"] / translated[TAILRACE], case.under_litellm
        run.at_least(f"{name}, translated: LiteLLM / Tailrace", ratio, goal, goal and goal / 4)


async def _seconds(run: Run, session, door: Door, protocol: str, items: list, case: Case) -> float:
    body = {"model": door.model, "stream": True, "max_tokens": 4096, "messages": items}
    content, url = json.dumps(body).encode(), door.url + _PATHS[protocol]
    headers = {"content-type": "application/json", "authorization": f"Bearer {programs.KEY}"}

    async def stream() -> bytes:
        for _ in range(case.turns):
            async with session.post(url, data=content, headers=headers) as response:
                reply = await response.read()
                if response.status != 200:
                    raise AssertionError(f"{url} gave {response.status}: {reply[:300]}")
        return reply

    before = door.cpu_seconds()
    replies = await asyncio.gather(*(stream() for _ in range(case.streams)))
    await asyncio.sleep(0.06)  # What it does after a reply, such as printing, counts too.
    spent = door.cpu_seconds() - before
    sent = workload("prose", case.tokens, run.server.seed).sent
    for reply in set(replies):
        if (await tailrace.decode(_once(reply), protocol=protocol).collect()).text != sent:
            raise AssertionError(f"{url} changed the text")
    return spent


async def _once(reply: bytes):
    yield reply


async def gateway_capacity(run: Run) -> None:
    """A new gateway, and then 2,000 streams at once, each with a token a second."""
    if sys.platform != "linux":
        return
    case = Case(3 if run.quick else 10, 1000, _MANY, 1, 0, None)
    with programs.tailrace({"many": run.server.url("chat", "prose", *case[:2])}) as doors:
        door, peak = doors["many"], 0.0
        run.at_most("seconds of CPU to start", door.cpu_seconds(), 0.5, 1.5)
        run.at_most("MiB when idle", door.mebibytes(), 50, 60)
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
            items = [{"role": "user", "content": PROMPT}]
            streams = asyncio.create_task(_seconds(run, session, door, "chat", items, case))
            while not (await asyncio.wait([streams], timeout=0.2))[0]:
                peak = max(peak, door.mebibytes())
        run.record(f"{_MANY:,} streams", {TAILRACE: streams.result()}, "seconds of CPU")
        run.record(f"{_MANY:,} streams", {TAILRACE: peak}, "MiB")

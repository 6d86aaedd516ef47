"""Client CPU per token over loopback, beside the peers."""

import json
import os
import re
import ssl
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from functools import partial
from unittest import mock

import httpx
import httpx2

import tailrace
from benchmarks import clients
from benchmarks.clients import FLOOR, SDKS, TAILRACE
from benchmarks.measure import Run, compare, cpu_seconds, microseconds
from benchmarks.server import recordings
from benchmarks.workloads import KINDS

PROTOCOLS = tuple(SDKS)
BURST = 4000
PACE_MS, PACED_STREAMS = 20, 50
PER_TOKEN = "µs CPU/token"
OURS = {TAILRACE: clients.tailrace_model}


def everyone(protocol):
    return {FLOOR: clients.floor, **OURS, **clients.peers(protocol)}


def fastest_sdk(protocol):
    return {name: sdk for name, sdk in clients.sdks(protocol).items() if name.endswith("aiohttp")}


def _fastest_peer(costs):
    return min(
        cost for name, cost in costs.items() if name != FLOOR and not name.startswith(TAILRACE)
    )


async def _paced(run, contestants, protocol, kind="prose"):
    tokens = 60 if run.quick else 150
    options = {"streams": PACED_STREAMS, "milliseconds": PACE_MS, "rounds": run.rounds(3)}
    return microseconds(await compare(run, contestants, protocol, kind, tokens, **options), tokens)


async def burst(run: Run) -> None:
    """4,000 tokens at once."""
    for protocol in PROTOCOLS:
        seconds = await compare(
            run, everyone(protocol), protocol, "prose", BURST, rounds=run.rounds(9)
        )
        run.record(protocol, costs := microseconds(seconds, BURST), PER_TOKEN)
        run.at_least(
            f"{protocol}: fastest peer / Tailrace", _fastest_peer(costs) / costs[TAILRACE], 10, 3
        )
        if protocol == "chat":
            run.at_least(
                "chat: Pydantic AI / Tailrace", costs["Pydantic AI"] / costs[TAILRACE], 25, 10
            )


async def paced(run: Run) -> None:
    """50 streams, each with a token every 20 ms."""
    for protocol in PROTOCOLS:
        run.record(protocol, costs := await _paced(run, everyone(protocol), protocol), PER_TOKEN)
        ours, stock = costs[TAILRACE], costs[f"{SDKS[protocol]}, stock"]
        run.at_least(f"{protocol}: fastest peer / Tailrace", _fastest_peer(costs) / ours, 2.5, 1.1)
        run.at_least(f"{protocol}: stock SDK / Tailrace", stock / ours, 3, 1.4)
    costs = await _paced(run, OURS | clients.sdks("chat"), "chat", "markup")
    run.record("chat, markup", costs, PER_TOKEN)
    run.at_least(
        "chat, markup: fastest peer / Tailrace", _fastest_peer(costs) / costs[TAILRACE], 2.5, 1.1
    )


async def tls(run: Run) -> None:
    """A burst and paced streams over TLS."""
    run = replace(run, server=run.server.over_tls())
    contestants = {
        FLOOR: partial(_floor_trusting, run.server.certificates),
        **OURS,
        **fastest_sdk("chat"),
    }
    with mock.patch.dict(os.environ, SSL_CERT_FILE=run.server.certificates):
        seconds = await compare(run, contestants, "chat", "prose", BURST, rounds=run.rounds(9))
        cases = {
            "burst": (microseconds(seconds, BURST), 10, 3),
            "paced": (await _paced(run, contestants, "chat"), 2.5, 1.1),
        }
    for pace, (costs, *bounds) in cases.items():
        run.record(f"chat, {pace}", costs, PER_TOKEN)
        ratio = _fastest_peer(costs) / costs[TAILRACE]
        run.at_least(f"chat, {pace}: fastest peer / Tailrace", ratio, *bounds)


@asynccontextmanager
async def _floor_trusting(certificates, protocol, url):
    """aiohttp has read `SSL_CERT_FILE` already, when it was imported."""
    import aiohttp

    connector = partial(aiohttp.TCPConnector, ssl=ssl.create_default_context(cafile=certificates))
    async with AsyncExitStack() as stack:
        with mock.patch.object(aiohttp, "TCPConnector", connector):
            turn = await stack.enter_async_context(clients.floor(protocol, url))
        yield turn


async def content(run: Run) -> None:
    """Bursts of other content and lengths, through `stream`, `complete` and `structured`."""
    cases = [*((kind, BURST) for kind in KINDS[1:]), ("json", BURST), ("prose", 200)]
    for protocol in PROTOCOLS[:1] if run.quick else PROTOCOLS:
        for kind, count in cases if run.quick else [*cases, ("prose", 50_000)]:
            if (protocol, kind) == ("gemini", "arguments"):
                continue  # Gemini sends a call whole.
            how = "structured" if kind == "json" else "complete"
            contestants = OURS | {f"{TAILRACE} {how}": partial(clients.tailrace_model, how=how)}
            contestants |= clients.sdks(protocol)
            repeat = {
                "rounds": run.rounds(5 if count <= BURST else 3),
                "turns": max(BURST // count, 1),
            }
            costs = microseconds(
                await compare(run, contestants, protocol, kind, count, **repeat), count
            )
            run.record(case := f"{protocol}, {kind}, {count:,}", costs, PER_TOKEN)
            ratio = _fastest_peer(costs) / max(costs[TAILRACE], costs[f"{TAILRACE} {how}"])
            run.at_least(
                f"{case}: fastest peer / Tailrace", ratio, 10, 2 if count >= BURST else 1.2
            )


async def recorded(run: Run) -> None:
    """Each real recording as a whole turn, where they are present. The mean counts."""
    for protocol in PROTOCOLS:
        expected = {
            number: json.loads(path.with_suffix(".expected.json").read_bytes())
            for number, path in enumerate(recordings(protocol))
        }
        expected = {number: reply for number, reply in expected.items() if not reply["error"]}
        if not expected:
            continue
        async with AsyncExitStack() as stack:
            url, jobs = run.server.url(protocol, "recording", 0), {}
            for name, client in {FLOOR: clients.floor, **OURS, **clients.sdks(protocol)}.items():
                turn = await stack.enter_async_context(client(protocol, url))
                jobs[name] = job = partial(_play, name, protocol, turn)
                for number, reply in list(expected.items()):
                    try:
                        (await job({number: reply}))()
                    except Exception:
                        if name in (FLOOR, TAILRACE):
                            raise
                        del expected[number]  # A peer cannot read it, so nobody is timed on it.
            timed = {name: partial(job, expected) for name, job in jobs.items()}
            costs = microseconds(await cpu_seconds(timed, run.rounds(7)), len(expected))
        run.record(f"{protocol}, {len(expected)} recordings", costs, "µs CPU/turn")
        ratio = _fastest_peer(costs) / costs[TAILRACE]
        run.at_least(f"{protocol}: fastest peer / Tailrace", ratio, 4, 1.5)


async def _play(name, protocol, turn, expected):
    results = {}
    for number in expected:
        prompt, pieces = f"recording {number}", []
        messages = prompt if protocol == "gemini" else [{"role": "user", "content": prompt}]
        results[number] = pieces, await turn(pieces.append, messages=messages)

    def check():
        paths = recordings(protocol)
        for number, (pieces, built) in results.items():
            if name == FLOOR:
                correct = b"".join(pieces) == paths[number].read_bytes()
            else:
                correct = _is_as_recorded(expected[number], pieces, built)
            if not correct:
                raise AssertionError(f"{name} misread {paths[number].name}")

    return check


def _is_as_recorded(reply: dict, pieces: list, built: str | None) -> bool:
    """Say whether the pieces hold the answer, and a built message its thinking and calls too."""
    streamed = iter("".join(map(str, pieces)))
    if not all(character in streamed for character in reply["text"]):
        return False
    if built is None:
        return True
    thinking, text = re.escape(reply["thinking"]), re.escape(reply["text"])
    if not (prose := re.match(f"(?:<think>)?{thinking}(?:</think>)?{text}", built)):
        return False
    rest, calls = built[prose.end() :], []
    while rest := rest.lstrip():
        arguments, end = json.JSONDecoder().raw_decode(rest)
        rest, calls = rest[end:], [*calls, arguments]
    wanted = [call["arguments"] for call in reply["tool_calls"]]
    return list(filter(None, calls)) == list(filter(None, wanted))


async def transports(run: Run) -> None:
    """An official SDK, with and without a Tailrace transport."""
    for protocol in PROTOCOLS[:1] if run.quick else PROTOCOLS:
        inner = (httpx if protocol == "gemini" else httpx2).AsyncHTTPTransport
        contestants = {
            "stock": partial(clients.sdk, carrier="stock"),
            "AsyncTransport(stock)": partial(
                clients.sdk, carrier=lambda inner=inner: tailrace.AsyncTransport(inner())
            ),
            "AsyncTransport()": partial(clients.sdk, carrier=tailrace.AsyncTransport),
        }
        seconds = await compare(run, contestants, protocol, "prose", BURST, rounds=run.rounds(9))
        for pace, costs in (
            ("burst", microseconds(seconds, BURST)),
            ("paced", await _paced(run, contestants, protocol)),
        ):
            run.record(f"{protocol}, {pace}", costs, PER_TOKEN)
            run.at_most(
                f"{protocol}, {pace}: over the same inner transport",
                costs["AsyncTransport(stock)"] / costs["stock"],
                1.2,
                2,
            )
        if protocol == "chat":
            run.at_least(
                "chat, paced: stock / AsyncTransport()",
                costs["stock"] / costs["AsyncTransport()"],
                1.5,
                0.9,
            )
    await _sync_transports(run)


async def _sync_transports(run: Run) -> None:
    sync = {
        "stock": clients.sync_sdk,
        "Transport()": partial(clients.sync_sdk, transport=tailrace.Transport),
        "SyncModel": clients.tailrace_sync_model,
    }
    costs = microseconds(
        await compare(run, sync, "chat", "prose", BURST, rounds=run.rounds(9)), BURST
    )
    run.record("chat, burst, sync", costs, PER_TOKEN)
    run.at_most(
        "chat, burst, sync: over the same inner transport",
        costs["Transport()"] / costs["stock"],
        1.2,
        2,
    )
    run.at_least(
        "chat, burst, sync: stock / SyncModel", costs["stock"] / costs["SyncModel"], 2, 1.2
    )

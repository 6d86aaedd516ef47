"""Timing, checking and recording."""

import asyncio
import gc
import json
import statistics
import time
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from typing import NamedTuple

from benchmarks import wire
from benchmarks.server import Server
from benchmarks.workloads import workload


class Figure(NamedTuple):
    suite: str
    case: str
    subject: str
    value: float
    unit: str


class Ratio(NamedTuple):
    """`target` is the goal. `gate`, further off than noise reaches, is what fails CI."""

    suite: str
    name: str
    value: float
    target: float | None
    gate: float | None
    higher_is_better: bool

    def within(self, bound: float | None) -> bool:
        return bound is None or (
            self.value >= bound if self.higher_is_better else self.value <= bound
        )


@dataclass
class Run:
    server: Server
    quick: bool
    suite: str = ""
    figures: list[Figure] = field(default_factory=list)
    ratios: list[Ratio] = field(default_factory=list)

    def record(self, case: str, values: dict[str, float], unit: str) -> None:
        self.figures += (
            Figure(self.suite, case, name, value, unit) for name, value in values.items()
        )

    def at_least(
        self, name: str, value: float, target: float | None = None, gate: float | None = None
    ) -> None:
        self.ratios.append(Ratio(self.suite, name, value, target, gate, True))

    def at_most(
        self, name: str, value: float, target: float | None = None, gate: float | None = None
    ) -> None:
        self.ratios.append(Ratio(self.suite, name, value, target, gate, False))

    def rounds(self, full: int) -> int:
        return max(full // 3, 1) if self.quick else full


async def cpu_seconds(jobs: dict, rounds: int) -> dict[str, float]:
    """The median CPU time of each job. They take turns, so that drift touches all alike.

    A job may return a function that checks its output, which is called off the clock.
    """
    samples = {name: [] for name in jobs}
    for _ in range(rounds):
        for name, job in jobs.items():
            gc.collect()
            gc.freeze()  # Nobody pays to scan the other libraries' objects.
            start = time.process_time()
            check = await job()
            samples[name].append(time.process_time() - start)
            if check is not None:
                check()
    gc.unfreeze()  # Not before, or each job would wait for a collection of every library.
    return {name: statistics.median(times) for name, times in samples.items()}


def check_output(name: str, protocol: str, work, pieces: list, built) -> None:
    """Raise unless what was streamed, and any message or value that was built, was sent."""
    sent = work.sent
    if pieces and isinstance(pieces[0], bytes):
        correct = b"".join(pieces) == b"".join(wire.frames(protocol, work))
    elif isinstance(built, dict):
        correct = built == json.loads(sent)
    else:
        untagged = sent.replace("<think>", "").replace("</think>", "")
        correct = built in (None, sent) and (
            "".join(pieces) in (sent, untagged) or (built and not pieces)
        )
    if not correct:
        raise AssertionError(f"{name} misread the {protocol} stream")


async def compare(
    run: Run,
    clients: dict,
    protocol: str,
    kind: str,
    count: int,
    *,
    rounds: int,
    turns: int = 1,
    streams: int = 1,
    milliseconds: int = 0,
) -> dict[str, float]:
    """CPU seconds for one turn of each client, over warm connections."""
    url = run.server.url(protocol, kind, count, milliseconds)
    work = workload(kind, count, run.server.seed)

    def job(name, turn, turns):
        async def stream():
            results = []
            for _ in range(turns):
                pieces = []
                results.append((pieces, await turn(pieces.append)))
            return results

        async def timed():
            outputs = await asyncio.gather(*(stream() for _ in range(streams)))
            return lambda: [
                check_output(name, protocol, work, *result)
                for output in outputs
                for result in output
            ]

        return timed

    async with AsyncExitStack() as stack:
        opened = {
            name: await stack.enter_async_context(client(protocol, url))
            for name, client in clients.items()
        }
        await asyncio.gather(*(job(name, turn, 1)() for name, turn in opened.items()))
        seconds = await cpu_seconds(
            {name: job(name, turn, turns) for name, turn in opened.items()}, rounds
        )
    return {name: value / turns / streams for name, value in seconds.items()}


def microseconds(seconds: dict[str, float], per: int = 1) -> dict[str, float]:
    return {name: value * 1e6 / per for name, value in seconds.items()}

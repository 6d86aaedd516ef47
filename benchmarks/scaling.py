"""Ten times the input should cost about ten times the CPU and memory."""

import asyncio
import tracemalloc
from functools import partial

from benchmarks import clients, wire
from benchmarks.measure import Run, cpu_seconds
from benchmarks.stages import decode_all, in_reads
from benchmarks.turns import SHORT, history
from benchmarks.workloads import workload


def _decoding(run: Run, kind: str, count: int):
    work = workload(kind, count, run.server.seed)
    reads = in_reads(wire.frames("chat", work), 50)

    async def job():
        message = await decode_all("chat", reads)
        size = len(message.text) + sum(len(call.arguments["body"]) for call in message.tool_calls)
        if size < count // 2 or bool(message.tool_calls) == (kind == "prose"):
            raise AssertionError(f"the {kind} stream was misread")

    return job


def _turns(run: Run, client_turn, streams: int, **arguments):
    expected = workload("prose", SHORT, run.server.seed).sent

    async def job():
        answers = await asyncio.gather(*(client_turn(len, **arguments) for _ in range(streams)))
        if set(answers) != {expected}:
            raise AssertionError("a stream was misread")

    return job


async def _peak_bytes(job) -> int:
    tracemalloc.start()
    await job()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


async def scaling(run: Run) -> None:
    """The cost of the larger input, as a multiple of the smaller one's."""
    async with clients.tailrace_model("chat", run.server.url("chat", "prose", SHORT)) as turn:
        inputs = {
            "tokens": (10_000, partial(_decoding, run, "prose")),
            "one-character argument deltas": (10_000, partial(_decoding, run, "characters")),
            "characters of a leaked call": (10_000, partial(_decoding, run, "leak")),
            "messages": (
                1000,
                lambda n: _turns(run, turn, 1, messages=history(n, run.server.seed)),
            ),
            "concurrent streams": (200, partial(_turns, run, turn)),
        }
        for name, (count, make_job) in inputs.items():
            jobs = {"small": make_job(count), "large": make_job(10 * count)}
            await jobs["large"]()
            seconds = await cpu_seconds(jobs, run.rounds(9))
            case = f"{count:,} to {10 * count:,} {name}"
            run.record(case, {size: value * 1000 for size, value in seconds.items()}, "ms CPU")
            run.at_most(f"{case}: CPU", seconds["large"] / seconds["small"], 12, 35)
            run.at_most(
                f"{case}: memory",
                await _peak_bytes(jobs["large"]) / await _peak_bytes(jobs["small"]),
                12,
                25,
            )

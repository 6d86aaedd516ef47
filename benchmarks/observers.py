"""What `Record` and `Telemetry` cost, for each token and for each turn."""

import tempfile
from contextlib import AsyncExitStack
from functools import partial

from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider

import tailrace
from benchmarks import wire
from benchmarks.measure import Run, check_output, cpu_seconds, microseconds
from benchmarks.workloads import as_sent, workload

_OFF = "off"
#: The tokens in a turn, the turns in a round, and what the time is divided among.
_CASES = {"µs CPU/token": (20_000, 1, 20_000), "µs CPU/turn": (10, 100, 100)}


def _stages(folder: str) -> dict[str, list]:
    sdk = TracerProvider(), MeterProvider([InMemoryMetricReader()])
    return {
        _OFF: [],
        "Record": [tailrace.Record(folder)],
        "Record, keeping all": [tailrace.Record(folder, "all")],
        "Telemetry, no SDK": [tailrace.Telemetry()],
        "Telemetry": [tailrace.Telemetry(*sdk)],
    }


async def _turns(model: tailrace.Model, work, count: int):
    for _ in range(count):
        async with model.stream("Hi") as stream:
            async for _ in stream:
                pass
    return lambda: check_output("Model", "chat", work, [], as_sent(stream.message))


async def observers(run: Run) -> None:
    """`Model` on chat: a burst of 20,000 tokens, and turns of 10. No exporter is counted."""
    with tempfile.TemporaryDirectory() as folder:
        stages = _stages(folder)
        for unit, (tokens, turns, per) in _CASES.items():
            url = run.server.url("chat", "prose", tokens)
            work = workload("prose", tokens, run.server.seed)
            async with AsyncExitStack() as stack:
                jobs = {}
                for name, given in stages.items():
                    model = tailrace.Model(wire.MODEL, base_url=url, stages=given)
                    await _turns(await stack.enter_async_context(model), work, 1)
                    jobs[name] = partial(_turns, model, work, turns)
                costs = microseconds(await cpu_seconds(jobs, run.rounds(9)), per)
            run.record(f"{tokens:,} tokens a turn", costs, unit)
            for name in list(stages)[1:]:
                goal = (1, 3) if per == tokens else ()
                run.at_most(f"{name} adds, {unit}", costs[name] - costs[_OFF], *goal)

"""python -m benchmarks [--quick] [--check] [SUITE ...]"""

import argparse
import asyncio
import json
import os
import platform
import random
import sys
from importlib.metadata import version
from pathlib import Path

from benchmarks import (
    bedrock,
    boto,
    capacity,
    gateway,
    guards,
    observers,
    production,
    refusals,
    report,
    scaling,
    stages,
    startup,
    streaming,
    turns,
)
from benchmarks.measure import Run
from benchmarks.server import ROOT, running_server

SUITES = {
    suite.__name__: suite
    for suite in (
        stages.stages,
        guards.guards,
        streaming.burst,
        streaming.paced,
        streaming.tls,
        bedrock.bedrock,
        streaming.content,
        streaming.recorded,
        streaming.transports,
        boto.boto,
        capacity.capacity,
        turns.short_turns,
        turns.histories,
        turns.agent_turns,
        turns.processes,
        startup.startup,
        refusals.refusals,
        production.production,
        observers.observers,
        scaling.scaling,
        gateway.gateway,
        gateway.gateway_capacity,
    )
}
_PEERS = (
    "openai",
    "anthropic",
    "google-genai",
    "pydantic-ai-slim",
    "langchain-openai",
    "litellm",
    "boto3",
    "aiohttp",
)


async def _run(run: Run, names: list[str]) -> str:
    sections = []
    for name in names:
        run.suite = name
        await SUITES[name](run)
        figures = report.figure_tables([figure for figure in run.figures if figure.suite == name])
        ratios = report.ratio_table([ratio for ratio in run.ratios if ratio.suite == name])
        sections.append(f"### {name}\n\n{SUITES[name].__doc__}\n\n{figures}\n{ratios}")
        print(sections[-1], flush=True)
    return "\n".join(sections)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument(
        "suites", nargs="*", metavar="SUITE", help=f"default: all of {', '.join(SUITES)}"
    )
    parser.add_argument("--quick", action="store_true", help="fewer rounds and cases")
    parser.add_argument(
        "--check", action="store_true", help="fail on a gross regression of a ratio"
    )
    parser.add_argument(
        "--seed", type=int, default=random.randrange(10**6), help="default: a new one"
    )
    parser.add_argument("--out", type=Path, default=ROOT / "build" / "benchmark.json")
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - SUITES.keys():
        parser.error(f"unknown suite {min(unknown)!r}")

    with running_server(arguments.seed) as server:
        run = Run(server, arguments.quick)
        tables = asyncio.run(_run(run, arguments.suites or list(SUITES)))
    results = {
        "seed": arguments.seed,
        "machine": f"{platform.machine()}, {os.cpu_count()} cores",
        "python": platform.python_version(),
        "versions": {name: version(name) for name in _PEERS},
        "figures": [figure._asdict() for figure in run.figures],
        "ratios": [ratio._asdict() for ratio in run.ratios],
    }
    arguments.out.parent.mkdir(parents=True, exist_ok=True)
    arguments.out.write_text(json.dumps(results, indent=1), encoding="utf-8")
    arguments.out.with_suffix(".md").write_text(tables, encoding="utf-8")
    regressions = [ratio for ratio in run.ratios if not ratio.within(ratio.gate)]
    for ratio in regressions:
        print(f"regression in {ratio.suite}: {ratio.name} is {ratio.value:.2f}", file=sys.stderr)
    return int(arguments.check and bool(regressions))


sys.exit(main())

"""Converse through boto3, with and without the pipeline, and through a `Model`."""

from functools import partial

import tailrace
from benchmarks import clients
from benchmarks.measure import Run, compare, microseconds
from benchmarks.streaming import BURST, PER_TOKEN

PLAIN, WRAPPED = "boto3", "boto3, wrapped"


async def boto(run: Run) -> None:
    """ConverseStream through boto3, with and without `wrap_boto3`: a burst, and a short turn."""
    contestants = {
        PLAIN: clients.boto3_client,
        WRAPPED: partial(clients.boto3_client, wrap=tailrace.wrap_boto3),
        clients.TAILRACE: clients.tailrace_model,
    }
    compared = partial(compare, run, contestants, "bedrock", "prose", rounds=run.rounds(9))
    run.record("burst", costs := microseconds(await compared(BURST), BURST), PER_TOKEN)
    run.at_most("burst: wrapped / plain", costs[WRAPPED] / costs[PLAIN], 1, 2)
    run.at_least("burst: boto3 / Tailrace", costs[PLAIN] / costs[clients.TAILRACE], 6, 2)
    run.record("20 tokens", costs := microseconds(await compared(20, turns=20)), "µs CPU/turn")
    run.at_most("20 tokens: wrapped / plain", costs[WRAPPED] / costs[PLAIN], 1.5, 3)

"""Converse through boto3, with and without the pipeline, and through a `Model`."""

from contextlib import asynccontextmanager, closing
from functools import partial

import tailrace
from benchmarks import clients
from benchmarks.measure import Run, compare, microseconds
from benchmarks.streaming import BURST, PER_TOKEN
from benchmarks.wire import MODEL
from benchmarks.workloads import TOOL

PLAIN, WRAPPED = "boto3", "boto3, wrapped"


@asynccontextmanager
async def boto3_client(protocol, url, wrap=lambda client: client):
    import boto3

    session = boto3.Session("an-id", "a-secret", region_name="us-east-1")
    tools = [{"toolSpec": {"name": TOOL["name"], "inputSchema": {"json": TOOL["parameters"]}}}]
    request = {"modelId": MODEL, "toolConfig": {"tools": tools}}
    request["messages"] = [{"role": "user", "content": [{"text": clients.PROMPT}]}]
    with closing(wrap(session.client("bedrock-runtime", endpoint_url=url))) as client:

        async def turn(take):
            for event in client.converse_stream(**request)["stream"]:
                if "contentBlockDelta" in event:
                    take(event["contentBlockDelta"]["delta"]["text"])

        yield turn


async def boto(run: Run) -> None:
    """ConverseStream through boto3, with and without `wrap_boto3`: a burst, and a short turn."""
    contestants = {
        PLAIN: boto3_client,
        WRAPPED: partial(boto3_client, wrap=tailrace.wrap_boto3),
        clients.TAILRACE: clients.tailrace_model,
    }
    compared = partial(compare, run, contestants, "bedrock", "prose", rounds=run.rounds(9))
    run.record("burst", costs := microseconds(await compared(BURST), BURST), PER_TOKEN)
    run.at_most("burst: wrapped / plain", costs[WRAPPED] / costs[PLAIN], 1, 2)
    run.at_least("burst: boto3 / Tailrace", costs[PLAIN] / costs[clients.TAILRACE], 6, 2)
    run.record("20 tokens", costs := microseconds(await compared(20, turns=20)), "µs CPU/turn")
    run.at_most("20 tokens: wrapped / plain", costs[WRAPPED] / costs[PLAIN], 1.5, 3)

"""Client CPU per token on Converse, beside boto3."""

from contextlib import asynccontextmanager, closing

from benchmarks import clients
from benchmarks.clients import FLOOR, PROMPT, TAILRACE
from benchmarks.measure import Run, compare, microseconds
from benchmarks.streaming import BURST, PER_TOKEN
from benchmarks.wire import MODEL
from benchmarks.workloads import TOOL


@asynccontextmanager
async def _boto3(protocol, url):
    """It yields raw events and builds no message, which is its cheapest use."""
    import boto3

    session = boto3.Session("id", "secret", region_name="us-east-1")
    spec = {"name": TOOL["name"], "inputSchema": {"json": TOOL["parameters"]}}
    arguments = {
        "modelId": MODEL,
        "messages": [{"role": "user", "content": [{"text": PROMPT}]}],
        "toolConfig": {"tools": [{"toolSpec": spec}]},
    }
    with closing(session.client("bedrock-runtime", endpoint_url=url)) as client:

        async def turn(take):
            for event in client.converse_stream(**arguments)["stream"]:
                if piece := event.get("contentBlockDelta"):
                    take(piece["delta"]["text"])

        yield turn


async def bedrock(run: Run) -> None:
    """4,000 tokens at once, in Converse's binary frames."""
    contestants = {
        FLOOR: clients.floor,
        TAILRACE: clients.tailrace_model,
        f"{TAILRACE} sync": clients.tailrace_sync_model,
        "boto3": _boto3,
    }
    for kind in ("prose", "markup"):
        seconds = await compare(run, contestants, "bedrock", kind, BURST, rounds=run.rounds(9))
        run.record(kind, costs := microseconds(seconds, BURST), PER_TOKEN)
        run.at_least(f"{kind}: boto3 / Tailrace", costs["boto3"] / costs[TAILRACE], 6, 3)

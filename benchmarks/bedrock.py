"""Client CPU per token on Converse, beside boto3."""

from benchmarks import clients
from benchmarks.clients import FLOOR, TAILRACE
from benchmarks.measure import Run, compare, microseconds
from benchmarks.streaming import BURST, PER_TOKEN


async def bedrock(run: Run) -> None:
    """4,000 tokens at once, in Converse's binary frames."""
    contestants = {
        FLOOR: clients.floor,
        TAILRACE: clients.tailrace_model,
        f"{TAILRACE} sync": clients.tailrace_sync_model,
        "boto3": clients.boto3_client,
    }
    for kind in ("prose", "markup"):
        seconds = await compare(run, contestants, "bedrock", kind, BURST, rounds=run.rounds(9))
        run.record(kind, costs := microseconds(seconds, BURST), PER_TOKEN)
        run.at_least(f"{kind}: boto3 / Tailrace", costs["boto3"] / costs[TAILRACE], 6, 3)

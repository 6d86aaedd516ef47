"""What `Redact` and `LoopGuard` add to the default stages, in memory."""

from functools import partial

import tailrace
from benchmarks import wire
from benchmarks.measure import Run, check_output, cpu_seconds, microseconds
from benchmarks.stages import decode_all, in_reads
from benchmarks.workloads import as_sent, workload

_TOKENS = 20_000
_BASE = "default stages"
_KEY = r"\bsk-[A-Za-z0-9_-]{20,}"
_MORE = (r"\bAKIA[0-9A-Z]{16}\b", r"\b\d{3}-\d\d-\d{4}\b", r"\b[\w.+-]+@[\w-]+\.[\w.]+")
_PIPELINES = {
    _BASE: [],
    "LoopGuard": [tailrace.LoopGuard()],
    "Redact, one key": [tailrace.Redact(_KEY)],
    "Redact, four patterns": [tailrace.Redact(_KEY, *_MORE)],
}


async def _costs(run: Run, kind: str, per_read: int, tokens: int) -> dict[str, float]:
    work = workload(kind, tokens, run.server.seed)
    reads = in_reads(wire.frames("chat", work), per_read)

    async def job(stages):
        message = await decode_all("chat", reads, stages=stages)
        return lambda: check_output("decode", "chat", work, [], as_sent(message))

    jobs = {name: partial(job, stages) for name, stages in _PIPELINES.items()}
    return microseconds(await cpu_seconds(jobs, run.rounds(7)), tokens)


async def guards(run: Run) -> None:
    """What each guard adds to 20,000 tokens, read 200 at a time or one at a time."""
    await _costs(run, "prose", 200, 400)  # The first job would otherwise pay for the imports.
    for kind, per_read in (("prose", 200), ("non-ascii", 200), ("arguments", 200), ("prose", 1)):
        costs = await _costs(run, kind, per_read, _TOKENS)
        added = {name: cost - costs[_BASE] for name, cost in costs.items() if name != _BASE}
        case = f"{kind}, {per_read} a read"
        run.record(case, {_BASE: costs[_BASE], **added}, "µs CPU/token")
        if per_read > 1:
            run.at_most(f"{case}: µs that LoopGuard adds to a token", added["LoopGuard"], 1, 3)
    short, long = [await _costs(run, "prose", 200, n) for n in (_TOKENS // 2, _TOKENS * 4)]
    for name in list(_PIPELINES)[1:]:
        run.at_most(
            f"{name}: a token of a long reply / of a short", long[name] / short[name], 1.3, 3
        )

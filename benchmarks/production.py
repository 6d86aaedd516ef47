"""What cache markers and a fallback add to a turn, in memory."""

from functools import partial

import httpx2

import tailrace
from benchmarks.measure import Run, cpu_seconds, microseconds
from tailrace import Message
from tailrace.testing import Answer

_TURNS = 20
_TOOLS = [tailrace.Tool(f"tool_{n}", "Does a job.", {"type": "object"}) for n in range(20)]


def _history(steps: int) -> list[Message]:
    history = [Message.system("Work."), Message.user("Start.")]
    for step in range(steps):
        call = tailrace.ToolCall(f"call_{step}", "tool_0", {"step": step})
        history += [Message.assistant("Next.", call), Message.tool(call, "A result. " * 20)]
    return history


def _model(text: str) -> tailrace.SyncModel:
    reply = b"".join(Answer(text).frames("anthropic"))
    http = httpx2.Client(
        transport=httpx2.MockTransport(lambda _: httpx2.Response(200, content=reply))
    )
    return tailrace.SyncModel(
        "claude-sonnet-4-5",
        base_url="http://provider.invalid",
        protocol="anthropic",
        http_client=http,
    )


def _job(model, text: str, history: list[Message], **parameters):
    def check(replies):
        if any(reply != text for reply in replies):
            raise AssertionError("a reply was misread")

    def read() -> str:
        with model.stream(history, tools=_TOOLS, **parameters) as stream:
            return "".join([event.text for event in stream if type(event) is tailrace.TextDelta])

    async def job():
        return partial(check, [read() for _ in range(_TURNS)])

    read()
    return job


async def production(run: Run) -> None:
    """A turn with 20 tools, with `cache="auto"`, and as the first model of a `Fallback`."""
    for steps, tokens in ((1, 10), (100, 10), (1, 1000)):
        text, history = "word" * tokens, _history(steps)
        model = _model(text)
        jobs = {
            "plain": _job(model, text, history),
            "cached": _job(model, text, history, cache="auto"),
            "fallback": _job(tailrace.Fallback(model, _model("never")), text, history),
        }
        costs = microseconds(await cpu_seconds(jobs, run.rounds(9)), _TURNS)
        case = f"{len(history)} messages, {tokens} tokens"
        run.record(case, costs, "µs CPU/turn")
        run.at_most(f"{case}: cached / plain", costs["cached"] / costs["plain"], 1.25, 2)
        run.at_most(f"{case}: fallback / plain", costs["fallback"] / costs["plain"], 1.1, 1.5)

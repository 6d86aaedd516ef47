"""Transient faults and deadlines."""

import threading
from itertools import chain, cycle, repeat

import anyio
import httpx
import pytest

import tailrace
from tailrace import Retry, StreamTimeout, Timeouts
from tailrace.pipeline.host import Host
from tailrace.testing import Answer, Raw
from tests.helpers import (
    FAST_RETRY,
    both_backends,
    drain,
    each_protocol,
    eventually,
    keep_alive,
    reported,
    sse,
)

TEXT = "One two three four."
RESET = Raw(status=None, end="cut")
OVERLOADS = {
    "chat": sse({"error": {"type": "server_error", "message": "Busy"}}),
    "responses": sse({"type": "error", "code": "server_error", "message": "Busy"}),
    "anthropic": sse({"type": "error", "error": {"type": "overloaded_error", "message": "Busy"}}),
    "gemini": b'{\n "error": {"code": 503, "status": "UNAVAILABLE", "message": "Busy"}\n}',
    "bedrock": reported("bedrock", "Busy"),
}
KEEP_ALIVES = {"anthropic": sse({"type": "ping"}), "responses": sse({"type": "keepalive"})}


def split(protocol):
    """The frames before any text, and those to the end of its first delta."""
    frames = Answer("One ").frames(protocol)
    first = next(n for n, frame in enumerate(frames) if b"One " in frame)
    return frames[:first], frames[: first + 1]


@pytest.fixture
def sleeps(monkeypatch):
    slept = []

    async def sleep(_, seconds):
        slept.append(seconds)

    monkeypatch.setattr(Host, "sleep", sleep)
    return slept


async def outcome_of(provider, protocol="chat", **options):
    async with provider.model(protocol=protocol, **{"stages": [FAST_RETRY], **options}) as model:
        return await drain(model.stream("Hello"))


@both_backends
@pytest.mark.parametrize(
    "fault", [RESET, Raw(end="cut"), *map(Raw.error, [408, 429, 500, 502, 503, 504, 529])]
)
async def test_a_passing_fault_is_retried(serve, fault):
    provider = serve(fault, fault, TEXT)
    outcome = await outcome_of(provider)
    assert (outcome.message.text, outcome.kinds) == (TEXT, ["retrying"] * 2)
    assert len({request.content for request in provider.requests}) == 1


@each_protocol
async def test_an_overload_in_the_stream_is_retried_only_before_content(serve, protocol):
    opening, begun = split(protocol)
    outcome = await outcome_of(serve(Raw([*opening, OVERLOADS[protocol]]), TEXT), protocol)
    assert (outcome.message.text, outcome.kinds) == (TEXT, ["retrying"])

    outcome = await outcome_of(serve(Raw([*begun, OVERLOADS[protocol]]), TEXT), protocol)
    assert (outcome.error.message, outcome.error.partial.text) == ("Busy", "One ")
    assert outcome.kinds == []


@both_backends
@each_protocol
async def test_a_cut_after_content_raises_with_the_partial_message(serve, protocol):
    provider = serve(Raw(split(protocol)[1], end="cut"), TEXT)
    outcome = await outcome_of(provider, protocol)
    assert isinstance(outcome.error, tailrace.TruncatedStream)
    assert (outcome.error.partial.text, len(provider.requests)) == ("One ", 1)


@both_backends
async def test_a_closed_port_is_retried_and_then_named():
    with tailrace.testing.Provider() as provider:
        pass
    outcome = await outcome_of(provider)
    assert isinstance(outcome.error, tailrace.ConnectionFailed)
    assert provider.url.removeprefix("http://") in str(outcome.error)
    assert outcome.kinds == ["retrying"] * 2


@pytest.mark.parametrize(
    "refusal",
    [
        *map(Raw.error, [400, 401, 403, 404, 422]),
        Raw.json({"error": {"code": "insufficient_quota"}}, 429),
        Raw.error(500, "the request exceeds the available context size"),
        Raw.error(503, headers={"x-should-retry": "false"}),
        Raw.error(429, headers={"retry-after": "3600"}),
    ],
)
async def test_what_will_not_pass_is_not_retried(serve, refusal):
    outcome = await outcome_of(serve(refusal, TEXT))
    assert (outcome.error.status, outcome.kinds) == (refusal.status, [])


async def test_backoff_is_bounded_doubling_and_jittered(serve, sleeps):
    provider = serve(Raw.error(503))
    outcome = await outcome_of(provider, stages=[Retry(6)])
    shares = [slept / full for slept, full in zip(sleeps, [0.5, 1, 2, 4, 8, 8], strict=True)]
    assert all(0.75 <= share <= 1 for share in shares) and len(set(shares)) == 6
    assert (outcome.error.status, len(provider.requests)) == (503, 7)


async def test_a_stated_delay_is_never_cut_short(serve, sleeps):
    await outcome_of(serve(Raw.error(429, headers={"retry-after": "20"}), TEXT))
    assert len(sleeps) == 1 and 20 <= sleeps[0] <= 22


@pytest.mark.parametrize("options", [{"stages": [Retry(0)]}, {"disable": ["retry"]}])
async def test_retries_can_be_turned_off(serve, options):
    assert (await outcome_of(serve(Raw.error(503), TEXT), **options)).error.status == 503


def test_the_default_deadlines_leave_room_for_silent_reasoning():
    assert Timeouts().first_event >= 600 and Timeouts().stall >= 600 and Timeouts().turn is None


@both_backends
@pytest.mark.parametrize(
    "status", [None, 200, 500], ids=["no headers", "no events", "no error body"]
)
async def test_silence_ends_at_the_first_event_deadline(serve, status):
    provider = serve(Raw(status=status, end="hang"))
    outcome = await outcome_of(provider, timeouts=Timeouts(first_event=0.1), stages=[Retry(0)])
    assert "first_event" in str(outcome.error) or outcome.error.status == status == 500
    await eventually(lambda: not provider.open_connections)


@both_backends
@each_protocol
@pytest.mark.parametrize("deadline", ["first_event", "stall"])
async def test_keep_alives_cannot_hold_a_turn_open(serve, protocol, deadline):
    beats = cycle([KEEP_ALIVES.get(protocol, keep_alive(protocol)), 0.01])
    provider = serve(Raw(chain(split(protocol)[deadline == "stall"], beats)))
    with anyio.fail_after(10):
        outcome = await outcome_of(provider, protocol, timeouts=Timeouts(**{deadline: 0.1}))
    assert isinstance(outcome.error, StreamTimeout) and deadline in str(outcome.error)
    assert outcome.message.text == ("One " if deadline == "stall" else "")


@both_backends
@pytest.mark.parametrize("deadline", ["first_event", "stall"])
@pytest.mark.parametrize("own_client", [False, True])
async def test_nor_can_a_flood_of_them(serve, deadline, own_client):
    provider = serve(Raw(chain(split("chat")[deadline == "stall"], repeat(b": alive\n\n" * 500))))
    async with httpx.AsyncClient(verify=False) as client:
        options = {
            "timeouts": Timeouts(**{deadline: 0.1}),
            "http_client": client if own_client else None,
        }
        with anyio.fail_after(10):
            outcome = await outcome_of(provider, **options)
    assert isinstance(outcome.error, StreamTimeout)


@both_backends
async def test_a_slow_consumer_is_not_a_stall(serve):
    frames, gate = Answer(TEXT).frames("chat"), threading.Event()
    model = serve(Raw([*frames[:2], gate, *frames[2:]])).model(timeouts=Timeouts(stall=0.5))
    async with model, model.stream("Hello") as stream:
        async for event in stream:
            if isinstance(event, tailrace.TextDelta) and not gate.is_set():
                gate.set()
                await anyio.sleep(0.7)
    assert stream.message.text == TEXT


@both_backends
@pytest.mark.parametrize("spent_on", ["waits", "silence", "output"])
async def test_the_turn_deadline_covers_everything(serve, spent_on):
    reply = {
        "waits": Raw.error(429, headers={"retry-after": "100"}),
        "silence": Raw(status=None, end="hang"),
        "output": Raw(cycle([split("chat")[1][-1], 0.01])),
    }[spent_on]
    with anyio.fail_after(10):
        outcome = await outcome_of(serve(reply), timeouts=Timeouts(turn=0.2))
    assert isinstance(outcome.error, StreamTimeout) and "Timeouts.turn" in str(outcome.error)

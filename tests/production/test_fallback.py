"""`Fallback`, and when a request moves on to the next model."""

from functools import partial

import anyio
import pytest

import tailrace
from tailrace import Fallback, Message, failover
from tailrace.testing import Answer, Raw, check_grammar
from tests.helpers import FAST_RETRY, WEATHER, both_backends, drain, each_protocol, eventually

OVERFLOW = Raw.error(400, "prompt is too long: 300000 tokens > 200000 maximum")
SLOW_DOWN = Raw.error(429, "rate limit", {"retry-after": "100"})
UNAVAILABLE = {
    "down": Raw.error(503),
    "quota": Raw.error(429, "insufficient_quota"),
    "rate": SLOW_DOWN,
    "key": Raw.error(401),
    "hang-up": Raw(status=None, end="cut"),
    "cut": Raw(b": ping\n\n", end="cut"),
}
SERVER_TOOL = {"type": "web_search_20250305", "name": "web_search"}


class Pair:
    """Builds a fallback of either kind, and calls it from sync code."""

    def __init__(self, is_sync):
        self.is_sync, self.made = is_sync, []

    def model(self, provider, *names, **options):
        options.setdefault("stages", [FAST_RETRY])
        self.made.append(
            (provider.sync_model if self.is_sync else provider.model)(*names, **options)
        )
        return self.made[-1]

    def of(self, *providers, protocol="chat", **settings):
        models = [self.model(p, f"m{n}", protocol) for n, p in enumerate(providers)]
        return Fallback(*models, **settings)

    def call(self, method, *arguments, **keywords):
        call = partial(method, *arguments, **keywords)
        return call() if self.is_sync else anyio.run(call)

    def read(self, model, messages="q", **parameters):
        stream = model.stream(messages, **parameters)
        if self.is_sync:
            with stream:
                events = list(stream)
        else:
            events, _, error, _ = anyio.run(drain, stream)
            if error:
                raise error
        assert check_grammar(events).blocks == stream.message.blocks
        return stream


@pytest.fixture(params=[False, True], ids=["Model", "SyncModel"])
def door(request):
    yield (door := Pair(request.param))
    for model in door.made if door.is_sync else ():
        model.close()


def moves(stream):
    return [notice.text for notice in stream.notices if notice.kind == "falling_back"]


@each_protocol
def test_a_model_that_is_down_is_left_and_then_rested(door, serve, protocol):
    down, up = serve(Raw.error(503, "the prompt was secret")), serve("Hello.")
    model = door.of(down, up, protocol=protocol)
    stream = door.read(model)
    assert (stream.message.text, stream.message.origin.model) == ("Hello.", "m1")
    assert moves(stream) == ["m0 failed with ProviderError (HTTP 503); trying the next model"]
    assert stream.stats.attempts == 4
    assert len(moves(door.read(model))) == 1
    assert (len(down.requests), len(up.requests)) == (3, 2)


@pytest.mark.parametrize("failure", UNAVAILABLE.values(), ids=UNAVAILABLE)
def test_each_way_to_be_unavailable_moves_on(door, serve, failure):
    model = door.of(serve(failure), serve("Hello."))
    assert door.call(model.complete, "q").text == "Hello."


def test_a_silent_model_is_left_at_its_deadline(door, serve):
    timeouts = tailrace.Timeouts(first_event=0.05)
    silent = door.model(serve(Raw(end="hang")), timeouts=timeouts)
    assert door.read(Fallback(silent, door.model(serve("Hello.")))).message.text == "Hello."


def test_an_overflow_moves_on_and_rests_nobody(door, serve):
    model = door.of(serve(OVERFLOW, "Small."), serve("Large."))
    assert [door.read(model).message.text for _ in range(2)] == ["Large.", "Small."]


@pytest.mark.parametrize("status", [400, 403, 404, 422])
def test_a_bad_request_goes_no_further(door, serve, status):
    spare = serve("never")
    with pytest.raises(tailrace.ProviderError) as raised:
        door.read(door.of(serve(Raw.error(status)), spare))
    assert (raised.value.status, spare.requests) == (status, [])


def _refuse(*_):
    raise tailrace.ProviderError("blocked", status=503, transient=True)


class RefuseReply(tailrace.Processor):
    push = _refuse


async def refuse_later(events):
    async for event in events:
        yield _refuse(event)


@pytest.mark.parametrize("guard", [tailrace.RequestStage(_refuse), RefuseReply, refuse_later])
def test_a_guardrail_is_not_got_round(door, serve, guard):
    spare = serve("never")
    model = Fallback(door.model(serve("Hello."), stages=[guard]), door.model(spare))
    for ask in (partial(door.read, model), partial(door.call, model.verdict, "q", ["yes", "no"])):
        with pytest.raises(tailrace.ProviderError, match="blocked"):
            ask()
    assert spare.requests == []


@each_protocol
def test_there_is_no_move_after_output(door, serve, protocol):
    frames = Answer("Half of a long answer").frames(protocol)
    cut = serve(Raw(frames[: 2 if protocol in ("chat", "gemini") else 6], end="cut"))
    spare = serve("never")
    with pytest.raises(tailrace.TruncatedStream) as raised:
        door.read(door.of(cut, spare, protocol=protocol))
    assert raised.value.partial.text.startswith("Half")
    assert spare.requests == []


def test_nothing_of_a_failed_models_preamble_is_shown(door, serve):
    cut = serve(Raw(Answer("x").frames("anthropic", "first")[:1], end="cut"))
    events = []

    async def gather(stream):
        async for event in stream:
            events.append(event)
            yield event

    second = door.model(serve("Hello."), "second", stages=[gather])
    stream = door.read(Fallback(door.model(cut, "first", "anthropic"), second))
    assert stream.message.model == "second"
    assert check_grammar(events).usage == stream.message.usage
    assert stream.stats.usage.input_tokens == stream.stats.attempts == 4


def test_there_is_no_move_once_the_provider_may_have_acted(door, serve):
    spare = serve("Hello.")
    with pytest.raises(tailrace.ProviderError):
        door.read(door.of(serve(Raw.error(503)), spare, protocol="anthropic"), tools=[SERVER_TOOL])
    assert spare.requests == []
    refused = door.of(serve(SLOW_DOWN), spare, protocol="anthropic")
    assert door.read(refused, tools=[SERVER_TOOL]).message.text == "Hello."


def test_when_all_fail_the_last_error_is_raised_and_all_are_tried_again(door, serve):
    first, second = serve(Raw.error(402), "Back."), serve(Raw.error(401))
    model = door.of(first, second)
    with pytest.raises(tailrace.AuthError):
        door.read(model)
    assert door.read(model).message.text == "Back."


def test_a_rest_ends_and_is_as_long_as_the_provider_asks(door, serve, monkeypatch):
    model, now = door.of(serve(SLOW_DOWN, "First."), serve("Second.")), failover.monotonic()
    texts = []
    for later in (0, 99, 101):
        monkeypatch.setattr(failover, "monotonic", partial(float, now + later))
        texts.append(door.read(model).message.text)
    assert texts == ["Second.", "Second.", "First."]
    restless = door.of(serve(SLOW_DOWN, "First."), serve("Second."), rest=0)
    assert [door.read(restless).message.text for _ in range(2)] == ["Second.", "First."]


def test_a_model_gets_its_wait_once_no_other_is_left(door, serve):
    busy = Raw.error(429, "rate limit", {"retry-after-ms": "5"})
    first, second = serve(busy, busy, "First."), serve(Raw.error(503))
    assert door.read(door.of(first, second, patience=0)).message.text == "First."
    assert (len(first.requests), len(second.requests)) == (3, 1)


@pytest.mark.parametrize("hang", [Raw(status=None, end="hang"), Raw(b": ping\n\n", end="hang")])
def test_a_silent_model_is_left_and_asked_again_if_the_rest_fail(door, serve, hang):
    assert door.read(door.of(serve(hang), serve("Second."), silence=0.1)).message.text == "Second."
    model = door.of(serve(hang, "First."), serve(Raw.error(401)), silence=0.1)
    assert door.read(model).message.text == "First."


def test_keep_alives_alone_do_not_hold_a_fallback(door, serve):
    queued = Raw([*[b": ping\n\n", 0.01] * 100, *Answer("First.").frames("chat")])
    model = door.of(serve(queued), serve("Second."), silence=0.05)
    assert door.read(model).message.text == "Second."
    model = door.of(serve(queued), serve(Raw.error(401)), silence=0.05)
    assert door.read(model).message.text == "First."


def test_a_silence_is_waited_out_where_there_are_side_effects(door, serve):
    first = serve(Raw([0.3, *Answer("First.").frames("anthropic")]))
    model = door.of(first, serve("Second."), protocol="anthropic", silence=0.01)
    assert door.read(model, extra={"tools": [SERVER_TOOL]}).message.text == "First."
    assert len(first.requests) == 1


def test_a_server_tool_in_a_tuple_is_not_run_twice(door, serve):
    spare = serve("Second.")
    model = door.of(serve(Raw.error(503)), spare, protocol="anthropic")
    with pytest.raises(tailrace.ProviderError):
        door.read(model, extra={"tools": (SERVER_TOOL,)})
    assert not spare.requests


def test_a_healthy_turn_does_not_parse_its_own_body(door, serve, monkeypatch):
    monkeypatch.setattr("tailrace.adapters.effects.loads", None)
    assert door.read(door.of(serve("First."), serve("Second."))).message.text == "First."


@each_protocol
def test_each_model_is_sent_what_it_would_be_sent_alone(door, serve, protocol):
    call = {"id": "c1", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    history = [
        {"role": "user", "content": "q"},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c1", "content": "r"},
    ]
    up = serve("Hello.")
    alone = door.model(up, "m", protocol)
    door.read(alone, history)
    door.read(Fallback(door.model(serve(OVERFLOW)), alone), iter(history))
    assert up.requests[0].content == up.requests[1].content


def test_a_dead_login_holds_nothing_up_and_is_reported(door, serve):
    def expired():
        raise tailrace.LoginRequired("expired")

    notices = []

    async def listen(notice):
        notices.append(notice)

    source = tailrace.TokenCallback(expired, login_hint="run login", attended=True)
    first = door.model(serve("never"), credentials=source, on_notice=listen)
    assert door.read(Fallback(first, door.model(serve("Hello.")))).message.text == "Hello."
    assert [notice.kind for notice in notices] == ["auth_gave_up", "falling_back"]
    assert "run login" in notices[0].text


@each_protocol
def test_values_and_verdicts_fall_back(door, serve, protocol):
    model = door.of(serve(OVERFLOW), serve('{"n": 1}', "yes"), protocol=protocol)
    assert door.call(model.structured, iter(["q"]), {"type": "object"}, mode="prompt") == {"n": 1}
    verdict = door.call(model.verdict, "q", iter(["yes", "no"]), default="no")
    assert (verdict.label, verdict.message.origin.model) == ("yes", "m1")


def test_a_bad_answer_or_argument_goes_no_further(door, serve):
    spare = serve("yes")
    model = door.of(serve("Perhaps."), spare)
    with pytest.raises(tailrace.InvalidAnswer):
        door.call(model.verdict, "q", ["yes", "no"])
    with pytest.raises(tailrace.InvalidRequest):
        door.call(model.verdict, "q", ["yes", "no"], thinking="much")
    with pytest.raises(TypeError):
        model.stream("q", seed=1)
    assert spare.requests == []


def test_the_next_model_gets_arguments_that_can_be_read_only_once(door, serve):
    spare = serve("Hello.")
    door.read(door.of(serve(OVERFLOW), spare), iter(["q"]), tools=iter([WEATHER]), stop=iter(["x"]))
    body = spare.requests[0].json
    assert (len(body["messages"]), len(body["tools"]), body["stop"]) == (1, 1, ["x"])


def test_one_vendors_thinking_never_goes_to_another(door, serve):
    flaky = serve(OVERFLOW, "Back again.")
    spare = serve(Answer(tailrace.Thinking("Private.", "sig"), "Hello."))
    model = Fallback(
        door.model(flaky, "gemini-2.5-pro", "gemini"),
        door.model(spare, "claude-sonnet-4-5", "anthropic"),
    )
    reply = door.call(model.complete, "q", cache="auto")
    door.call(model.complete, ["q", reply, Message.user("And?")], cache="auto")
    assert b"cache_control" in spare.requests[0].content
    assert b"Hello." in flaky.requests[-1].content
    assert b"Private." not in flaky.requests[-1].content


def test_each_models_turn_ends_once(door, serve):
    ends = []

    class Watch(tailrace.Stage):
        def on_end(self, turn, outcome):
            ends.append(outcome.status)

    models = [door.model(serve(reply), stages=[Watch()]) for reply in (OVERFLOW, OVERFLOW, "Hi.")]
    door.read(Fallback(Fallback(*models[:2]), models[2]))
    assert ends == ["failed", "failed", "completed"]


def test_models_must_be_of_one_kind(serve):
    provider = serve("Hello.")
    for models in ([], [provider.model(), provider.sync_model()], [[provider.model()]], ["a:b"]):
        with pytest.raises(tailrace.InvalidRequest):
            Fallback(*models)
    with pytest.raises(tailrace.InvalidRequest, match="rest"):
        Fallback(provider.model(), rest=-1)


@both_backends
@pytest.mark.parametrize("how", ["cancel", "close"])
async def test_a_caller_who_leaves_causes_no_move(serve, how):
    silent, spare = serve(Raw([b": ping\n\n"], end="hang"), "First."), serve("never")
    async with Fallback(silent.model(), spare.model()) as model:
        async with model.stream("q") as stream, anyio.create_task_group() as group:

            async def read():
                with pytest.raises(tailrace.TruncatedStream):
                    await stream.collect()

            group.start_soon(read)
            await eventually(lambda: silent.bytes_sent)
            group.cancel_scope.cancel() if how == "cancel" else await stream.aclose()
        assert (await model.complete("q")).text == "First."
    assert spare.requests == []


async def test_leaving_closes_the_stream_and_every_model(serve):
    first, second = serve(OVERFLOW), serve(Raw(Answer("Hello.").frames("chat")[:2], end="hang"))
    async with Fallback(first.model(), second.model()) as model:
        async with model.stream("q") as stream:
            await anext(stream)
        await eventually(lambda: not second.open_connections)
    await eventually(lambda: not first.open_connections)
    assert stream.message.finish is None


def test_a_model_that_fails_to_close_leaves_no_other_open():
    closed = []

    class Stuck(tailrace.SyncModel):
        def close(self):
            closed.append(self.name)
            raise OSError

    models = [Stuck(name, base_url="http://127.0.0.1:1") for name in "ab"]
    with pytest.raises(OSError):
        tailrace.Fallback(*models).close()
    assert sorted(closed) == ["a", "b"]

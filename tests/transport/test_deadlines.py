"""No turn hangs for ever: the default deadlines hold, but never undercut the client's timeout."""

from itertools import chain, cycle

import pytest

import tailrace
from tailrace import assembly
from tailrace.pipeline.run import deadlines
from tailrace.testing import Answer, Raw
from tests.helpers import each_protocol, keep_alive
from tests.timing import scaled
from tests.transport.clients import both_transports, every_client, streamed_and_whole

KEEP_ALIVE = b": still here\n\n"


@pytest.fixture
def shorten(monkeypatch):
    def set_defaults(seconds):
        short = tailrace.Timeouts(first_event=seconds, stall=seconds)
        for module in (assembly, deadlines):
            monkeypatch.setattr(module, "DEFAULT_TIMEOUTS", short)

    return set_defaults


def idling(*frames, filler=KEEP_ALIVE):
    return Raw(chain(frames, cycle([filler, 0.005])))


def test_a_transport_has_a_models_default_deadlines(connect, serve):
    seen = []

    class Look(tailrace.Stage):
        def on_start(self, turn):
            seen.append(turn.settings.timeouts)

    connect(stages=[Look()]).ask(serve("Hi"))
    assert seen == [tailrace.Timeouts(first_event=900, stall=900)]


@every_client
@streamed_and_whole
def test_keep_alives_before_any_output_end_in_a_timeout(connect, serve, shorten, kind, stream):
    shorten(0.05)
    provider = serve(idling(filler=KEEP_ALIVE if stream else b" "))
    error = connect(kind).ask(provider, stream=stream, timeout=None).error
    assert isinstance(error, kind.library.ReadTimeout)
    assert "Timeouts.first_event" in str(error)
    assert len(provider.requests) <= 1


@both_transports
@each_protocol
@scaled
def test_a_stream_that_stalls_ends_in_a_timeout(connect, serve, shorten, kind, protocol, scale):
    shorten(0.05 * scale)
    begun = Answer("one two three four five six").frames(protocol)[:5]
    result = connect(kind).ask(
        serve(idling(*begun, filler=keep_alive(protocol))), protocol, timeout=0.1 * scale
    )
    assert isinstance(result.error, kind.library.ReadTimeout)
    assert "Timeouts.stall" in str(result.error)
    assert result.message(protocol).text.startswith("one")


@both_transports
def test_a_silent_server_ends_in_a_timeout(connect, serve, shorten, kind):
    shorten(0.05)
    error = connect(kind).ask(serve(Raw(status=None, end="hang")), timeout=None).error
    assert isinstance(error, tailrace.StreamTimeout)


@both_transports
@streamed_and_whole
def test_the_defaults_do_not_undercut_the_clients_timeout(connect, serve, shorten, kind, stream):
    shorten(0.02)
    frames = Answer("one two").frames("chat")
    provider = serve(Raw([0.1, *frames[:2], 0.1, *frames[2:]]))
    assert connect(kind).ask(provider, stream=stream, timeout=30).message().text == "one two"

"""Real clients meet an overflow, a rate limit and a silence."""

import json
import time

import pytest

from tailrace.testing import Raw
from tests.clients.programs import CHOSEN, PROGRAMS, VARIANTS
from tests.clients.upstream import STEPS, Reader, Reply, reading_call

EVERY_CLIENT = [*PROGRAMS, *VARIANTS]
COMPACTING = [client for client in EVERY_CLIENT if client.startswith(("claude", "pi", "opencode"))]
TOO_LONG = {
    "chat": "This model's maximum context length is 131072 tokens. However, you requested 140000.",
    "anthropic": "prompt is too long: 210000 tokens > 200000 maximum",
    "gemini": "The input token count (1100000) exceeds the maximum number of tokens allowed"
    " (1048576).",
}
#: A keep-alive sends the status 200, so a failure after one has to come inside the stream.
EAGER = "server.keep_alive = 0.1"
SUMMARY = "Everything has been read"


class Overflowing(Reader):
    """Its window is too small for the last step, until the client has asked for a summary."""

    overflows = summaries = 0
    padding = "Some filler, since a short history is not compacted. " * 8 + "\n"

    def __init__(self, *arguments):
        super().__init__(*arguments)
        for name in self.words:
            with (self.work / name).open("a") as note:
                note.write(self.padding * 110)

    def reply(self, body):
        last = json.dumps(self.place.items(body)[-2:])
        if SUMMARY in json.dumps(body) and reading_call(body):
            return Reply(self.answer)
        if self.overflows and (not reading_call(body) or "summar" in last):
            self.summaries += 1
            return Reply(f"<summary>{SUMMARY}.</summary>")
        if self.step_of(body) < len(STEPS):
            return super().reply(body)
        self.overflows += 1
        time.sleep(0.5)
        return Raw.error(400, TOO_LONG[self.place.protocol])


@pytest.mark.parametrize(
    ("upstream", "settings"),
    [*((name, "") for name in TOO_LONG), ("chat", EAGER)],
    ids=[*TOO_LONG, "late"],
)
@pytest.mark.parametrize("client", COMPACTING)
def test_an_overflow_makes_it_compact(scene, client, upstream, settings):
    if settings and client == "opencode/gemini":  # It reads no error inside a Gemini stream.
        settings = "server.keep_alive = 0.3"
    played = scene(client, upstream, Overflowing, settings)
    ending, model = played.start()(), played.model
    assert (model.faults, model.summaries > 0) == ([], True)
    # After an error in a stream, Claude Code first sends the request again, unstreamed.
    assert model.overflows == (2 if settings and client == "claude" else 1)
    assert model.answer in ending.output


@pytest.mark.parametrize("client", ["codex", "gemini", "aisdk"])
def test_an_overflow_stops_the_others_with_its_cause(scene, client):
    played = scene(client, "anthropic", Overflowing)
    ending = played.start()()
    assert (ending.status not in (0, None), played.model.overflows) == (True, 1)
    assert "context window" in ending.errors


class Limited(Reader):
    """Refuses the second step more often than the gateway retries."""

    wait = 2
    says_wait = True
    refusals = 3

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.times = []

    def reply(self, body):
        if self.step_of(body) == 1:
            self.times.append(time.monotonic())
            if len(self.times) <= self.refusals:
                headers = {"retry-after": str(self.wait)} if self.says_wait else {}
                return Raw.error(429, "Rate limit reached.", headers)
        return super().reply(body)


@pytest.mark.parametrize("case", ["stated", "unstated", "late"])
@pytest.mark.parametrize("client", EVERY_CLIENT)
def test_a_rate_limit_makes_it_wait(scene, client, case):
    played = scene(client, "chat", Limited, EAGER if case == "late" else "")
    played.model.says_wait = case != "unstated"
    if case == "late":  # The gateway then retries twice as often. The AI SDK never does.
        played.model.refusals = 4 if client.startswith("aisdk") else 5
    played.check(played.start()())
    *_, refused, accepted = played.model.times
    assert accepted - refused >= {"stated": Limited.wait, "unstated": 0.1, "late": 0}[case]


@pytest.mark.parametrize("upstream", ["chat", "anthropic"])
@pytest.mark.parametrize("client", EVERY_CLIENT)
def test_keep_alives_do_no_harm(scene, client, upstream):
    played = scene(client, upstream, settings=EAGER)
    played.model.silences = (0.5, 0.5)
    played.check(played.start()())


def test_a_silence_longer_than_the_clients_patience(scene):
    """They give up after 300 s. Each starts once the one before is waiting, and so is idle."""
    waiting = []
    for client in CHOSEN:
        for upstream, silences in (("chat", (320, 0)), ("anthropic", (0, 320))):
            played = scene(client, upstream)
            played.model.silences = silences
            waiting.append((played, played.start()))
            assert played.model.is_asked.wait(120)
    endings = [(played, finish(400)) for played, finish in waiting]
    for played, ending in endings:
        played.check(ending)

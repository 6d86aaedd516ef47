import json
from contextlib import ExitStack
from itertools import count

import pytest

from tailrace.testing import Provider
from tests.clients import programs
from tests.clients.upstream import PLACES, PROMPT, Reader

# Real clients take many minutes, so only `make test-clients` runs them.
collect_ignore_glob = [] if programs.CHOSEN else ["test_real_*"]
#: What CI runs, as `-m sample`.
SAMPLE = {
    *(f"test_loop[claude-{upstream}]" for upstream in ("chat", "gemini", "anthropic")),
    *(f"test_loop[{pair}]" for pair in ("pi-responses", "pi/gemini-bedrock")),
    "test_loop[pi/anthropic-leaking]",
    "test_an_overflow_makes_it_compact[claude-chat]",
    "test_a_rate_limit_makes_it_wait[pi-late]",
}


def pytest_itemcollected(item):
    if item.name in SAMPLE:
        item.add_marker("sample")


class Scene:
    """A client, a gateway and a scripted upstream, with a folder of their own."""

    def __init__(self, stack, folder, client, upstream, kind=Reader, settings="", options=()):
        self.stack, self.folder, self.client = stack, folder, client
        place = PLACES[upstream]
        self.model = kind(place, folder / "work", programs.protocol_of(client) != place.protocol)
        self.provider = stack.enter_context(Provider(self.model))
        stack.callback(self._keep_requests)
        (file := folder / "gateway.toml").write_text(settings)
        target = [place.name, "--protocol", place.protocol, "--api-key", "upstream-key"]
        target += ["--base-url", self.provider.base_url(place.protocol), "--config", file]
        self.recipes = stack.enter_context(programs.gateway(folder, *target, *options))

    def start(self, prompt=PROMPT, **options):
        started = programs.started(self.client, self.recipes, self.folder, prompt, **options)
        return self.stack.enter_context(started)

    def check(self, ending):
        """The loop finished, nothing was refused, and the model got its reasoning back."""
        assert self.model.faults == []
        assert (ending.status, self.model.answer in ending.output) == (0, True)
        assert [self.model.step_of(body) for body in self.model.bodies] == [0, 1, 2]
        returned, given = self.model.reasoning_returned()
        assert returned == given
        assert programs.KEY not in str(self.provider.requests)
        # A prompt cache hits only if each request starts with the one before.
        earlier, later = map(self.model.prompt_of, self.model.bodies[-2:])
        assert later[: len(earlier)] == earlier

    def _keep_requests(self):
        bodies = [request.json for request in self.provider.requests]
        (self.folder / "requests.json").write_text(json.dumps(bodies, indent=1))


@pytest.fixture
def scene(tmp_path):
    numbers = count()
    with ExitStack() as stack:
        yield lambda *given, **more: Scene(stack, tmp_path / str(next(numbers)), *given, **more)

"""pi against a real llama-server. `make live` installs it."""

import json

import httpx
import pytest

from tailrace.testing import Raw
from tests.clients import programs
from tests.clients.upstream import Reader
from tests.helpers import ROOT
from tests.live.server import MODEL, llama_server, saying


@pytest.fixture(scope="module")
def url():
    with llama_server("--chat-template-file", ROOT / "tests" / "live" / "tools.jinja") as url:
        yield url


@pytest.mark.parametrize("client", ["pi", "pi/responses", "pi/anthropic", "pi/gemini"])
def test_pi_gets_an_answer(tmp_path, url, client):
    def briefly(recipe):
        return recipe.replace('"reasoning": true', '"reasoning": true, "maxTokens": 24')

    (tmp_path / "work").mkdir()
    with (
        programs.gateway(tmp_path, MODEL, "--base-url", url) as recipes,
        programs.started(client, recipes, tmp_path, "Say hello.", briefly) as finish,
    ):
        ending = finish()
    assert ending.output.strip()
    assert ending.status == 0 or "reached its output token limit" in ending.errors


def test_pi_finishes_a_loop_on_calls_that_the_server_leaks(scene, url):
    class Prompter(Reader):
        """Gives the model its lines, as a grammar: it is too small to use a tool by itself."""

        def reply(self, body):
            message = super().reply(body).body("chat")["choices"][0]["message"]
            # The server refuses a grammar beside declared tools.
            sent = {key: value for key, value in body.items() if not key.startswith("tool")}
            sent["grammar"] = saying(message["content"])
            said = httpx.post(f"{url}/chat/completions", content=json.dumps(sent), timeout=100)
            return Raw(said.content, status=said.status_code)

    played = scene("pi", "leaking", Prompter)
    played.check(played.start()())

"""Real clients finish a tool loop through the gateway."""

import re

import pytest

from tests.clients.programs import PROGRAMS, VARIANTS
from tests.clients.upstream import PLACES


@pytest.mark.parametrize("upstream", PLACES)
@pytest.mark.parametrize("client", [*PROGRAMS, *VARIANTS])
def test_loop(scene, client, upstream):
    played = scene(client, upstream)
    played.check(ending := played.start()())
    assert not re.search("</?think>|</?tool_call>", ending.output)


def without_model(recipe):
    return re.sub(r" (-m|--model) \S+", "", recipe)


@pytest.mark.parametrize("upstream", ["chat", "anthropic", "gemini", "bedrock", "leaking"])
def test_codex_with_its_default_models_freeform_tools(scene, upstream):
    played = scene("codex", upstream)
    played.check(played.start(edit=without_model)())
    assert "tools.exec_command({cmd" in str(played.model.bodies[-1])


@pytest.mark.parametrize("client", ["claude", "gemini"])
@pytest.mark.parametrize("upstream", ["chat", "responses"])
def test_default_model(scene, client, upstream):
    played = scene(client, upstream)
    played.check(played.start(edit=without_model)())

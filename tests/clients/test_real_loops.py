"""Real clients finish a tool loop through the gateway."""

import base64
import json
import re

import pytest

from tailrace import ToolCall
from tests.clients.programs import KEY, PROGRAMS, VARIANTS
from tests.clients.upstream import PLACES, Reader, Reply, reading_call

PIXEL = (
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAIAAACQd1PeAAAADElEQVR4nGP4z8AAAAMBAQDJ/pLvAAAAAElFTkSuQmCC"
)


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


@pytest.mark.parametrize("client", PROGRAMS)
def test_a_gateway_with_a_key(scene, client):
    played = scene(client, "chat", options=["--key", KEY])
    played.check(played.start()())


@pytest.mark.parametrize("upstream", ["chat", "responses", "anthropic", "gemini"])
@pytest.mark.parametrize("client", [name for name in PROGRAMS if name != "aisdk"])
def test_a_saved_conversation_goes_on(scene, client, upstream):
    played = scene(client, upstream)
    played.check(played.start()())
    ending, model = played.start("Again.", resumes=True)(), played.model
    assert (model.faults, model.answer in ending.output, len(model.bodies)) == ([], True, 4)
    returned, given = model.reasoning_returned()
    assert returned[: len(given)] == given or client == "gemini"  # It saves no signatures.


class Viewer(Reader):
    """Looks at a picture, and answers if it was sent as one."""

    def reply(self, body):
        if not (calling := reading_call(body)):
            return super().reply(body)
        self.bodies.append(body)
        if len(self.bodies) > 1:
            is_image = re.search(
                r'("|"data:image/png;base64,)iVBORw0KGgo[\w+/=]+"', json.dumps(body)
            )
            return Reply(self.answer if is_image else "There is no picture.")
        (path := self.work / "pixel.png").write_bytes(base64.b64decode(PIXEL))
        name, arguments = calling(str(path))
        if name == "exec_command":
            name, arguments = "view_image", {"path": str(path)}
        return Reply(*self.blocks(0, "", [ToolCall("call_1", name, arguments)]))


@pytest.mark.parametrize("upstream", [name for name in PLACES if name != "chat"])
@pytest.mark.parametrize("client", ["claude", "codex", "gemini", "pi"])
def test_an_image_in_a_result(scene, client, upstream):
    def seeing(recipe):
        return recipe.replace('"reasoning": true', '"reasoning": true, "input": ["text", "image"]')

    played = scene(client, upstream, Viewer)
    ending = played.start(edit=seeing)()
    assert (played.model.faults, played.model.answer in ending.output) == ([], True)

"""The examples of an application: a web page, two consumers, a policy and an agent."""

import json
import runpy
import socket
import threading

import anyio
import httpx
import pytest

import tailrace
from tailrace.testing import Answer, Raw
from tests.helpers import ROOT, both_backends, eventually

FRAMES = Answer("One reply, in several pieces.").frames("chat")


def example(name):
    return runpy.run_path(ROOT / "examples" / f"{name}.py")


@pytest.fixture
async def web():
    """Serves the web example for a provider, and gives a client of it."""
    import uvicorn

    servers = []

    def start(provider):
        app = example("web/app")["create_app"](provider.model())
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none"))
        listener = socket.create_server(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        (thread := threading.Thread(target=server.run, args=([listener],))).start()
        servers.append((server, thread))
        return httpx.AsyncClient(base_url=url, verify=False)

    yield start
    for server, thread in servers:
        server.should_exit = True
        thread.join()


def events_in(response):
    return [json.loads(line[5:]) for line in response.text.split("\n") if line.startswith("data:")]


async def test_the_page_gets_a_turn_and_then_a_failure(web, serve):
    text = "<b>Hi</b>\n\ndata: \u2028\r"
    async with web(serve(text, Raw.error(400, "a secret"))) as http:
        assert "<form>" in (await http.get("/")).text
        events = events_in(await http.post("/turn", json={"prompt": "q"}))
        failed = events_in(await http.post("/turn", json={"prompt": "q"}))
        as_a_form = await http.post("/turn", content='{"prompt": "q"}')
    assert "".join(event["text"] for event in events if event["type"] == "TextDelta") == text
    assert events[-1]["type"] == "Done"
    assert failed == [{"type": "Error", "kind": "ProviderError"}]
    assert as_a_form.status_code == 422  # Another site's page could send that.


async def test_a_silent_turn_has_heartbeats_and_stops_when_the_page_leaves(web, serve, monkeypatch):
    monkeypatch.setattr("fastapi.routing._PING_INTERVAL", 0.01)
    provider = serve(Raw(FRAMES[:2], end="hang"))
    async with web(provider) as http:
        async with http.stream("POST", "/turn", json={"prompt": "q"}) as response:
            seen = ""
            async for piece in response.aiter_text():
                if ": ping" in (seen := seen + piece).partition("TextDelta")[2]:
                    break
            assert provider.open_connections == 1
        await eventually(lambda: not provider.open_connections)


@both_backends
async def test_one_consumer_may_leave_and_the_other_reads_on(serve):
    seen = []

    async def leave(events):
        await anext(events)

    async def stay(events):
        seen.extend([event async for event in events])

    async with serve(Raw(FRAMES)).model() as model:
        await example("pipelines/two_consumers")["share"](model.stream("q"), leave, stay, ahead=0)
    assert tailrace.testing.check_grammar(seen).text == "One reply, in several pieces."


async def test_no_consumer_takes_a_cut_reply_for_a_whole_one(serve):
    finished = []

    async def read(events):
        finished.append([event async for event in events])

    async with serve(Raw(FRAMES[:3], end="cut")).model() as model:
        with pytest.RaisesGroup(tailrace.TruncatedStream):
            await example("pipelines/two_consumers")["share"](model.stream("q"), read, read)
    assert finished == []


async def test_the_policy_gives_up_at_the_last_question(serve):
    provider = serve(Raw.error(400, "prompt is too long"))
    async with provider.model(stages=[example("pipelines/policy")["ForgetOldest"]()]) as model:
        with pytest.raises(tailrace.ProviderError):
            await model.complete(["One?", tailrace.Message.assistant("1."), "Two?"])
    assert [len(request.json["messages"]) for request in provider.requests] == [3, 1]


def test_the_agents_demo_falls_back(capsys):
    anyio.run(example("agent")["demo"])
    assert capsys.readouterr().out == "spare: It is late.\nspare: You asked the time.\n"


async def test_the_agent_resumes_its_saved_history_and_caches_it(serve, tmp_path):
    calls = [
        tailrace.ToolCall(f"c{n}", "clock", {"zone": zone}) for n, zone in enumerate(["..", 5])
    ]
    provider, ask = serve(Answer(*calls), "No idea.", "Still none."), example("agent")["ask"]
    async with provider.model("claude-sonnet-4-5", "anthropic") as model:
        for question in ("When?", "And now?"):
            await ask(model, tmp_path / "chat.json", question)
    history = tailrace.load_history(tmp_path / "chat.json")
    assert [m.blocks[0].is_error for m in history if m.role == "tool"] == [True, True]
    assert (history[0].text, history[-1].text) == ("When?", "Still none.")
    assert provider.requests[-1].content.count(b"cache_control") == 4

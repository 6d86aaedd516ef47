"""Prompt-cache markers: those that `cache="auto"` places, and the caller's own."""

import json
import random
from functools import partial

import httpx
import pytest

import tailrace
from tailrace import Message, Text, Thinking, Tool, ToolCall
from tailrace.testing import Provider, Raw
from tests.engine.doors import each_sending_door, post
from tests.helpers import WEATHER, each_protocol, path_of, request_body

FIELDS = ("cache_control", "cachePoint", "prompt_cache_breakpoint")
SHORT = {"type": "ephemeral"}
LONG = {"type": "ephemeral", "ttl": "1h"}
CLAUDES = {
    "anthropic": "anthropic:claude-sonnet-4-5",
    "chat": "openrouter:anthropic/claude-sonnet-4.5",
    "bedrock": "bedrock:us.anthropic.claude-sonnet-4-5-20250929-v1:0",
}
each_claude = pytest.mark.parametrize("protocol", CLAUDES)


@pytest.fixture(scope="module")
def provider():
    with Provider("Hello.") as provider:
        yield provider


@pytest.fixture
def send(provider):
    """Returns the body that a model sends, and the kinds of its notices."""
    with httpx.Client(verify=False) as http:

        def send(protocol, messages, name=None, options=(), **parameters):
            name, url = name or CLAUDES[protocol], provider.base_url(protocol)
            place = {"base_url": url, "protocol": protocol, "api_key": "k", "http_client": http}
            stream = tailrace.SyncModel(name, **place, **dict(options)).stream(
                messages, **parameters
            )
            assert stream.collect().text == "Hello."
            return provider.requests[-1].json, [notice.kind for notice in stream.notices]

        yield send


def prompt_of(body):
    """The prompt as a cache sees it: each block, and the lifetime of its marker if it has one."""
    blocks = []

    def add(role, part):
        part = {"type": "text", "text": part} if isinstance(part, str) else dict(part)
        marker = next((part.pop(field) for field in FIELDS if field in part), None)
        if part:
            blocks.append([(role, part), None])
        if marker:
            assert blocks[-1][1] is None
            blocks[-1][1] = marker.get("ttl", "5m")

    for tool in body.get("toolConfig", body).get("tools", ()):
        add("tools", tool)
    for item in [{"role": "system", "content": body.get("system")}, *body["messages"]]:
        content = item.get("content") or []
        for part in [content] if isinstance(content, str) else content:
            add(item["role"], part)
        for call in item.get("tool_calls", ()):
            add("assistant", call)
    return blocks


def marks(body):
    return [(role, lifetime) for (role, _), lifetime in prompt_of(body) if lifetime]


def assert_valid(body):
    lifetimes = [lifetime for _, lifetime in marks(body)]
    assert len(lifetimes) <= 4
    assert lifetimes == sorted(lifetimes)  # "1h" is before "5m".
    for (_, part), lifetime in prompt_of(body):
        assert not (lifetime and (part.get("type") == "thinking" or "reasoningContent" in part))


def step(number, calls):
    made = [ToolCall(f"call_{number}_{n}", "weather", {"days": n}) for n in range(calls)]
    reply = Message.assistant(Thinking("Hm.", "c2ln"), "Looking.", *made)
    results = [Message.tool(call, "Sunny.", "Warm.") for call in made]
    return [reply, *(results or [Message.user(f"Question {number}")])]


@each_claude
def test_each_turn_hits_all_of_the_last_however_many_calls_came_between(send, protocol):
    generator, history, last = random.Random(1), [Message.user("Hi")], None
    for number in range(10):
        body, notices = send(protocol, history, system="Be brief.", tools=[WEATHER], cache="auto")
        assert_valid(body)
        assert "cache_markers_mended" not in notices
        prompt = prompt_of(body)
        assert marks(body)[:2] == [("tools", "5m"), ("system", "5m")]
        assert prompt[-1][1] == "5m"
        if last is not None:
            assert [block for block, _ in prompt[: len(last)]] == [block for block, _ in last]
            assert prompt[len(last) - 1][1] == "5m"
        last = prompt
        history += step(number, generator.choice([0, 1, 30]))


@each_claude
def test_any_mix_of_markers_is_valid_and_changes_no_content(send, protocol):
    for seed in range(25):
        generator = random.Random(seed)
        lifetime = partial(generator.choice, [None, None, None, "5m", "1h"])
        history = [Message.system("Be brief."), Message.user("Hi")]
        history += [m for n in range(3) for m in step(n, generator.randrange(3))]
        marked = [m.cached(given) if (given := lifetime()) else m for m in history]
        tools = [Tool("weather", cache=lifetime()), Tool("time", cache=lifetime())]
        body, _ = send(protocol, marked, tools=tools, cache=generator.choice(["auto", None]))
        plain, _ = send(protocol, history, tools=[Tool("weather"), Tool("time")])
        assert_valid(body)
        assert marks(body)
        assert [b for b, _ in prompt_of(body)] == [b for b, _ in prompt_of(plain)]


@each_claude
def test_a_marker_goes_on_a_tool_a_system_prompt_and_a_message(send, protocol):
    history = [Message.user("A long text.").cached(), Message.assistant("Read."), "Sum it up."]
    system, tools = Message.system("Be brief.").cached("1h"), [Tool("a", cache="1h"), Tool("b")]
    body, notices = send(protocol, history, system=system, tools=tools)
    assert [lifetime for _, lifetime in prompt_of(body)] == ["1h", None, "1h", "5m", None, None]
    assert notices == []


@each_claude
def test_auto_adds_markers_only_after_the_callers_last(send, protocol):
    system = Message.system("Be brief.").cached("1h")
    body, _ = send(protocol, ["Hi", *step(0, 0)], system=system, tools=[WEATHER], cache="auto")
    assert marks(body) == [("system", "1h"), ("user", "5m"), ("user", "5m")]


@each_claude
def test_too_many_markers_keep_the_first_and_the_latest(send, protocol):
    history = [m.cached() for n in range(3) for m in (Message.user("Q"), Message.assistant("A"))]
    body, notices = send(protocol, [*history, "Q"])
    assert [n for n, (_, lifetime) in enumerate(prompt_of(body)) if lifetime] == [0, 3, 4, 5]
    assert notices == ["cache_markers_mended"]


@each_claude
def test_a_marker_in_any_protocols_form_reaches_the_target(send, protocol):
    result = {"type": "tool_result", "tool_use_id": "a", "content": "Sun", "cache_control": SHORT}
    history = [
        "Hi",
        Message.assistant(ToolCall("a", "weather")),
        {"role": "user", "content": [result]},
    ]
    body, _ = send(protocol, history, tools=[WEATHER], cache="auto")
    assert prompt_of(body)[-1][1] == "5m"


@each_claude
def test_a_marker_outlives_the_repair_of_its_message(send, protocol):
    reply, first, _ = step(0, 2)
    body, notices = send(protocol, ["Hi", reply, first.cached("1h")], tools=[WEATHER])
    assert "call_unanswered" in notices
    assert prompt_of(body)[-1][1] == "1h"


@each_protocol
def test_markers_are_harmless_where_there_are_none(send, protocol):
    profile = {"profile": {"cache_places": []}} if protocol in CLAUDES else {}
    history = [Message.system("Be brief."), Message.user("Hi"), *step(0, 1)]
    plain = send(protocol, history, "m", profile, tools=[Tool("weather")])
    marked, tools = [message.cached("1h") for message in history], [Tool("weather", cache="1h")]
    assert send(protocol, marked, "m", profile, tools=tools, cache="auto") == plain


@pytest.mark.parametrize("protocol", ["chat", "responses"])
def test_openai_gets_the_callers_markers_as_breakpoints_and_no_others(send, protocol):
    history = [Message.user("A long text.").cached("1h"), Message.assistant("Read."), "Sum it up."]
    body, _ = send(protocol, history, "openai:gpt-5.6", system="Be brief.", cache="auto")
    (part,) = body.get("messages", body.get("input"))[1]["content"]
    assert part["prompt_cache_breakpoint"] == {"mode": "explicit"}
    assert json.dumps(body).count("prompt_cache_breakpoint") == 1
    assert "cache" not in json.dumps(send(protocol, history, "openai:gpt-4.1", cache="auto")[0])


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ("anthropic.claude-opus-5", [("tools", "1h"), ("system", "1h"), *[("user", "5m")] * 2]),
        (
            "anthropic.claude-sonnet-4-20250514-v1:0",
            [(r, "5m") for r in ("system", "user", "user")],
        ),
        ("amazon.nova-pro-v1:0", [("system", "5m"), ("user", "5m")]),
        ("amazon.ergo-1.0", [("system", "5m")]),
        ("meta.llama3-3-70b-instruct-v1:0", []),
    ],
)
def test_bedrock_gets_the_cache_points_of_each_family(send, model, expected):
    history = [Message.system("Be brief.").cached("1h"), "Hi", *step(0, 1)]
    tools = [Tool("weather", cache=None if "sonnet" in model else "1h")]
    body, _ = send("bedrock", history, f"bedrock:{model}", tools=tools, cache="auto")
    assert marks(body) == expected


def test_markers_survive_a_saved_history():
    history = [Message.system("Be brief.").cached("1h"), Message.user("Hi").cached()]
    assert tailrace.parse_history(tailrace.dump_history(history)) == history
    assert "cache" not in tailrace.dump_history(["Hi"])


def test_a_call_overrides_the_models_setting(send):
    assert marks(send("anthropic", "Hi", options={"cache": "auto"})[0]) == [("user", "5m")]
    assert marks(send("anthropic", "Hi", options={"cache": "auto"}, cache="off")[0]) == []
    assert marks(send("anthropic", "Hi")[0]) == []


def test_bad_settings_are_refused(send):
    with pytest.raises(tailrace.InvalidRequest, match='"auto" or "off"'):
        send("anthropic", "Hi", cache=True)
    with pytest.raises(tailrace.InvalidRequest, match='"auto" or "off"'):
        tailrace.Transport(cache="on")
    with pytest.raises(tailrace.InvalidRequest, match='"5m" or "1h"'):
        send("anthropic", "Hi", tools=[Tool("a", cache="1d")])
    with pytest.raises(ValueError, match='"5m" or "1h"'):
        Message.user("Hi").cached("1d")


def test_what_cannot_bear_a_marker_hands_it_back(send):
    tools = [WEATHER, {"name": "later", "input_schema": {"type": "object"}, "defer_loading": True}]
    thought = Message.assistant("Well.", Thinking("Hm.", "c2ln")).cached()
    assert [
        "cache_control" in t for t in send("anthropic", "Hi", tools=tools, cache="auto")[0]["tools"]
    ] == [True, False]
    body, _ = send("anthropic", ["Hi", thought, "Go on."])
    assert body["messages"][1]["content"][0] == {
        "type": "text",
        "text": "Well.",
        "cache_control": SHORT,
    }


def test_the_marker_follows_what_a_users_stage_adds(send):
    @tailrace.RequestStage
    def remind(request):
        return tailrace.Request((*request.messages, Message.user(Text("Be kind."))))

    body, _ = send("anthropic", "Hi", options={"stages": [remind]}, cache="auto")
    assert [lifetime for _, lifetime in prompt_of(body)] == [None, "5m"]


@each_sending_door
@each_protocol
def test_every_door_takes_the_option(provider, door, protocol):
    assert door(provider, protocol, cache="auto").text == "Hello."
    assert (b"cache" in provider.requests[-1].content) == (protocol == "anthropic")


def _body(*parts, **fields):
    messages = [{"role": "user", "content": list(parts)}]
    return {
        "model": "claude-sonnet-4-5",
        "max_tokens": 9,
        "system": "Hi",
        "messages": messages,
        **fields,
    }


def _text(**fields):
    return {"type": "text", "text": "Hi", **fields}


@pytest.mark.parametrize(
    "body",
    [
        _body(_text(cache_control=LONG), tools=[{"name": "a", "input_schema": {}}]),
        _body(_text(), cache_control=SHORT),
        _body(_text(), system=[_text(cache_control=SHORT)] * 4),
        _body(
            _text(),
            tools=[{"type": "bash_20250124", "name": "bash", "cache_control": LONG}],
            system=[_text(cache_control=SHORT)] * 3,
        ),
    ],
)
def test_a_body_whose_markers_leave_nothing_to_add_goes_byte_for_byte(provider, body):
    content = json.dumps(body, indent=1).encode()
    assert post(provider, "anthropic", content, cache="auto").status_code == 200
    assert provider.requests[-1].content == content


def test_a_transport_adds_markers_and_nothing_else(provider):
    tool = {"name": "a", "input_schema": {"type": "object"}, "eager_input_streaming": True}
    post(provider, "anthropic", _body(_text(novel=1), tools=[tool], novel=2), cache="auto")
    assert provider.requests[-1].json == _body(
        _text(novel=1, cache_control=SHORT),
        system=[_text(cache_control=SHORT)],
        tools=[tool | {"cache_control": SHORT}],
        novel=2,
    )


def test_a_signed_body_gets_no_markers(provider):
    notices, content = [], json.dumps(_body(_text())).encode()
    transport = tailrace.Transport(cache="auto", on_notice=notices.append)
    with httpx.Client(transport=transport, headers={"content-digest": "sha-256=:x:"}) as http:
        assert http.post(provider.url + path_of("anthropic"), content=content).status_code == 200
    assert provider.requests[-1].content == content
    assert [notice.kind for notice in notices] == ["request_signed"]


@pytest.mark.parametrize(
    ("said", "left"),
    [
        ("messages.0.content.0.cache_control: Extra inputs are not permitted", 0),
        ("A maximum of 1 blocks with cache_control may be provided. Found 2.", 1),
    ],
)
def test_a_server_that_refuses_markers_still_answers(said, left):
    def reply(request):
        return Raw.error(400, said) if len(marks(request.json)) > left else "Hello."

    with Provider(reply) as provider, provider.sync_model("m", "anthropic") as model:
        assert model.complete("Hi", system="Be brief.", cache="auto").text == "Hello."
    assert len(marks(provider.requests[-1].json)) == left


@each_claude
def test_a_transport_places_the_same_markers_as_a_model(provider, send, protocol):
    history, given = ["Hi", *step(0, 2), *step(1, 25)], {"system": "Be brief.", "tools": [WEATHER]}
    marked, _ = send(protocol, history, **given, cache="auto")
    plain, _ = send(protocol, history, **given)
    profile = {"cache_places": ["tools", "system", "messages", "calls"]}
    with httpx.Client(transport=tailrace.Transport(cache="auto", profile=profile)) as http:
        http.post(provider.url + provider.requests[-1].path, json=plain).raise_for_status()
    assert provider.requests[-1].json == marked
    assert len(marks(marked)) == 4


@pytest.mark.parametrize("kind", ["search_result", "document"])
def test_markers_inside_a_block_are_the_callers_too(serve, kind):
    marker = {"type": "ephemeral", "ttl": "1h"}
    inner = {"content": [{"type": "text", "text": "a", "cache_control": marker}] * 4}
    fields = {"source": {"type": "content", **inner}} if kind == "document" else inner
    messages = [{"role": "user", "content": [{"type": kind, **fields}]}]
    body, provider = request_body("anthropic") | {"system": "s", "messages": messages}, serve("a")
    post(provider, "anthropic", body, cache="auto")
    assert provider.requests[0].json == body

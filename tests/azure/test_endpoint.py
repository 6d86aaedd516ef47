import json

import anthropic
import httpx2
import openai
import pytest

import tailrace
from tailrace.adapters.protocols.registry import find_route
from tailrace.testing import Answer, Raw

HI = [{"role": "user", "content": "Hi"}]
ROOT = "https://shop.openai.azure.com"
FOUNDRY = "https://shop.services.ai.azure.com"
OPENAI = {"AZURE_OPENAI_ENDPOINT": f"{ROOT}/", "AZURE_OPENAI_API_KEY": "key"}
DATED = {**OPENAI, "OPENAI_API_VERSION": "2025-04-01-preview"}
CLAUDE = {"ANTHROPIC_FOUNDRY_RESOURCE": "shop", "ANTHROPIC_FOUNDRY_API_KEY": "foundry"}
HEADERS = ("authorization", "api-key", "x-api-key", "anthropic-version", "content-type")


class Azure:
    """Answers in memory, as each of `models` in turn."""

    def __init__(self, *models):
        self.models, self.requests = list(models or ["m"]), []
        self.transport = httpx2.MockTransport(self._reply)
        self.client = httpx2.Client(transport=self.transport)

    def _reply(self, request):
        self.requests.append(request)
        model = self.models.pop(0) if len(self.models) > 1 else self.models[0]
        protocol, answer = find_route(request.url.path).protocol.name, Answer("Hello")
        if json.loads(request.content).get("stream"):
            return httpx2.Response(200, content=b"".join(answer.frames(protocol, model)))
        return httpx2.Response(200, json=answer.body(protocol, model))

    def model(self, name="prod", **options):
        return tailrace.SyncModel(f"azure:{name}", http_client=self.client, **options)

    @property
    def body(self):
        return json.loads(self.requests[-1].content)

    @property
    def address(self):
        request = self.requests[-1]
        return str(request.url), {name: request.headers.get(name) for name in HEADERS}


@pytest.fixture
def setenv(monkeypatch):
    return lambda variables: [monkeypatch.setenv(*pair) for pair in variables.items()]


@pytest.mark.parametrize("name", ["prod", "a b/c?d"])
@pytest.mark.parametrize(
    ("protocol", "variables"),
    [
        ("chat", DATED),
        ("responses", DATED),
        ("chat", {**DATED, "AZURE_OPENAI_AD_TOKEN": "token"}),
        ("chat", {**DATED, "AZURE_OPENAI_ENDPOINT": "https://gateway.example/team"}),
        ("anthropic", CLAUDE),
        ("anthropic", {"ANTHROPIC_FOUNDRY_BASE_URL": "https://gateway.example/claude/"}),
        ("anthropic", {"ANTHROPIC_FOUNDRY_BASE_URL": "https://gateway.example"}),
    ],
)
def test_urls_and_headers_equal_the_sdks(setenv, name, protocol, variables):
    setenv({"ANTHROPIC_FOUNDRY_API_KEY": "foundry", **variables})
    ours, theirs = Azure(), Azure()
    assert ours.model(name, protocol=protocol).complete("Hi").text == "Hello"
    if protocol == "anthropic":
        sdk = anthropic.AnthropicFoundry(http_client=theirs.client)
        sdk.messages.create(model=name, messages=HI, max_tokens=9)
    elif protocol == "chat":
        sdk = openai.AzureOpenAI(http_client=theirs.client)
        sdk.chat.completions.create(model=name, messages=HI)
    else:
        openai.AzureOpenAI(http_client=theirs.client).responses.create(model=name, input="Hi")
    assert (ours.address, ours.body["model"]) == (theirs.address, name)


PASTED = f"{ROOT}/openai/deployments/x/chat/completions?api-version=1"


@pytest.mark.parametrize(
    ("name", "variables", "base_url", "url"),
    [
        ("prod", OPENAI, None, f"{ROOT}/openai/v1/chat/completions"),
        ("prod", DATED, f"{ROOT}/openai/v1/", f"{ROOT}/openai/v1/chat/completions"),
        ("prod", DATED, PASTED, PASTED),
        ("prod", OPENAI, f"{ROOT}/openai/v1/responses", f"{ROOT}/openai/v1/responses"),
        ("claude-opus-4-6", DATED, None, f"{FOUNDRY}/anthropic/v1/messages"),
        ("prod", CLAUDE, None, f"{FOUNDRY}/anthropic/v1/messages"),
        ("prod", CLAUDE, f"{FOUNDRY}/anthropic/v1/messages", f"{FOUNDRY}/anthropic/v1/messages"),
    ],
)
def test_the_url_and_protocol_are_worked_out(setenv, name, variables, base_url, url):
    setenv(variables)
    (azure := Azure()).model(name, base_url=base_url).complete("Hi")
    assert azure.address[0] == url
    assert azure.address[1]["api-key"] in variables.values()


@pytest.mark.parametrize("variables", [{}, OPENAI])
def test_no_key_or_login_goes_to_a_host_that_the_environment_does_not_name(az, setenv, variables):
    setenv(variables)
    az.login("token")
    (azure := Azure()).model(base_url="https://other.example").complete("Hi")
    assert not azure.requests[0].headers.keys() & {"authorization", "api-key"}


def test_a_header_of_ones_own_replaces_the_login(az):
    (azure := Azure()).model(base_url=ROOT, headers={"api-key": "mine"}).complete("Hi")
    assert (azure.address[1]["api-key"], az.calls) == ("mine", [])


@pytest.mark.parametrize(
    ("variables", "options", "said"),
    [
        ({}, {}, "AZURE_OPENAI_ENDPOINT"),
        ({"AZURE_OPENAI_ENDPOINT": "shop"}, {}, "AZURE_OPENAI_ENDPOINT must"),
        ({"ANTHROPIC_FOUNDRY_RESOURCE": "a.example/"}, {}, "resource's name"),
        (OPENAI, {"protocol": "gemini"}, "not gemini"),
        ({}, {"base_url": f"{ROOT}/openai/deployments/x"}, "api-version"),
    ],
)
def test_bad_settings_are_named(setenv, variables, options, said):
    setenv(variables)
    with pytest.raises(tailrace.InvalidRequest, match=said):
        Azure().model(**options)


@pytest.mark.parametrize(("thinking", "sent"), [("off", {}), ("low", {"reasoning_effort": "low"})])
def test_an_unknown_deployment_gets_safe_defaults(setenv, thinking, sent):
    setenv(OPENAI)
    (azure := Azure()).model().complete("Hi", max_tokens=9, thinking=thinking)
    usual = ("model", "messages", "stream", "stream_options")
    settings = {key: value for key, value in azure.body.items() if key not in usual}
    assert settings == {"max_completion_tokens": 9, **sent}


@pytest.mark.parametrize(
    ("name", "models", "efforts"),
    [
        ("prod", ["gpt-5.1-2025-11-13"], [None, "none", "none"]),
        ("gpt-4o", ["gpt-5-nano"], [None, "minimal"]),
        ("gpt-5", ["gpt-4o"], ["minimal", None]),
        ("prod", ["gpt-5", "gpt-5.1", "gpt-5"], [None, "minimal", "none", None, None]),
        ("model-router", ["gpt-5"], [None, None]),
    ],
)
def test_later_turns_get_the_profile_of_the_model_that_replied(setenv, name, models, efforts):
    setenv(OPENAI)
    model = (azure := Azure(*models)).model(name)
    for effort in efforts:
        model.complete("Hi", thinking="off")
        assert (azure.body["model"], azure.body.get("reasoning_effort")) == (name, effort)


def test_a_users_profile_outranks_the_learned_one(setenv):
    setenv(OPENAI)
    model = (azure := Azure("gpt-5")).model(profile={"model": "prod", "thinking_style": "none"})
    for _ in range(2):
        model.complete("Hi", thinking="high")
    assert "reasoning_effort" not in azure.body


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("root", [ROOT, "https://gateway.example"])
def test_a_transport_learns_each_deployment_apart(root, stream):
    call = {"id": "c" * 80, "type": "function", "function": {"name": "f", "arguments": "{}"}}
    result = {"role": "tool", "tool_call_id": call["id"], "content": "1"}
    history = [*HI, {"role": "assistant", "content": "", "tool_calls": [call]}, result]
    azure, kept = Azure("gpt-5"), []
    with httpx2.Client(transport=tailrace.Transport(azure.transport)) as http:
        for deployment in ("a", "a", "b"):
            url = f"{root}/openai/deployments/{deployment}/chat/completions?api-version=1"
            http.post(url, json={"model": "m", "messages": history, "stream": stream})
            kept.append(azure.body["messages"] == history)
    assert kept == [True, False, True]  # OpenAI's models refuse so long an id.


def test_claudes_signatures_are_its_own_before_and_after_the_model_is_known(setenv):
    setenv(CLAUDE)
    model = Azure("claude-opus-4-6").model()
    assert all(model.target.wrote(model.complete("Hi")) for _ in range(2))


@pytest.mark.parametrize(
    ("name", "said", "kinds"),
    [
        ("prod", "adaptive thinking is not supported on this model", ["adaptive", "enabled"]),
        (
            "claude-sonnet-4-5",
            '"thinking.type.enabled" is not supported for this model. Use "thinking.type.adaptive"',
            ["enabled", "adaptive"],
        ),
    ],
)
def test_claude_thinks_whichever_model_the_deployment_is(serve, name, said, kinds):
    provider, notices = serve(Raw.error(400, said), "Hello"), []
    options = {"api_key": "k", "protocol": "anthropic", "on_notice": notices.append}
    with tailrace.SyncModel(f"azure:{name}", base_url=provider.url, **options) as model:
        assert model.complete("Hi", thinking="low").text == "Hello"
    assert [request.json["thinking"]["type"] for request in provider.requests] == kinds
    assert [notice.kind for notice in notices] == ["parameter_refused"]

import json
import sys
from base64 import urlsafe_b64encode

import anyio
import httpx2
import openai
import pytest
from azure import identity
from azure.identity import aio

import tailrace
from tailrace.testing import Answer, Raw
from tests.azure.conftest import EXPIRED
from tests.helpers import eventually

HI = [{"role": "user", "content": "Hi"}]
SCOPE = "https://cognitiveservices.azure.com/.default"
CREDENTIALS = {
    "default": lambda: None,
    "object": lambda: identity.AzureCliCredential(),
    "async object": lambda: aio.AzureCliCredential(),
    "callback": lambda: identity.get_bearer_token_provider(identity.AzureCliCredential(), SCOPE),
}


@pytest.fixture
def provider(serve, monkeypatch):
    provider = serve("Hello")
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", provider.url)
    return provider


def bearers(provider):
    return [request.headers.get("authorization") for request in provider.requests]


def ask(**options):
    with tailrace.SyncModel("azure:prod", **options) as model:
        return model.complete("Hi")


@pytest.mark.anyio
@pytest.mark.parametrize("credentials", CREDENTIALS.values(), ids=CREDENTIALS)
async def test_a_turn_outlives_an_expired_login(az, provider, credentials):
    az.fail()
    notices = []

    async def log_in():
        await eventually(lambda: notices)
        az.login("renewed")

    pump = tailrace.AuthPump(interval=60)  # Only the files can end the wait in time.
    options = {"credentials": credentials(), "on_notice": notices.append, "stages": [pump]}
    async with tailrace.Model("azure:prod", **options) as model, anyio.create_task_group() as tasks:
        tasks.start_soon(log_in)
        with anyio.fail_after(20):
            assert (await model.complete("Hi")).text == "Hello"
    assert [notice.kind for notice in notices] == ["auth_waiting", "auth_resumed"]
    assert "`az login` (AADSTS70043)" in notices[0].text
    assert bearers(provider) == ["Bearer renewed"]


def test_a_turn_waits_through_a_logout(az, provider):
    az.fail()

    class LogsOutAndIn(tailrace.AzureCredentials):
        def mint(self):
            if len(az.calls) == 1:
                az.logout()
            elif len(az.calls) == 2:
                az.login("renewed")
            return super().mint()

    pump = tailrace.AuthPump(interval=0.01)
    assert ask(credentials=LogsOutAndIn(), stages=[pump]).text == "Hello"


def test_an_sdk_outlives_a_login_that_expires_between_turns(az, serve):
    def refuse(request):
        az.fail()
        return Raw.json({"statusCode": 401, "message": "Unauthorized. Token has expired."}, 401)

    def on_notice(notice):
        if notice.kind == "auth_waiting":
            az.login("second")

    az.login("first")
    provider = serve("One", refuse, "Two")
    transport = tailrace.Transport(
        credentials=identity.DefaultAzureCredential(),
        credential_hosts=[provider.url],
        on_notice=on_notice,
    )
    http = httpx2.Client(transport=transport)
    options = {"azure_endpoint": provider.url, "api_version": "1", "api_key": "unused"}
    with openai.AzureOpenAI(http_client=http, **options) as sdk:
        replies = [sdk.chat.completions.create(model="prod", messages=HI) for _ in range(2)]
    assert [reply.choices[0].message.content for reply in replies] == ["One", "Two"]
    assert bearers(provider) == ["Bearer first", "Bearer first", "Bearer second"]
    assert not any("api-key" in request.headers for request in provider.requests)


@pytest.mark.parametrize(
    ("url", "hosts", "is_sent"),
    [
        ("https://shop.openai.azure.com", [], True),
        ("http://shop.openai.azure.com", [], False),
        ("https://shop.openai.azure.com.example", [], False),
        ("https://shop.openai.azure.com", ["other.openai.azure.com"], False),
    ],
)
def test_a_transport_gives_the_token_only_to_azure(az, url, hosts, is_sent):
    def reply(request):
        seen.append(request.headers.get("authorization"))
        return httpx2.Response(200, json=Answer("Hello").body("chat", "m"))

    az.login("token")
    seen, credential = [], identity.AzureCliCredential()
    inner = httpx2.MockTransport(reply)
    transport = tailrace.Transport(inner, credentials=credential, credential_hosts=hosts)
    with httpx2.Client(transport=transport) as http:
        http.post(f"{url}/openai/v1/chat/completions", json={"model": "m", "messages": HI})
    assert seen == ["Bearer token" if is_sent else None]


def test_one_token_serves_many_turns_and_models(az, provider):
    az.login("token")
    ask(), ask()
    assert bearers(provider) == ["Bearer token"] * 2
    assert [call.split()[-1] for call in az.calls] == ["https://cognitiveservices.azure.com"]


def test_giving_up_keeps_entras_words(az, provider):
    az.fail()
    with pytest.raises(tailrace.AuthError, match=f"{EXPIRED}.*run `az login`"):
        ask(stages=[tailrace.AuthPump(max_wait=0)])


@pytest.mark.parametrize("said", [None, "AADSTS90002: Tenant not found."])
def test_what_no_renewal_cures_fails_at_once(az, provider, said):
    az.fail(said) if said else az.logout()
    with pytest.raises(tailrace.AuthError, match=said or "run `az login`"):
        ask()
    assert len(az.calls) == 1


def test_a_network_fault_is_transient(az, provider):
    az.fail("HTTPSConnectionPool: Max retries exceeded")
    with pytest.raises(tailrace.ProviderError) as raised:
        ask(disable=["retry"])
    assert raised.value.transient


def test_a_missing_role_fails_at_once(az, provider):
    az.login("token")
    said = "The principal lacks the required data action to perform this operation."
    provider.replies = [Raw.json({"error": {"code": "PermissionDenied", "message": said}}, 401)]
    with pytest.raises(tailrace.AuthError, match=said) as raised:
        ask()
    assert (raised.value.fault, len(provider.requests)) == ("denied", 1)


def test_without_azure_identity_the_error_says_what_to_install(provider, monkeypatch):
    monkeypatch.setitem(sys.modules, "azure.identity", None)
    with pytest.raises(tailrace.AuthError, match=r"tailrace\[azure\]"):
        ask()


def test_a_token_names_its_owner(az):
    claims = urlsafe_b64encode(json.dumps({"tid": "t", "oid": "o"}).encode()).decode()
    az.login(f"head.{claims.rstrip('=')}.signature")
    assert tailrace.AzureCredentials().mint().identity == "t/o"

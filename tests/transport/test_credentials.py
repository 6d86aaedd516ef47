"""The auth pump behind an unmodified SDK. Tokens come from functions, and go only to loopback."""

import anthropic
import httpx2
import pytest

import tailrace
from tailrace.pipeline.credentials import CredentialSource, LoginRequired, Token
from tailrace.testing import Answer, Raw
from tailrace.transport.bearer import Bearer
from tests.transport.clients import both_transports, every_client
from tests.transport.test_store import THOUGHT, follow_up

LOOPBACK = {"credential_hosts": ["127.0.0.1"]}


class Login(CredentialSource):
    """Gives each token in turn. None is a dead login."""

    def __init__(self, *tokens):
        self.tokens = list(tokens)

    def mint(self):
        token = self.tokens.pop(0) if len(self.tokens) > 1 else self.tokens[0]
        if token is None:
            raise LoginRequired("the login is dead")
        return Token(token, identity="ada")


def accepting(token, reply="Hi"):
    def answer(request):
        allowed = request.headers.get("authorization") == f"Bearer {token}"
        return reply if allowed else Raw.error(401, "Bad token.")

    return answer


@every_client
def test_a_turn_waits_out_a_dead_login(connect, serve, kind):
    provider, pump = serve(accepting("new")), tailrace.AuthPump(interval=0.01)
    client = connect(kind, credentials=Login("old", None, "new"), stages=[pump], **LOOPBACK)
    assert client.ask(provider, headers={"x-api-key": "placeholder"}).message().text == "Hi"
    assert "x-api-key" not in provider.requests[-1].headers
    assert [k for k in client.kinds if k.startswith("auth")] == ["auth_waiting", "auth_resumed"]


@pytest.mark.parametrize(("token", "said", "sent"), [("old", "Bad token", 1), (None, "dead", 0)])
def test_on_giving_up_the_sdk_raises_its_usual_error_without_retrying(serve, token, said, sent):
    provider, pump = serve(accepting("new")), tailrace.AuthPump(max_wait=0)
    transport = tailrace.Transport(credentials=Login(token), stages=[pump], **LOOPBACK)
    options = {"project_id": "p", "region": "global", "access_token": "placeholder"}
    with httpx2.Client(transport=transport) as http:
        client = anthropic.AnthropicVertex(base_url=provider.url, http_client=http, **options)
        with pytest.raises(anthropic.AuthenticationError, match=said):
            client.messages.create(
                model="m", max_tokens=9, messages=[{"role": "user", "content": "?"}]
            )
    assert len(provider.requests) == sent


@both_transports
def test_the_token_goes_only_to_the_named_host_even_after_a_redirect(connect, serve, kind):
    other = serve("Hi")
    named = serve(Raw(status=307, headers={"location": f"{other.url}/v1/chat/completions"}))
    client = connect(kind, credentials=lambda: "secret", credential_hosts=named.url)
    assert client.ask(named, follow_redirects=True).message().text == "Hi"
    assert named.requests[0].headers["authorization"] == "Bearer secret"
    assert "authorization" not in other.requests[0].headers


@pytest.mark.parametrize(
    ("url", "allowed"),
    [
        ("https://aiplatform.googleapis.com/", True),
        ("https://europe-west4-aiplatform.googleapis.com/", True),
        ("https://generativelanguage.googleapis.com/", True),
        ("https://gateway.example/", True),
        ("http://gateway.example/", False),
        ("http://aiplatform.googleapis.com/", False),
        ("https://aiplatform.googleapis.com.example/", False),
        ("https://aiplatform.googleapis.com@other.example/", False),
        ("https://storage.googleapis.com/", False),
    ],
)
def test_a_google_token_is_for_googles_model_hosts_and_named_ones(url, allowed):
    bearer = Bearer(tailrace.GoogleCredentials(), ["https://Gateway.example"])
    assert bearer.may_go_to(httpx2.URL(url)) is allowed


def test_reasoning_outlives_a_token_that_has_an_identity(connect, serve):
    provider = serve(accepting("first", Answer(THOUGHT, "Hi")), accepting("second"))
    client = connect(credentials=Login("first", "second"), **LOOPBACK)
    client.ask(provider)
    assert client.ask(provider, fields=follow_up("chat", "Hi")).status == 200
    assert THOUGHT.text.encode() in provider.requests[-1].content

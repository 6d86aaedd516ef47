"""Requests that an SDK has signed, through the transports."""

import json
from datetime import UTC, datetime

import anthropic
import boto3
import httpx2
import openai
import pytest
from anthropic._cloud_clients.aws._auth import _get_session
from botocore.credentials import DeferredRefreshableCredentials, RefreshableCredentials
from openai.providers import bedrock

import tailrace
from tailrace.adapters.providers.aws.same_keys import SameKeys
from tailrace.testing import Answer, Raw
from tailrace.transport import sigv4

from .logins import MODEL, SSO, Notices, checking, portal, refusal, role_keys, secret_of, signer_of

ASK = {"role": "user", "content": "Hi?"}
USE = {"type": "tool_use", "id": "a", "name": "f", "input": {}}
BROKEN = [ASK, {"role": "assistant", "content": [USE]}, ASK]
EXPLICIT = {"aws_access_key": "MINE", "aws_secret_key": secret_of("MINE")}
FAST = tailrace.Retry(backoff=0)


@pytest.fixture(autouse=True)
def new_sessions():
    _get_session.cache_clear()


def claude(provider, kind=anthropic.AnthropicBedrock, keys=None, **options):
    http = httpx2.Client(transport=tailrace.Transport(**options))
    return kind(base_url=provider.url, http_client=http, max_retries=0, **(keys or {}))


def ask(client, messages, **fields):
    return client.messages.create(model=MODEL, max_tokens=2000, messages=messages, **fields)


@pytest.mark.parametrize("kind", [anthropic.AnthropicBedrock, anthropic.AnthropicBedrockMantle])
def test_a_mended_request_is_signed_again_by_its_author(serve, home, kind):
    home.paste(default="OTHER", dev="KEY")
    provider, notices = serve(checking("Hi.")), Notices()
    with claude(provider, kind, {"aws_profile": "dev"}, on_notice=notices) as client:
        assert ask(client, BROKEN, extra_headers={"x-tailrace-scope": "s"}).content[0].text == "Hi."
    (sent,) = provider.requests
    assert (signer_of(sent), notices.kinds) == ("KEY", ["reasoning_missing", "call_unanswered"])
    assert b"tool_result" in sent.content and "x-tailrace-scope" not in sent.headers


async def test_an_async_stream_is_signed_again(serve, monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "KEY")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", secret_of("KEY"))
    provider, http = serve(checking("Hi.")), httpx2.AsyncClient(transport=tailrace.AsyncTransport())
    async with (
        anthropic.AsyncAnthropicBedrock(base_url=provider.url, http_client=http) as client,
        client.messages.stream(model=MODEL, max_tokens=9, messages=BROKEN) as stream,
    ):
        assert await stream.get_final_text() == "Hi."
    assert b"tool_result" in provider.requests[0].content


def test_openais_provider_gets_a_new_hash_too(serve, home):
    home.paste(default="KEY")
    provider, http = serve(checking("Hi.")), httpx2.Client(transport=tailrace.Transport())
    call = {"id": "a", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    broken = [ASK, {"role": "assistant", "tool_calls": [call]}, ASK]
    place = bedrock(region="us-east-1", base_url=f"{provider.url}/openai/v1")
    with openai.OpenAI(provider=place, http_client=http) as client:
        reply = client.chat.completions.create(model="m", messages=broken)
    assert reply.choices[0].message.content == "Hi."
    assert provider.requests[0].json["messages"][2]["role"] == "tool"


def test_the_new_signature_is_the_one_the_sdk_would_make(serve, home, one_moment):
    home.paste(default="KEY")
    provider = serve(Raw.error(503), "Hi.")
    with claude(provider, stages=[FAST]) as client:
        ask(client, [ASK])
    theirs, ours = provider.requests
    assert theirs.headers == ours.headers


def test_a_healthy_request_needs_no_keys(serve, home, monkeypatch):
    home.paste(default="KEY")
    looked = []
    monkeypatch.setattr(SameKeys, "mint", looked.append)
    with claude(serve(checking("Hi."))) as client:
        assert (ask(client, [ASK]).content[0].text, looked) == ("Hi.", [])


@pytest.mark.parametrize("token", [None, "token-of-MINE"])
def test_another_identity_is_never_used_unasked(serve, home, token):
    home.paste(default="OTHER")
    provider, notices = serve(checking("Hi.")), Notices()
    keys = EXPLICIT | {"aws_session_token": token}
    with claude(provider, keys=keys, on_notice=notices) as client:
        ask(client, BROKEN)
    assert (signer_of(provider.requests[0]), provider.requests[0].json["messages"]) == (
        "MINE",
        BROKEN,
    )
    assert notices.kinds[1:] == ["request_signed"] and "credentials=" in notices[1].text


def test_knowing_a_keys_id_does_not_get_a_request_signed(serve, home):
    home.paste(default="KEY")
    provider, keys = serve(checking("Hi.")), {"aws_access_key": "KEY", "aws_secret_key": "wrong"}
    with claude(provider, keys=keys) as client, pytest.raises(anthropic.PermissionDeniedError):
        ask(client, BROKEN)
    assert [signer_of(request) for request in provider.requests] == [None]


def test_a_signed_header_that_a_stage_changes_is_signed_again(serve, home):
    class Tag(tailrace.Stage):
        def on_start(self, turn):
            turn.headers["x-job"] = "ours"

    home.paste(default="KEY")
    with claude(provider := serve(checking("Hi.")), stages=[Tag()]) as client:
        ask(client, [ASK], extra_headers={"x-job": "theirs"})
    assert provider.requests[0].headers["x-job"] == "ours"


def test_keys_from_a_program_are_found(serve, home):
    keys = {name[0].upper() + name[1:]: value for name, value in role_keys("KEY").items()}
    home.write("keys.json", json.dumps(keys | {"Version": 1}))
    home.write("config", f"[default]\ncredential_process=/bin/cat {home.folder}/keys.json")
    provider = serve(checking("Hi."))
    with claude(provider) as client:
        ask(client, BROKEN)
    assert b"tool_result" in provider.requests[0].content


@pytest.mark.parametrize("kind", [anthropic.AnthropicBedrock, anthropic.AnthropicBedrockMantle])
@pytest.mark.parametrize("is_default", [True, False])
def test_an_sso_login_that_never_repeats_its_keys_signs_again(
    serve, home, monkeypatch, kind, is_default
):
    def portal_once(request):
        home.sso_login("OTHER")
        return portal(request)

    home.write("config", SSO), home.sso_login("KEY")
    if is_default:
        monkeypatch.setenv("AWS_PROFILE", "dev")
    monkeypatch.setenv("AWS_ENDPOINT_URL_SSO", (sso := serve(portal_once)).url)
    provider = serve(checking("Hi."))
    with claude(provider, kind, {} if is_default else {"aws_profile": "dev"}) as client:
        ask(client, BROKEN)
    (sent,) = provider.requests
    assert (signer_of(sent), b"tool_result" in sent.content, len(sso.requests)) == ("KEY", True, 1)


@pytest.mark.parametrize(
    ("key_id", "token", "is_found"),
    [("HELD", "t", True), ("HELD", "other", False), ("HELD", "", False), ("OTHER", "t", False)],
)
def test_keys_in_the_process_are_used_only_if_they_signed(key_id, token, is_found):
    refreshes, past = [], datetime(2000, 1, 1, tzinfo=UTC)
    held = [
        RefreshableCredentials("HELD", "secret", "t", past, lambda: refreshes.append(1), "sso"),
        DeferredRefreshableCredentials(lambda: refreshes.append(1), "assume-role"),
    ]
    found = SameKeys(key_id, token).mint()
    assert (getattr(found, "secret_key", None) == "secret", refreshes) == (is_found, []), held


def test_the_search_never_prompts_for_a_code(home, monkeypatch):
    prompts = []
    monkeypatch.setattr("botocore.session.Session", lambda: prompts.append("session"))
    home.write("config", "[default]\nsource_profile=a\n[profile a]\nmfa_serial=1\nsource_profile=a")
    assert (SameKeys("KEY", "token").mint().value, prompts) == ("none", [])


def test_given_credentials_sign_every_request_to_bedrock_and_no_other(serve):
    provider = serve("Hi.")
    source = tailrace.AwsCredentials(session=boto3.Session("GIVEN", secret_of("GIVEN")))
    with claude(provider, keys=EXPLICIT, credentials=source) as client:
        ask(client, BROKEN), ask(client, [ASK])
    with claude(provider, anthropic.Anthropic, {"api_key": "k"}, credentials=source) as client:
        ask(client, [ASK])
    assert [signer_of(request) for request in provider.requests] == ["GIVEN", "GIVEN", None]


def test_a_lesson_is_learnt_and_outlasts_the_signature(serve, home):
    home.paste(default="KEY")
    refused = refusal(400, "ValidationException", "service_tier: Extra inputs are not permitted")
    provider = serve(lambda r: checking(refused if b"service_tier" in r.content else "Hi."))
    with claude(provider) as client:
        for text in "ab":
            ask(client, [ASK | {"content": text}], service_tier="auto")
    assert [signer_of(request) for request in provider.requests] == ["KEY"] * 3


def test_reasoning_goes_back_to_the_same_keys_only(serve, home):
    home.paste(default="KEY", dev="OTHER")
    thought = tailrace.Thinking("Hm.", signature="sig")
    provider = serve(checking(Answer(thought, tailrace.ToolCall("a", "f", "{}"))), checking("Hi."))
    result = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a"}]}
    fields = {"thinking": {"type": "enabled", "budget_tokens": 1024}}
    fields["tools"] = [{"name": "f", "input_schema": {"type": "object"}}]
    store = tailrace.MemoryStore()
    for profile, messages in [
        ("default", [ASK]),
        *((p, [*BROKEN[:2], result]) for p in ("default", "dev")),
    ]:
        with claude(provider, keys={"aws_profile": profile}, store=store) as client:
            ask(client, messages, **fields)
    assert [b"Hm." in request.content for request in provider.requests] == [False, True, False]


def test_cache_markers_are_placed_if_there_are_keys(serve, home):
    home.paste(default="KEY")
    provider, notices = serve(checking("Hi.")), Notices()
    for keys in ({}, EXPLICIT):
        with claude(provider, keys=keys, cache="auto", on_notice=notices) as client:
            ask(client, [ASK], system="Be brief. " * 2000)
    assert [b"cache_control" in request.content for request in provider.requests] == [True, False]
    assert notices.kinds.count("request_signed") == 1


def test_a_resend_gets_a_new_date_or_is_left_to_the_sdk(serve, home, monkeypatch):
    def later(_):
        monkeypatch.setattr("botocore.auth.get_current_datetime", lambda: datetime(2099, 1, 1))
        return refusal(429, "ThrottlingException", "Too many requests")

    home.paste(default="KEY")
    monkeypatch.setattr(sigv4, "_STALE_AFTER", 0)
    provider = serve(later, checking("Hi."), later)
    with claude(provider, stages=[FAST]) as client:
        ask(client, [ASK])
    assert provider.requests[1].headers["x-amz-date"].startswith("2099")
    with claude(provider, keys=EXPLICIT, stages=[FAST]) as client:  # noqa: SIM117
        with pytest.raises(anthropic.RateLimitError):
            ask(client, [ASK])
    assert len(provider.requests) == 3

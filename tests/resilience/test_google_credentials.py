"""Real google-auth, reading real credential files."""

import json
import os
import subprocess
import sys
import threading

import anyio
import pytest

import tailrace
from tailrace.testing import Raw
from tests.helpers import both_backends, drain, eventually
from tests.resilience.logins import (
    CLAUDE,
    DEAD,
    LOGIN_COMMAND,
    bearers,
    impersonated,
    private_key,
    pump,
    user,
)


def credential_of(kind, google):
    token_url, subject = f"{google.service.url}/token", google.path.with_name("subject")
    subject.write_text("subject-token")
    audience = (
        "//iam.googleapis.com/projects/1/locations/global/workloadIdentityPools/p/providers/p"
    )
    return {
        "authorized_user": user(),
        "service_account": google.service_account(),
        "impersonated_service_account": impersonated(user()),
        "external_account": {
            "audience": audience,
            "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
            "token_url": token_url,
            "credential_source": {"file": str(subject)},
        },
        "external_account_authorized_user": user(token_url=token_url),
        "gdch_service_account": {
            "format_version": "1",
            "project": "p",
            "name": "bot",
            "private_key_id": "1",
            "private_key": private_key("ec"),
            "token_uri": token_url,
        },
    }[kind] | {"type": kind}


@pytest.mark.parametrize(
    ("kind", "token", "attended"),
    [
        ("authorized_user", "token-1", True),
        ("service_account", "token-1", False),
        ("impersonated_service_account", "token-2", True),
        ("external_account", "token-1", False),
        ("external_account_authorized_user", "token-1", True),
        ("gdch_service_account", "token-1", False),
    ],
)
async def test_each_type_of_credential_gives_a_bearer(google, serve, kind, token, attended):
    google.log_in(credential_of(kind, google))
    provider, source = serve("Hi."), tailrace.GoogleCredentials(google.transport)
    async with google.model(provider, credentials=source) as model:
        assert (await model.complete("Hello")).text == "Hi."
    assert bearers(provider) == [token]
    assert tailrace.AuthPump().cap(source) == (float("inf") if attended else 60)


async def test_the_variable_wins_over_the_usual_file(google, serve, monkeypatch, tmp_path):
    google.log_in("not the one")
    (tmp_path / "key.json").write_text(json.dumps(google.service_account()))
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "key.json"))
    provider = serve("Hi.")
    async with tailrace.Model(CLAUDE, base_url=provider.url) as model:
        await model.complete("Hello")
    assert "/projects/account-project/" in provider.requests[0].path


def test_a_metadata_server_is_used_when_there_is_no_file(serve):
    def metadata(request):
        flavor, path = {"metadata-flavor": "Google"}, request.path.partition("?")[0]
        if path.endswith("/project-id"):
            return Raw(b"machine-project", headers={**flavor, "content-type": "text/plain"})
        token = {"access_token": "machine-token", "expires_in": 3600}
        account = {"email": "vm@p.iam.gserviceaccount.com", "scopes": []}
        return Raw.json(token if path.endswith("/token") else account, headers=flavor)

    # google-auth reads these at import, so this takes a new process.
    host, provider = serve(metadata).url.removeprefix("http://"), serve("Hi.")
    moved = {"GCE_METADATA_HOST": host, "GCE_METADATA_IP": host, "GCE_METADATA_MTLS_MODE": "none"}
    command = [sys.executable, "-m", "tailrace", "chat", CLAUDE, "Hi", "--base-url", provider.url]
    environment = {**os.environ, **moved, "NO_GCE_CHECK": "false"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60)
    assert done.stdout.strip() == "Hi.", done.stderr
    assert bearers(provider) == ["machine-token"]
    assert "/projects/machine-project/" in provider.requests[0].path


@both_backends
@pytest.mark.parametrize("wrap", [dict, impersonated])
async def test_a_turn_survives_a_new_login(google, serve, wrap):
    google.log_in(wrap(user("dead-refresh")))
    provider, notices = serve("The answer."), []

    async def log_in_again():
        await eventually(lambda: notices)
        google.log_in(wrap(user()))

    model = google.model(provider, on_notice=notices.append, **pump(interval=3600))
    async with model, anyio.create_task_group() as tasks:
        tasks.start_soon(log_in_again)
        outcome = await drain(model.stream("Hello"))
    assert outcome.message.text == "The answer."
    assert outcome.kinds == ["auth_waiting", "auth_resumed"]
    assert LOGIN_COMMAND in notices[0].text
    assert len(provider.requests) == 1


async def test_the_next_request_uses_a_new_login_though_the_old_token_is_good(google, serve):
    google.log_in(user("first-user"))
    provider = serve("Hi.")
    async with google.model(provider) as model:
        await model.complete("Hello")
        await model.complete("Hello")
        before = google.path.stat()
        google.log_in(user("other-user"))  # Same size, and then the same time.
        os.utime(google.path, ns=(before.st_atime_ns, before.st_mtime_ns))
        await model.complete("Hello")
    assert bearers(provider) == ["token-1", "token-1", "token-2"]
    assert b"other-user" in google.service.requests[1].content


@pytest.mark.parametrize("half", ["", '{"type": "authorized_user", "cli', '{"a": {"b": 1}'])
async def test_a_half_written_file_is_waited_out(google, serve, half):
    google.log_in(half)
    async with google.model(serve("Hi."), on_notice=lambda _: google.log_in()) as model:
        outcome = await drain(model.stream("Hello"))
    assert (outcome.message.text, outcome.kinds) == ("Hi.", ["auth_waiting", "auth_resumed"])


async def test_a_wait_outlasts_a_logout(google, serve):
    google.log_in(user("dead-refresh"))
    looks = []

    class Watched(tailrace.GoogleCredentials):
        def mint(self):
            looks.append(google.path.exists())
            if looks.count(False) == 2:
                google.log_in()
            return super().mint()

    def log_out(notice):
        if notice.kind == "auth_waiting":
            google.path.unlink()

    options = {"credentials": Watched(google.transport), "on_notice": log_out}
    async with google.model(serve("Hi."), **options, **pump(interval=0.01)) as model:
        assert (await model.complete("Hello")).text == "Hi."
    assert looks[:3] == [True, False, False]


@pytest.mark.parametrize(
    ("content", "variable", "said"),
    [
        (None, None, "no Google credentials were found"),
        (None, '{"private_key": "pasted"}', "names a missing file"),
        ("[]", None, "is not a Google credential"),
        ('{"installed": {"client_id": "x"}}', None, "is not a Google credential"),
    ],
)
async def test_no_credentials_is_an_error_at_once_that_says_how_to_log_in(
    google, serve, monkeypatch, content, variable, said
):
    if content:
        google.log_in(content)
    if variable:
        monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", variable)
    async with google.model(serve("Hi.")) as model:
        outcome = await drain(model.stream("Hello"))
    assert isinstance(outcome.error, tailrace.AuthError)
    assert said in str(outcome.error) and LOGIN_COMMAND in str(outcome.error)
    assert "pasted" not in str(outcome.error)
    assert outcome.kinds == []


@pytest.mark.parametrize(
    "refusal",
    [DEAD, Raw.json({"error": "invalid_grant", "error_subtype": "invalid_rapt"}, 400)],
    ids=["revoked", "reauthentication"],
)
async def test_a_dead_login_is_tried_again_on_the_timer(google, serve, refusal):
    google.log_in()
    google.service.replies[:0] = [refusal] * 2
    async with google.model(serve("Hi."), **pump(interval=0.01)) as model:
        outcome = await drain(model.stream("Hello"))
    assert (outcome.kinds, google.mints) == (["auth_waiting", "auth_resumed"], 3)


@pytest.mark.parametrize(
    "fault",
    [
        Raw(b"<html>Bad gateway</html>", status=502),
        Raw(b"<html>Sign in to the network</html>"),
        Raw(status=None, end="cut"),
    ],
    ids=["502", "html", "reset"],
)
async def test_a_flaky_token_service_is_retried_and_is_not_a_dead_login(google, serve, fault):
    google.log_in(google.service_account())
    google.service.replies.insert(0, fault)
    async with google.model(serve("Hi."), credentials=None, **pump()) as model:
        outcome = await drain(model.stream("Hello"))
    assert (outcome.message.text, outcome.kinds) == ("Hi.", ["retrying"])


async def test_any_other_refusal_is_raised_with_its_reason(google, serve):
    google.log_in()
    said = {"error": "invalid_client", "error_description": "Unknown: client-secret good-refresh"}
    google.service.replies[:] = [Raw.json(said, 401)]
    async with google.model(serve("Hi.")) as model:
        with pytest.raises(tailrace.AuthError, match=r"invalid_client: Unknown: \[key\] \[key\]"):
            await model.complete("Hello")


@both_backends
async def test_the_event_loop_runs_while_google_auth_blocks(google, serve):
    google.log_in()
    gate, token = threading.Event(), b'{"access_token": "slow", "expires_in": 3600}'
    google.service.replies[:] = [Raw([gate, token])]
    provider = serve("Hi.")
    async with google.model(provider) as model, anyio.create_task_group() as tasks:
        tasks.start_soon(model.complete, "Hello")
        await eventually(lambda: google.mints)
        assert not provider.requests
        gate.set()
    assert bearers(provider) == ["slow"]


async def test_token_requests_obey_the_certificate_variable(google, serve, authority, monkeypatch):
    context, ca_file = authority
    service = serve(google.grant, tls=context)
    google.log_in(google.service_account() | {"token_uri": f"{service.url}/token"})
    async with google.model(serve("Hi."), credentials=None, **pump()) as model:
        with pytest.raises(tailrace.ProviderError, match="token service"):
            await model.complete("Hello")
        monkeypatch.setenv("SSL_CERT_FILE", ca_file)
        assert (await model.complete("Hello")).text == "Hi."


async def test_a_credential_does_not_follow_a_redirect(google, serve):
    elsewhere = serve(google.grant)
    google.service.replies[:] = [Raw(status=307, headers={"location": elsewhere.url})]
    google.log_in(google.service_account())
    async with google.model(serve("Hi."), credentials=None) as model:
        with pytest.raises(tailrace.AuthError):
            await model.complete("Hello")
    assert not elsewhere.requests


def test_google_auth_is_not_imported_until_a_turn_needs_it():
    code = f"import sys, tailrace; tailrace.Model({CLAUDE!r}); print('google.auth' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"

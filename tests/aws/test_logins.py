"""A login expires, is renewed while the turn waits, and the same turn completes."""

from functools import partial

import anthropic
import boto3
import botocore.exceptions
import httpx2
import pytest

import tailrace
from tailrace.testing import Raw

from .logins import (
    DENIED,
    EXPIRED,
    LOGIN,
    MODEL,
    SSO,
    Notices,
    checking,
    in_hours,
    portal,
    refusal,
    secret_of,
    signer_of,
)

ASK = [{"role": "user", "content": "Hi?"}]


def through_model(url, **options):
    with tailrace.SyncModel(f"bedrock:{MODEL}", base_url=url, **options) as model:
        return model.complete(ASK).text


def through_boto3(url, **options):
    client = tailrace.wrap_boto3(
        boto3.Session().client("bedrock-runtime", endpoint_url=url), **options
    )
    reply = client.converse(
        modelId=MODEL, messages=[{"role": "user", "content": [{"text": "Hi?"}]}]
    )
    return reply["output"]["message"]["content"][0]["text"]


def through_transport(url, **options):
    options |= {"credentials": tailrace.AwsCredentials(), "credential_hosts": [url]}
    http = httpx2.Client(transport=tailrace.Transport(**options))
    with anthropic.AnthropicBedrock(api_key="unused", base_url=url, http_client=http) as client:
        return client.messages.create(model=MODEL, max_tokens=9, messages=ASK).content[0].text


@pytest.fixture
def expire(serve, home, monkeypatch):
    """Leaves an expired login of some kind, and returns a function that renews it."""

    def expire(kind):
        monkeypatch.setenv("AWS_PROFILE", "dev")
        for service in ("SSO", "SIGNIN"):
            monkeypatch.setenv(f"AWS_ENDPOINT_URL_{service}", serve(portal).url)
        if kind == "configure":
            home.paste(dev="OLD")
            return partial(home.paste, dev="NEW")
        home.write(
            "config", SSO if kind == "sso login" else f"[profile dev]\nlogin_session={LOGIN}"
        )
        log_in = home.sso_login if kind == "sso login" else home.login
        log_in("OLD", hours=-1)
        return partial(log_in, "NEW")

    return expire


def check_resumes(door, kind, serve, expire):
    provider, notices = serve(checking("Hi.")), Notices(expire(kind))
    pump = tailrace.AuthPump(interval=30, max_wait=20)
    assert door(provider.url, on_notice=notices, stages=[pump]) == "Hi."
    assert notices.kinds == ["auth_waiting", "auth_resumed"]
    assert f"`aws {kind} --profile dev`" in notices[0].text
    assert signer_of(provider.requests[-1]) == "NEW"


@pytest.mark.parametrize("kind", ["sso login", "login", "configure"])
@pytest.mark.parametrize("door", [through_model, through_transport])
def test_the_turn_names_the_command_and_resumes(serve, expire, door, kind):
    check_resumes(door, kind, serve, expire)


# botocore repeats a login's error for a few seconds.
@pytest.mark.parametrize(
    "kind",
    ["configure", *(pytest.param(k, marks=pytest.mark.slow) for k in ("sso login", "login"))],
)
def test_a_boto3_client_resumes_too(serve, expire, kind):
    check_resumes(through_boto3, kind, serve, expire)


async def test_an_async_turn_resumes_after_a_half_written_login(serve, expire, home):
    provider, notices = serve(checking("Hi.")), Notices(expire("sso login"))
    next((home.folder / "sso/cache").iterdir()).write_text('{"accessTo')
    async with tailrace.Model("bedrock:m", base_url=provider.url, on_notice=notices) as model:
        assert (await model.complete(ASK)).text == "Hi."
    assert notices.kinds == ["auth_waiting", "auth_resumed"]


@pytest.mark.parametrize("door", [through_model, through_boto3])
@pytest.mark.parametrize("half", ["", "[dev", "[dev]\naws_access_key_id=NEW", "old secret"])
def test_keys_that_are_half_pasted_do_not_end_the_wait(serve, expire, home, door, half):
    class Paste(tailrace.Stage):
        def policy(self, turn):
            return EachTry(turn)

    class EachTry(tailrace.Policy):
        async def retry(self, error):
            steps.pop(0)()
            return False

    renew, path = expire("configure"), home.folder / "credentials"
    half = path.read_text().replace("=OLD", "=NEW") if half == "old secret" else half
    steps, provider = [partial(path.write_text, half), renew], serve(checking("Hi."))
    assert door(provider.url, stages=[Paste(), tailrace.DEFAULTS]) == "Hi."
    assert (steps, signer_of(provider.requests[-1])) == ([], "NEW")


def test_giving_up_on_a_boto3_client_raises_botocores_error(serve, expire):
    expire("sso login")
    with pytest.raises(botocore.exceptions.TokenRetrievalError) as raised:
        through_boto3(serve("Hi.").url, stages=[tailrace.AuthPump(max_wait=0)])
    assert "aws sso login" in raised.value.__notes__[0]


@pytest.mark.parametrize(
    "reply", [DENIED, refusal(403, "UnrecognizedClientException", "The token is invalid.")]
)
@pytest.mark.parametrize("door", [through_model, through_boto3, through_transport])
def test_a_denial_is_not_waited_for(serve, home, door, reply):
    home.paste(default="KEY")
    provider, notices = serve(reply), Notices()
    with pytest.raises(Exception, match=r"not authorized|is invalid"):
        door(provider.url, on_notice=notices)
    assert (len(provider.requests), notices) == (1, [])


@pytest.mark.parametrize("door", [through_model, through_boto3])
def test_keys_that_nobody_can_replace_are_not_waited_for(serve, monkeypatch, door):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "OLD")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", secret_of("OLD"))
    notices = Notices()
    with pytest.raises((tailrace.AuthError, botocore.exceptions.ClientError), match="is expired"):
        door(serve(EXPIRED).url, on_notice=notices)
    assert notices == []


def test_the_login_behind_an_assumed_role_is_the_one_to_renew(home):
    home.write("config", f"{SSO}[profile admin]\nrole_arn=r\nsource_profile=dev")
    source = tailrace.AwsCredentials("admin")
    assert (source.attended, source.login_hint) == (True, "run `aws sso login --profile dev`")


def test_an_identity_outlasts_its_keys(expire, home):
    source, tokens = tailrace.AwsCredentials(), []
    expire("sso login")
    for key_id in ("ONE", "TWO"):
        home.sso_login(key_id)
        tokens.append(source.mint())
    assert [token.value for token in tokens] == ["ONE", "TWO"]
    assert tokens[0].identity == tokens[1].identity
    assert "secret" not in repr(tokens)
    home.write("config", SSO.replace("= Dev", "= Admin"))
    assert source.mint().identity != tokens[0].identity


@pytest.mark.parametrize(
    ("config", "said"),
    [
        ("[profile dev]", "no AWS credentials were found"),
        ("[default]", r"profile \(dev\) could not be found"),
        ("region", "Unable to parse"),
        ("[profile dev]\naws_access_key_id=KEY", "aws_secret_access_key"),
        ("[profile dev]\ncredential_process=/bin/sh -c 'echo hunter2 >&2; exit 1'", "process gave"),
    ],
)
def test_credentials_that_cannot_work_fail_at_once(serve, home, config, said):
    home.write("config", config)
    with pytest.raises(tailrace.AuthError, match=said) as raised:
        through_model(serve("Hi.").url, credentials=tailrace.AwsCredentials("dev"))
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize("door", [through_model, through_boto3])
def test_a_role_is_assumed_again_with_new_source_keys(serve, home, monkeypatch, door):
    def sts(request):
        if signer_of(request) == "OLD":
            error = b"<ErrorResponse><Error><Code>ExpiredToken</Code></Error></ErrorResponse>"
            return Raw(error, status=403)
        keys = f"<AccessKeyId>ROLE</AccessKeyId><SecretAccessKey>{secret_of('ROLE')}"
        keys += "</SecretAccessKey><SessionToken>token-of-ROLE</SessionToken>"
        result = f"<Credentials>{keys}<Expiration>{in_hours(1)}</Expiration></Credentials>"
        return Raw(f"<R><AssumeRoleResult>{result}</AssumeRoleResult></R>".encode())

    monkeypatch.setenv("AWS_PROFILE", "admin")
    monkeypatch.setenv("AWS_ENDPOINT_URL_STS", serve(sts).url)
    role = "role_arn=arn:aws:iam::123456789012:role/Admin"
    home.write("config", f"[profile admin]\n{role}\nsource_profile=dev")
    home.paste(dev="OLD")
    provider, notices = serve(checking("Hi.")), Notices(partial(home.paste, dev="NEW"))
    pump = tailrace.AuthPump(max_wait=5)
    assert door(provider.url, on_notice=notices, stages=[pump]) == "Hi."
    assert "`aws configure --profile dev`" in notices[0].text
    assert [signer_of(request) for request in provider.requests] == ["ROLE"]

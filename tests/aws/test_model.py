"""`bedrock:` models: where their requests go, and how they are signed."""

import json
import ssl
import subprocess
import sys

import anthropic
import boto3
import botocore
import pytest
import trustme
from botocore.config import Config
from click.testing import CliRunner

import tailrace
from tailrace.cli import main
from tailrace.testing import Raw

from .logins import ARN, MODEL, checking, refusal, secret_of, signer_of

ASK = [{"role": "user", "content": "Hi?"}]


def model_at(provider, name=MODEL, **options):
    return tailrace.SyncModel(f"bedrock:{name}", base_url=provider.url, **options)


@pytest.mark.parametrize("name", [MODEL, ARN])
def test_the_path_and_the_signature_are_boto3s(serve, home, one_moment, name):
    home.paste(default="KEY")
    provider = serve(checking("Hi."))
    with model_at(provider, name, location="us-east-1") as model:
        assert model.complete(ASK).text == "Hi."
    ours = provider.requests[0]
    client = boto3.Session().client("bedrock-runtime", endpoint_url=provider.url)
    client.meta.events.register("before-call", lambda params, **_: params.update(body=ours.content))
    client.converse_stream(modelId=name, messages=[])["stream"].close()
    theirs = provider.requests[1]
    assert (ours.path, ours.headers["authorization"]) == (
        theirs.path,
        theirs.headers["authorization"],
    )


def test_claude_is_invoked_as_the_anthropic_sdk_does_it(serve, home):
    home.paste(default="KEY")
    provider, beta = serve(checking("Hi.")), {"anthropic-beta": "a, b"}
    with model_at(provider, protocol="anthropic", headers=beta) as model:
        assert model.complete(ASK, max_tokens=9).text == "Hi."
    keys = {"aws_access_key": "KEY", "aws_secret_key": secret_of("KEY")}
    with anthropic.AnthropicBedrock(base_url=provider.url, default_headers=beta, **keys) as client:
        list(client.messages.create(model=MODEL, max_tokens=9, messages=ASK, stream=True))
    ours, theirs = provider.requests
    assert (ours.path, ours.json) == (theirs.path, theirs.json)
    assert "anthropic-beta" not in ours.headers


@pytest.mark.parametrize(
    ("protocol", "base", "path"),
    [
        ("chat", "", "/openai/v1/chat/completions"),
        ("responses", "/v1", "/v1/responses"),
        ("anthropic", "/anthropic", "/anthropic/v1/messages"),
    ],
)
def test_the_compatible_endpoints_are_signed_too(serve, home, protocol, base, path):
    home.paste(default="KEY")
    provider = serve(checking("Hi."))
    with tailrace.SyncModel("bedrock:m", base_url=provider.url + base, protocol=protocol) as model:
        assert (model.complete(ASK).text, provider.requests[0].path) == ("Hi.", path)


async def test_each_attempt_is_signed_over_its_own_bytes(serve, home):
    home.paste(default="KEY")
    said = "service_tier: Extra inputs are not permitted"
    provider = serve(refusal(400, "ValidationException", said), checking("Hi."))
    async with tailrace.Model("bedrock:m", base_url=provider.url, protocol="anthropic") as model:
        assert (await model.complete(ASK, extra={"service_tier": "auto"})).text == "Hi."
    assert [signer_of(request) for request in provider.requests] == ["KEY", "KEY"]
    assert provider.requests[0].content != provider.requests[1].content


def test_one_calls_headers_are_signed(serve, home):
    home.paste(default="KEY")
    provider = serve(checking("Hi."))
    with model_at(provider, headers={"x-team": "a"}) as model:
        assert model.complete(ASK, headers={"X-Team": "b", "x-amzn-bedrock-trace": "c"}).text
    assert "x-amzn-bedrock-trace;x-team" in provider.requests[0].headers["authorization"]


def test_the_commands_take_the_name(serve, home):
    home.paste(default="KEY")
    provider = serve(checking("Hello there."))
    arguments = ["chat", f"bedrock:{ARN}", "--base-url", provider.url, "--location", "eu-west-1"]
    assert "Hello there." in CliRunner().invoke(main, arguments, input="Hi?\n").output
    assert "/eu-west-1/bedrock/" in provider.requests[0].headers["authorization"]
    body = {"messages": [{"role": "user", "content": [{"text": "Hi?"}]}]}
    result = CliRunner().invoke(
        main, ["repair", "-", "--target", f"bedrock:{MODEL}"], json.dumps(body)
    )
    assert json.loads(result.stdout) == body


SERVICES = "[default]\nservices=s\nendpoint_url=https://a.test\n[services s]\nbedrock_runtime=\n"


@pytest.mark.parametrize(
    ("variables", "config"),
    [
        ({"AWS_DEFAULT_REGION": "eu-west-3"}, "[default]\nregion=us-west-2"),
        ({"AWS_DEFAULT_REGION": "cn-north-1"}, ""),
        ({"AWS_DEFAULT_REGION": "eusc-de-east-1"}, ""),
        ({"AWS_DEFAULT_REGION": "us-isob-east-1"}, ""),
        ({"AWS_DEFAULT_REGION": "us-gov-west-1", "AWS_USE_FIPS_ENDPOINT": "true"}, ""),
        ({"AWS_PROFILE": "a b"}, '[profile "a b"]\r\nregion = ca-central-1\r\n\r\n'),
        ({}, "[default]\nregion=us-west-2\nuse_dualstack_endpoint=True"),
        (
            {"AWS_ENDPOINT_URL": "https://b.test"},
            "[default]\nregion=r\nendpoint_url=https://a.test",
        ),
        ({"AWS_DEFAULT_REGION": "r"}, SERVICES + "  endpoint_url = https://c.test:8"),
        ({"AWS_DEFAULT_REGION": "r", "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS": "true"}, SERVICES),
    ],
)
def test_the_host_is_the_one_that_boto3_would_use(home, monkeypatch, variables, config):
    monkeypatch.delenv("AWS_DEFAULT_REGION")
    home.write("config", config)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    unsigned = Config(signature_version=botocore.UNSIGNED)
    theirs = boto3.Session().client("bedrock-runtime", config=unsigned).meta.endpoint_url
    assert f"https://{tailrace.Model('bedrock:m').target.endpoint}" == theirs


def test_a_region_is_needed_and_an_arn_has_one(home, monkeypatch):
    monkeypatch.delenv("AWS_DEFAULT_REGION")
    with pytest.raises(tailrace.InvalidRequest, match="AWS_REGION"):
        tailrace.Model("bedrock:m")
    with pytest.raises(tailrace.InvalidRequest, match="not a region"):
        tailrace.Model("bedrock:m", location="a.test/")
    assert ".eu-west-1." in tailrace.Model(f"bedrock:{ARN}").target.endpoint
    home.write("config", "\ufeff[profile dev]\nregion=sa-east-1")
    model = tailrace.Model("bedrock:m", credentials=tailrace.AwsCredentials("dev"))
    assert ".sa-east-1." in model.target.endpoint


def test_an_api_key_wins_and_goes_only_where_the_environment_says(serve, home, monkeypatch):
    home.paste(default="KEY")
    provider = serve("Hi.")
    monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", "api-key\n")
    monkeypatch.setenv("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", provider.url)
    for options in ({}, {"api_key": "given"}, {"base_url": provider.url}):
        with tailrace.SyncModel("bedrock:m", **options) as model:
            model.complete(ASK)
    sent = [request.headers["authorization"][:16] for request in provider.requests]
    assert sent == ["Bearer api-key", "Bearer given", "AWS4-HMAC-SHA256"]
    for elsewhere in ("http://a.test", "http://1271234567"):  # One number is an address too.
        monkeypatch.setenv("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", elsewhere)
        with pytest.raises(tailrace.InvalidRequest, match="HTTPS"):
            tailrace.Model("bedrock:m")


def test_a_session_gives_its_own_keys_and_region(serve, home):
    home.paste(default="OTHER")
    provider = serve(checking("Hi."))
    session = boto3.Session("KEY", secret_of("KEY"), region_name="eu-north-1")
    with model_at(provider, credentials=tailrace.AwsCredentials(session=session)) as model:
        model.complete(ASK)
    assert signer_of(provider.requests[0]) == "KEY"
    assert "/eu-north-1/bedrock/" in provider.requests[0].headers["authorization"]


def test_a_session_token_that_is_quoted_back_is_masked(serve, home):
    home.paste(default="KEY")
    provider = serve(Raw.error(403, "It should have been x-amz-security-token:token-of-KEY"))
    with model_at(provider) as model, pytest.raises(tailrace.ProviderError) as raised:
        model.complete(ASK)
    assert "token-of" not in f"{raised.value} {raised.value.body}"


def test_without_botocore_the_error_says_what_to_install(serve, monkeypatch):
    monkeypatch.setitem(sys.modules, "botocore.session", None)
    with model_at(serve("Hi.")) as model, pytest.raises(tailrace.AuthError, match=r"\[bedrock\]"):
        model.complete(ASK)


_WATCH_IMPORTS = """
import asyncio, sys, threading, tailrace
threads = set()
def note(event, arguments):
    if event == "import" and arguments[0].startswith("botocore"):
        threads.add(threading.current_thread().name)
sys.addaudithook(note)
async def main():
    async with tailrace.Model("bedrock:m", base_url=sys.argv[1]) as model:
        print((await model.complete("Hi?")).text, *threads)
asyncio.run(main())
"""


def test_botocore_is_not_imported_on_the_event_loop(serve, home):
    home.paste(default="KEY")
    command = [sys.executable, "-c", _WATCH_IMPORTS, serve(checking("Hi.")).url]
    assert subprocess.check_output(command, text=True, timeout=60) == "Hi. tailrace-mint\n"


@pytest.mark.parametrize("place", ["variable", "profile"])
async def test_the_ca_bundle_is_trusted(serve, home, monkeypatch, place):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    options = {"base_url": serve("Hi.", tls=tls).url, "api_key": "key"}
    bundle = str(home.folder / "ca.pem")
    if place == "variable":
        monkeypatch.setenv("AWS_CA_BUNDLE", bundle)
    else:
        home.write("config", f"[default]\nca_bundle = {bundle}")
    with tailrace.SyncModel(f"bedrock:{MODEL}", **options) as model:
        with pytest.raises(tailrace.InvalidRequest, match="CA bundle"):
            model.complete("Hi?")
        home.write("ca.pem", authority.cert_pem.bytes().decode())
        assert model.complete("Hi?").text == "Hi."
    async with tailrace.Model(f"bedrock:{MODEL}", **options) as model:
        assert (await model.complete("Hi?")).text == "Hi."
    async with tailrace.Model("other", **options) as model:
        with pytest.raises(tailrace.ConnectionFailed, match="certificate"):
            await model.complete("Hi?")

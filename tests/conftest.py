import os

# google-auth reads this at import. With it, no test can reach for a metadata server.
os.environ["NO_GCE_CHECK"] = "true"

from contextlib import AsyncExitStack, ExitStack
from pathlib import Path

import httpx
import pytest
from hypothesis import HealthCheck, settings
from msgspec.structs import replace

from tailrace.gateway.config import read_plan
from tailrace.gateway.server import Gateway
from tailrace.testing import Provider
from tests.live.server import llama_server

# botocore and azure-identity reach no metadata or token service, even in a program a test starts.
_CLOUDS = ("AWS_", "AZURE_", "BOTO_", "IDENTITY_", "IMDS_", "MSI_")
_NOWHERE = "http://127.0.0.1:1"
OFFLINE = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_EC2_METADATA_SERVICE_ENDPOINT": _NOWHERE,
    **{f"AWS_ENDPOINT_URL_{name}": _NOWHERE for name in ("SSO", "SSO_OIDC", "SIGNIN", "STS")},
    "AZURE_TOKEN_CREDENTIALS": "AzureCliCredential",
    "BOTO_CONFIG": os.devnull,
}
for _name in [name for name in os.environ if name.startswith(_CLOUDS)]:
    del os.environ[_name]
os.environ.update(OFFLINE)

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

_AMBIENT = ("OPENAI_", "ANTHROPIC_", "GOOGLE_", "GEMINI_", "GCLOUD_", "CLOUD_ML_", "OPENROUTER_")
_SLOW = [Path(__file__).parent / name for name in ("runtimes", "live", "core/test_load.py")]


def pytest_ignore_collect(collection_path, config):
    """Importing the runtimes only to deselect their tests would take seconds."""
    return (config.option.markexpr == "not slow" and collection_path in _SLOW) or None


def pytest_itemcollected(item):
    if any(item.path.is_relative_to(path) for path in _SLOW):
        item.add_marker("slow")


@pytest.fixture(scope="session")
def empty_folder(tmp_path_factory):
    return tmp_path_factory.mktemp("empty")


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch, empty_folder):
    """No real key, login or proxy can reach a test."""
    for name in list(os.environ):
        if name.startswith(_AMBIENT) or name.upper().endswith(("_PROXY", "_API_KEY")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(empty_folder))
    monkeypatch.setenv("CLOUDSDK_CONFIG", str(empty_folder))
    monkeypatch.setenv("PATH", str(empty_folder))  # google-auth would run gcloud.


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def serve():
    """Starts loopback providers, and stops them after the test."""
    with ExitStack() as stack:
        yield lambda *replies, **options: stack.enter_context(Provider(*replies, **options))


@pytest.fixture
async def gateway(tmp_path):
    """Starts a gateway in this process, for a provider or a file's text, and gives its client."""
    async with AsyncExitStack() as stack:

        async def start(
            upstream=None,
            protocol="chat",
            *,
            file=None,
            model="test-model",
            keys=(),
            observers=(),
            **server,
        ):
            path = None if file is None else tmp_path / "gateway.toml"
            if path:
                path.write_text(file)
            named = upstream and {
                "base_url": upstream.base_url(protocol),
                "protocol": protocol,
                "api_key": "upstream-key",
            }
            plan = read_plan(path, upstream and model, named, observers)
            listening = replace(plan.server, **{"port": 0, "drain_timeout": 0, **server})
            running = await stack.enter_async_context(
                Gateway(plan._replace(server=listening, keys=keys))
            )
            client = httpx.AsyncClient(base_url=running.url, timeout=20, verify=False)
            client.gateway = running
            return await stack.enter_async_context(client)

        yield start


@pytest.fixture(scope="session")
def llama_url():
    with llama_server() as url:
        yield url

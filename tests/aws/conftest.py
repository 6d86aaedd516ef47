from datetime import UTC, datetime
from functools import cache

import pytest
from botocore.credentials import SSOProvider
from botocore.loaders import create_loader
from botocore.tokens import SSOTokenProvider

from tailrace.stages.resend import auth
from tailrace.stages.resend.auth import tokens

from .logins import Home

# Each session would read the services' models again.
_one_loader = cache(create_loader)


@pytest.fixture(autouse=True)
def home(clean_environment, monkeypatch, tmp_path):
    """A home with no credentials, in a process that has seen none."""
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")
    for provider in (SSOProvider, SSOTokenProvider):  # These read HOME when they are imported.
        monkeypatch.setattr(provider, "_SSO_TOKEN_CACHE_DIR", str(tmp_path / ".aws/sso/cache"))
    monkeypatch.setattr("botocore.session.create_loader", _one_loader)
    monkeypatch.setattr(tokens, "_caches", {})
    monkeypatch.setattr(auth, "_TICK", 0.01)
    return Home(tmp_path / ".aws")


@pytest.fixture
def one_moment(monkeypatch):
    moment = datetime(2027, 1, 1, tzinfo=UTC)
    for module in ("botocore.auth", "botocore.crt.auth"):
        monkeypatch.setattr(f"{module}.get_current_datetime", lambda **_: moment)

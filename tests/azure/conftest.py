import json

import pytest

AZ = """#!/bin/sh
echo "$@" >> "$AZURE_CONFIG_DIR/calls"
read -r state < "$AZURE_CONFIG_DIR/msal_token_cache.json"
case "$state" in
  ERROR*) echo "$state" >&2; exit 1;;
  *) echo '{"accessToken": "'"$state"'", "expires_on": 99999999999}';;
esac
"""
EXPIRED = "AADSTS70043: The refresh token has expired due to sign-in frequency checks."


class Cli:
    """A stand-in for `az`, which answers from a token cache of one line."""

    def __init__(self, folder):
        self.folder = folder

    def _write(self, state, accounts):
        profile = json.dumps({"subscriptions": accounts})
        (self.folder / "azureProfile.json").write_text(profile, encoding="utf-8-sig")
        (self.folder / "msal_token_cache.json").write_text(f"{state}\n")

    def login(self, token):
        self._write(token, [{"user": {"name": "someone", "type": "user"}}])

    def fail(self, said=EXPIRED):
        self.login(f"ERROR: {said}")

    def logout(self):
        self._write("ERROR: Please run 'az login' to setup account.", [])

    @property
    def calls(self):
        path = self.folder / "calls"
        return path.read_text().splitlines() if path.exists() else []


@pytest.fixture(autouse=True)
def az(clean_environment, monkeypatch, tmp_path):
    (tmp_path / "az").write_text(AZ)
    (tmp_path / "az").chmod(0o755)
    for name in ("PATH", "HOME", "AZURE_CONFIG_DIR"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.setenv("AZURE_TOKEN_CREDENTIALS", "AzureCliCredential")  # No metadata probe.
    return Cli(tmp_path)

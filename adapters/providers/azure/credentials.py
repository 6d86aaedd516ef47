"""Microsoft Entra tokens, through azure-identity."""

import json
import os
import re
from base64 import urlsafe_b64decode
from collections.abc import Awaitable, Hashable
from contextlib import suppress
from inspect import isawaitable
from pathlib import Path
from typing import Any

from tailrace.adapters.file_state import file_state
from tailrace.pipeline.credentials import CredentialSource, LoginRequired, NotLoggedIn, Token
from tailrace.pipeline.errors import AuthError, Error, ProviderError

SCOPE = "https://cognitiveservices.azure.com/.default"
_PROFILE = "azureProfile.json"
_LOGIN_FILES = (_PROFILE, "msal_token_cache.json", "msal_token_cache.bin")
#: Entra's codes for a session that has expired, was revoked, or needs a second factor again.
_DEAD = r"AADSTS(70008|70008[24]|7004[34]|5013[23]|50173|5007[2689])\b|(?s:AADSTS.*az login)"
_TRANSIENT = (
    r"Failed to invoke the Azure CLI|Timed out waiting|AADSTS90033\b|temporarily_unavailable"
    r"|Max retries exceeded|Failed to (establish a new connection|resolve)|Connection aborted"
)
_MESSAGE_CHARS = 2000


class AzureCredentials(CredentialSource):
    """Gets tokens from an azure-identity credential, sync or async, and watches for `az login`.

    With no `credential` it uses `DefaultAzureCredential`. `scope` is what the tokens are for.
    """

    login_hint = "run `az login`"

    def __init__(self, credential: Any = None, *, scope: str = SCOPE) -> None:
        self._get_token = None if credential is None else credential.get_token
        self._scope = scope

    @property
    def attended(self) -> bool:
        return bool(re.search(r'"type"\s*:\s*"user"', _accounts()))

    def key(self) -> Hashable:
        return AzureCredentials, self._get_token, self._scope

    def fingerprint(self) -> Hashable:
        folder = _folder()
        return folder, *(file_state(os.path.join(folder, name)) for name in _LOGIN_FILES)

    def mint(self) -> Token | Awaitable[Token]:
        """Get a token. The pump has `explain` read what azure-identity raises."""
        if self._get_token is None:
            with _default_credential() as credential:
                return _as_token(credential.get_token(self._scope))
        given = self._get_token(self._scope)
        return _awaited(given) if isawaitable(given) else _as_token(given)


def explain(failure: BaseException) -> Error:
    """Make a typed error of one of azure-identity's, which keeps tokens out of its messages.

    A chain of credentials raises one class for every cause, so the text has to tell.
    """
    text = " ".join(str(failure).split())
    # A chain lists all that it tried, and Entra's own words can come late.
    start = max(text.find("AADSTS"), 0)
    said = text[start : start + _MESSAGE_CHARS]
    wants_login = "az login" in text
    if re.search(_DEAD, said) or (wants_login and '"user"' in _accounts()):
        code = re.match(r"AADSTS\d+", said)
        expired = LoginRequired(
            f"the Azure login has expired: {said}", code=code[0] if code else None
        )
        expired.source = AzureCredentials()
        return expired
    if type(failure).__name__.startswith("Service") or re.search(_TRANSIENT, text):
        return ProviderError(f"Azure gave no token: {said}", transient=True)
    if wants_login:
        return NotLoggedIn(f"no Azure login was found; run `az login`, or give a key. {said}")
    return AuthError(f"Azure gave no token: {said}")


def _default_credential() -> Any:
    try:
        from azure.identity import DefaultAzureCredential
    except ImportError:
        raise AuthError(
            "no Azure key is set, and a login needs azure-identity: pip install 'tailrace[azure]'"
        ) from None
    try:
        return DefaultAzureCredential()
    except ValueError as error:
        raise AuthError(f"azure-identity refused its settings: {error}") from None


def _folder() -> str:
    return os.environ.get("AZURE_CONFIG_DIR") or os.path.expanduser("~/.azure")


def _accounts() -> str:
    """Return the text in which the Azure CLI lists who is logged in."""
    with suppress(OSError):
        return Path(_folder(), _PROFILE).read_text(encoding="utf-8", errors="replace")
    return ""


async def _awaited(pending: Awaitable[Any]) -> Token:
    return _as_token(await pending)


def _as_token(given: Any) -> Token:
    return Token(given.token, given.expires_on, _owner(given.token))


def _owner(token: str) -> str:
    """Return the tenant and principal that a token names, which outlast a refresh."""
    with suppress(ValueError, LookupError, TypeError):
        claims = json.loads(urlsafe_b64decode(token.split(".")[1] + "=="))
        return f"{claims['tid']}/{claims['oid']}"
    return ""

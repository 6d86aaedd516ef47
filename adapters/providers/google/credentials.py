"""Google's Application Default Credentials, through google-auth."""

import json
import os
import re
import time
from collections.abc import Callable, Hashable
from datetime import UTC
from functools import lru_cache
from hashlib import sha256
from typing import TYPE_CHECKING, Any, NamedTuple

from tailrace.adapters.file_state import file_state
from tailrace.pipeline.credentials import CredentialSource, LoginRequired, Token
from tailrace.pipeline.errors import AuthError, Error, ProviderError

if TYPE_CHECKING:
    from tailrace.adapters.providers.google.token_transport import TokenTransport

_SCOPE = "https://www.googleapis.com/auth/cloud-platform"
_LOGIN = "run `gcloud auth application-default login`"
_VARIABLE = "GOOGLE_APPLICATION_CREDENTIALS"
_HOME = "APPDATA" if os.name == "nt" else "HOME"
_SETTLED_AFTER_NS = 2 * 10**9
_DEAD = r"invalid_grant|reauthentication is needed|invalid_rapt|rapt_required"


class _File(NamedTuple):
    stat: tuple[int, ...]
    #: Its path, and a digest of its content.
    fingerprint: tuple[str, str]
    is_json: bool
    secrets: list[str]


class GoogleCredentials(CredentialSource):
    """Google's tokens. The file is read again whenever it changes, so a login needs no restart.

    `request` is a google-auth transport to get tokens through.
    """

    def __init__(self, request: Callable[..., Any] | None = None) -> None:
        self._request = request
        self._file: _File | None = None
        #: Whether the last whole file held a person's login.
        self._is_users: bool | None = None

    @property
    def attended(self) -> bool:
        if self._is_users is None:  # Judged by where it is: gcloud writes the usual one.
            return _path() == _usual_path() and os.path.exists(_path())
        return self._is_users

    @property
    def login_hint(self) -> str:  # type: ignore[override]
        if _path() == _usual_path():
            return _LOGIN
        return f"replace the file that {_VARIABLE} names, for a user after you {_LOGIN}"

    def key(self) -> Hashable:
        return GoogleCredentials, self._request  # A process has one default credential at a time.

    def fingerprint(self) -> Hashable:
        file = self._read()
        return file and file.fingerprint

    def _read(self) -> _File | None:
        path, file = _path(), self._file
        if (stat := file_state(path)) is None:
            return None
        if file is not None and file.stat == stat:
            return file
        try:
            with open(path, "rb") as opened:
                content = opened.read()
        except OSError:
            return None
        # Two writes within one clock tick look alike, so a young file is read every time.
        settled = time.time_ns() - stat.changed_ns > _SETTLED_AFTER_NS
        fingerprint = path, sha256(content).hexdigest()
        if file is None or file.fingerprint != fingerprint:
            text = content.decode(errors="replace")
            secrets = re.findall(r'"(?:refresh_token|client_secret)"\s*:\s*"([^"]+)"', text)
            file = _File((), fingerprint, _is_json(content), secrets)
            if file.is_json:
                self._is_users = 'authorized_user"' in text  # Also behind an impersonation.
        self._file = file = file._replace(stat=stat if settled else ())
        return file

    def mint(self) -> Token:
        import google.auth

        from tailrace.adapters.providers.google.token_transport import TokenTransport

        request, file = TokenTransport(self._request), self._read()
        try:
            credentials, project = google.auth.default(scopes=[_SCOPE], request=request)
        except Exception as error:
            raise self._load_failure(error, request, file) from None
        try:
            credentials.refresh(request)  # type: ignore[no-untyped-call]
        except Exception as error:
            raise _refresh_failure(error, request, file) from None
        expiry = credentials.expiry
        return Token(
            str(credentials.token),
            expiry.replace(tzinfo=UTC).timestamp() if expiry else None,
            file.fingerprint[1] if file else getattr(credentials, "service_account_email", ""),
            project or "",
            credentials.quota_project_id or "",
        )

    def _load_failure(
        self, error: Exception, request: "TokenTransport", file: _File | None
    ) -> Error:
        """Explain why credentials did not load.

        `file` is the credential file as it was before google-auth read it.
        """
        if self.fingerprint() != (file and file.fingerprint) or (file and not file.is_json):
            return LoginRequired("the Google credential file is half written, or is not JSON")
        if file and request.used:  # An external account trades its token to learn its project.
            return _refresh_failure(error, request, file)
        if file:
            problem = f"{_path()} is not a Google credential"
        elif os.path.exists(_path()):
            problem = f"{_path()} cannot be read"
        elif os.environ.get(_VARIABLE):
            # Its value is not shown, since people put the key itself there by mistake.
            return AuthError(f"{_VARIABLE} names a missing file; unset it and {_LOGIN}")
        else:
            problem = "no Google credentials were found"
        return AuthError(f"{problem}; {self.login_hint}")


def _is_json(content: bytes) -> bool:
    try:
        json.loads(content)
    except (ValueError, RecursionError):
        return False
    return True


def _path() -> str:
    return os.environ.get(_VARIABLE) or _usual_path()


def _usual_path() -> str:
    return _gcloud_file(os.environ.get("CLOUDSDK_CONFIG"), os.environ.get(_HOME))


@lru_cache(maxsize=8)
def _gcloud_file(config: str | None, home: str | None) -> str:
    parent = (home or "") if os.name == "nt" else os.path.expanduser("~/.config")
    return os.path.join(
        config or os.path.join(parent, "gcloud"), "application_default_credentials.json"
    )


def _refresh_failure(error: Exception, request: "TokenTransport", file: _File | None) -> Error:
    """google-auth calls some passing faults final, so the last HTTP status is asked as well."""
    from google.auth import exceptions

    if isinstance(error, exceptions.ReauthFailError) or re.search(_DEAD, str(error), re.IGNORECASE):
        return LoginRequired("the Google credential has expired or was revoked")
    status, name = request.status, type(error).__name__
    if request.used and status is None:
        return ProviderError(f"no response from Google's token service ({name})", transient=True)
    if status and (status in (200, 408, 429) or status >= 500):
        return ProviderError(f"Google's token service gave no token ({status})", transient=True)
    explained = isinstance(error, exceptions.GoogleAuthError)
    said = error.args[:2] if explained else ()
    reason = " ".join(" ".join(part.split()) for part in said if isinstance(part, str)) or name
    for secret in file.secrets if file else ():
        reason = reason.replace(secret, "[key]")
    return AuthError(f"Google refused the credential: {reason[:400]}")

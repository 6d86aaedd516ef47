"""Google's Application Default Credentials, through google-auth."""

import os
import re
import time
from collections.abc import Callable, Hashable
from contextlib import suppress
from datetime import UTC
from functools import lru_cache
from hashlib import sha256
from typing import Any, NamedTuple

from tailrace.pipeline.credentials import CredentialSource, LoginRequired, Token
from tailrace.pipeline.errors import AuthError, Error, ProviderError

_SCOPE = "https://www.googleapis.com/auth/cloud-platform"
_LOGIN = "run `gcloud auth application-default login`"
_TIMEOUT = 30
_SETTLED_AFTER_NS = 2 * 10**9
_DEAD = r"invalid_grant|reauthentication is needed|invalid_rapt|rapt_required"


class _File(NamedTuple):
    stat: tuple[int, ...]
    digest: str
    is_users: bool


class GoogleCredentials(CredentialSource):
    """Reads the credential file again whenever it changes, so a new login needs no restart.

    `request` is a google-auth transport to use in place of httpx.
    """

    def __init__(self, request: Callable[..., Any] | None = None) -> None:
        self._request = request
        self._file: _File | None = None
        self._attended: bool | None = None

    @property
    def attended(self) -> bool:
        # A file that has never been readable is judged by where it is: gcloud writes the usual one.
        usual = not os.environ.get("GOOGLE_APPLICATION_CREDENTIALS")
        return (usual and os.path.exists(_path())) if self._attended is None else self._attended

    @property
    def login_hint(self) -> str:  # type: ignore[override]
        if self.attended:
            return _LOGIN
        return f"replace the credential that GOOGLE_APPLICATION_CREDENTIALS names, or {_LOGIN}"

    def key(self) -> Hashable:
        return GoogleCredentials, _path(), self._request

    def fingerprint(self) -> Hashable:
        path = _path()
        try:
            status = os.stat(path)
            stat = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
            if self._file is None or self._file.stat != stat:
                with open(path, "rb") as file:
                    content = file.read()
                # Two writes within one clock tick look alike, so a young file is read every time.
                settled = time.time_ns() - status.st_ctime_ns > _SETTLED_AFTER_NS
                self._file = _File(
                    stat if settled else (),
                    sha256(content).hexdigest(),
                    b'authorized_user"' in content,
                )
                if content.rstrip().endswith(b"}"):
                    self._attended = self._file.is_users
        except OSError:
            return None
        return self._file.digest

    def mint(self) -> Token:
        import google.auth

        request, identity = _Transport(self._request), self.fingerprint()
        try:
            credentials, project = google.auth.default(scopes=[_SCOPE], request=request)  # type: ignore[arg-type]
        except Exception as error:
            raise self._load_failure(error, request) from None
        try:
            credentials.refresh(request)  # type: ignore[no-untyped-call]
        except Exception as error:
            raise _refresh_failure(error, request.status) from None
        expiry = credentials.expiry
        return Token(
            str(credentials.token),
            expiry.replace(tzinfo=UTC).timestamp() if expiry else None,
            str(identity or getattr(credentials, "service_account_email", "")),
            project or "",
            credentials.quota_project_id or "",
        )

    def _load_failure(self, error: Exception, request: "_Transport") -> Error:
        if not os.path.exists(_path()):
            if os.environ.get("GOOGLE_APPLICATION_CREDENTIALS"):
                return AuthError(
                    f"GOOGLE_APPLICATION_CREDENTIALS names a missing file; unset it and {_LOGIN}"
                )
            return AuthError(f"no Google credentials were found; {_LOGIN}")
        if request.used:  # An external account trades its token to learn its project.
            return _refresh_failure(error, request.status)
        return LoginRequired(
            f"the credential file is half written or not valid ({type(error).__name__})"
        )


def _path() -> str:
    explicit = os.environ.get("GOOGLE_APPLICATION_CREDENTIALS")
    return explicit or _usual_path(os.environ.get("CLOUDSDK_CONFIG"), os.environ.get(_HOME))


_HOME = "APPDATA" if os.name == "nt" else "HOME"


@lru_cache(maxsize=8)
def _usual_path(config: str | None, home: str | None) -> str:
    parent = (home or "") if os.name == "nt" else os.path.expanduser("~/.config")
    return os.path.join(
        config or os.path.join(parent, "gcloud"), "application_default_credentials.json"
    )


def _refresh_failure(error: Exception, status: int | None) -> Error:
    """google-auth calls some passing faults final, so the last HTTP status is asked as well."""
    from google.auth import exceptions

    name = type(error).__name__
    if isinstance(error, exceptions.ReauthFailError) or re.search(_DEAD, str(error), re.IGNORECASE):
        return LoginRequired("the Google login has expired or was revoked")
    passing = status is not None and (status in (200, 408, 429) or status >= 500)
    if (
        passing
        or isinstance(error, exceptions.TransportError)
        or getattr(error, "retryable", False)
    ):
        return ProviderError(f"Google's token service could not be used ({name})", transient=True)
    # Later arguments may hold the token service's whole answer.
    reason = (
        str(error.args[0])[:200]
        if isinstance(error, exceptions.GoogleAuthError) and error.args
        else name
    )
    return AuthError(f"Google refused the credential: {reason}")


class _Response(NamedTuple):
    status: int
    headers: Any
    data: bytes


class _Transport:
    """Token requests obey the same proxy and certificate variables as all others."""

    def __init__(self, inner: Callable[..., Any] | None) -> None:
        self._send = inner or _send_with_httpx
        self.used = False
        self.status: int | None = None

    def __call__(
        self, url: str, method: str = "GET", body: Any = None, headers: Any = None, **options: Any
    ) -> Any:
        self.used, self.status = True, None
        timeout = options.get("timeout") or _TIMEOUT
        response = self._send(url=url, method=method, body=body, headers=headers, timeout=timeout)
        self.status = response.status
        return response


def _send_with_httpx(url: str, method: str, body: Any, headers: Any, timeout: float) -> _Response:
    import httpx
    from google.auth.exceptions import TransportError

    with suppress(httpx.HTTPError):
        response = httpx.request(method, url, content=body, headers=headers, timeout=timeout)
        return _Response(response.status_code, response.headers, response.content)
    raise TransportError("the token service could not be reached")  # type: ignore[no-untyped-call]

"""AWS credentials, through botocore's own chain."""

import re
import shlex
import time
from bisect import bisect_left
from collections.abc import Hashable
from hashlib import sha256
from typing import Any

from tailrace.adapters.providers.aws.config import Config, file_states
from tailrace.adapters.providers.aws.signing import AwsKeys
from tailrace.adapters.providers.environment import variable
from tailrace.pipeline.credentials import CredentialSource, LoginRequired, NotLoggedIn, Token
from tailrace.pipeline.errors import AuthError, Error, InvalidRequest, ProviderError

_KEY_VARIABLES = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
_ACCOUNT_VARIABLES = ("AWS_DEFAULT_PROFILE", "AWS_PROFILE", "AWS_ROLE_ARN", "AWS_ACCESS_KEY_ID")
_CHAIN_VARIABLES = (*_ACCOUNT_VARIABLES, "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
#: botocore's names for keys that stand in a file.
PASTED = ("shared-credentials-file", "config-file")
# A setting of a profile, and botocore's name for the source that it selects, in the chain's order.
_METHODS = {
    "sso_account_id": "sso",
    "aws_access_key_id": "shared-credentials-file",
    "login_session": "login",
    "credential_process": "custom-process",
}
_COMMANDS = {"sso": "aws sso login", "login": "aws login"}
_LONGEST_LIFE = 12 * 3600
# A session repeats a failed login's error for up to five seconds, without looking at the files.
_REPEATS_ERRORS_FOR = 6
_DEAD = r"ExpiredToken|has expired|is expired|aws (sso )?login"


class AwsCredentials(CredentialSource):
    """Keys from botocore's chain: variables, profiles, logins, roles, a container or an instance.

    The files are read again whenever they change, so a new login needs no restart. A boto3 or
    botocore `session` gives its own keys instead.
    """

    def __init__(self, profile: str | None = None, *, session: Any = None) -> None:
        if session is not None and (profile or not hasattr(session, "get_credentials")):
            raise InvalidRequest("AwsCredentials takes a profile's name, or session= from boto3")
        if not isinstance(profile, str | None):
            raise InvalidRequest("the profile must be a name; a boto3 session goes in session=")
        self.profile = profile
        self._session = session
        self._session_method = ""
        #: What the profile or the session says of where requests go.
        self.profile_name: str | None = profile or getattr(session, "profile_name", None)
        self.region: str | None = getattr(session, "region_name", None)

    @property
    def attended(self) -> bool:
        return self._login()[0] in (*_COMMANDS, *PASTED)

    @property
    def renewable(self) -> bool:
        return self._login()[0] not in ("env", "explicit")

    @property
    def login_hint(self) -> str:  # type: ignore[override]
        method, profile = self._login()
        option = "" if profile in ("", "default") else f" --profile {shlex.quote(profile)}"
        if method in _COMMANDS:
            return f"run `{_COMMANDS[method]}{option}`"
        if method in PASTED:
            return f"put new keys in the AWS credentials file, or run `aws configure{option}`"
        if method == "env":
            return f"set new keys in {', '.join(_KEY_VARIABLES)}, and start again"
        return "renew the AWS credentials"

    def _login(self) -> tuple[str, str]:
        """Return the kind of login that is behind the keys, and its profile if that is known."""
        if self._session is None and self.profile is None and variable("AWS_ACCESS_KEY_ID"):
            return "env", ""
        config = Config(self.profile_name)
        name = config.role_chain()[-1]
        settings = config.profiles.get(name, {})
        method = next((method for key, method in _METHODS.items() if key in settings), "")
        known = self._session_method
        if known in PASTED:  # A session never reads its keys again.
            return "explicit", ""
        return (method, name) if known in ("", method, "assume-role") else (known, "")

    def key(self) -> Hashable:
        return type(self), self.profile, self._session

    def fingerprint(self) -> Hashable:
        files = file_states()
        if self._session is None:
            return files, hash(tuple(map(variable, _CHAIN_VARIABLES)))
        age = time.time() - max((state.changed_ns for _, state in files), default=0) / 1e9
        return files, min(max(int(age), 0), _REPEATS_ERRORS_FOR)

    def account(self) -> object:
        """Say whose keys these are, as far as that is known without getting them."""
        names = map(variable, _ACCOUNT_VARIABLES)
        return [self.profile, *names] if self._session is None else id(self._session)

    def mint(self) -> Token:
        try:
            import botocore.session
        except ImportError:
            said = "AWS credentials need botocore: pip install 'tailrace[bedrock]'"
            raise AuthError(f"{said}, or use a Bedrock API key") from None
        try:
            # An old session would go on with the keys that it first read.
            session = self._session or botocore.session.Session(profile=self.profile)
            return self._keys_of(session.get_credentials())
        except Error:
            raise
        except Exception as error:
            raise explain(error) from error

    def _keys_of(self, credentials: Any) -> AwsKeys:
        if credentials is None:
            raise NotLoggedIn(
                "no AWS credentials were found; run `aws login` or `aws configure sso`, or set"
                " AWS_PROFILE, AWS_ACCESS_KEY_ID or AWS_BEARER_TOKEN_BEDROCK"
            )
        if self._session is not None:
            self._session_method = credentials.method
        frozen = credentials.get_frozen_credentials()
        identity, expires_at = frozen.access_key, None
        if hasattr(credentials, "refresh_needed"):
            # botocore tells the expiry only by whether it is within so many seconds.
            left = bisect_left(range(_LONGEST_LIFE), True, key=credentials.refresh_needed)
            if not left:  # It hands out the old keys when it cannot get new ones.
                raise LoginRequired("the AWS credentials have expired, and could not be refreshed")
            expires_at = time.time() + left
            whose = (
                self.account(),
                credentials.method,
                frozen.account_id,
                Config(self.profile).profile,
            )
            identity = sha256(repr(whose).encode()).hexdigest()
        key_id, secret, token = ((part or "").strip() for part in frozen[:3])
        if not all(part.isascii() and part.isprintable() for part in (key_id, token)):
            raise AuthError("the AWS keys hold characters that cannot go in a header")
        return AwsKeys(key_id, expires_at, identity, secret_key=secret, session_token=token)


def explain(error: Exception) -> Error:
    """Make a typed error of botocore's failure to get credentials."""
    from botocore import exceptions as boto

    name = type(error).__name__
    is_final = isinstance(
        error, boto.LoginInsufficientPermissions | boto.MissingDependencyException
    )
    is_login = isinstance(error, boto.SSOError | boto.LoginError | boto.TokenRetrievalError)
    if not is_final and (is_login or re.search(_DEAD, str(error))):
        return LoginRequired(f"the AWS login has expired, or is missing ({name})")
    if isinstance(error, boto.ConnectionError | boto.HTTPClientError):
        return ProviderError(f"no response from AWS's token service ({name})", transient=True)
    if isinstance(error, boto.ClientError):
        status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 400)
        code = error.response.get("Error", {}).get("Code")
        if status == 429 or status >= 500 or code == "Throttling":
            return ProviderError(f"AWS's token service gave no keys ({status})", transient=True)
        return AuthError(f"AWS refused the credentials: {error.operation_name} gave {code}")
    # The others can quote what a program or a service said, which may hold a key.
    plain = boto.ProfileNotFound, boto.ConfigParseError, boto.InvalidConfigError
    if is_final or isinstance(error, (*plain, boto.PartialCredentialsError)):
        # A file looks like this while it is being written.
        kind = AuthError if is_final else NotLoggedIn
        return kind(f"the AWS credentials cannot be used: {error}")
    source = getattr(error, "kwargs", {}).get("provider", "botocore")
    return AuthError(f"{source} gave no AWS credentials ({name})")

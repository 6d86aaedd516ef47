"""Lets the auth pump wait for the login behind a boto3 client."""

from collections.abc import Hashable
from secrets import token_hex
from typing import Any

from msgspec.structs import replace

from tailrace.adapters.providers.aws.config import API_KEY, Config
from tailrace.adapters.providers.aws.credentials import PASTED, AwsCredentials
from tailrace.adapters.providers.environment import variable
from tailrace.pipeline.credentials import Token

_ROLE_SETTINGS = {"RoleArn", "RoleSessionName", "ExternalId", "DurationSeconds"}


class ClientCredentials(AwsCredentials):
    """Gives a token that only names the client, which goes on signing with its own credentials.

    A client never reads pasted keys again, nor those with which it assumes a role. Once they have
    `expired`, their profile's are given.
    """

    expired = False

    def __init__(self, credentials: Any) -> None:
        super().__init__(_profile_of(credentials))
        if self.profile is None:
            self._session, self._session_method = credentials, credentials.method
        # Keys that refresh themselves do not say whose they are.
        self._refreshes = hasattr(credentials, "refresh_needed")
        identity = token_hex() if self._refreshes else credentials.access_key
        self._token = Token("client", None, identity)

    @classmethod
    def of(cls, client: Any) -> "ClientCredentials | None":
        """Return None for a client that has an API key, or no credentials."""
        credentials = client._get_credentials()
        signs = client.meta.config.signature_version == "v4" and not variable(API_KEY)
        return cls(credentials) if credentials is not None and signs else None

    def key(self) -> Hashable:
        return self

    def fingerprint(self) -> Hashable:
        return super().fingerprint(), self.expired

    def mint(self) -> Token:
        if not (self.expired and self.profile):
            return self._token
        keys = super().mint()
        return replace(keys, identity=self._token.identity) if self._refreshes else keys


def _profile_of(credentials: Any) -> str | None:
    """Name the profile that holds a client's keys, or that assumes its role."""
    if credentials.method in PASTED:
        return Config().profile_with_key(credentials.access_key)
    fetcher = getattr(getattr(credentials, "_refresh_using", None), "__self__", None)
    asked = getattr(fetcher, "_assume_kwargs", None)
    # A role that was assumed in code may have a narrower policy than its profile would give.
    if credentials.method == "assume-role" and asked and asked.keys() <= _ROLE_SETTINGS:
        return Config().profile_with("role_arn", asked["RoleArn"])
    return None

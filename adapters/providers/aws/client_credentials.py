"""Lets the auth pump wait for the login behind a boto3 client."""

from collections.abc import Hashable
from secrets import token_hex
from typing import Any

from tailrace.adapters.providers.aws.config import API_KEY, Config
from tailrace.adapters.providers.aws.credentials import PASTED, AwsCredentials
from tailrace.adapters.providers.environment import variable
from tailrace.pipeline.credentials import Token


class ClientCredentials(AwsCredentials):
    """Gives a token that only names the client, which goes on signing with its own credentials.

    A client never reads pasted keys again. Once they have `expired`, their profile's are given.
    """

    expired = False

    def __init__(self, credentials: Any) -> None:
        is_pasted = credentials.method in PASTED
        super().__init__(Config().profile_with_key(credentials.access_key) if is_pasted else None)
        if self.profile is None:
            self._session, self._session_method = credentials, credentials.method
        # Keys that refresh themselves do not say whose they are.
        refreshes = hasattr(credentials, "refresh_needed")
        self._token = Token("client", None, token_hex() if refreshes else credentials.access_key)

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
        return super().mint() if self.expired and self.profile else self._token

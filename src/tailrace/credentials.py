"""Reads what a door is given as `credentials=`."""

from typing import Any, Protocol

from tailrace.pipeline.credentials import CredentialSource
from tailrace.pipeline.errors import InvalidRequest
from tailrace.stages.resend.auth.callback import TokenCallback, TokenFunction


class _AzureCredential(Protocol):
    def get_token(self, *scopes: str) -> Any: ...


Credentials = CredentialSource | TokenFunction | _AzureCredential


def source_of(credentials: Any) -> CredentialSource:
    if isinstance(credentials, CredentialSource):
        return credentials
    if callable(credentials):
        return TokenCallback(credentials)
    if not hasattr(credentials, "get_token"):
        raise InvalidRequest(
            "credentials must be a CredentialSource, or a function that returns a token"
        )
    from tailrace.adapters.providers.azure.credentials import AzureCredentials

    return AzureCredentials(credentials)

"""Reads what a door is given as `credentials=`."""

from typing import Any, Protocol

from tailrace.pipeline.credentials import CredentialSource
from tailrace.stages.resend.auth.tokens import TokenFunction, as_source


class _AzureCredential(Protocol):
    def get_token(self, *scopes: str) -> Any: ...


Credentials = CredentialSource | TokenFunction | _AzureCredential


def source_of(credentials: Any) -> CredentialSource:
    is_ours = isinstance(credentials, CredentialSource) or callable(credentials)
    if is_ours or not hasattr(credentials, "get_token"):
        return as_source(credentials)
    from tailrace.adapters.providers.azure.credentials import AzureCredentials

    return AzureCredentials(credentials)

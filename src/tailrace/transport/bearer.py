"""Which hosts may be given the auth pump's token."""

import re
from collections.abc import Iterable
from typing import Any
from urllib.parse import urlsplit

from tailrace.adapters.providers.aws.config import BEDROCK_HOST
from tailrace.adapters.providers.aws.credentials import AwsCredentials
from tailrace.adapters.providers.azure.credentials import AzureCredentials
from tailrace.adapters.providers.catalogue import AZURE, GOOGLE
from tailrace.adapters.providers.google.credentials import GoogleCredentials
from tailrace.credentials import Credentials, source_of
from tailrace.pipeline.errors import InvalidRequest

_SIGNED_FOR_BEDROCK = r"AWS4-\S+ Credential=\S+/bedrock(-mantle)?/aws4_request"


class Bearer:
    """One client often serves several providers, so the hosts are never guessed.

    Each of `hosts` is a name, a name with a port, or a URL, which also fixes the scheme.
    """

    def __init__(self, credentials: Credentials, hosts: Iterable[str]) -> None:
        self.source = source_of(credentials)
        named = [hosts] if isinstance(hosts, str) else hosts
        self._hosts = [urlsplit(host if "//" in host else f"//{host}") for host in named]
        #: A pattern for the hosts of the cloud that issues the token.
        self._home = GOOGLE if isinstance(self.source, GoogleCredentials) else ""
        if isinstance(self.source, AzureCredentials) and not self._hosts:
            self._home = AZURE
        #: Whether the credentials sign requests, and are not sent.
        self.signs = isinstance(self.source, AwsCredentials)
        if self.signs and not self._hosts:
            self._home = BEDROCK_HOST
        if not (self._hosts or self._home):
            raise InvalidRequest("credentials need credential_hosts, the hosts that may have them")

    def may_go_to(self, url: Any, authorization: str = "") -> bool:
        if self.signs and not self._hosts and re.match(_SIGNED_FOR_BEDROCK, authorization):
            return True
        if self._home and url.scheme == "https" and re.fullmatch(self._home, url.host):
            return True
        port = url.port or (443 if url.scheme == "https" else 80)
        return any(
            host.hostname == url.host
            and host.port in (None, port)
            and host.scheme in ("", url.scheme)
            for host in self._hosts
        )

"""Looks for the secret behind a signature, so that a request can be signed again by its author."""

import gc
from collections.abc import Hashable
from contextlib import suppress

from tailrace.adapters.providers.aws.config import Config
from tailrace.adapters.providers.aws.credentials import AwsCredentials
from tailrace.adapters.providers.aws.signing import AwsKeys
from tailrace.adapters.providers.environment import variable
from tailrace.pipeline.credentials import CredentialSource, Token

#: It is cached as keys would be, so the search is not made for every request.
_NOT_FOUND = Token("none")


class SameKeys(CredentialSource):
    """Gives `AwsKeys` with this id, or a token that is not `AwsKeys`. It never gives other keys."""

    def __init__(self, key_id: str, session_token: str) -> None:
        self._key_id = key_id
        self._session_token = session_token
        self._chain = AwsCredentials()

    def key(self) -> Hashable:
        return SameKeys, self._key_id, self._session_token

    def fingerprint(self) -> Hashable:
        return self._chain.fingerprint()

    def mint(self) -> Token:
        with suppress(Exception):  # The request can still go as it came.
            if secret := self._secret():
                return AwsKeys(self._key_id, secret_key=secret, session_token=self._session_token)
        return _NOT_FOUND

    def _secret(self) -> str | None:
        from botocore.session import Session

        config = Config()
        if variable("AWS_ACCESS_KEY_ID") == self._key_id:
            return variable("AWS_SECRET_ACCESS_KEY")
        if (name := config.profile_with_key(self._key_id)) is not None:
            return config.profiles[name].get("aws_secret_access_key")
        if self._session_token and (secret := self._held_secret()):
            return secret
        # Only a program gives lasting keys, so no metadata service is asked about those.
        if not (self._session_token or "credential_process" in config.profile):
            return None
        if any("mfa_serial" in config.profiles.get(name, {}) for name in config.role_chain()):
            return None  # botocore would prompt for a code.
        keys = Session().get_credentials().get_frozen_credentials()
        return str(keys.secret_key) if keys.access_key == self._key_id else None

    def _held_secret(self) -> str | None:
        """Find the signer's own botocore credentials, by both their id and their session token.

        SSO and STS give new keys to each who asks, so nothing else has this secret. No SDK tells a
        transport of its session, but the collector can list the instances of a class.
        """
        from botocore.credentials import RefreshableCredentials

        for holder in gc.get_referrers(*_with_subclasses(RefreshableCredentials)):
            if issubclass(type(holder), RefreshableCredentials):
                # The public attributes would refresh the keys, whoever's they are.
                keys = getattr(holder, "_frozen_credentials", None)
                if keys and (keys.access_key, keys.token) == (self._key_id, self._session_token):
                    return str(keys.secret_key)
        return None


def _with_subclasses(kind: type) -> list[type]:
    children: list[type] = kind.__subclasses__()
    return [kind, *(found for child in children for found in _with_subclasses(child))]

"""SigV4, the signature that AWS wants over a request's URL, headers and body."""

import re
from collections.abc import Iterable, Mapping, MutableMapping
from hashlib import sha256
from hmac import compare_digest
from typing import NamedTuple

from tailrace.adapters.providers.aws.config import BEDROCK_HOST
from tailrace.pipeline.credentials import Token

#: The headers that each signature replaces.
_SIGNATURE_HEADERS = ("authorization", "x-amz-date", "x-amz-security-token")
_BODY_HASH = "x-amz-content-sha256"
_AUTHORIZATION = re.compile(
    r"AWS4-HMAC-SHA256 Credential=([^/]+)/\d+/([^/]+)/([^/]+)/aws4_request, ?SignedHeaders=([^,]+)"
)


class AwsKeys(Token, frozen=True, kw_only=True):
    """Keys that sign. `value` is the access key's id, so no secret can go out as a bearer."""

    secret_key: str
    session_token: str = ""

    def __repr__(self) -> str:
        return f"AwsKeys(expires_at={self.expires_at!r})"


class Scope(NamedTuple):
    """Where a signature is good."""

    region: str
    service: str = "bedrock"

    @classmethod
    def of_host(cls, host: str) -> "Scope | None":
        if not (found := re.fullmatch(BEDROCK_HOST, host)):
            return None
        return cls(found["region"], "bedrock-mantle" if found["kind"] == "mantle" else "bedrock")


class Signature(NamedTuple):
    """What a signed request says of itself. `headers` names those that are covered."""

    key_id: str
    scope: Scope
    headers: list[str]

    @classmethod
    def of(cls, headers: Mapping[str, str]) -> "Signature | None":
        found = _AUTHORIZATION.match(headers.get("authorization", ""))
        return cls(found[1], Scope(found[2], found[3]), found[4].split(";")) if found else None


def sign(
    url: str,
    headers: MutableMapping[str, str],
    content: bytes,
    keys: AwsKeys,
    scope: Scope,
    covered: Iterable[str],
) -> None:
    """Sign a POST, in place of any older signature. Names of headers are in lower case."""
    # Whoever got the keys has imported these already, in a thread.
    from botocore.auth import SigV4Auth
    from botocore.awsrequest import AWSRequest
    from botocore.credentials import ReadOnlyCredentials

    for name in _SIGNATURE_HEADERS:
        headers.pop(name, None)
    if _BODY_HASH in headers and headers[_BODY_HASH] != "UNSIGNED-PAYLOAD":
        headers[_BODY_HASH] = sha256(content).hexdigest()
    if "content-length" in (covered := list(covered)):
        headers["content-length"] = str(len(content))
    request = AWSRequest("POST", url, {n: headers[n] for n in covered if n in headers}, content)
    credentials = ReadOnlyCredentials(keys.value, keys.secret_key, keys.session_token)
    SigV4Auth(credentials, scope.service, scope.region).add_auth(request)
    headers.update({name.lower(): value for name, value in request.headers.items()})


def was_signed_with(url: str, headers: Mapping[str, str], content: bytes, keys: AwsKeys) -> bool:
    """Say whether these keys made a POST's signature. Its key id proves nothing: it is public."""
    from botocore.auth import SigV4Auth
    from botocore.awsrequest import AWSRequest
    from botocore.credentials import ReadOnlyCredentials

    if (signature := Signature.of(headers)) is None or "x-amz-date" not in headers:
        return False
    covered = {name: headers.get(name, "") for name in signature.headers}
    request, scope = AWSRequest("POST", url, covered, content), signature.scope
    request.context["timestamp"] = headers["x-amz-date"]
    auth = SigV4Auth(ReadOnlyCredentials("", keys.secret_key, ""), scope.service, scope.region)
    made = auth.signature(auth.string_to_sign(request, auth.canonical_request(request)), request)
    return compare_digest(made.encode(), headers["authorization"].rpartition("=")[2].encode())

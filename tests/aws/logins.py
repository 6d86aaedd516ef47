"""AWS's files as its CLI writes them, and a Bedrock that checks signatures."""

import hmac
import json
import re
import time
from datetime import UTC, datetime, timedelta
from hashlib import sha1, sha256
from urllib.parse import quote

from cryptography.hazmat.primitives import serialization as pem
from cryptography.hazmat.primitives.asymmetric import ec

from tailrace.testing import Raw

MODEL = "us.anthropic.claude-sonnet-4-5-20250929-v1:0"
ARN = "arn:aws:bedrock:eu-west-1:123456789012:application-inference-profile/a1b2c3"
LOGIN = "arn:aws:iam::123456789012:user/dev"
SSO = """
[profile dev]
sso_session = work
sso_account_id = 123456789012
sso_role_name = Dev
[sso-session work]
sso_start_url = https://example.invalid/start
sso_region = us-east-1
"""


def secret_of(key_id):
    return f"secret-of-{key_id}"


def in_hours(hours):
    return (datetime.now(UTC) + timedelta(hours=hours)).strftime("%Y-%m-%dT%H:%M:%SZ")


class Home:
    def __init__(self, folder):
        self.folder = folder

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text if isinstance(text, str) else json.dumps(text))

    def paste(self, **profiles):
        section = (
            "[{}]\naws_access_key_id={}\naws_secret_access_key={}\naws_session_token=token-of-{}\n"
        )
        sections = [section.format(n, key, secret_of(key), key) for n, key in profiles.items()]
        self.write("credentials", "".join(sections))

    def sso_login(self, key_id, hours=1):
        """`portal` trades this login for keys with this id."""
        token = {"accessToken": key_id, "expiresAt": in_hours(hours)}
        self.write(f"sso/cache/{sha1(b'work').hexdigest()}.json", token)

    def login(self, key_id, hours=1):
        key = ec.generate_private_key(ec.SECP256R1())
        form = pem.Encoding.PEM, pem.PrivateFormat.TraditionalOpenSSL, pem.NoEncryption()
        keys = role_keys(key_id) | {"accountId": "123456789012", "expiresAt": in_hours(hours)}
        token = {"accessToken": keys, "refreshToken": "r", "clientId": "c"}
        token["dpopKey"] = key.private_bytes(*form).decode()
        self.write(f"login/cache/{sha256(LOGIN.encode()).hexdigest()}.json", token)


def role_keys(key_id):
    secret, token = secret_of(key_id), f"token-of-{key_id}"
    return {"accessKeyId": key_id, "secretAccessKey": secret, "sessionToken": token}


def refusal(status, code, message, **fields):
    headers = {"content-type": "application/json", "x-amzn-errortype": f"{code}:http://internal/"}
    return Raw(json.dumps({"message": message, **fields}).encode(), status=status, headers=headers)


EXPIRED = refusal(
    403, "ExpiredTokenException", "The security token included in the request is expired"
)
DENIED = refusal(403, "AccessDeniedException", "User: dev is not authorized to perform: bedrock:*")


def portal(request):
    """SSO's portal, and a sign-in service that refreshes no login."""
    if key_id := request.headers.get("x-amz-sso_bearer_token"):
        expiry = {"expiration": int(time.time() + 3600) * 1000}
        return Raw.json({"roleCredentials": role_keys(key_id) | expiry})
    return refusal(401, "AccessDeniedException", "expired", error="TOKEN_EXPIRED")


def signer_of(request):
    """Return the id of the key that signed a request, or None if the signature is wrong.

    This follows AWS's specification, and uses nothing of botocore's.
    """
    form = r"AWS4-HMAC-SHA256 Credential=([^/]+)/(\S+), SignedHeaders=(\S+), Signature=(\w+)"
    if not (found := re.fullmatch(form, request.headers.get("authorization", ""))):
        return None
    key_id, scope, names, signature = found.groups()
    path, _, query = request.path.partition("?")
    digest = sha256(request.content).hexdigest()
    headers = "".join(f"{name}:{request.headers.get(name)}\n" for name in names.split(";"))
    canonical = "\n".join(["POST", quote(path), query, headers, names, digest]).encode()
    date = request.headers["x-amz-date"]
    key = f"AWS4{secret_of(key_id)}".encode()
    text = f"AWS4-HMAC-SHA256\n{date}\n{scope}\n{sha256(canonical).hexdigest()}"
    for part in (*scope.split("/"), text):
        key = hmac.digest(key, part.encode(), "sha256")
    is_right = request.headers.get("x-amz-content-sha256", digest) == digest
    is_right &= request.headers.get("x-amz-security-token") in (None, f"token-of-{key_id}")
    return key_id if is_right and key.hex() == signature else None


def checking(reply):
    """Answer only a request whose signature is right, and whose key is not called OLD."""

    def check(request):
        if (key_id := signer_of(request)) is None:
            return refusal(403, "InvalidSignatureException", "The signature does not match")
        return EXPIRED if key_id == "OLD" else reply

    return check


class Notices(list):
    """Collects notices, and calls `renew` when a turn says that it waits."""

    def __init__(self, renew=None):
        self.renew = renew

    def __call__(self, notice):
        self.append(notice)
        if notice.kind == "auth_waiting" and self.renew:
            self.renew()

    @property
    def kinds(self):
        return [notice.kind for notice in self]

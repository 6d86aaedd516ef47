"""What went over the wire in one attempt, for stages that observe."""

from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractContextManager, nullcontext

from tailrace.pipeline.errors import Error
from tailrace.pipeline.messages import Usage


class Attempt:
    """One request and its response, filled in as they happen. `on_attempt` finds it empty."""

    #: Where the request went, which may hold a key, and its body. Empty if nothing was sent.
    url = ""
    content = b""
    #: The credentials that it went with.
    secrets: Collection[str] = ()
    #: None if no response came.
    status: int | None = None
    headers: Mapping[str, str] = {}
    request_id: str | None = None
    rate_limits: dict[str, str] | None = None
    #: The name of the class that cuts the response's body into frames.
    framer = ""
    #: What the provider has counted so far.
    usage = Usage()
    #: Why it failed, or why its reply was not used.
    error: Error | None = None
    #: What stopped the reading of the response's body, if it did not simply end.
    cut_by: Error | None = None
    #: A stage has found something in the response that must not be kept.
    holds_secret = False
    #: A stage may set this, to be given each piece of the response's body, decompressed.
    on_bytes: Callable[[bytes], object] | None = None
    #: A stage may set this, to make a scope for sending the request and awaiting its headers.
    sending: Callable[[], AbstractContextManager[object]] = nullcontext


def masked(data: bytes, secrets: Collection[str]) -> bytes:
    """Mask the credentials in what was sent or received. Very short ones stand for having none."""
    for secret in sorted(set(secrets), key=len, reverse=True):
        if len(secret) > 5:
            plain = secret.encode(errors="replace")
            in_json = plain.replace(b"\\", b"\\\\").replace(b'"', b'\\"')
            escaped = in_json.replace(b"/", b"\\/"), in_json.replace(b"=", b"\\u003d")
            for spelling in dict.fromkeys((*escaped, in_json, plain)):
                data = data.replace(spelling, b"[key]")
    return data


def masked_header(value: str, secrets: Collection[str]) -> str:
    for secret in secrets:
        if secret and secret in value:
            return masked(value.encode(errors="replace"), secrets).decode()
    return value

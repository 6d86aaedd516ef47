"""Finds the provider's id for a request, and its rate limits, among a response's headers."""

import re
from collections.abc import Mapping
from functools import lru_cache

from tailrace.pipeline.attempt import Attempt, masked_header

#: An earlier one wins: a proxy in front of a provider may add a later one of its own.
_REQUEST_IDS = (
    "request-id",
    "x-amzn-requestid",
    "x-request-id",
    "apim-request-id",
    "x-goog-request-id",
    "mistral-correlation-id",
    "msh-request-id",
    "x-ds-trace-id",
    "x-generation-id",
)
_IDS_OF_SDKS = _REQUEST_IDS[:3]
_RATE_LIMITS = r"rate-?limit|^retry-after|^anthropic-(priority|fast)-"


def note_response(attempt: Attempt, status: int, headers: Mapping[str, str]) -> None:
    attempt.status, attempt.headers = status, headers
    found = {
        name: masked_header(value, attempt.secrets)
        for given, value in headers.items()
        if (name := _wanted(given)) and value.isascii() and value.isprintable()
    }
    if found:
        ids = [found.pop(name, None) for name in _REQUEST_IDS]
        attempt.request_id, attempt.rate_limits = next(filter(None, ids), None), found or None


def missing_receipt(attempt: Attempt, headers: list[tuple[str, str]]) -> list[tuple[str, str]]:
    """Return what a response that was written here lacks of the provider's id and rate limits."""
    if not (attempt.request_id or attempt.rate_limits):
        return []
    given = {name.lower() for name, _ in headers}
    receipt = dict(attempt.rate_limits or {})
    if attempt.request_id and given.isdisjoint(_REQUEST_IDS):
        receipt |= dict.fromkeys(_IDS_OF_SDKS, attempt.request_id)
    return [pair for pair in receipt.items() if pair[0] not in given]


@lru_cache(maxsize=512)
def _wanted(header: str) -> str:
    name = header.lower()
    return name if name in _REQUEST_IDS or re.search(_RATE_LIMITS, name) else ""

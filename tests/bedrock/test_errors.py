"""Bedrock's HTTP errors."""

import json

import pytest

from tailrace.adapters.providers.errors import http_error

OVERFLOWS = (
    "Input is too long for requested model.",
    "Input Tokens Exceeded",
    "prompt is too long: 210000 tokens",
    "input length and `max_tokens` exceed context limit",
    "too many total text bytes: 9000001 > 9000000",
    "This model's maximum context length is 131072 tokens",
)


@pytest.mark.parametrize(
    ("status", "code", "body", "fault", "transient"),
    [
        (429, "ThrottlingException", {"message": "Too many tokens, wait."}, "rate_limit", True),
        (429, "ThrottlingException", {"message": "Too many tokens per day, wait."}, "quota", False),
        (429, "ModelNotReadyException", {"message": "Not ready"}, "rate_limit", True),
        (408, "ModelTimeoutException", {"message": "Late"}, "other", True),
        (503, "ServiceUnavailableException", {"Message": "Busy"}, "other", True),
        (424, "ModelErrorException", {"message": "No", "originalStatusCode": 500}, "other", True),
        (424, "ModelErrorException", {"message": "No", "originalStatusCode": 400}, "other", False),
        (
            400,
            "ValidationException",
            {"message": "The model identifier is invalid."},
            "other",
            False,
        ),
        *(
            (400, "ValidationException", {"message": s}, "context_overflow", False)
            for s in OVERFLOWS
        ),
    ],
)
def test_an_error_is_classified(status, code, body, fault, transient):
    headers = {"x-amzn-errortype": f"{code}:http://internal.example/"}
    error = http_error(status, headers, json.dumps(body).encode())
    assert (error.status, error.code, error.message) == (status, code, next(iter(body.values())))
    assert (error.fault, error.transient) == (fault, transient)

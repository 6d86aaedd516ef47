"""The files that commands are given."""

import sys
from pathlib import Path

from tailrace.pipeline.errors import InvalidRequest, LimitExceeded
from tailrace.pipeline.jsontext import loads
from tailrace.pipeline.messages import Json


def read_bytes(name: str) -> bytes:
    return sys.stdin.buffer.read() if name == "-" else Path(name).read_bytes()


def read_text(name: str) -> str:
    try:
        return read_bytes(name).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InvalidRequest(f"{name}: not UTF-8 text (at byte {error.start})") from None


def read_json_object(name: str) -> Json:
    text = read_text(name)
    try:
        value = loads(text)
    except (ValueError, LimitExceeded) as error:
        raise InvalidRequest(f"{name}: not JSON: {error}") from None
    if not isinstance(value, dict):
        raise InvalidRequest(f"{name}: expected a JSON object, a request's body")
    return value

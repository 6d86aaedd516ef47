"""Masks the credentials that a request's body can hold, such as those of a remote tool server."""

import re
from codecs import BOM_UTF8
from typing import Any

from tailrace.pipeline.errors import LimitExceeded
from tailrace.pipeline.jsontext import dumps, loads

_MASK = "[key]"
_SECRET = re.compile(
    r"(authorization|token|(api|access|account)[-_]?key|secret|password"
    r"|connection_?string)$",
    re.IGNORECASE,
)
#: Every string right inside one of these counts.
_HOLDERS = re.compile(r"(headers|authentication|credentials?)$", re.IGNORECASE)
_IN_URL = re.compile(
    r"(?<=://)[^/@\s]+(?=@)|(?:(?<=key=)|(?<=token=)|(?<=sig=)|(?<=signature=)|(?<=secret=))[^&#]+",
    re.IGNORECASE,
)
#: A shorter value may be an ordinary word, which must not be masked in the reply too.
_UNMISTAKABLE = 16


def without_credentials(content: bytes) -> tuple[bytes, list[str]]:
    """Return the body, byte for byte if it had none, and those to look for elsewhere."""
    found: list[str] = []
    try:
        body = _masked(loads(content.removeprefix(BOM_UTF8)), "", found)
    except (ValueError, LimitExceeded, RecursionError):
        return b"{}", []  # What cannot be searched is not kept.
    secrets = [secret for value in found if len(secret := value.split(" ")[-1]) >= _UNMISTAKABLE]
    return dumps(body) if found else content, secrets


def _masked(value: Any, name: str, found: list[str], holder: str = "") -> Any:
    if isinstance(value, dict):
        if name == "properties":  # A schema, which may describe a parameter of any name.
            return value
        return {key: _masked(inner, key, found, name) for key, inner in value.items()}
    if isinstance(value, list):
        return [_masked(inner, name, found, holder) for inner in value]
    if not (value and isinstance(value, str)):
        return value
    if _SECRET.search(name) or (_HOLDERS.search(holder) and name != "type"):
        found.append(value)
        return _MASK
    if name.lower().endswith(("url", "uri")) and value.startswith("http"):
        found += _IN_URL.findall(value)
        return _IN_URL.sub(_MASK, value)
    return value

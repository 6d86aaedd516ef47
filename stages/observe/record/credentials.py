"""Masks the credentials that a request's body can hold, such as those of a remote tool server."""

import re
from codecs import BOM_UTF8
from typing import Any

from tailrace.pipeline.errors import LimitExceeded
from tailrace.pipeline.jsontext import dumps, loads

_MASK = "[key]"
_SECRET = re.compile(
    r"(authorization|token|secret|password|credentials?|cookie|^auth|connection_?string"
    r"|(api|access|account|secret|private|subscription|embedding)[-_]?key(_?string)?)$",
    re.IGNORECASE,
)
#: Every string right inside one of these counts.
_HOLDERS = re.compile(r"(headers|auth(entication)?|credentials?|secrets|^env)$", re.IGNORECASE)
_IN_URL = re.compile(
    r"(?<=://)[^/@\s]+(?=@)|(?:(?<=key=)|(?<=token=)|(?<=sig=)|(?<=signature=)|(?<=secret=))[^&#]+"
    r"|(?<==)[^&#]{16,}",
    re.IGNORECASE,
)
#: A hosted tool server often has its key in its path.
_IN_SERVERS_URL = re.compile(rf"{_IN_URL.pattern}|(?<=[^/]/)[^/?#]{{16,}}", re.IGNORECASE)
#: A shorter value may be an ordinary word, which must not be masked in the reply too.
_UNMISTAKABLE = 16


def without_credentials(content: bytes) -> tuple[bytes, list[str]]:
    """Return the body, byte for byte if it had none, and those to look for elsewhere."""
    found: list[str] = []
    try:
        body = _masked(loads(content.removeprefix(BOM_UTF8)), "", found)
    except (ValueError, LimitExceeded, RecursionError):
        return b"{}", []  # What cannot be searched is not kept.
    bare = (re.split("[ :]", value)[-1] for value in found)  # Without a scheme or a user's name.
    secrets = [secret for secret in (*found, *bare) if len(secret) >= _UNMISTAKABLE]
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
    is_held = _HOLDERS.search(holder) and name != "type"
    if is_held or _SECRET.search(name) or (holder, name) == ("parameters", "key"):
        found.append(value)
        return _MASK
    if name.lower().endswith(("url", "uri", "base", "endpoint")) and value.startswith("http"):
        pattern = _IN_SERVERS_URL if re.search("server|mcp", holder + name, re.I) else _IN_URL
        found += pattern.findall(value)
        return pattern.sub(_MASK, value)
    return value

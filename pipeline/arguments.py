"""Reading a tool call's argument text. Nothing is ever completed by guessing."""

import re
from itertools import pairwise

from tailrace.pipeline.jsontext import JsonScanner, loads
from tailrace.pipeline.messages import Json

_CONTROL = re.compile(r"[\x00-\x1f]")
_STRING_OR_TRAILING_COMMA = re.compile(r'("(?:[^"\\]++|\\.)*+"?|[{\[,]\s*+,)|,(?=\s*+[}\]])', re.S)


def parse_arguments(text: str, max_depth: int | None = None) -> Json | None:
    """Return the object that `text` spells, or None."""
    try:
        value = loads(text, max_depth, finite=True)
    except ValueError:
        return None
    return value if type(value) is dict else None


def has_raw_controls(text: str) -> bool:
    """Say whether a string in JSON text holds a raw newline or tab, which most parsers refuse."""
    if text.isprintable():
        return False
    tokens = _STRING_OR_TRAILING_COMMA.findall(text)
    return any(token.startswith('"') and _CONTROL.search(token) for token in tokens)


def without_trailing_commas(text: str) -> str:
    """Remove each comma between a value and the bracket that closes its object or array."""
    return _STRING_OR_TRAILING_COMMA.sub(lambda found: found[1] or "", text)


def untangle_arguments(pieces: list[str], max_depth: int | None = None) -> Json | None:
    """Return the object meant by pieces that were double-encoded, restated or sent cumulatively."""
    text = "".join(pieces).strip()
    if text == "null":
        return {}
    if text.startswith('"'):
        try:
            inner = loads(text)
        except ValueError:
            return None
        return parse_arguments(inner or "{}", max_depth)
    *earlier, last = pieces
    cumulative = all(longer.startswith(shorter) for shorter, longer in pairwise(pieces))
    if earlier and (cumulative or _squeezed(last).startswith(_squeezed("".join(earlier)))):
        if (restated := parse_arguments(last, max_depth)) is not None:
            return restated
    return _repeated_object(text, max_depth)


def _squeezed(text: str) -> str:
    return "".join(text.split())


def _repeated_object(text: str, max_depth: int | None) -> Json | None:
    """Return the one object in a run of objects that are each equal to it or empty."""
    meant: Json | None = None
    start = 0
    while start < len(text):
        end = JsonScanner().feed(text, start)
        value = parse_arguments(text[start:end], max_depth) if end > 0 else None
        if value is None or (meant and value and value != meant):
            return None
        meant = meant or value
        start = end
    return meant

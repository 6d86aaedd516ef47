"""JSON as models and servers really write it."""

import json
import re
from gc import get_referents
from typing import Any, TypeVar, cast

import msgspec

from tailrace.pipeline.errors import InvalidRequest, LimitExceeded

T = TypeVar("T")

_decode = msgspec.json.Decoder().decode
_encode = msgspec.json.Encoder().encode
_pack = msgspec.msgpack.Encoder().encode
_pack_around_objects = msgspec.msgpack.Encoder(enc_hook=lambda _: None).encode
_STRUCTURE = re.compile(r'["\\{}\[\]]')
_STRING_STOP = re.compile(r'["\\]')


def loads(data: bytes | str, max_depth: int | None = None, *, finite: bool = False) -> Any:
    """Parse JSON. Raises ValueError if it is broken, and LimitExceeded if it is nested too deep.

    Halves of surrogate pairs and raw newlines in strings are accepted. So are NaN and Infinity,
    which servers put in logprobs, unless `finite` is set.
    """
    try:
        try:
            value = _decode(data)
        except ValueError:
            text = data if isinstance(data, str) else data.decode()
            value = json.loads(text, strict=False, parse_constant=_refuse if finite else None)
    except RecursionError:
        raise LimitExceeded("JSON is nested too deeply (Limits.json_depth)") from None
    if max_depth is not None and len(data) > 2 * max_depth:
        _check_depth(value, max_depth)
    return value


def dumps(value: Any) -> bytes:
    """Write compact UTF-8 JSON. Half a surrogate pair is kept, as an escape."""
    try:
        return _encode(value)
    except UnicodeEncodeError:
        return json.dumps(value, separators=(",", ":"), default=msgspec.to_builtins).encode()


def _refuse(constant: str) -> None:
    raise ValueError(f"{constant} is not JSON")


def _check_depth(value: Any, max_depth: int) -> None:
    level = [value]
    for _ in range(max_depth):
        if not (level := get_referents(*level)):  # What these lists and objects hold, found in C.
            return
    if any(type(item) in (dict, list) for item in level):
        raise LimitExceeded(f"JSON is nested deeper than {max_depth} (Limits.json_depth)")


def has_lone_surrogates(value: Any, skips_objects: bool = False) -> bool:
    """Say whether a value holds half of a surrogate pair. Raises `InvalidRequest` if not JSON.

    With `skips_objects`, it may hold objects of any class, which are not looked into.
    """
    pack = _pack_around_objects if skips_objects else _pack
    try:
        try:
            pack(value)  # MessagePack copies a string whole, where JSON reads each character.
        except (TypeError, OverflowError):
            _encode(value)
    except UnicodeEncodeError:
        return True
    except (TypeError, RecursionError) as error:
        raise InvalidRequest(f"the request cannot be written as JSON: {error}") from error
    return False


def without_lone_surrogates(value: T) -> T:
    """Replace each half of a surrogate pair with U+FFFD. What has none is returned as it is."""
    has_any = has_lone_surrogates(value, skips_objects=True)
    return cast(T, _replace_surrogates(value)) if has_any else value


def _replace_surrogates(value: Any) -> Any:
    clean = without_lone_surrogates
    if isinstance(value, str):
        return value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    if isinstance(value, dict):
        return type(value)({clean(key): clean(item) for key, item in value.items()})
    if isinstance(value, msgspec.Struct):
        return type(value)(**clean(msgspec.structs.asdict(value)))
    return type(value)(map(clean, value))


class JsonScanner:
    """Finds where an object or array ends, piece by piece, reading each character once."""

    __slots__ = ("_escaped", "_in_string", "depth")

    def __init__(self) -> None:
        self.depth = 0
        self._in_string = False
        self._escaped = False

    def feed(self, text: str, start: int = 0) -> int:
        """Return the offset just past the bracket that closes the value, or -1 if none does."""
        position = start
        while position < len(text):
            if self._escaped:
                self._escaped = False
                position += 1
            match = (_STRING_STOP if self._in_string else _STRUCTURE).search(text, position)
            if match is None:
                break
            position = match.end()
            char = match[0]
            if char == '"':
                self._in_string = not self._in_string
            elif char == "\\":
                self._escaped = self._in_string
            elif char in "{[":
                self.depth += 1
            else:
                self.depth -= 1
                if self.depth <= 0:
                    return position
        return -1

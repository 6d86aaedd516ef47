"""Masks whole texts and JSON values. What has no match is returned as the same object."""

import re
import sys
from collections import Counter
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from tailrace.pipeline.errors import LimitExceeded
from tailrace.pipeline.jsontext import loads
from tailrace.pipeline.messages import Json, Wire
from tailrace.stages.reply.redaction.scanners import JsonTextScanner, Search, TextScanner
from tailrace.stages.rewriting import same

# A provider's own fields are told apart by the last word of their names.
_KINDS = {
    "reference": r"(.*_)?(ids?|type|role|status|signature|format|model|reason|tier|fingerprint)"
    r"|name|namespace|phase|language|outcome|encrypted_.*|.*_opaque|cache_.*|.*_label"
    r"|server_url|s3_location|error_code",
    "binary": r"(.*_)?(data|bytes|result|b64|base64)|redacted_content",
    "payload": r"input|args|arguments|response|json|variables",
    "prose": r"description|text|content|system|instructions|prompt|title|query|const|default"
    r"|safety_identifier|prompt_cache_key",
    "data": r"enum|(input_)?examples?|documents|chat_template_kwargs",
    "tags": r"(request_)?metadata|labels",
}
_BASE64 = re.compile(r"[\w+/-]*+={0,2}", re.ASCII)
_DATA_URL = re.compile(r"data:[^,\s]{0,200};base64,[\w+/=-]*+", re.ASCII)


class Masker:
    def __init__(self, search: Search) -> None:
        # Nothing is held back here, so a match may have any length.
        self._search = search._replace(max_length=sys.maxsize)
        self._finders = [pattern.exact.search for pattern in search.patterns]

    def plain(self, text: str) -> str:
        for find in self._finders:
            if find(text):
                masked = TextScanner(self._search).whole(text)
                return text if masked == text else masked
        return text

    def arguments(self, text: str) -> str:
        """Mask JSON text, which may be cut or broken."""
        masked = JsonTextScanner(self._search).whole(text)
        return text if masked == text else masked

    def text(self, text: str) -> str:
        """Mask any text. If it is JSON, as a tool's result often is, escapes hide nothing."""
        if text.lstrip().startswith(("{", "[")):
            try:
                if self.value(parsed := loads(text)) is not parsed:
                    text = self.arguments(text)
            except (ValueError, LimitExceeded, RecursionError):
                pass
        return self.plain(text)

    def value(self, value: Any) -> Any:
        """Mask every string, key and number of a JSON value. A masked number is a string."""
        if isinstance(value, str):
            return self.plain(value)
        if type(value) in (int, float):
            return value if (masked := self.plain(text := str(value))) is text else masked
        if isinstance(value, dict):
            keys, seen = [], Counter[str]()
            for key in value:
                if isinstance(key, str) and (new := self.plain(key)) is not key:
                    seen[new] += 1  # Two keys with one mask would lose a value.
                    key = new if seen[new] == 1 else f"{new} {seen[new]}"
                keys.append(key)
            return _rebuilt(value, keys, list(map(self.value, value.values())))
        return _mapped(value, self.value)

    def fields(self, value: Any) -> Any:
        """Mask a provider's own fields, but not ids, signatures or media, which must still work."""
        if isinstance(value, str):
            return value if _DATA_URL.fullmatch(value) else self.text(value)
        if isinstance(value, dict):
            return _rebuilt(value, list(value), [self._field(value, key) for key in value])
        if (masked := _mapped(value, self.fields)) is value:
            return value
        # Reasoning that is signed is refused once it has been changed.
        return [new for old, new in zip(value, masked, strict=True) if not _is_forged(old, new)]

    def _field(self, holder: Json, key: str) -> Any:
        value, kind = holder[key], _kind_of(key)
        if not value or kind == "reference":
            return value
        if kind == "binary" and _is_encoded(holder, key):
            return value
        is_payload = kind == "payload" and isinstance(value, dict)
        return self.value(value) if is_payload else self.fields(value)

    def settings(self, value: Any, is_named_by_user: bool = False) -> Any:
        """Mask the user's own words in a request's settings. Keys meant for a server stay."""
        if not isinstance(value, dict):
            return _mapped(value, self.settings)
        mask = (lambda _, inner: self.settings(inner)) if is_named_by_user else self._setting
        return _rebuilt(value, list(value), [mask(key, inner) for key, inner in value.items()])

    def _setting(self, key: str, value: Any) -> Any:
        kind = _kind_of(key)
        if kind == "data" or key == "variables" or (kind == "prose" and isinstance(value, str)):
            return self.fields(value)
        if kind == "tags" and isinstance(value, dict):  # Some providers refuse a mask's brackets.
            kept = {k: v for k, v in value.items() if self.fields(v) is v}
            return value if len(kept) == len(value) else kept
        return self.settings(value, key in ("properties", "$defs", "definitions"))

    def wire(self, wire: Wire | None, only_prose: bool = False) -> Wire | None:
        if wire is None:
            return None
        data = (self.settings if only_prose else self.fields)(wire.data)
        return wire if data is wire.data else Wire(wire.protocol, data)


def signs_its_text(wire: Wire | None) -> bool:
    """Say whether a signature covers a block's text. Reasoning with an id shows only a summary."""
    return wire is None or wire.unlinked() == wire


@lru_cache(maxsize=1024)
def _kind_of(key: object) -> str:
    name = re.sub("(?<=[a-z])(?=[A-Z])", "_", str(key)[:100]).lower()
    return next((kind for kind, names in _KINDS.items() if re.fullmatch(names, name)), "")


def _is_encoded(holder: Json, key: str) -> bool:
    """Tell base64 from a tool's short answer, which may have the same name and letters."""
    if not isinstance(value := holder[key], str) or holder.get("type") == "text":
        return False
    is_labelled = "reference" in map(_kind_of, holder)
    may_be_answer = key == "result" or (key == "data" and not is_labelled)
    return not (may_be_answer and len(value) < 256) and bool(_BASE64.fullmatch(value))


def _is_forged(old: Any, new: Any) -> bool:
    return new is not old and isinstance(old, dict) and bool(old.get("signature"))


def _mapped(value: Any, mask: Callable[[Any], Any]) -> Any:
    if not isinstance(value, list | tuple):
        return value
    masked = list(map(mask, value))
    return value if same(value, masked) else masked


def _rebuilt(old: Json, keys: list[str], values: list[Any]) -> Json:
    is_same = same(list(old), keys) and same(list(old.values()), values)
    return old if is_same else type(old)(zip(keys, values, strict=True))

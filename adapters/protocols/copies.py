"""Takes the copies of a reply's text out of a provider's own fields.

Any field may hold one, whole or in tokens, so text stays only under a name that is known not to.
"""

import re
from collections.abc import Callable
from typing import Any

from tailrace.adapters.protocols.fields import lookup
from tailrace.pipeline.messages import Json, Wire

_HARMLESS = frozenset().union(
    ("id", "type", "object", "role", "name", "status", "phase", "namespace", "caller", "channel"),
    ("model", "modelVersion", "responseId", "createTime", "provider", "system_fingerprint"),
    ("finish_reason", "native_finish_reason", "finishReason", "stop_reason", "stop_sequence"),
    ("usage", "usageMetadata", "service_tier", "container", "conversation", "context_management"),
    ("safetyRatings", "promptFeedback", "prompt_filter_results", "severity", "incomplete_details"),
    ("signature", "thought_signature", "encrypted_content", "reasoning_opaque"),
    ("images", "obfuscation", "p"),
)
_HOLDERS = frozenset({"choices", "candidates", "delta", "message", "function_call"})
#: The fields in which a reply quotes what it drew on. They may come before the text.
_SOURCES = (
    *("citation", "citations", "annotation", "annotations", "references", "sources"),
    *("search_results", "web_search", "search_info", "executed_tools", "context"),
    *("groundingMetadata", "citationMetadata", "urlContextMetadata"),
)
_REQUEST_ECHOES = ("tools", "text", "metadata", "prompt", "args")
#: Inside these, a tool has named the fields, so a name says nothing of what it holds.
_PAYLOADS = ("input", "args", "arguments", "response", "json")
# Scripts that have no spaces count each character as a word.
_WORD = r"[^\W_\u2e80-\ud7ff]+|[^\W_]"  # Slow to compile, and seldom needed.

may_have_sources = re.compile(rb'"(?:%b)":\s*[\[{]\s*["{]' % "|".join(_SOURCES).encode()).search
may_have_transcript = re.compile(rb'"transcript":\s*"[^"]|transcript\.delta"').search


def without_copies(fields: Json, keep_thinking: bool = False) -> Json:
    """Return the fields that cannot hold the reply's text, or but its thinking."""
    kept = {}
    for key, value in fields.items():
        if key in _HARMLESS or not value:
            kept[key] = value
        elif key in _HOLDERS and type(value) is dict:
            kept[key] = without_copies(value, keep_thinking)
        elif key in _HOLDERS and type(value) is list and type(value[0]) is dict:
            kept[key] = [without_copies(value[0], keep_thinking)]
        elif key == "reasoning_details" and type(value) is list:
            if details := [d for d in value if keep_thinking or _is_encrypted(d)]:
                kept[key] = details
        elif type(value) is dict:
            if without_copies(value) == value:  # Half an object would fail an SDK's validation.
                kept[key] = value
        elif type(value) not in (str, list) and key != "token_id":
            kept[key] = value
    return kept


def wire_without_copies(wire: Wire | None, keep_thinking: bool = False) -> Wire | None:
    """Do the same for a `wire`. One blank part stays, to say where the new text belongs."""
    if wire is None:
        return None
    data = without_copies(wire.data, keep_thinking)
    for key in ("content", "summary"):
        if type(parts := wire.data.get(key)) is list and parts and type(parts[0]) is dict:
            data[key] = [{k: v if k == "type" else type(v)() for k, v in parts[0].items()}]
    return Wire(wire.protocol, data) if data else None


def says_more(wire: Wire | None, text: str) -> bool:
    """Say whether a block's `wire` still has text that was lifted out into other blocks."""
    parts = wire.data.get("content") if wire else None
    return type(parts) is list and any(str(lookup(p, "text") or "") not in text for p in parts)


def sources_in(value: Any) -> list[Any]:
    """Return the sources that a provider's fields hold, at any depth."""
    if type(value) is list:
        return [source for item in value for source in sources_in(item)]
    found = []
    for key, inner in value.items() if type(value) is dict else ():
        if inner and type(inner) in (dict, list) and key not in _REQUEST_ECHOES:
            found += [inner] if key in _SOURCES and _has_text(inner) else sources_in(inner)
    return found


def words_of(text: str) -> set[str]:
    return set(re.findall(_WORD, text))


def may_quote(fields: Json) -> bool:
    """Say whether fields have any string that could repeat a text, as counts and ids cannot."""
    return bool(_blanked(fields, bool) != fields)


def without_words(fields: Json, words: set[str] | None) -> Json:
    """Blank each string of a server's own block that has one of these words, or any, for None.

    The block keeps its shape, its ids and what is encrypted, so that it can still be sent back.
    """
    kept: Json = _blanked(fields, lambda text: words is None or bool(words & words_of(text)))
    return kept


def differences(old: Json | None, new: Json | None) -> set[str]:
    """Name the fields that both have, with different values."""
    return {key for key, value in (new or {}).items() if (old or {}).get(key, value) != value}


def _blanked(
    value: Any, is_copy: Callable[[str], bool], key: str = "", in_payload: bool = False
) -> Any:
    if type(value) is list:
        return [_blanked(item, is_copy, key, in_payload) for item in value]
    if type(value) is dict:
        in_payload |= key in _PAYLOADS
        return {name: _blanked(inner, is_copy, name, in_payload) for name, inner in value.items()}
    if type(value) is not str or (not in_payload and _is_sealed(key, value)):
        return value
    return "" if is_copy(value) else value


def _has_text(value: Any) -> bool:
    """Tell sources from a count of searches, which may have the same name."""
    return bool(_blanked(value, bool, in_payload=True) != value)


def _is_sealed(key: str, value: str) -> bool:
    is_media = key in ("data", "result") and len(value) > 256 and " " not in value
    return is_media or key in _HARMLESS or key.endswith(("_id", "Signature")) or "encrypted" in key


def _is_encrypted(detail: Any) -> bool:
    return bool(lookup(detail, "type") == "reasoning.encrypted")

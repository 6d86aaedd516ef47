"""Decides whether a reply that holds a valid value has just that one reading."""

import json
import re
from typing import Any

from tailrace.stages.answers.extraction import Candidate

_PROPERTY = re.compile(r"(?<![\w-])([\w-]++)\\?[\"'”]?\s*+:")


def doubt_about(found: list[Candidate], valid: dict[str, Any]) -> str | None:
    """Why the value cannot be trusted, or None. `valid` has the values that fit, by their text."""
    if len(valid) > 1 and len({json.dumps(v, sort_keys=True) for v in valid.values()}) > 1:
        return "it held several valid values"
    places = [n for n, c in enumerate(found) if c.text in valid and c.is_set_apart]
    if not places:
        return "its value was not set apart from the words around it"
    answer = found[places[-1]]
    if _has_key_with_two_values(answer.text):
        return "its value gave one key two values"
    for place, other in enumerate(found):
        if other.text not in valid and _competes(other, answer.value, is_later=place > places[-1]):
            return "it held another attempt at the value"
    return None


def _has_key_with_two_values(text: str) -> bool:
    """Quoted words that the model did not escape can add a key, and parsers keep the last."""
    conflicts: list[str] = []

    def build(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        built = dict(pairs)
        if len(built) < len(pairs):
            conflicts.extend(key for key, value in pairs if built[key] != value)
        return built

    json.loads(text, strict=False, object_pairs_hook=build)
    return bool(conflicts)


def _competes(other: Candidate, value: Any, is_later: bool) -> bool:
    """Say whether a misfit may be the real answer, beside which `value` is a draft or quote."""
    if other.is_cut and is_later and '"' in other.text:
        return True
    if isinstance(value, list):
        return other.text.startswith("[") and (other.is_set_apart or not other.is_json)
    if not isinstance(value, dict):
        return other.is_set_apart
    if not other.text.startswith(("{", "[")):
        return False
    if not is_later and isinstance(other.value, dict) and other.value.items() <= value.items():
        return False  # The answer completes it.
    return any(name in value for name in _PROPERTY.findall(other.text))

"""Profile rules: settings, and where they apply. Users' files hold the same rules as ours."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, get_args

import msgspec

from tailrace.adapters.protocols.registry import RECORDS
from tailrace.pipeline.errors import InvalidRequest
from tailrace.pipeline.messages import Value
from tailrace.pipeline.profile import Profile

_SELECTORS = ("host", "model", "protocol")
_COUNTS = ("max_thinking_budget", "max_output_tokens", "default_max_tokens", "context_tokens")
_NEVER_EMPTY = ("thinking_levels", "max_tokens_field", "call_id_pattern")


class Rule(Value, frozen=True):
    """Profile settings, and where they apply.

    `host` and `protocol` are regular expressions that must match whole; `model` anywhere.

    An empty one matches everything. A host matches with or without its port.
    """

    settings: Mapping[str, Any]
    host: str = ""
    model: str = ""
    protocol: str = ""

    def applies(self, protocol: str, host: str, model: str) -> bool:
        hosts = (host, re.sub(r":\d+$", "", host))
        return bool(
            (not self.protocol or re.fullmatch(self.protocol, protocol))
            and (not self.host or any(re.fullmatch(self.host, h, re.IGNORECASE) for h in hosts))
            and (not self.model or re.search(self.model, model, re.IGNORECASE))
        )


#: A mapping is like a table of a profile file. A `Profile` sets every field.
_Entry = Rule | Profile | Mapping[str, Any]
#: The path of a profile file, or one or more entries.
ProfileSource = str | os.PathLike[str] | _Entry | Iterable[_Entry]


def resolve(
    rules: Iterable[Rule], protocol: str, host: str, model: str, base: Profile | None = None
) -> Profile:
    """Later rules win, except that `call_formats` add up, with the later ones in front."""
    settings = msgspec.structs.asdict(base) if base else {}
    for rule in rules:
        if rule.applies(protocol, host, model):
            formats = (*rule.settings.get("call_formats", ()), *settings.get("call_formats", ()))
            settings |= {**rule.settings, "call_formats": formats}
    return msgspec.convert(settings, Profile)


def read_rules(source: ProfileSource | None) -> list[Rule]:
    """Read a user's profile. Raises `InvalidRequest` naming the key that is wrong."""
    if source is None:
        return []
    if isinstance(source, str | os.PathLike):
        return _read_file(Path(source))
    is_one = isinstance(source, Mapping) or not isinstance(source, Iterable)
    entries: Any = [source] if is_one else source
    return [_checked(entry, "profile") for entry in entries]


def read_toml(path: Path) -> dict[str, Any]:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InvalidRequest(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise InvalidRequest(f"{path}: not UTF-8 text (at byte {error.start})") from None
    try:
        return msgspec.toml.decode(text, type=dict)
    except msgspec.DecodeError as error:
        raise InvalidRequest(f"{path}: {_key_at(str(error), text)}not TOML: {error}") from None
    except (RecursionError, ValueError):
        raise InvalidRequest(f"{path}: a value is nested too deeply, or is too long") from None


def _read_file(path: Path) -> list[Rule]:
    document = read_toml(path)
    tables = document.pop("profile", [])
    if document:
        key = next(iter(document))
        raise InvalidRequest(f"{path}: unexpected {key!r}; settings go under a [[profile]] line")
    tables = tables if isinstance(tables, list) else [tables]
    return [_checked(table, f"{path}: profile {n}") for n, table in enumerate(tables, 1)]


def _key_at(complaint: str, text: str) -> str:
    """Return the key on the line that the TOML parser stopped at, as the start of a message."""
    number = re.search(r"at line (\d+)", complaint)
    line = text.split("\n")[int(number[1]) - 1] if number else text.rstrip().rpartition("\n")[2]
    key = re.match(r"\s*(\w+)\s*[=:]", line)
    return f"{key[1]}: " if key else ""


def _checked(entry: object, where: str) -> Rule:
    if isinstance(entry, Profile):
        entry = msgspec.structs.asdict(entry)
    if isinstance(entry, Mapping):
        settings = {key: value for key, value in entry.items() if key not in _SELECTORS}
        entry = Rule(settings, **{key: entry[key] for key in _SELECTORS if key in entry})
    if not isinstance(entry, Rule):
        raise InvalidRequest(f"{where}: expected a table of settings, not {type(entry).__name__}")
    faults = [(key, _selector_fault(key, getattr(entry, key))) for key in _SELECTORS]
    faults += [(key, _setting_fault(key, value)) for key, value in entry.settings.items()]
    for key, fault in faults:
        if fault:
            raise InvalidRequest(f"{where}: {key}: {fault}")
    return entry


def _selector_fault(key: str, pattern: Any) -> str:
    """Say why a selector could never match, which would switch its rule off without a word."""
    if fault := _pattern_fault(pattern):
        return fault
    if key == "host" and "/" in pattern:
        return "give the host alone, such as localhost:8080, not a URL"
    if key == "protocol" and pattern and not any(re.fullmatch(pattern, p) for p in RECORDS):
        return f"must be one of {', '.join(RECORDS)}"
    return ""


def unknown_key(key: str, known: Iterable[str]) -> str:
    """Say that a key is unknown, and which one may have been meant."""
    from difflib import get_close_matches

    guesses = get_close_matches(str(key).lower(), list(known), 1)
    return f"unknown key; did you mean {guesses[0]!r}?" if guesses else "unknown key"


def _setting_fault(key: str, value: Any) -> str:
    if key not in Profile.__struct_fields__:
        return unknown_key(key, [*Profile.__struct_fields__, *_SELECTORS])
    try:
        profile = msgspec.convert({key: value}, Profile)
    except msgspec.ValidationError as error:
        choices = get_args(Profile.__annotations__[key])
        listed = choices and all(isinstance(choice, str) for choice in choices)
        if listed:
            return f"must be one of {', '.join(choices)}"
        return (
            str(error)
            if key in ("call_formats", "field_rules")
            else str(error).partition(" - at")[0]
        )
    markers = [tag for pair in profile.think_tags for tag in pair]
    markers += [opener for opener, _ in profile.answer_tags]
    markers += [token.strip() for token in profile.end_tokens]
    if (key in _NEVER_EMPTY and not value) or not all(markers):
        return "must not be empty"
    if key in _COUNTS and value is not None and value < 1:
        return "must be 1 or more"
    if key == "max_cache_markers" and value is not None and value < 0:
        return "must be 0 or more"
    if key == "tool_name_patterns":
        return next(filter(None, map(_pattern_fault, value)), "")
    return _pattern_fault(value) if key == "call_id_pattern" else ""


def _pattern_fault(pattern: Any) -> str:
    if not isinstance(pattern, str):
        return f"expected a string, not {type(pattern).__name__}"
    try:
        re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        return f"not a regular expression: {error}"
    return ""

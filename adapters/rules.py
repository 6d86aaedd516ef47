"""Profile rules: settings, and where they apply. Users' files hold the same rules as ours."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import msgspec

from tailrace.pipeline.errors import InvalidRequest
from tailrace.pipeline.messages import Value
from tailrace.pipeline.profile import Profile

#: Settings for every request, the path of a profile file, or rules.
ProfileSource = Mapping[str, Any] | str | os.PathLike[str] | Iterable["Rule"]
_SELECTORS = ("host", "model", "protocol")


class Rule(Value, frozen=True):
    """`host` and `protocol` are regular expressions that must match whole; `model` anywhere.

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


def resolve(
    rules: Iterable[Rule], protocol: str, host: str, model: str, base: Profile | None = None
) -> Profile:
    settings = msgspec.structs.asdict(base) if base else {}
    for rule in rules:
        if rule.applies(protocol, host, model):
            settings |= rule.settings
    return msgspec.convert(settings, Profile)


def read_rules(source: ProfileSource | None) -> list[Rule]:
    """Raises `InvalidRequest` naming the key that is wrong."""
    if source is None:
        return []
    if isinstance(source, str | os.PathLike):
        return _read_file(Path(source))
    rules = [Rule(source)] if isinstance(source, Mapping) else list(source)
    return [_checked(rule, "profile") for rule in rules]


def _read_file(path: Path) -> list[Rule]:
    try:
        document = msgspec.toml.decode(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InvalidRequest(f"{path}: {getattr(error, 'strerror', error)}") from None
    tables = document.pop("profile", [])
    tables = [tables] if isinstance(tables, dict) else tables
    if document or not isinstance(tables, list) or not all(isinstance(t, dict) for t in tables):
        key = next(iter(document), "profile")
        raise InvalidRequest(f"{path}: {key!r} must be inside a [[profile]] table")
    rules = []
    for number, table in enumerate(tables, 1):
        selectors = {key: table.pop(key) for key in _SELECTORS if key in table}
        rules.append(_checked(Rule(table, **selectors), f"{path}: profile {number}"))
    return rules


def _checked(rule: Rule, where: str) -> Rule:
    patterns = {key: getattr(rule, key) for key in _SELECTORS}
    for key, value in rule.settings.items():
        if key not in Profile.__struct_fields__:
            from difflib import get_close_matches

            guesses = get_close_matches(key, [*Profile.__struct_fields__, *_SELECTORS], 1)
            hint = f"; did you mean {guesses[0]!r}?" if guesses else ""
            raise InvalidRequest(f"{where}: unknown key {key!r}{hint}")
        try:
            profile = msgspec.convert({key: value}, Profile)
        except msgspec.ValidationError as error:
            raise InvalidRequest(f"{where}: {key}: {str(error).partition(' - at')[0]}") from None
        if not profile.thinking_levels or not all(map(all, profile.think_tags)):
            raise InvalidRequest(f"{where}: {key}: must not be empty")
        if key == "call_id_pattern":
            patterns[key] = value
    for key, pattern in patterns.items():
        try:
            re.compile(pattern)
        except (re.error, TypeError) as error:
            raise InvalidRequest(f"{where}: {key}: not a regular expression: {error}") from None
    return rule

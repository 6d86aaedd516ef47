"""A schema's check, which lets through what the runtime that sent it may well accept."""

from contextlib import suppress
from typing import Any

from tailrace.pipeline.errors import Error
from tailrace.stages.answers.validation import Schema

_BOOLEANS = ("0", "1", "f", "t", "n", "y", "no", "yes", "off", "on", "false", "true")
_TIMES = ("date-time", "date", "time", "duration")


def forgiving(schema: Schema) -> Schema:
    """Accept also what a runtime would convert, ignore or fill in. The value stays as it is."""

    def check(value: Any, text: str) -> Any:
        try:
            return schema.check(value, text)
        except Error:
            raise
        except ValueError:
            with suppress(RecursionError):
                if all(map(_is_forgiven, _errors(schema, value))):
                    return value
            raise

    return Schema(schema.json, check)


def _errors(schema: Schema, value: Any) -> Any:
    from jsonschema import Draft202012Validator, validators
    from referencing import Registry

    kind = validators.validator_for(schema.json, default=Draft202012Validator)
    return kind(schema.json, registry=Registry()).iter_errors(value)


def _is_forgiven(error: Any) -> bool:
    wanted, given = error.validator_value, error.instance
    if given is None and isinstance(error.schema, dict) and error.schema.get("nullable"):
        return True
    match error.validator:
        case "type":
            kinds = [wanted] if isinstance(wanted, str) else wanted
            is_time = error.schema.get("format") in _TIMES and type(given) in (int, float)
            return is_time or any(_converts(given, kind) for kind in kinds)
        case "enum" | "const":
            options = wanted if error.validator == "enum" else [wanted]
            return any(_spells(given, option) for option in options)
        case "additionalProperties" | "uniqueItems":
            return True
        case "required":
            fields, keys = error.schema.get("properties", {}), set(map(_folded, given))
            # A strict schema requires even the fields that have defaults.
            is_strict = error.schema.get("additionalProperties") is False
            missing = (fields.get(name) for name in wanted if _folded(name) not in keys)
            return all(_is_optional(f) or (is_strict and _may_have_factory(f)) for f in missing)
        case "anyOf" | "oneOf":
            firm = {e.relative_schema_path[0] for e in error.context if not _is_forgiven(e)}
            return len(firm) < len(wanted)
    return False


def _converts(value: Any, kind: object) -> bool:
    if kind == "boolean":
        return value.lower() in _BOOLEANS if isinstance(value, str) else value in (0, 1)
    number = _number(value)
    return number is not None and (kind == "number" or (kind == "integer" and number.is_integer()))


def _spells(value: Any, option: Any) -> bool:
    if isinstance(value, str) and isinstance(option, str):
        return _folded(value) == _folded(option)
    return type(option) in (int, float) and _number(value) == option


def _folded(name: str) -> str:
    """Fold `firstName` and `first_name` to one name, as an alias or a validator would."""
    return "".join(filter(str.isalnum, name)).casefold()


def _number(value: Any) -> float | None:
    try:
        return float(value) if isinstance(value, str | bool) else None
    except ValueError:
        return None


def _may_have_factory(field: Any) -> bool:
    """Say whether a field may have a default that schemas omit: a list, an id or the time."""
    return isinstance(field, dict) and (
        field.get("type") in ("array", "object") or "format" in field or "$ref" in field
    )


def _is_optional(field: Any) -> bool:
    if not isinstance(field, dict):
        return False
    kinds = field.get("type")
    takes_null = kinds == "null" or (isinstance(kinds, list) and "null" in kinds)
    return "default" in field or takes_null or any(map(_is_optional, field.get("anyOf", ())))

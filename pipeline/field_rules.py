"""An edit of one field of a request's body, as data. docs/profiles.md describes it."""

import re

from tailrace.pipeline.jsontext import loads
from tailrace.pipeline.messages import Value

_KEY = r"[^\s.\[\]]+"
_PATH = re.compile(rf"({_KEY}(\[({_KEY})?\])?\.)*{_KEY}")


class FieldRule(Value, frozen=True, forbid_unknown_fields=True):
    """Removes the field at `path` when all the conditions hold, unless it is to be changed.

    In a path, `[]` is each entry of a list, and `[tool]` each one with that type or role.
    """

    path: str

    # Conditions. Values are JSON text, and other fields are named by their paths.
    value: str = ""
    longer_than: int | None = None
    beside: str = ""
    beside_value: str = ""
    without: str = ""

    # Changes
    rename: str = ""
    becomes: str = ""
    minimum: int | float | None = None
    maximum: int | float | None = None

    def __post_init__(self) -> None:
        if not _PATH.fullmatch(self.path):
            raise ValueError("path must be like store, reasoning.summary or messages[].name")
        for name in ("value", "beside_value", "becomes"):
            try:
                loads(getattr(self, name) or "null")
            except ValueError:
                raise ValueError(f"{name} must be JSON text, such as '\"low\"' or '0.2'") from None

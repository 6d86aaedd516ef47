"""What providers report beside token counts: a cost, cache lifetimes and their own tools' use."""

import re
from math import isfinite
from typing import Any

from tailrace.adapters.protocols.fields import lookup, merged
from tailrace.pipeline.messages import Json, Usage

#: Where a cost may be, and how many of its units make a US dollar.
_COSTS = {
    ("cost",): 1,
    ("cost", "total_cost"): 1,
    ("estimated_cost",): 1,
    ("cost_in_usd_ticks",): 10**10,
}
_TOOL = re.compile(r"(\w+)_(?:requests|calls)")
#: The objects that hold counts by name: the field of `Usage`, and a key with the name in it.
_TALLIES = {
    "cache_creation": ("cache_writes", re.compile(r"ephemeral_(\w+)_input_tokens")),
    "server_tool_use": ("server_tools", _TOOL),
    "server_tool_use_details": ("server_tools", _TOOL),
    "server_side_tool_usage_details": ("server_tools", _TOOL),
}
_KEYS = {*_TALLIES, *(path[0] for path in _COSTS)}
#: No vendor's own form has a cost. Clients read it here, where OpenRouter puts it.
BLANK_COST: Json = {"cost": 0}


def read_billing(usage: Json) -> dict[str, Any]:
    """Return the fields of `Usage` that are not plain token counts. Counts of zero are left out."""
    fields: dict[str, Any] = {}
    if _KEYS.isdisjoint(usage):
        return fields
    for path, units in _COSTS.items():
        if path[0] in usage and _is_amount(cost := lookup(usage, *path)):
            fields.setdefault("cost", cost / units)
    for holder, (field, pattern) in _TALLIES.items():
        if isinstance(counts := usage.get(holder), dict):
            for key, number in counts.items():
                if number and type(number) is int and (named := pattern.fullmatch(key)):
                    fields.setdefault(field, {})[named[1]] = number
    return fields


def with_billing(own: Json, usage: Usage, blanks: Json) -> Json:
    """Bring these figures up to date in a provider's own counts.

    One that the counts lack is added if `blanks` has a place for it.
    """
    for key, blank in blanks.items():
        field = _TALLIES[key][0] if key in _TALLIES else "cost"
        if getattr(usage, field) is not None and field not in read_billing(own):
            own = {**own, key: blank}
    for path, units in _COSTS.items():
        if usage.cost is not None and _is_amount(lookup(own, *path)):
            change: Any = usage.cost if units == 1 else round(usage.cost * units)
            for key in reversed(path):
                change = {key: change}
            own = merged(own, change)
    for holder, key, field, name in _tallied(own):
        if number := (getattr(usage, field) or {}).get(name):
            own = merged(own, {holder: {key: number}})
    return own


def _tallied(usage: Json) -> list[tuple[str, str, str, str]]:
    return [
        (holder, key, field, named[1])
        for holder, (field, pattern) in _TALLIES.items()
        if isinstance(counts := usage.get(holder), dict)
        for key in counts
        if (named := pattern.fullmatch(key))
    ]


def _is_amount(value: object) -> bool:
    return (type(value) is int and abs(value) < 2**63) or (type(value) is float and isfinite(value))

"""The strict provider's rules, from ../shared."""

import importlib.util
import sys
from functools import cache

import pytest

from tests.helpers import SHARED


@cache
def _module():
    path = SHARED / "cases" / "wire_rules.py"
    if not path.exists():
        pytest.skip("../shared is absent")
    spec = importlib.util.spec_from_file_location("wire_rules", path)
    module = sys.modules["wire_rules"] = importlib.util.module_from_spec(spec)
    exec(compile(path.read_text(), path, "exec"), module.__dict__)  # Leaves no bytecode there.
    return module


def violations(protocol, target, body, model=""):
    return _module().violations(protocol, target, body, model)


def targets():
    return set(_module().TARGETS.split())


def judge():
    """For `tests.history.places.Fake`."""
    rules = _module()
    return lambda place, body: rules.violations(place.protocol, place.vendor, body, place.model)

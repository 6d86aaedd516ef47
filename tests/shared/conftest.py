from fnmatch import fnmatchcase

import pytest

from tests.shared.known_failures import KNOWN_FAILURES


def pytest_collection_modifyitems(items):
    patterns = [f"tests/shared/{pattern}".replace("[", "[[]") for pattern in KNOWN_FAILURES]
    for item in items:
        if any(fnmatchcase(item.nodeid, pattern) for pattern in patterns):
            item.add_marker(pytest.mark.xfail(strict=True, reason="its feature is not built yet"))

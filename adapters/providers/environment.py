"""Reads environment variables. A blank one counts as unset."""

import os


def variable(*names: str) -> str:
    """Return the value of the first of these that is set, stripped, or else an empty string."""
    return next((value for name in names if (value := os.environ.get(name, "").strip())), "")

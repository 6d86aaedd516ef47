"""Reads a host as a URL or a Host header has it, with or without a port."""

import re
from functools import lru_cache
from ipaddress import ip_address


def host_name(host: str) -> str:
    """Return the name or the address alone, in lower case."""
    found = re.fullmatch(r"\[([^\]]*)\](?::\d+)?|([^:]*)(?::\d+)?", host)
    return ((found[1] or found[2] or "") if found else host).lower()


@lru_cache(maxsize=64)
def is_loopback(host: str) -> bool:
    """Say whether a host is this machine's own."""
    name = host_name(host)
    try:
        return name == "localhost" or ip_address(name).is_loopback
    except ValueError:
        return False

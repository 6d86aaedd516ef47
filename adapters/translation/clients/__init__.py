"""What each protocol's clients send and need, in a module of the protocol's name.

A protocol that is only an upstream has none.
"""

from functools import cache
from importlib import import_module
from importlib.util import find_spec

from tailrace.adapters.translation.client import Client
from tailrace.pipeline.errors import InvalidRequest


@cache
def client_for(protocol: str) -> type[Client]:
    if find_spec(module := f"{__name__}.{protocol}") is None:
        raise InvalidRequest(f"a request in the {protocol} protocol cannot be translated")
    client: type[Client] = import_module(module).CLIENT
    return client

"""What each protocol's clients send and need. A protocol that is only an upstream has no entry."""

from functools import cache
from pkgutil import resolve_name

from tailrace.adapters.translation.client import Client
from tailrace.pipeline.errors import InvalidRequest

CLIENTS = {
    "chat": "ChatClient",
    "responses": "ResponsesClient",
    "anthropic": "AnthropicClient",
    "gemini": "GeminiClient",
}


@cache
def client_for(protocol: str) -> type[Client]:
    if protocol not in CLIENTS:
        raise InvalidRequest(f"a request in the {protocol} protocol cannot be translated")
    client: type[Client] = resolve_name(f"{__name__}.{protocol}:{CLIENTS[protocol]}")
    return client

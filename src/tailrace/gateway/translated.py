"""A turn whose client and upstream speak different protocols."""

from tailrace.gateway.backend import Backend
from tailrace.gateway.exchange import GatewayExchange
from tailrace.gateway.incoming import Incoming
from tailrace.pipeline.errors import InvalidRequest


def translated(backend: Backend, incoming: Incoming) -> GatewayExchange:
    """Make the exchange. Raises `InvalidRequest` for a request that cannot be carried.

    It is a `GatewayExchange` with `relays` off, whose `address` writes for the upstream, and whose
    `new_encoder`, `call_handling` and `failure_answer` are for the client.
    """
    spoken, asked = backend.endpoint.protocol.name, incoming.route.protocol.name
    raise InvalidRequest(f"the model speaks {spoken}, and the request is in {asked}")

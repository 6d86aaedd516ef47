"""A client's turn with one of the gateway's models, in whichever protocol."""

from tailrace.gateway.access import keys_in
from tailrace.gateway.backend import Backend
from tailrace.gateway.incoming import Incoming
from tailrace.pipeline.request import Request
from tailrace.pipeline.run.engine import Engine, Send
from tailrace.pipeline.stage import AnyStage
from tailrace.pipeline.turn import Turn
from tailrace.transport.exchange import Exchange
from tailrace.transport.failures import says_retry
from tailrace.transport.owners import SCOPE_HEADER, owner_of


class GatewayExchange(Exchange):
    """One turn with a backend. A subclass writes `request` for the upstream, in `address`."""

    def __init__(self, backend: Backend, incoming: Incoming, request: Request) -> None:
        turn, user_agent = backend.new_turn(request), incoming.headers.get("user-agent", "")
        protocol = backend.endpoint.protocol
        super().__init__(backend.settings, protocol, turn, incoming.streams, user_agent)
        turn.caller_headers = incoming.headers
        self.backend = backend
        self.incoming = incoming

    def owner(self, turn: Turn) -> object:
        # The client's own headers, so that callers with different keys share nothing.
        route, headers, query, _, body = self.incoming
        keys, scope = repr(keys_in(headers, query)), headers.get(SCOPE_HEADER)
        return owner_of(headers, query.items(), route, body, turn, keys, scope)

    def identity(self) -> int:
        return hash((self.incoming.route.resource, self.incoming.content))

    def is_retry(self) -> bool:
        return says_retry(self.incoming.headers) or super().is_retry()

    def stages(self) -> list[AnyStage]:
        return [*self.own_stages(), *self.backend.late_retries]

    def own_stages(self) -> list[AnyStage]:
        return super().stages()

    def engine(self, send: Send, *first: AnyStage) -> Engine:
        return super().engine(send, *self.backend.observers, *first)

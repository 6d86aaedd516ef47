"""A turn whose client and upstream speak the same protocol. It is handled as a transport would."""

from hashlib import sha256

from tailrace.adapters.protocols.edits.paths import edit_at
from tailrace.adapters.protocols.encoder import Encoder
from tailrace.adapters.protocols.fields import without
from tailrace.adapters.providers.endpoints import Address
from tailrace.adapters.providers.serving import unstreamed
from tailrace.adapters.translation.capsules import without_capsules
from tailrace.gateway.backend import Backend
from tailrace.gateway.errors import answer_for
from tailrace.gateway.exchange import GatewayExchange
from tailrace.gateway.incoming import Incoming
from tailrace.pipeline.errors import Error
from tailrace.pipeline.messages import Json
from tailrace.pipeline.turn import Turn
from tailrace.transport.answer import HttpAnswer
from tailrace.transport.responding import parse


class DirectExchange(GatewayExchange):
    """Sends the client's own body. Raises `InvalidRequest` if the stages cannot read it."""

    def __init__(self, backend: Backend, incoming: Incoming) -> None:
        self._body = parse(incoming.route, incoming.query, body_for(backend, incoming))
        super().__init__(backend, incoming, without_capsules(self._body.request))
        if self.turn.source is not self._body.request:
            self.turn.notify("reasoning_dropped", "dropped another model's reasoning")
        if _without_ids(incoming.body, backend) is not incoming.body:
            self.turn.notify("not_translated", "the client's own ids were kept from another vendor")

    def address(self, turn: Turn) -> Address:
        return address_of(self._body.write(turn), self.backend, self.incoming, turn)


class ReframedExchange(DirectExchange):
    """For an upstream that has the client's protocol in a framing of its own, as Bedrock does."""

    relays = False

    def new_encoder(self) -> Encoder:
        return self.incoming.route.protocol.new_encoder(self.turn, self.settings.reasoning_field)

    def content_type(self) -> str:
        return self.incoming.route.protocol.framer.content_type

    def failure_answer(self, error: Exception) -> HttpAnswer:
        if isinstance(error, Error) and not error.from_stage:
            return answer_for(self.incoming.route.protocol, error)
        return super().failure_answer(error)


def body_for(backend: Backend, incoming: Incoming) -> Json:
    """Return the client's body, with the backend's model and no ids that are not its to see."""
    body, model = incoming.body, backend.endpoint.model
    if backend.names_model and body.get("model") != model:
        body = {**body, "model": model}
    return _without_ids(body, backend)


def _without_ids(body: Json, backend: Backend) -> Json:
    for path in backend.hidden_fields:
        body = edit_at(body, path, backend.endpoint.protocol.codec, _disguised)
    return body


def _disguised(holder: Json, key: str) -> Json:
    """Put a hash in an id's place, since providers choose a prompt's cache by it."""
    if not isinstance(value := holder[key], str):
        return without(holder, key)
    return {**holder, key: sha256(f"tailrace:{value!a}".encode()).hexdigest()[:32]}


def address_of(body: Json, backend: Backend, incoming: Incoming, turn: Turn) -> Address:
    """Say where a body goes. If it is the client's own, it goes byte for byte."""
    given = incoming.headers_for(backend.is_own_vendor)
    url, headers, sent, secret, secrets, _ = backend.endpoint.address(turn, body, given)
    content = incoming.content if sent is incoming.body else sent
    return Address(url if incoming.streams else unstreamed(url), headers, content, secret, secrets)

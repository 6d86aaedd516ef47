"""Makes one attempt over HTTP: encode, sign, send, and set up the reading of the reply."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from tailrace.adapters.effects import Effects
from tailrace.adapters.http.base import Outgoing, Response, Sender
from tailrace.adapters.protocols.body import serialize
from tailrace.adapters.protocols.record import Protocol
from tailrace.adapters.providers.endpoints import Address, checked_headers, secrets_in
from tailrace.adapters.providers.errors import http_error
from tailrace.adapters.providers.receipts import note_response
from tailrace.adapters.reader import Reader
from tailrace.pipeline.errors import ConnectionFailed, ProviderError
from tailrace.pipeline.events import Event
from tailrace.pipeline.run.chain import Chain
from tailrace.pipeline.run.deadlines import Watch
from tailrace.pipeline.run.reading import Reply
from tailrace.pipeline.turn import Turn


class HttpReply(Reply):
    """A successful response, and the reader of its body."""

    def __init__(self, response: Response, reader: Reader) -> None:
        self.response = response
        self.reader = reader
        self.chain = reader.chain
        self.read = response.read
        self.feed = reader.feed
        self._attempt = reader.decoder.turn.attempt
        if self._attempt.on_bytes is not None:
            self.feed = partial(_feed_observed, self._attempt.on_bytes, reader.feed)

    def broke(self, cause: Exception) -> list[Event]:
        error = self._attempt.cut_by = self.response.explain(cause)
        return self.reader.end(error)

    def has_output(self, events: list[Event]) -> bool:
        if self.reader.steps is not None:
            # For a relay a held call counts, or the SDK would wait for its headers until the end.
            return self.reader.watch.answering
        return super().has_output(events)

    async def aclose(self) -> None:
        await self.response.aclose(self.reader.decoder.done)


def _feed_observed(
    observe: Callable[[bytes], object], feed: Callable[[bytes], list[Event]], chunk: bytes
) -> list[Event]:
    observe(chunk)
    return feed(chunk)


class Refusal(NamedTuple):
    """An unsuccessful response. A turn's last one is in its `state`, under this class."""

    error: ProviderError
    response: Response
    content: bytes


class Upstream:
    """Sends a turn's attempts. `address` writes `turn.request` and says where it goes."""

    def __init__(
        self, protocol: Protocol, sender: Sender, address: Callable[[Turn], Address]
    ) -> None:
        self._protocol = protocol
        self._sender = sender
        self._address = address

    async def send(self, turn: Turn, chain: Chain) -> HttpReply:
        if turn.headers:  # A stage may have added some.
            turn.headers = checked_headers(turn.headers)
        url, headers, body, secret, secrets, original = self._address(turn)
        content = body if isinstance(body, bytes) else serialize(body)
        if turn.headers:
            headers.update(turn.headers)
            secrets = (*secrets, *secrets_in(turn.headers))
        if added := self._sender.own_headers():
            secrets = (*secrets, *secrets_in(added))
        if secret is not None:
            for name, value in self._protocol.sign(url, content, secret).items():
                headers.setdefault(name, value)
        await turn.run_callbacks()
        watch = Watch(turn)
        outgoing = Outgoing(url, headers, content, turn.settings.timeouts.connect, original)
        effects = Effects(self._protocol.codec, content, turn)
        turn.may_have_acted = effects.are_possible
        watch.hurry()
        attempt = turn.attempt
        attempt.url, attempt.content, attempt.secrets = url, content, secrets
        try:
            with attempt.sending():
                response = await self._sender.send(outgoing, watch)
        except ConnectionFailed as failure:
            effects.note_failure(failure)
            raise
        note_response(attempt, response.status, response.headers)
        if 200 <= response.status < 300:
            reader = Reader(self._protocol, turn, chain, watch, attempt.secrets)
            effects.block_kinds = reader.decoder.blocks.opaque_kinds
            return HttpReply(response, reader)
        try:
            content = await response.read_error(turn.settings.limits.error_bytes)
        finally:
            await response.aclose()
        if attempt.on_bytes is not None:
            attempt.on_bytes(content)
        error = http_error(response.status, response.headers, content, attempt.secrets)
        effects.note_failure(error)
        turn.state[Refusal] = Refusal(error, response, content)
        raise error

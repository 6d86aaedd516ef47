"""Gets the answer to a client's request from the first of its route's models that gives one."""

import logging
from collections.abc import Callable

from tailrace.adapters.providers.errors import http_error
from tailrace.adapters.upstream import Refusal
from tailrace.failover import Failover
from tailrace.gateway.backend import Backend
from tailrace.gateway.direct import DirectExchange, ReframedExchange
from tailrace.gateway.errors import answer_for
from tailrace.gateway.exchange import GatewayExchange
from tailrace.gateway.incoming import Incoming
from tailrace.gateway.references import with_items
from tailrace.gateway.unread import send_unread
from tailrace.pipeline.attempt import masked_header
from tailrace.pipeline.errors import Error, InvalidRequest
from tailrace.pipeline.jsontext import dumps
from tailrace.pipeline.log import log
from tailrace.pipeline.request import Request
from tailrace.pipeline.turn import Turn
from tailrace.transport.answer import HttpAnswer
from tailrace.transport.responding import respond


async def answer_from(
    models: Failover[Backend], incoming: Incoming, on_turn: Callable[[Turn], object]
) -> HttpAnswer:
    """Try the models in order. `on_turn` is shown each one's turn before it starts."""
    tries, protocol = models.tries(), incoming.route.protocol
    answer: HttpAnswer | None = None
    for backend in tries:
        try:
            exchange = await _exchange(backend, incoming)
        except InvalidRequest as error:
            if backend.endpoint.protocol is not protocol:  # The next model may be able to take it.
                log(
                    logging.WARNING,
                    "request_refused",
                    model=backend.target.model,
                    detail=str(error),
                )
                answer = answer or answer_for(protocol, error)
                continue
            tries.begin(turn := backend.new_turn(Request()))
            answer = await send_unread(backend, incoming, turn, error)
        else:
            exchange.waits_for_content |= len(models.models) > 1
            tries.begin(turn := exchange.turn, incoming.streams)
            on_turn(turn)
            try:
                answer = await respond(exchange)
            except Error as error:
                answer = answer_for(protocol, error)
        answer = _without_keys(answer, turn)
        if answer.error is None:
            tries.answered()
        if not (isinstance(answer.error, Error) and await tries.moves_on(answer.error)):
            break
    assert answer is not None
    return answer


def _without_keys(answer: HttpAnswer, turn: Turn) -> HttpAnswer:
    """Mask the gateway's keys where the upstream quotes them, since they are not the client's."""
    secrets, body = turn.attempt.secrets, answer.body
    refusal: Refusal | None = turn.state.get(Refusal)
    if refusal is not None and body is refusal.content:
        if http_error(answer.status, {}, refusal.content).body != refusal.error.body:
            body = dumps(refusal.error.body)
    headers = [(name, masked_header(value, secrets)) for name, value in answer.headers]
    return answer._replace(headers=headers, body=body)


async def _exchange(backend: Backend, incoming: Incoming) -> GatewayExchange:
    spoken, asked = backend.endpoint.protocol, incoming.route.protocol
    if spoken.name == asked.name:
        exchange = (DirectExchange if spoken is asked else ReframedExchange)(backend, incoming)
        # It may refer to the items of a turn that another model answered.
        whole = await with_items(backend, incoming) if exchange.turn.source.continues else incoming
        return exchange if whole is incoming else DirectExchange(backend, whole)
    from tailrace.gateway.translated import TranslatedExchange  # Many gateways never need it.

    return TranslatedExchange(backend, await with_items(backend, incoming))

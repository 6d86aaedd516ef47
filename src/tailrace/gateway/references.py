"""Keeps the items of translated replies, for clients that send back only their ids."""

import logging
from collections.abc import Mapping
from hashlib import sha256

from tailrace.adapters.translation.clients import client_for
from tailrace.gateway.access import keys_in
from tailrace.gateway.backend import Backend
from tailrace.gateway.incoming import Incoming
from tailrace.pipeline.host import awaited
from tailrace.pipeline.jsontext import dumps, loads
from tailrace.pipeline.log import log
from tailrace.pipeline.messages import Json
from tailrace.pipeline.outcome import Outcome
from tailrace.pipeline.stage import Stage
from tailrace.pipeline.turn import Turn
from tailrace.stages.request.reasoning_store import ReasoningStore
from tailrace.transport.owners import SCOPE_HEADER, lasting_secrets


class KeepItems(Stage):
    """Stores `items`, which the reply's writer fills, before the client sees the reply's end."""

    def __init__(
        self, store: ReasoningStore, incoming: Incoming, items: Mapping[str, Json]
    ) -> None:
        self._store = store
        self._incoming = incoming
        self._items = items

    async def on_end(self, turn: Turn, outcome: Outcome) -> None:
        try:
            for name, item in self._items.items():
                await awaited(self._store.set(_key(self._incoming, name), dumps(item)))
        except Exception as error:  # A store that is down must not cost this turn.
            log(logging.WARNING, "reasoning_not_stored", error=type(error).__name__)


async def with_items(backend: Backend, incoming: Incoming) -> Incoming:
    """Put stored items in place of the references to them. With none, return the same object."""
    client = client_for(incoming.route.protocol.name)(incoming.body, "")
    if backend.settings.store is None or not (names := client.references()):
        return incoming
    try:
        values = await awaited(backend.settings.store.store.get([_key(incoming, n) for n in names]))
        items = {name: loads(value) for name, value in zip(names, values, strict=True) if value}
    except Exception as error:
        log(logging.WARNING, "reasoning_missing", error=type(error).__name__)
        return incoming
    if not items:
        return incoming
    body = client.resolved(items)
    return incoming._replace(body=body, content=dumps(body))


def _key(incoming: Incoming, name: str) -> str:
    """Name an item in the store, so that only a caller with the same key and scope finds it."""
    headers, keys = incoming.headers, keys_in(incoming.headers, incoming.query)
    owner = sorted(lasting_secrets(headers)), keys, headers.get(SCOPE_HEADER)
    return sha256(dumps([owner, name])).hexdigest()

"""Works out whose request this is, so that stored reasoning goes back only to its owner."""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

from tailrace.adapters.protocols.registry import Route
from tailrace.adapters.providers.endpoints import secrets_in
from tailrace.pipeline.messages import Json
from tailrace.pipeline.turn import Turn

SCOPE_HEADER = "x-tailrace-scope"
_SIGNING_KEY = re.compile(r"AWS4-\S+ Credential=([^/]+)/")
_WHO = re.compile(
    r"user(?!.?agent)|jwt|assertion|oidc|identi|principal|email|customer"
    r"|account|tenant|organi[sz]ation|project|workspace",
    re.IGNORECASE,
)
# The model reads these, though they are not among the messages.
_PROMPT_FIELDS = ("prompt", "documents", "agent", "agent_reference")


def owner_of(
    headers: dict[str, str],
    pairs: Iterable[tuple[str, str]],
    route: Route,
    body: Json,
    turn: Turn,
    scope: str,
    header_scope: str | None,
) -> object:
    """Say who is asking, and whom. `headers` are about to be signed, and `pairs` are the query."""
    secrets = lasting_secrets(headers)
    if turn.token is not None:
        secrets.append(turn.token.identity or turn.token.value)
    query = sorted(pair for pair in pairs if pair[0] != "alt")
    return [
        sorted(secrets) or headers.get("cookie"),
        [_identities(fields) for fields in (headers, body, body.get("metadata"))],
        [str(scope), header_scope, turn.source.user],
        [turn.target.endpoint, route.resource, query, turn.target.model],
        [body.get(key) for key in (*route.protocol.codec.context_keys, *_PROMPT_FIELDS)],
    ]


def account_of(request: Any, route: Route) -> object:
    """Return the path and the keys, which decide what a host's model accepts."""
    keys = request.url.params.get_list("key") if request.url.query else ()
    return route.resource, sorted([*lasting_secrets(request.headers), *keys])


def lasting_secrets(given: Mapping[str, str]) -> list[str]:
    """Return the proofs of who is asking that stay the same from turn to turn."""
    # Load balancers set cookies between turns, so one counts only when it is the sole credential.
    headers = {name: value for name, value in given.items() if name != "cookie"}
    if signed := _SIGNING_KEY.match(headers.get("authorization", "")):
        headers["authorization"] = signed[1]
    return secrets_in(headers)


def _identities(fields: object) -> list[tuple[str, object]]:
    """Return the headers or fields that say, by their names, whom a request is for."""
    if not isinstance(fields, dict):
        return []
    return [(name, fields[name]) for name in sorted(filter(_says_who, fields))]


@lru_cache(maxsize=256)
def _says_who(name: str) -> bool:
    return bool(_WHO.search(name))

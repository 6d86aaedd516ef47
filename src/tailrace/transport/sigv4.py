"""The exchange of a transport for AWS, which signs a request again when it has to.

The keys are looked for only then: the search can run a program, or wait for a metadata service.
"""

import logging
from time import monotonic
from typing import Any

from tailrace.adapters.protocols.body import ParsedBody, serialize
from tailrace.adapters.protocols.registry import Route
from tailrace.adapters.providers.aws.config import Config
from tailrace.adapters.providers.aws.same_keys import SameKeys
from tailrace.adapters.providers.aws.signing import AwsKeys, Scope, Signature, sign, was_signed_with
from tailrace.adapters.providers.endpoints import Address
from tailrace.adapters.upstream import HttpReply, Refusal
from tailrace.pipeline.errors import ConnectionFailed, Error, InvalidRequest, ProviderError
from tailrace.pipeline.notices import RepairKind
from tailrace.pipeline.run.chain import Chain
from tailrace.pipeline.run.engine import Engine, Send
from tailrace.pipeline.stage import AnyStage, Policy, Stage
from tailrace.pipeline.turn import Turn
from tailrace.stages.request.recall import Recall
from tailrace.stages.resend.auth.tokens import cache_for
from tailrace.transport.over_httpx import HttpxExchange
from tailrace.transport.owners import SCOPE_HEADER
from tailrace.transport.settings import TransportSettings
from tailrace.transport.signed import SignedTurn

# AWS takes a signature for about five minutes.
_STALE_AFTER = 270
_ADVICE = "its keys were not found; give the transport credentials=AwsCredentials(...)"


class _KeysNeeded(Exception):
    """An attempt cannot be written until the keys have been looked for."""


class _SignableTurn(SignedTurn):
    """Withholds repairs until there are keys, and says so only once it is known there are none."""

    def __init__(self, turn: Turn, guarded: bool, source: SameKeys | None, request: Any) -> None:
        self._given = request
        self._source = source
        self._found: object = None
        #: Whether something was withheld unannounced, so the request must be prepared again.
        self.has_deferred = self._wants_markers = False
        super().__init__(turn, guarded)

    @property
    def keys(self) -> AwsKeys | None:
        keys = self.token or self._found
        return keys if isinstance(keys, AwsKeys) else None

    @property
    def may_find_keys(self) -> bool:
        return self._source is not None and self.keys is None

    async def find_keys(self) -> None:
        if not self.may_find_keys:
            return
        source, self._source = self._source, None
        assert source is not None
        cache, fingerprint = cache_for(source.key()), source.fingerprint()
        try:
            found = cache.valid_token(fingerprint)
            found = found or await cache.mint(source, fingerprint, self.host)
        except Error:
            found = None
        url, headers, content = str(self._given.url), self._given.headers, self._given.content
        if isinstance(found, AwsKeys) and was_signed_with(url, headers, content, found):
            self._found = found
        if self._wants_markers and self.keys is None:
            super().withhold_markers()

    def repair(self, kind: RepairKind, text: str, level: int | None = logging.INFO) -> bool:
        return (Turn if self.keys else SignedTurn).repair(self, kind, text, level)

    def withhold_markers(self) -> None:
        self.has_deferred = self._wants_markers = True

    def withhold(self, kind: RepairKind) -> None:
        if self.may_find_keys:
            self.has_deferred = True
        else:
            said = f"the body is signed, so {kind} was not applied: {_ADVICE}"
            self.notify_once("request_signed", said)


class _FindKeys(Stage):
    """Looks for the keys after a refusal, before the policies that could mend it are asked."""

    def policy(self, turn: Turn) -> Policy:
        return _FindKeysPolicy(turn)


class _FindKeysPolicy(Policy):
    async def retry(self, error: Error) -> bool:
        assert isinstance(self.turn, _SignableTurn)
        if isinstance(error, ProviderError) and error.status not in (401, 403):
            await self.turn.find_keys()
        return False


class SigV4Exchange(HttpxExchange):
    turn: _SignableTurn

    def __init__(
        self, settings: TransportSettings, request: Any, route: Route, body: ParsedBody, turn: Turn
    ) -> None:
        self._signature = signature = Signature.of(request.headers)
        session_token = request.headers.get("x-amz-security-token", "")
        source = SameKeys(signature.key_id, session_token) if signature else None
        turn = _SignableTurn(turn, settings.assembly.guards_requests, source, request)
        super().__init__(settings, request, route, body, turn)

    def engine(self, send: Send, *first: AnyStage) -> Engine:
        self._engine = super().engine(send, _FindKeys(), *first)
        return self._engine

    async def send(self, turn: Turn, chain: Chain) -> HttpReply:
        try:
            return await super().send(turn, chain)
        except _KeysNeeded:
            await self.turn.find_keys()
        if self.turn.has_deferred:
            for recall in [key for key in turn.state if isinstance(key, Recall)]:
                del turn.state[recall]  # Or it would not restore a second time.
            chain = await self._engine.prepare_again()
        return await super().send(turn, chain)

    def address(self, turn: Turn) -> Address:
        body, keys = self._body.write(turn), self.turn.keys
        is_as_given = body is self._body.body or body == self._body.body
        is_due = turn.token or turn.attempts > 1 or not is_as_given
        is_due = is_due or any(name in self._covered() for name in turn.headers)
        if self.turn.may_find_keys and (is_due or self.turn.has_deferred):
            raise _KeysNeeded
        if keys is None or not is_due:
            if self._signature and monotonic() - turn.started > _STALE_AFTER and turn.attempts > 1:
                raise self._too_old()
            return self._address_of(body)
        headers, url = self._headers(), str(self._request.url)
        headers.pop(SCOPE_HEADER, None)
        headers.update(turn.headers)
        content = self._request.content if is_as_given else serialize(body)
        sign(url, headers, content, keys, self._scope(), self._covered())
        return Address(url, headers, content, None, [keys.session_token], self._request)

    def _covered(self) -> list[str]:
        """Name the headers to sign: those that were, or else those that AWS insists on."""
        if self._signature:
            return self._signature.headers
        return ["content-type", *(n for n in self._request.headers if n.startswith("x-amz"))]

    def _scope(self) -> Scope:
        if self._signature:
            return self._signature.scope
        scope = Scope.of_host(self._request.url.host) or Scope(Config().region())
        if not scope.region:
            raise InvalidRequest("the request cannot be signed with no region; set AWS_REGION")
        return scope

    def _too_old(self) -> Error:
        """Give the last failure back, so that the SDK's own retry brings a new signature."""
        self.turn.notify_once("request_signed", f"the signature is too old to resend: {_ADVICE}")
        last: Refusal | None = self.turn.state.get(Refusal)
        error = last.error if last else ConnectionFailed("the signature is too old to send again")
        error.transient = False
        return error

"""The exchange of a boto3 client, whose attempts botocore signs and sends."""

from typing import Any

from botocore import UNSIGNED
from botocore import exceptions as boto
from botocore.credentials import Credentials
from urllib3.exceptions import HTTPError

from tailrace.adapters.protocols.body import ParsedBody
from tailrace.adapters.protocols.registry import Route
from tailrace.adapters.providers.aws.client_credentials import ClientCredentials
from tailrace.adapters.providers.aws.sender import Call
from tailrace.adapters.providers.aws.signing import AwsKeys
from tailrace.adapters.providers.endpoints import Address, secret_of
from tailrace.adapters.upstream import HttpReply
from tailrace.pipeline.errors import (
    AuthError,
    Error,
    MalformedStream,
    StreamTimeout,
    TruncatedStream,
)
from tailrace.pipeline.run.chain import Chain
from tailrace.pipeline.turn import Turn
from tailrace.stages.resend.retry import Retry
from tailrace.transport import failures
from tailrace.transport.exchange import Exchange
from tailrace.transport.owners import SCOPE_HEADER, owner_of
from tailrace.transport.settings import TransportSettings

#: Keys in an attempt's context, which the hooks read.
RETRIES_OFF, SIGNER = "tailrace_retries", "tailrace_signer"
ATTEMPT = "tailrace_attempt"


class BotoExchange(Exchange):
    def __init__(
        self,
        settings: TransportSettings,
        call: Call,
        route: Route,
        body: ParsedBody,
        turn: Turn,
        client_name: str,
    ) -> None:
        self._headers = {name.lower(): value for name, value in call.request["headers"].items()}
        user_agent = self._headers.get("user-agent", "")
        super().__init__(settings, route.protocol, turn, route.streams(body.body), user_agent)
        self._call = call
        self._route = route
        self._body = body
        self._client_name = client_name
        # One side retries: botocore if the stage is off, or has just given up on this request.
        self._retries = any(isinstance(s, Retry) for s in self.stages()) and not self.is_retry()
        turn.account = lambda: (route.resource, client_name or (turn.token and turn.token.identity))

    async def send(self, turn: Turn, chain: Chain) -> HttpReply:
        try:
            return await super().send(turn, chain)
        except AuthError as error:
            if error.fault == "credential_expired":
                if isinstance(turn.credentials, ClientCredentials):
                    turn.credentials.expired = True
            raise

    def address(self, turn: Turn) -> Address:
        request, token, body = self._call.request, turn.token, self._body.write(turn)
        left_out = (SCOPE_HEADER, *turn.headers)
        headers = {n: v for n, v in request["headers"].items() if n.lower() not in left_out}
        headers |= turn.headers
        context: dict[str, Any] = request["context"] | {RETRIES_OFF: self._retries}
        context[ATTEMPT] = turn.attempt
        if isinstance(token, AwsKeys):
            keys = Credentials(token.value, token.secret_key, token.session_token or None)
            context["signing"] = context.get("signing", {}) | {"request_credentials": keys}
            context[SIGNER] = "v4"
        elif token is not None and not isinstance(turn.credentials, ClientCredentials):
            context[SIGNER] = UNSIGNED
            headers["Authorization"] = f"Bearer {secret_of(token).value}"
        call = self._call._replace(request=request | {"headers": headers, "context": context})
        content = request["body"] if body is self._body.body else body
        return Address(request["url"], {}, content, None, (), call)

    def owner(self, turn: Turn) -> object:
        scopes = self.settings.scope(), self._headers.get(SCOPE_HEADER)
        owner = owner_of(self._headers, (), self._route, self._body.body, turn, *scopes)
        return self._client_name, owner

    def identity(self) -> int:
        return hash((self._call.request["url"], self._call.request["body"]))

    def retries_any_exception(self) -> bool:
        return False

    def for_caller(self, error: Error) -> Exception:
        """Return botocore's own error if it had one, or else ours as one of its kinds."""
        if error.from_stage:
            return error
        cause = error.__cause__
        while isinstance(cause, Error):
            cause = cause.__cause__
        if isinstance(error, StreamTimeout):
            return failures.as_also(error, type(cause) if cause else boto.ReadTimeoutError)
        if isinstance(cause, boto.BotoCoreError | boto.ClientError | HTTPError):
            cause.add_note(f"tailrace: {error}")
            error.__cause__ = cause.__cause__  # The callers chain it, and it must not be its own.
            return cause
        if isinstance(error, TruncatedStream | MalformedStream):
            return failures.as_also(error, boto.ResponseStreamingError)
        return error

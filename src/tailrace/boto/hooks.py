"""Answers a boto3 client's model calls, in botocore's own terms."""

from secrets import token_hex
from typing import Any
from urllib.parse import urlsplit

from botocore.awsrequest import AWSResponse
from botocore.endpoint import convert_to_response_dict
from botocore.parsers import create_parser

from tailrace.adapters.protocols.registry import find_route
from tailrace.adapters.providers.aws.client_credentials import ClientCredentials
from tailrace.adapters.providers.aws.sender import Call, Parsed
from tailrace.adapters.providers.endpoints import host_of, secrets_in
from tailrace.boto.events import QuickEventStream, Whole
from tailrace.boto.exchange import ATTEMPT, RETRIES_OFF, SIGNER, BotoExchange
from tailrace.pipeline.credentials import CredentialSource
from tailrace.pipeline.errors import Error, InvalidRequest
from tailrace.pipeline.run.waiting import BlockingHost
from tailrace.transport.answer import Body, HttpAnswer
from tailrace.transport.responding import admit_unread, parse, read_json, respond
from tailrace.transport.settings import TransportSettings

_OPERATIONS = ("Converse", "ConverseStream", "InvokeModel", "InvokeModelWithResponseStream")


class Hooks:
    """Takes over a call before it is signed. Each attempt is then a whole request of botocore's."""

    def __init__(
        self, client: Any, settings: TransportSettings, credentials: CredentialSource | None
    ) -> None:
        self._events = client.meta.events
        self._settings = settings
        self._credentials = credentials or ClientCredentials.of(client)
        # An API key is not to be seen from here, so such a client shares reasoning with no other.
        self._client_name = "" if self._credentials else token_hex()

    def register(self) -> None:
        events = self._events
        # The most general name runs last, so other hooks have had their say about the request.
        events.unregister("before-call", unique_id="tailrace")
        events.register_last("before-call", self._before_call, "tailrace")
        events.register_first("needs-retry.bedrock-runtime", _needs_retry, "tailrace-retry")
        events.register_first("choose-signer.bedrock-runtime", _choose_signer, "tailrace-signer")
        events.register_last("request-created", _note_secrets, "tailrace-secrets")

    def _before_call(self, model: Any, params: dict[str, Any], **_: Any) -> Parsed | None:
        if model.name not in _OPERATIONS:
            return None
        try:
            return self._settings.assembly.runner(BlockingHost())(self._answer(Call(model, params)))
        except Exception as error:
            name = f"after-call-error.bedrock-runtime.{model.name}"
            self._events.emit(name, exception=error, context=params["context"])
            raise

    async def _answer(self, call: Call) -> Parsed | None:
        """Return None for a request that botocore is to send as it is."""
        assembly, request, host = self._settings.assembly, call.request, BlockingHost()
        url = urlsplit(request["url"])
        if (route := find_route(url.path)) is None:
            return None
        given = request["body"].read() if hasattr(request["body"], "read") else request["body"]
        request["body"] = given.encode() if isinstance(given, str) else bytes(given)
        target = assembly.target(route.protocol.name, host_of(url), route.path_model)
        try:
            body = parse(route, {}, read_json(request["body"]))
        except InvalidRequest as error:
            await admit_unread(assembly, target, host, error)
            return None
        turn = assembly.turn(body.request, target, host)
        turn.credentials = self._credentials
        exchange = BotoExchange(self._settings, call, route, body, turn, self._client_name)
        answer = await respond(exchange)
        if answer.error is None:
            parsed = _parsed(answer, call)
        elif isinstance(answer.extensions, Parsed):  # Bedrock's refusal, which botocore raises.
            parsed = answer.extensions
        elif isinstance(answer.error, Error):
            raise exchange.for_caller(answer.error)
        else:
            raise answer.error
        parsed.fields.get("ResponseMetadata", {})["RetryAttempts"] = max(turn.attempts - 1, 0)
        return parsed


def _needs_retry(request_dict: dict[str, Any], **_: Any) -> bool | None:
    return False if request_dict["context"].get(RETRIES_OFF) else None


def _choose_signer(context: dict[str, Any], **_: Any) -> object:
    return context.get(SIGNER)


def _note_secrets(request: Any, **_: Any) -> None:
    """Learn the credentials that botocore has signed with, since a refusal can quote them."""
    if attempt := request.context.get(ATTEMPT):
        sent = {name: value for name, value in request.headers.items() if isinstance(value, str)}
        attempt.secrets = (*attempt.secrets, *secrets_in(sent))


def _parsed(answer: HttpAnswer, call: Call) -> Parsed:
    headers, body, operation = dict(answer.headers), answer.body, call.operation
    if isinstance(body, bytes):
        headers["content-length"] = str(len(body))
    raw = Whole(body) if isinstance(body, bytes) else _Streamed(body)
    http = AWSResponse(call.request["url"], answer.status, headers, raw)
    parser = create_parser(operation.service_model.resolved_protocol)
    fields = parser.parse(convert_to_response_dict(http, operation), operation.output_shape)
    if operation.has_event_stream_output:
        fields[operation.output_shape.event_stream_name] = QuickEventStream(raw, operation)
    return Parsed(http, fields)


class _Streamed:
    def __init__(self, body: Body) -> None:
        self.stream = body.__iter__
        self.close = body.close

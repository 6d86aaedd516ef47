"""What `Model` and `SyncModel` share, which is everything but how they wait."""

from collections.abc import Callable, Iterable, Mapping
from importlib import import_module
from typing import TYPE_CHECKING, Any, ClassVar, Unpack, get_args

from tailrace.adapters.http.base import Sender
from tailrace.adapters.http.default import DefaultSender
from tailrace.adapters.http.over_httpx import HttpxSender
from tailrace.adapters.http.preloading import preload
from tailrace.adapters.providers.endpoints import (
    BEDROCK,
    Endpoint,
    checked_headers,
    secrets_in,
    split_name,
)
from tailrace.adapters.upstream import Upstream
from tailrace.assembly import Assembly, Options
from tailrace.credentials import Credentials, source_of
from tailrace.inputs import Messages, Parameters, build_request
from tailrace.pipeline.errors import InvalidRequest
from tailrace.pipeline.host import Host
from tailrace.pipeline.run.driver import Driver
from tailrace.pipeline.run.engine import Engine
from tailrace.pipeline.run.waiting import BlockingHost
from tailrace.pipeline.turn import Turn
from tailrace.stages.request.caching import read_cache_mode
from tailrace.stages.rewriting import with_instruction

if TYPE_CHECKING:
    from tailrace.stages.answers.structured import Mode
    from tailrace.stages.answers.verdicts import Verdict


def _ignore(turn: Turn) -> None:
    pass


class BaseModel:
    _host: ClassVar[Host]

    def __init__(
        self,
        name: str,
        *,
        base_url: str | None = None,
        protocol: str | None = None,
        api_key: str | None = None,
        credentials: Credentials | None = None,
        http_client: Any = None,
        headers: Mapping[str, str] | None = None,
        project: str | None = None,
        location: str | None = None,
        quota_project: str | None = None,
        **options: Unpack[Options],
    ) -> None:
        if api_key is not None and not isinstance(api_key, str):
            raise InvalidRequest("api_key must be a string; a token callback goes in credentials=")
        self.name = name
        base_url = None if base_url is None else str(base_url)
        provider, model = split_name(name, base_url is not None)
        if provider == "vertex":
            from tailrace.adapters.providers.google.vertex import VertexEndpoint

            place = (project, location, quota_project)
            endpoint: Endpoint = VertexEndpoint(model, base_url, protocol, api_key, *place)
        elif provider == BEDROCK:
            from tailrace.adapters.providers.aws.bedrock import BedrockEndpoint

            endpoint = BedrockEndpoint(model, base_url, protocol, api_key, location, credentials)
        elif provider == "azure":
            from tailrace.adapters.providers.azure.endpoint import AzureEndpoint

            endpoint = AzureEndpoint(model, base_url, protocol, api_key)
        else:
            endpoint = Endpoint(provider, model, base_url, protocol, api_key)
        endpoint.set_headers(headers or {})
        self._protocol = endpoint.protocol
        self._assembly = Assembly(**options)
        #: The protocol, host and model that requests go to, and their `profile`.
        self.target = self._assembly.target(
            self._protocol.name, endpoint.host, model, endpoint.profile_host
        )
        self._credentials = endpoint.credentials if credentials is None else source_of(credentials)
        blocking = isinstance(self._host, BlockingHost)
        self._sender = _sender_for(http_client, blocking, endpoint.ca_bundle)
        self._endpoint = endpoint
        self._upstream = Upstream(self._protocol, self._sender, endpoint.address)

    def __repr__(self) -> str:
        target = self.target
        return f"{type(self).__name__}({self.name!r} at {target.endpoint}, {target.protocol})"

    def learned_profile(self) -> str:
        """Return what refusals have taught so far, as the text of a profile file."""
        return self._assembly.learned_profile()

    def _turn(self, messages: Messages, parameters: Parameters) -> Turn:
        request = build_request(messages, parameters, self._protocol.codec)
        turn = self._assembly.turn(request, self.target, self._host)
        turn.credentials, turn.account = self._credentials, self._endpoint.account
        turn.cache = read_cache_mode(parameters.get("cache")) or turn.cache
        if headers := parameters.get("headers"):
            turn.headers = checked_headers(headers)
            if keys := sorted(secrets_in(turn.headers)):
                turn.account = lambda: (self._endpoint.account(), keys)
        return turn

    def _engine(self, turn: Turn, driver: Driver | None = None) -> Engine:
        return Engine(turn, driver or self._assembly.driver, self._upstream.send)

    # The answer stages are imported when they are first used, to keep start-up short.
    # `begin` lets a fallback see the turn before it starts.

    async def _structured(
        self,
        messages: Messages,
        schema: Any,
        mode: "Mode | None",
        attempts: int,
        given: Parameters,
        begin: Callable[[Turn], object] = _ignore,
    ) -> Any:
        from tailrace.stages.answers.again import AskAgain
        from tailrace.stages.answers.structured import AskForValue, Mode, Question
        from tailrace.stages.answers.validation import read_schema

        if isinstance(schema, dict) and not isinstance(self._host, BlockingHost):
            await preload(import_module, "jsonschema")
        begin(turn := self._turn(messages, {"thinking": "off", **given}))
        if attempts < 1 or mode not in (None, *get_args(Mode)):
            modes = ", ".join(get_args(Mode))
            raise InvalidRequest(f"attempts must be 1 or more, and mode one of {modes}")
        question = Question(read_schema(schema))
        turn.validates = True
        driver = Driver([AskForValue(question, mode), *self._assembly.stages])
        async with self._engine(turn, driver) as engine:
            again = AskAgain(turn, question, attempts)
            return await engine.answer(lambda reply, _: question.read(reply, turn)[1], again)

    async def _verdict(
        self,
        messages: Messages,
        labels: Iterable[str],
        default: str | None,
        attempts: int,
        given: Parameters,
        begin: Callable[[Turn], object] = _ignore,
    ) -> "Verdict":
        from tailrace.stages.answers.again import AskAgain
        from tailrace.stages.answers.verdicts import ClosedQuestion

        begin(turn := self._turn(messages, {"thinking": "off", **given}))
        question = ClosedQuestion(labels, default, attempts)
        turn.source = with_instruction(turn.source, question.instruction())
        async with self._engine(turn) as engine:
            again = AskAgain(turn, question, attempts)
            return await engine.answer(lambda reply, _: question.read(reply, turn), again)


def _sender_for(client: Any, blocking: bool, ca_bundle: str) -> Sender:
    if client is None:
        return DefaultSender(blocking, ca_bundle)
    if not hasattr(client, "build_request") or hasattr(client, "aclose") == blocking:
        kind = "Client" if blocking else "AsyncClient"
        raise InvalidRequest(f"http_client must be an httpx or httpx2 {kind}")
    return HttpxSender(client, owned=False, blocking=blocking)

"""One request that someone else built: its engine, and what a failure of it becomes.

Each door that takes such requests has a subclass, which knows the door's HTTP library.
"""

from abc import ABC, abstractmethod

from tailrace.adapters.protocols.encoder import Encoder
from tailrace.adapters.protocols.parts import count_unreadable
from tailrace.adapters.protocols.record import Protocol
from tailrace.adapters.protocols.vetting import clearance
from tailrace.adapters.providers.endpoints import Address
from tailrace.adapters.relay.relay import Relay
from tailrace.adapters.relay.writer import Writer
from tailrace.adapters.upstream import HttpReply, Refusal, Upstream
from tailrace.pipeline.errors import AuthError, Error, InvalidRequest, ProviderError
from tailrace.pipeline.jsontext import dumps
from tailrace.pipeline.messages import Json, Message
from tailrace.pipeline.run.chain import Chain
from tailrace.pipeline.run.driver import Driver
from tailrace.pipeline.run.engine import Engine, Send
from tailrace.pipeline.stage import AnyStage
from tailrace.pipeline.turn import Turn
from tailrace.stages.reply.call_guard import CallGuard, Handling
from tailrace.stages.request.recall import Recall
from tailrace.stages.resend.retry import Retry
from tailrace.transport import failures
from tailrace.transport.answer import HttpAnswer, passed_on
from tailrace.transport.runtimes import habits_of
from tailrace.transport.settings import TransportSettings


class Exchange(ABC):
    """Holds a caller's request, and builds the engine that will answer it.

    `protocol` is the upstream's. `respond` in `responding` runs it, and gives an `HttpAnswer`.
    """

    #: Whether the reply's own frames can go to the caller. If not, `new_encoder` writes them all.
    relays = True
    #: Whether a stream's response waits for its first content, so any failure before has a status.
    waits_for_content = False
    #: Whether the store puts back the reasoning that the caller drops.
    recalls = True

    def __init__(
        self,
        settings: TransportSettings,
        protocol: Protocol,
        turn: Turn,
        streams: bool,
        user_agent: str = "",
    ) -> None:
        self.settings = settings
        self.protocol = protocol
        self.turn = turn
        self.streams = streams
        self.habits = habits_of(user_agent)
        self._send_failure: Exception | None = None
        turn.streams_arguments = streams and settings.stream_calls
        turn.takes_invalid_calls, turn.keeps_order = True, streams

    @abstractmethod
    def address(self, turn: Turn) -> Address:
        """Write an attempt, and say where it goes."""

    @abstractmethod
    def owner(self, turn: Turn) -> object:
        """Say who is asking, and whom. Stored reasoning goes back only to the same owner."""

    @abstractmethod
    def identity(self) -> int:
        """Return a hash that is the same when the caller sends this request again."""

    def is_retry(self) -> bool:
        """Say whether the caller is itself retrying, so that our retries would multiply its own."""
        return self.settings.recent_failures.has(self.identity)

    def for_caller(self, error: Error) -> Exception:
        """Return what to raise for a failure that has no response."""
        return error

    def retries_any_exception(self) -> bool:
        """Say whether the caller would send the request again if a stage's exception reached it."""
        return True

    def refuse(self, error: Exception) -> HttpAnswer:
        """Answer for a user's stage, in a way that nobody retries or falls back from."""
        return failures.error_answer(error, 400)

    def new_encoder(self) -> Encoder:
        """Make the encoder for a reply that is not passed on."""
        return self.protocol.new_encoder(self.turn, self.settings.reasoning_field)

    def content_type(self) -> str:
        """Return the type of a stream that is not passed on."""
        return self.protocol.framer.content_type

    def new_writer(self) -> Writer:
        """Make what writes a stream that is not passed on."""
        return Relay([], self.new_encoder(), {}, True)

    def whole_body(self, message: Message) -> Json:
        """Write a whole reply that is not passed on."""
        return self.new_encoder().encode_whole(message, None)

    def stages(self) -> list[AnyStage]:
        """Return the stages that come before the store and the call guard."""
        return self.settings.assembly.wire_stages

    def check(self) -> None:
        """Report what the user's stages will not see. Raises if a reply would get past them."""
        request = self.turn.source
        if self.settings.vets_replies and (request.choices or 1) > 1:
            said = "several choices were asked for, but your reply stages would read only the first"
            raise InvalidRequest(f"{said}. Send a request for each")
        if self.settings.assembly.guards_requests and (count := count_unreadable(request.messages)):
            said = f"{count} parts could not be read, and go as they came"
            self.turn.notify("request_unread", said)

    async def send(self, turn: Turn, chain: Chain) -> HttpReply:
        try:
            upstream = Upstream(self.protocol, self.settings.sender, self.address)
            return await upstream.send(turn, chain)
        except Exception as error:
            self._send_failure = error
            raise

    def engine(self, send: Send, *first: AnyStage) -> Engine:
        """Build the engine. The door's stages come after `first`, and the call guard last."""
        settings, stages = self.settings, self.stages()
        if self.is_retry():
            stages = [stage for stage in stages if not isinstance(stage, Retry)]
        last: list[AnyStage] = [failures.TrackFailure(settings.recent_failures, self.identity)]
        if self.recalls and settings.store is not None and self.turn.allows("reasoning_restored"):
            last.append(Recall(settings.store, self.owner))
        last.append(CallGuard(self.call_handling()))
        return Engine(self.turn, Driver([*first, *stages, *last]), send)

    def relayed(self, engine: Engine) -> HttpReply | None:
        """Return the reply to pass on. There is none if a stage answered in its place."""
        return engine.reply if self.relays and isinstance(engine.reply, HttpReply) else None

    def is_from_stage(self, error: Exception) -> bool:
        """Say whether to answer an error as a stage's refusal.

        One that is not ours is raised as it is, unless the SDK would then send the request again.
        """
        if isinstance(error, Error):
            return error.from_stage
        is_users = self.settings.has_own_stages and error is not self._send_failure
        return is_users and self.retries_any_exception()

    def failure_answer(self, error: Exception) -> HttpAnswer:
        """Make a response of an error, since SDKs retry what is raised and blame the network."""
        if self.is_from_stage(error):
            return self.refuse(error)
        if not isinstance(error, Error):
            raise error
        has_acted = self.turn.may_have_acted()
        if failures.is_raised(error, has_acted):
            raise self.for_caller(error) from error.__cause__
        last: Refusal | None = self.turn.state.get(Refusal)
        # When the auth pump gives up, its error stands for the last refusal.
        if last is None or not (
            last.error is error or (isinstance(error, AuthError) and type(last.error) is AuthError)
        ):
            return failures.error_answer(error, failures.status_of(error, has_acted))
        content = last.content
        if clearance(self.turn, {"error": content.decode(errors="replace")}) is False:
            content = dumps(last.error.body or {})  # It quotes what a stage masks.
        answer = passed_on(last.response, content)
        if isinstance(error, ProviderError) and error.quota_exhausted:
            others = [pair for pair in answer.headers if pair[0].lower() != failures.NO_RETRY[0]]
            answer.headers[:] = [*others, failures.NO_RETRY]
        return answer._replace(error=error)

    def call_handling(self) -> Handling:
        settings, needs_text = self.settings, self.protocol.arguments_are_text
        if (raises := settings.raise_cut_calls) is None:
            # Where a whole reply's arguments are an object, no runtime takes a string for them.
            raises = self.habits.may_miss_invalid_calls and (needs_text or self.streams)
        streams = self.streams and settings.stream_calls
        return Handling(streams, needs_text, raises, settings.vets_replies)

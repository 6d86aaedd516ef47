"""A turn whose client and upstream speak different protocols."""

from tailrace.adapters.providers.endpoints import Address
from tailrace.adapters.translation.clients import client_for
from tailrace.adapters.translation.replies import ReplyWriter
from tailrace.adapters.translation.requests import translate
from tailrace.gateway.backend import Backend
from tailrace.gateway.errors import ReportedInStream, answer_for
from tailrace.gateway.exchange import GatewayExchange
from tailrace.gateway.incoming import Incoming
from tailrace.gateway.references import KeepItems
from tailrace.pipeline.errors import Error
from tailrace.pipeline.messages import Json, Message
from tailrace.pipeline.stage import AnyStage
from tailrace.pipeline.turn import Turn
from tailrace.stages.reply.call_guard import Handling
from tailrace.stages.reply.json_fence import JsonFence
from tailrace.stages.reply.stop_sequences import StopSequences
from tailrace.stages.request.fitting import Fitting
from tailrace.transport.answer import HttpAnswer
from tailrace.transport.responding import check_query

_FITTING = Fitting()


class TranslatedExchange(GatewayExchange):
    """Translates a request, and sends no header on. Raises `InvalidRequest` if it cannot."""

    relays = False
    waits_for_content = True  # Clients act on an overflow or a rate limit best by its status.

    def __init__(self, backend: Backend, incoming: Incoming) -> None:
        route, body = incoming.route, incoming.body
        check_query(route, incoming.query)
        self._client = client = client_for(route.protocol.name)(body, route.model(body))
        super().__init__(backend, incoming, translate(client, backend.target))
        self.recalls = client.needs_store(self.protocol)
        self.turn.cache = self.turn.cache or "auto"
        self.turn.streams_arguments = False
        self.turn.takes_invalid_calls = route.protocol.arguments_are_text
        for note in client.notes:
            self.turn.notify_once("not_translated", note)

    def address(self, turn: Turn) -> Address:
        return self.backend.endpoint.address(turn)

    def own_stages(self) -> list[AnyStage]:
        stages = [_FITTING, *self.settings.assembly.stages, *self._client.stages]
        if self.turn.source.stop:
            stages.append(StopSequences(sends="stop" in self.protocol.codec.paths))
        if self.turn.source.output:
            stages.append(JsonFence)
        if self.settings.store is not None and self._client.may_refer():
            stages.append(KeepItems(self.settings.store.store, self.incoming, self._client.stored))
        return stages

    def call_handling(self) -> Handling:
        needs_text, raises = self._client.protocol.arguments_are_text, self.settings.raise_cut_calls
        raises = self.habits.may_miss_invalid_calls and needs_text if raises is None else raises
        return Handling(False, needs_text, raises, self.settings.vets_replies)

    def content_type(self) -> str:
        return self._client.protocol.framer.content_type

    def new_writer(self) -> ReplyWriter:
        return ReplyWriter(self._client, self.turn, self.settings.reasoning_field)

    def whole_body(self, message: Message) -> Json:
        return self.new_writer().whole(message)

    def for_caller(self, error: Error) -> Exception:
        return ReportedInStream(str(error))

    def refuse(self, error: Exception) -> HttpAnswer:
        return answer_for(self._client.protocol, error, 400)

    def failure_answer(self, error: Exception) -> HttpAnswer:
        if self.is_from_stage(error):
            return self.refuse(error)
        if not isinstance(error, Error):
            raise error
        return answer_for(self._client.protocol, error)

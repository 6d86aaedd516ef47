"""Anthropic Messages as InvokeModel carries it: under other paths, and in other frames."""

from collections.abc import Iterator, Sequence

from tailrace.adapters.protocols.anthropic.decode import AnthropicDecoder
from tailrace.adapters.protocols.anthropic.encode import AnthropicEncoder
from tailrace.adapters.protocols.anthropic.record import ANTHROPIC
from tailrace.adapters.protocols.anthropic.request import AnthropicCodec
from tailrace.adapters.protocols.bedrock.framing import InvokeFramer, failure_frame
from tailrace.adapters.protocols.fields import ShapeError
from tailrace.pipeline.errors import ProviderError
from tailrace.pipeline.events import BlockDelta, Event
from tailrace.pipeline.messages import Finish, Json

_ACTION, _TRACE = "amazon-bedrock-guardrailAction", "amazon-bedrock-trace"


class _Codec(AnthropicCodec):
    def items(self, body: Json) -> list[Json]:
        if body.get("messages") and "anthropic_version" not in body:
            raise ShapeError("it has no 'anthropic_version', so it is for another maker's model")
        return super().items(body)


class _Decoder(AnthropicDecoder):
    """A guardrail leaves Claude's stop reason as it is, and adds its action to any event."""

    _intervened = False

    def read_delta(self, data: bytes) -> BlockDelta | None:
        is_judged = b'"INTERVENED"' in data or b'"amazon-bedrock-trace"' in data
        return None if is_judged else super().read_delta(data)

    def read_event(self, event: Json, name: str) -> None:
        self._intervened |= event.get(_ACTION) == "INTERVENED"
        self.note_details({_TRACE: event.get(_TRACE)}, ())
        super().read_event(event, name)

    def finish_kind(self) -> Finish:
        finish, details = super().finish_kind(), self.info.details
        if self._intervened:
            details[_ACTION] = "INTERVENED"
        return "content_filter" if details.get(_ACTION) == "INTERVENED" else finish


class _Encoder(AnthropicEncoder):
    #: The provider's own last event, to which Bedrock adds its metrics and a guardrail's action.
    _stop: Json | None = None

    def payloads(self, events: list[Event], frames: Sequence[Json]) -> Iterator[Json]:
        self._stop = next((f for f in frames if f.get("type") == "message_stop"), self._stop)
        for payload in super().payloads(events, frames):
            is_last = payload.get("type") == "message_stop"
            yield self.vetted(self._stop) if is_last and self._stop else payload

    def finish_word(self, finish: Finish | None, raw: str | None) -> str:
        is_guardrails = finish == "content_filter" and _ACTION in (self.reply.message.details or ())
        return raw if raw and is_guardrails else super().finish_word(finish, raw)

    def encode_failure(self, error: ProviderError) -> list[bytes]:
        is_claudes = isinstance(error.body, dict) and "error" in error.body
        return super().encode_failure(error) if is_claudes else [failure_frame(error)]


INVOKE = ANTHROPIC._replace(
    # Embeddings, images and rankings share these paths, and are no turns.
    routes=(
        r"/model/(?!.*(?:embed|rerank|stability\.|image|canvas))(?P<model>.+)"
        r"/invoke(?P<stream>-with-response-stream)?$",
    ),
    codec=_Codec(),
    decoder=_Decoder,
    encoder=_Encoder,
    framer=InvokeFramer,
    reply_sign=rb":event-type\x07\x00\x05chunk",
)

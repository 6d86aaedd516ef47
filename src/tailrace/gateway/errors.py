"""A failure as a response, or as the last event of a stream that has begun."""

from tailrace.adapters.protocols.record import Protocol
from tailrace.pipeline.errors import Error, ProviderError, StreamTimeout
from tailrace.pipeline.profile import Target
from tailrace.pipeline.request import Request
from tailrace.pipeline.turn import Turn
from tailrace.transport.answer import HttpAnswer
from tailrace.transport.failures import error_answer, status_of


def answer_for(protocol: Protocol, error: Exception, status: int | None = None) -> HttpAnswer:
    """Make the response to a client of this protocol."""
    if status is None and isinstance(error, Error):
        status = 504 if isinstance(error, StreamTimeout) else status_of(error, has_acted=False)
    return error_answer(error, status or 500)


def event_for(protocol: Protocol, error: Exception) -> bytes:
    """Make the event by which a client of this protocol knows that its stream has failed."""
    said = error if isinstance(error, ProviderError) else ProviderError(f"tailrace: {error}")
    encoder = protocol.new_encoder(Turn(Request(), Target(protocol.name)))
    return encoder.framer.join(encoder.encode_failure(said))

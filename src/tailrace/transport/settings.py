"""What all the requests through one transport, or to one of a gateway's models, have in common."""

from collections.abc import Callable

from tailrace.adapters.http.base import Sender
from tailrace.adapters.protocols.chat.fields import REASONING_FIELDS
from tailrace.assembly import Assembly
from tailrace.pipeline.errors import InvalidRequest
from tailrace.pipeline.stage import is_built_in, reads_replies
from tailrace.stages.request.reasoning_store import MemoryStore, ReasoningStore
from tailrace.stages.request.recall import StoreWriter
from tailrace.transport.failures import RecentFailures
from tailrace.transport.questions import RecentQuestions


class TransportSettings:
    """The arguments after `sender` are a transport's options."""

    def __init__(
        self,
        assembly: Assembly,
        sender: Sender,
        store: ReasoningStore | bool | None = True,
        scope: str | Callable[[], str] = "",
        stream_calls: bool = False,
        raise_cut_calls: bool | None = None,
        reasoning_field: str = "reasoning_content",
    ) -> None:
        if reasoning_field not in REASONING_FIELDS:
            raise InvalidRequest(f"reasoning_field must be one of {', '.join(REASONING_FIELDS)}")
        self.assembly = assembly
        self.sender = sender
        store = MemoryStore() if store is True else store
        self.store = None if store is None or store is False else StoreWriter(store)
        self.scope = scope if callable(scope) else lambda: scope
        self.stream_calls = stream_calls
        self.raise_cut_calls = raise_cut_calls
        self.reasoning_field = reasoning_field
        self.recent_failures = RecentFailures()
        self.recent_questions = RecentQuestions()
        own_stages = [stage for stage in assembly.stages if not is_built_in(stage)]
        #: Whether the user gave any stage of their own, and whether one of those reads the reply.
        self.has_own_stages = bool(own_stages)
        self.vets_replies = any(map(reads_replies, own_stages))

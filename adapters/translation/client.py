"""What the clients of all protocols share."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from secrets import token_hex
from typing import ClassVar, Literal, NamedTuple

from tailrace.adapters.framing.sse import write_frame
from tailrace.adapters.protocols.record import Protocol
from tailrace.adapters.protocols.web_search import WebSearch
from tailrace.adapters.translation.failures import FailureReport, Kind
from tailrace.adapters.translation.sources import Citation, SearchMade
from tailrace.adapters.translation.toolbox import Form, Toolbox
from tailrace.pipeline.jsontext import dumps
from tailrace.pipeline.messages import Json, Message, Opaque, ToolCall, Wire
from tailrace.pipeline.request import Request
from tailrace.pipeline.stage import AnyStage

_OPENAI_ERRORS: dict[Kind, tuple[str, str | None]] = {
    "overflow": ("invalid_request_error", "context_length_exceeded"),
    "rate_limit": ("rate_limit_error", "rate_limit_exceeded"),
    "quota": ("insufficient_quota", "insufficient_quota"),
    "auth": ("authentication_error", "invalid_api_key"),
    "busy": ("server_error", "server_error"),
    "server": ("server_error", "server_error"),
}


class Conclusion(NamedTuple):
    """What is known of a reply only at its end, and is in no block."""

    text: str
    citations: list[Citation]
    searches: list[SearchMade]
    stop_sequence: str


class Client(ABC):
    """One request in a client's protocol, and the form in which that client needs its reply.

    `model` is the name that it asked for. Methods that read raise `ShapeError` or `InvalidRequest`.
    """

    protocol: ClassVar[Protocol]
    id_prefix: ClassVar[str] = ""
    #: Whether it may send one reply back as several messages.
    splits_replies: ClassVar[bool] = True
    #: The blocks whose signatures the client sends back. With none, reasoning needs the store.
    keeps: Literal["thinking", "calls", "nothing"] = "thinking"
    #: Whether the client still finds the answer if a block of reasoning precedes it, or follows it.
    takes_early_reasoning = True
    takes_late_reasoning: ClassVar[bool] = True
    #: Whether it is shown the text of the reasoning. Some protocols give that only on request.
    sees_thoughts = True
    #: Whether a reply can hold an image or a file.
    takes_media: ClassVar[bool] = False
    #: Whether citations go with their blocks, through `cited`. If not, `conclude` writes them.
    cites_in_blocks: ClassVar[bool] = True
    #: Body fields that are translated, or are of no concern to the model. Others get a notice.
    known_fields: ClassVar[frozenset[str]]
    #: Body fields without which the turn would be wrong, and what to do about each.
    essential_fields: ClassVar[Mapping[str, str]]

    def __init__(self, body: Json, model: str) -> None:
        self.body = body
        self.model = model
        self.reply_id = self.id_prefix + token_hex(12)
        self.tools = Toolbox()
        self.search: WebSearch | None = None
        self.takes_one_call = False
        #: Stages that its replies need, after all others.
        self.stages: list[AnyStage] = []
        #: What the translation has left out or changed, as the texts of notices.
        self.notes: list[str] = []
        #: The ids of the calls in its history.
        self.call_ids: set[str] = set()
        #: The items of the reply, by id, if a later request may refer to them.
        self.stored: dict[str, Json] = {}

    # The request

    @abstractmethod
    def simplify(self, request: Request) -> Request:
        """Put the tools in `tools`, and make plain blocks of the history's special ones."""

    def fields(self) -> Iterator[tuple[str, object]]:
        """Yield the body's fields, by the names in `known_fields` and `essential_fields`."""
        yield from self.body.items()

    def references(self) -> list[str]:
        """Return the ids of the items that the history only refers to."""
        return []

    def resolved(self, items: Mapping[str, Json]) -> Json:
        """Return the body, with these items in place of the references to them."""
        return self.body

    def may_refer(self) -> bool:
        """Say whether a later request may refer to the items of this one's reply."""
        return False

    def needs_store(self, upstream: Protocol) -> bool:
        """Say whether a reply may have reasoning that no capsule carries."""
        loses_late = upstream.signs_answers and not self.takes_late_reasoning
        return self.keeps == "nothing" or loses_late or not self.takes_early_reasoning

    def lacks_tool_search(self) -> None:
        """Note that the client asked its provider to search the deferred tools."""
        self.notes.append("offered every deferred tool, since the upstream cannot search them")

    def lacks(self, kind: object) -> None:
        """Note a kind of tool that only the client's own provider has."""
        self.tools.lacking.append(label(kind))

    # The reply

    def shell(self, reply: Message) -> Json | None:
        """Return the fields of a whole reply, where its encoder would leave some out."""
        return None

    def opening(self) -> list[Json]:
        """Return the frames that the encoder should be shown first."""
        return []

    def own_call(self, call: ToolCall, form: Form) -> ToolCall | Opaque:
        """Put a call in the form in which the client declared its tool."""
        return call

    def announcing(self, call: ToolCall | Opaque) -> list[Json]:
        """Return the frames that the encoder should be shown with a call."""
        return []

    def search_blocks(self, search: SearchMade) -> list[Opaque]:
        """Report a search that the upstream ran. Each block's id holds the capsules' `MARK`."""
        return []

    def cited(self, text: str, citations: list[Citation]) -> Wire | None:
        """Return the fields of a text that has citations."""
        return None

    def conclude(self, payload: Json, ending: Conclusion) -> None:  # noqa: B027 - not all need to
        """Add to a whole reply, or to one of a stream's last frames if it has the finish."""

    def note_reply(self, body: Callable[[], Json]) -> None:  # noqa: B027 - few need to
        """See the finished reply. `body` gives it whole, or else the stream's last frame."""

    # Failures

    @classmethod
    def error_body(cls, failure: FailureReport) -> Json:
        kind, code = _OPENAI_ERRORS.get(failure.kind, ("invalid_request_error", None))
        message = failure.message
        if failure.retry_after and failure.kind == "rate_limit":  # A stream has no header for it.
            message = f"Please try again in {failure.retry_after:g}s. {message}"
        return {"error": {"message": message, "type": kind, "param": None, "code": code}}

    @classmethod
    def error_frames(cls, failure: FailureReport, reply_id: str = "", sent: int = 0) -> bytes:
        """Return the end of a stream that has failed after `sent` frames."""
        return framed(cls.error_body(failure))


def framed(payload: Json) -> bytes:
    return write_frame(dumps(payload), payload.get("type", "")) + b"\n\n"


def url_citation(citation: Citation) -> Json:
    """Write a citation as OpenAI's two protocols do."""
    return {**citation.page._asdict(), "start_index": citation.start, "end_index": citation.end}


def label(name: object) -> str:
    """Make a client's name for a field or a tool fit for a notice."""
    return re.sub(r"[^\w.-]", "?", str(name)[:60], flags=re.ASCII)

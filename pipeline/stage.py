"""The stage contract.

A list of stages may hold, in any order:

- a `Stage`: settings, and hooks that edit the request, read the reply, ask for another attempt or
  follow the turn;
- a `Processor`, as a class or with its settings, when reading the reply is all there is to it;
- a function from an async iterator of events to another, such as an async generator.

Whatever a stage emits must obey the grammar in `events`, and it must not mutate what it is given.
A stage that emits `Done` ends the turn there, and the blocks that it has left open are closed.
"""

from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Iterable, Iterator
from typing import Any, Self, cast

from tailrace.pipeline.errors import Error, InvalidRequest
from tailrace.pipeline.events import BlockDelta, Event
from tailrace.pipeline.messages import Finish, Json
from tailrace.pipeline.outcome import Outcome
from tailrace.pipeline.request import Request
from tailrace.pipeline.turn import Turn


class Processor:
    """Reads one reply, synchronously. Each attempt gets a new one, so state lives on `self`.

    A class in a list of stages is called with the turn, if it takes one. An instance there stands
    for its arguments: it is made again from them, and given `turn` afterwards.
    """

    #: Set while every delta would pass untouched, and the driver may skip this processor for
    #: deltas. It must still handle them in `push`, since they can come mixed with other events.
    idle = False
    #: Set while nothing is held and only these kinds of event matter. The driver may then skip
    #: this processor, and its `finish`, for any others.
    waits_for: frozenset[type] | None = None
    #: How the stream is ending, "error" included. The driver sets it before calling `finish`.
    ending: Finish | None = None
    #: As for a `Stage`.
    only_watches = False
    turn: Turn
    _made_from: tuple[tuple[Any, ...], dict[str, Any]]

    def __new__(cls, *arguments: Any, **keywords: Any) -> Self:
        processor = super().__new__(cls)
        processor._made_from = arguments, keywords
        return processor

    def __init__(self, turn: Turn | None = None) -> None:
        self.turn = cast(Turn, turn)

    def for_attempt(self, turn: Turn) -> Self:
        """Make a processor with this one's settings and none of its state."""
        arguments, keywords = self._made_from
        given = (*arguments, *keywords.values())
        if any(isinstance(a, Iterator) and not hasattr(a, "write") for a in given):  # Not a file.
            said = "is made anew for each reply, so it needs a list and not an iterator"
            raise InvalidRequest(f"{type(self).__name__} {said}")
        processor = type(self)(*arguments, **keywords)
        processor.turn = turn
        return processor

    def push(self, event: Event) -> Event | Iterable[Event] | None:
        """Return or yield what should stand in this event's place: one event, several or None.

        To release held events unchanged, emit the same objects: a transport then forwards the
        provider's own frames. Raising a `tailrace.Error` ends the stream with it.
        """
        return event

    def finish(self) -> Event | Iterable[Event] | None:
        """Release what is held. Called once: before `Done` is pushed, or before an error."""
        return None

    def push_deltas(self, deltas: list[BlockDelta]) -> list[BlockDelta] | None:
        """Take a run of nothing but deltas at once, which is never empty. This is a shortcut.

        Return deltas only, and the same list if nothing changes. Return None, with no state
        changed, to have each of them pushed instead.
        """
        return None


class Policy:
    """One reason to send a request again. Each turn gets a new one.

    It is consulted only while the caller has seen no output. It waits through `turn.sleep` and
    `turn.host`, never through an event loop directly, so that it serves sync clients too.
    """

    def __init__(self, turn: Turn) -> None:
        self.turn = turn

    async def before(self) -> None:
        """Get ready for an attempt. An `Error` raised here counts as that attempt's failure."""

    def prepared(self) -> None:
        """See a resend as the request stages have left it. Raising an `Error` calls it off."""

    def objection(self, error: Error | None) -> Error | None:
        """Find fault with a reply that ended, with this error or none, before any of it was shown.

        `retry` is given what this returns. If it declines, the reply is shown as it is.
        """
        return None

    async def retry(self, error: Error) -> bool:
        """Return True, after any wait, to try again. False asks the next policy."""
        return False

    def opened(self) -> None:
        """Learn that an attempt got through, and that its output is about to be shown."""

    def ended(self, error: Error | None) -> None:
        """Learn that the turn completed or failed. `Stage.on_end` hears of every other end too."""


class Stage:
    """Holds settings for many turns. Override any hook; `name` is what `disable=` knows it by.

    `prepare` and the `on_` hooks may be async. What belongs to one turn goes in `turn.state`.
    """

    name = ""
    #: It reads a reply before any other stage does, wherever it is listed.
    reads_first = False
    #: Though it is Tailrace's own, it does a user's bidding, and nothing may get past it.
    acts_for_user = False
    #: It changes nothing in a reply, so no source waits for it and no copy of the text is dropped.
    only_watches = False

    def prepare(self, request: Request, turn: Turn) -> Request | Awaitable[Request]:
        """Edit the request for an attempt. Return the same object if there is nothing to do."""
        return request

    def processor(self, turn: Turn) -> Processor | None:
        """Make the processor that reads an attempt's reply."""
        return None

    def clears(self, fields: Json) -> bool | None:
        """Say whether a reply's sources hold nothing that this stage would change in its text.

        None means that it cannot tell, and then they wait to see what becomes of the text.
        """
        return None

    def policy(self, turn: Turn) -> Policy | None:
        """Make the policy that may send this turn's request again."""
        return None

    def on_start(self, turn: Turn) -> Awaitable[None] | None:
        """Learn that a turn starts. Raising ends it before anything is sent."""
        return None

    def on_attempt(self, turn: Turn) -> Awaitable[None] | None:
        """Learn that `turn.request` is about to be sent, as attempt number `turn.attempts`."""
        return None

    def on_end(self, turn: Turn, outcome: Outcome) -> Awaitable[None] | None:
        """Learn how a turn ended. Called exactly once for each turn that started."""
        return None


class RequestStage(Stage):
    """Makes a stage of a function, sync or async, from request to request. It can decorate."""

    acts_for_user = True

    def __init__(self, function: Callable[[Request], Request | Awaitable[Request]]) -> None:
        self._function = function

    def prepare(self, request: Request, turn: Turn) -> Request | Awaitable[Request]:
        return self._function(request)


AsyncStage = Callable[[AsyncIterator[Event]], AsyncIterable[Event]]
AnyStage = Stage | Processor | type[Processor] | AsyncStage


def is_built_in(stage: object) -> bool:
    """Tell Tailrace's own stages and processors from those that run a user's code."""
    kind = stage if isinstance(stage, type) else type(stage)
    return kind.__module__.startswith("tailrace.") and not getattr(kind, "acts_for_user", False)


def reads_replies(stage: AnyStage) -> bool:
    return not isinstance(stage, Stage) or type(stage).processor is not Stage.processor

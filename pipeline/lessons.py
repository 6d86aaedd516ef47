"""What a refusal teaches, and what the stage that learns it needs from a protocol."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from tailrace.pipeline.errors import Error
from tailrace.pipeline.messages import Json
from tailrace.pipeline.notices import RepairKind


class Lesson(NamedTuple):
    """Profile settings under which a refused request might be accepted. Lists add to those there.

    Whatever obeys a setting reports it. `kind` is the repair that switches the lesson off.
    """

    kind: RepairKind
    settings: Mapping[str, Any]
    #: Settings that answer what this one request held, and so are not remembered.
    for_this_turn: Mapping[str, Any] = {}
    #: What the operator is told if the settings leave the request as it was.
    advice: str = ""
    #: The settings change the URL, so the same body is worth sending again.
    moves: bool = False


def lesson(kind: RepairKind, lasts: bool, **settings: Any) -> Lesson:
    return Lesson(kind, settings) if lasts else Lesson(kind, {}, settings)


class Written(NamedTuple):
    """An attempt's body, and what its reply needs in order to undo the edits made to its tools."""

    body: Json
    #: Writes the body again, from the turn as it is then.
    rewrite: Callable[[Any], Json]
    #: The caller's name for each alias.
    names: Mapping[str, str] = {}
    #: The caller's schema of each tool whose optional parameters were made nullable.
    nullable: Mapping[str, Json] = {}


class Wordings(NamedTuple):
    """Reads what providers say. The default understands nothing."""

    #: Takes an error and the turn, and gives the lessons to try, the likeliest first.
    lessons: Callable[[Error, Any], Iterable[Lesson]] = lambda error, turn: ()
    #: Says whether an error is the model's own slip, which another generation may not repeat.
    is_bad_generation: Callable[[Error], bool] = lambda error: False
    #: Makes a typed error of what a token library raised, if it is one that is known.
    token_failure: Callable[[BaseException], Error | None] = lambda failure: None

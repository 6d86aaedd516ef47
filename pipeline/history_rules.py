"""The form of a rule of history repair, for the general rules and each protocol's own."""

from collections.abc import Callable, Sequence
from enum import Flag, auto
from typing import Any, NamedTuple

from tailrace.pipeline.messages import Message, Text


class Trait(Flag):
    """What a history can have beyond text, calls, and their results in the right place."""

    #: A message or a block with a provider's own fields.
    WIRE_FIELDS = auto()
    #: A reply that the target did not write, or that another protocol spelled.
    FOREIGN_REPLY = auto()
    THINKING = auto()
    #: Thinking that was lifted from tags, or lacks a signature that the target may want.
    UNSIGNED_THINKING = auto()
    #: An image or a file beside a user's text.
    MEDIA = auto()
    #: An opaque block, media anywhere else, or a block under the wrong role.
    UNUSUAL_BLOCK = auto()
    SYSTEM_MESSAGE = auto()
    #: A message, a result or a text that says nothing, or a reply that ends in thinking.
    BLANK = auto()
    BROKEN_CALL = auto()
    #: A call and a result that do not follow each other, or an id that the target refuses.
    UNPAIRED_CALL = auto()
    REPLIES_IN_A_ROW = auto()
    LONE_SURROGATE = auto()


class HistoryRule(NamedTuple):
    """One kind of repair. `mend` takes the messages and the turn, and returns the messages.

    It is skipped for a history with none of the traits that it `concerns`. None means any history.
    """

    mend: Callable[[Sequence[Message], Any], Sequence[Message]]
    concerns: Trait | None = None


class WireRules(NamedTuple):
    """The rules for faults that only one protocol's form can have."""

    #: These mend how messages are spelled, ahead of the general rules.
    before: tuple[HistoryRule, ...] = ()
    after: tuple[HistoryRule, ...] = ()
    #: Whether the protocol marks this text as a remark on the model's work, and not its answer.
    is_commentary: Callable[[Text], bool] = lambda block: False

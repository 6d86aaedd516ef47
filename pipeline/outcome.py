"""How a turn ended, and its figures."""

from typing import Literal

from tailrace.pipeline.messages import Message, Usage, Value


class Stats(Value, frozen=True):
    """A turn's figures. Times are in seconds, from the start of the turn, retries included.

    `tokens_per_second` is the provider's output count over the time since the first token.
    `usage` is what the provider counted for all the attempts, those that failed included.
    """

    time_to_first_token: float | None
    duration: float
    tokens_per_second: float | None
    attempts: int
    repairs: int
    usage: Usage = Usage()


class Outcome(Value, frozen=True):
    """How a turn ended. `message` is the reply as far as the caller has it.

    A turn is "closed" when the caller left before its end. `error` is set when it "failed".
    """

    status: Literal["completed", "failed", "cancelled", "closed"]
    message: Message
    stats: Stats
    error: Exception | None = None

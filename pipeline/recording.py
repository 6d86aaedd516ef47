"""What a recording says beside its bytes, so that its turn can be replayed."""

from tailrace.pipeline import errors
from tailrace.pipeline.limits import Limits
from tailrace.pipeline.messages import Value
from tailrace.pipeline.notices import Notice
from tailrace.pipeline.profile import Profile

#: The ends of a recording's file names.
REPLY, REQUEST, TURN = ".sse", ".request.json", ".turn.json"


class Failure(Value, frozen=True):
    """How a turn failed. `type` names one of Tailrace's errors, or else a user's exception."""

    type: str
    message: str = ""
    #: The reply's bytes do not show it: a deadline, the connection or a user's stage was the cause.
    outside: bool = False


class RecordedTurn(Value, frozen=True, kw_only=True):
    """The settings that the reply was read with. The last four fields are for people."""

    protocol: str
    framer: str = ""
    model: str = ""
    status: int | None = None
    failure: Failure | None = None
    profile: Profile = Profile()
    limits: Limits = Limits()
    disabled: tuple[str, ...] = ()
    endpoint: str = ""
    request_id: str | None = None
    attempts: int = 1
    notices: tuple[Notice, ...] = ()

    def outside_error(self) -> errors.Error | None:
        """Make the turn's error again, if reading its bytes cannot."""
        if self.failure is None or not self.failure.outside:
            return None
        kind = getattr(errors, self.failure.type, None)
        if isinstance(kind, type) and issubclass(kind, errors.Error):
            return kind(self.failure.message)
        return errors.Error(f"a stage or callback raised {self.failure.type}")

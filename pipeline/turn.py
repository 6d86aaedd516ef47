"""The state of one turn, shared by its stages and policies."""

import logging
from collections.abc import Callable, Collection
from hashlib import blake2b
from time import monotonic

from tailrace.pipeline.credentials import CredentialSource, Token
from tailrace.pipeline.errors import StreamTimeout
from tailrace.pipeline.host import Host
from tailrace.pipeline.limits import Limits, Timeouts
from tailrace.pipeline.log import log
from tailrace.pipeline.messages import Value
from tailrace.pipeline.notices import Notice, NoticeKind, RepairKind
from tailrace.pipeline.profile import Target
from tailrace.pipeline.request import Request


class Settings(Value, frozen=True, kw_only=True):
    """What all the turns of one model or transport have in common."""

    limits: Limits = Limits()
    timeouts: Timeouts = Timeouts()
    disabled: Collection[str] = frozenset()
    on_notice: Callable[[Notice], object] | None = None


_DEFAULTS = Settings()
_EVENT_LOOP = Host()


class Turn:
    """One request and its reply, however many attempts that takes.

    `source` is the request as given, and `request` is what the request stages made of it. A policy
    that wants something else sent replaces `source`, or adds a parameter's name to `omitted`.
    `optional` names the parameters of the last attempt that it could have done without.
    """

    def __init__(
        self,
        source: Request,
        target: Target,
        settings: Settings = _DEFAULTS,
        host: Host = _EVENT_LOOP,
    ) -> None:
        self.source = self.request = source
        #: The messages as the caller numbers them, for error texts.
        self.given = source.messages
        self.target = target
        self.profile = target.profile
        self.settings = settings
        self.host = host
        self.notices: list[Notice] = []
        self.attempts = 0
        self.credentials: CredentialSource | None = None
        self.token: Token | None = None
        self.optional: Collection[str] = ()
        self.omitted: set[str] = set()
        #: The answer will be checked here, so the provider need not be the one to enforce its form.
        self.validates = False
        self.first_token_at: float | None = None
        self.ended_at: float | None = None
        self._reported: set[Notice] = set()
        self.start_clock()

    def start_clock(self) -> None:
        self.started = monotonic()
        allowed = self.settings.timeouts.turn
        self.deadline = None if allowed is None else self.started + allowed

    def notify(self, kind: NoticeKind, text: str, level: int | None = logging.INFO) -> None:
        """Tell the caller and, unless `level` is None, the log."""
        notice = Notice(kind, text)
        self.notices.append(notice)
        if level is not None:
            log(level, kind, detail=text, model=self.target.model)
        if self.settings.on_notice is not None:
            self.settings.on_notice(notice)

    def allows(self, kind: RepairKind) -> bool:
        return kind not in self.settings.disabled

    def repair(self, kind: RepairKind, text: str, level: int | None = logging.INFO) -> bool:
        """Report a repair that is about to be made. False means that it is switched off."""
        if not self.allows(kind):
            return False
        notice = Notice(kind, text)
        if notice not in self._reported:  # Each attempt makes the same repairs again.
            self._reported.add(notice)
            self.notify(kind, text, level)
        return True

    def new_call_id(self, *seed: object) -> str:
        """An id for a call that came without one: repeatable, and unique in the conversation."""
        material = ascii((len(self.source.messages), seed)).encode()
        return "call_" + blake2b(material, digest_size=12).hexdigest()

    def time_left(self) -> float | None:
        return None if self.deadline is None else self.deadline - monotonic()

    def overdue(self) -> StreamTimeout:
        allowed = self.settings.timeouts.turn
        return StreamTimeout(f"the turn did not finish within {allowed:g} s (Timeouts.turn)")

    async def sleep(self, seconds: float) -> None:
        """Wait between attempts. Raises StreamTimeout if the turn's deadline comes first."""
        left = self.time_left()
        if left is not None and left <= seconds:
            await self.host.sleep(max(left, 0))
            raise self.overdue()
        await self.host.sleep(seconds)

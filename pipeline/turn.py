"""The state of one turn, shared by its stages and policies."""

import logging
from collections import deque
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping
from hashlib import blake2b
from inspect import isawaitable
from os import urandom
from time import monotonic
from typing import Any, Literal

from tailrace.pipeline.attempt import Attempt
from tailrace.pipeline.credentials import CredentialSource, Token
from tailrace.pipeline.errors import Error, StreamTimeout, users_code
from tailrace.pipeline.history_rules import WireRules
from tailrace.pipeline.host import Host
from tailrace.pipeline.lessons import Wordings, Written
from tailrace.pipeline.limits import Limits, Timeouts
from tailrace.pipeline.log import log
from tailrace.pipeline.media import digest
from tailrace.pipeline.messages import Message, Usage, Value
from tailrace.pipeline.notices import Notice, NoticeKind, RepairKind
from tailrace.pipeline.outcome import Stats
from tailrace.pipeline.profile import Target
from tailrace.pipeline.request import Request

CacheMode = Literal["auto", "off"]


class Settings(Value, frozen=True, kw_only=True):
    """What all the turns of one model or transport have in common."""

    limits: Limits = Limits()
    timeouts: Timeouts = Timeouts()
    disabled: Collection[str] = frozenset()
    on_notice: Callable[[Notice], object] | None = None
    cache: CacheMode | None = None


_DEFAULTS = Settings()
_EVENT_LOOP = Host()
_NO_RULES = WireRules()
_NO_WORDINGS = Wordings()
_NO_USAGE = Usage()


def _never() -> bool:
    return False


class Turn:
    """One request and its reply, however many attempts that takes.

    `source` is the request as given, and `request` is what the request stages made of it. A policy
    that wants something else sent replaces `source`.
    `state` is where a stage keeps what it knows of this turn, with itself as the key.
    """

    def __init__(
        self,
        source: Request,
        target: Target,
        settings: Settings = _DEFAULTS,
        host: Host = _EVENT_LOOP,
        wire_rules: WireRules = _NO_RULES,
        wordings: Wordings = _NO_WORDINGS,
    ) -> None:
        #: Names this turn in its notices, log lines, errors, spans and recordings.
        self.id = urandom(8).hex()
        self.source = self.request = source
        #: The messages as the caller numbers them, for error texts.
        self.given = source.messages
        self.target = target
        self.profile = target.profile
        self.settings = settings
        self.host = host
        self.wire_rules = wire_rules
        self.wordings = wordings
        self.state: dict[object, Any] = {}
        self.notices: list[Notice] = []
        #: What an async `on_notice` returned. Sync code cannot wait for it, so the engine does.
        self.callbacks: deque[Awaitable[object]] = deque()
        self.attempts = 0
        #: The last attempt, and the usage of those before it.
        self.attempt = Attempt()
        self._spent = _NO_USAGE
        #: Headers of this turn's own, with names in lower case. They win over all others.
        self.headers: dict[str, str] = {}
        #: Those of a request that came from another process, keys and all.
        self.caller_headers: Mapping[str, str] = {}
        self.credentials: CredentialSource | None = None
        self.token: Token | None = None
        #: The body of the last attempt.
        self.written: Written | None = None
        #: The caller reads a call's arguments as they come, so they cannot be mended at its end.
        self.streams_arguments = False
        #: The answer will be checked here, so the provider need not be the one to enforce its form.
        self.validates = False
        #: The caller is given invalid calls, and tells the model itself, so they are no error.
        self.takes_invalid_calls = False
        #: The reply is written in a protocol again, so a block's end cannot be put off alone.
        self.keeps_order = False
        #: What the first async stage has yet to take of the last read's events.
        self.unread: Iterable[object] = ()
        #: The door chooses the URL, and another one would give the reply whole.
        self.may_ask_whole = False
        #: Says whether the last attempt may have had an effect, which another would repeat.
        self.may_have_acted: Callable[[], bool] = _never
        #: Returns the URL's path and the keys that the request goes with. Lessons are kept by it.
        self.account: Callable[[], object] = tuple
        #: Whether to place prompt-cache markers. None if the caller has not said.
        self.cache = settings.cache
        #: Set while another model could answer: no wait should end more seconds into the turn.
        self.patience: float | None = None
        #: Set at such a time too: for how many seconds a model may send nothing before its output.
        self.silence: float | None = None
        #: A wait was given up for lack of patience.
        self.was_hurried = False
        self.first_token_at: float | None = None
        self._reported: set[tuple[str, str]] = set()
        self.start_clock()
        #: None while the turn runs. Before its start no time passes either.
        self.ended_at: float | None = self.started

    def start_clock(self) -> None:
        self.started, self.ended_at = monotonic(), None
        allowed = self.settings.timeouts.turn
        self.deadline = None if allowed is None else self.started + allowed

    def start_attempt(self) -> None:
        if self.attempts:
            self._spent += self.attempt.usage
            self.attempt = Attempt()
        self.attempts += 1

    def note_failure(self, error: Error) -> None:
        """Tie an error to this turn and its last attempt."""
        attempt = self.attempt
        attempt.error = attempt.error or error
        if error.turn_id is None:
            error.turn_id = self.id
            error.request_id, error.rate_limits = attempt.request_id, attempt.rate_limits

    def notify(self, kind: NoticeKind, text: str, level: int | None = logging.INFO) -> None:
        """Tell the caller and, unless `level` is None, the log."""
        notice = Notice(kind, text, self.id)
        self.notices.append(notice)
        if level is not None:
            log(level, kind, detail=text, model=self.target.model, turn_id=self.id)
        if self.settings.on_notice is not None:
            with users_code():
                if isawaitable(result := self.settings.on_notice(notice)):
                    self.callbacks.append(result)

    def notify_once(self, kind: NoticeKind, text: str, level: int | None = logging.INFO) -> None:
        """Notify of something that each attempt finds again."""
        if (kind, text) not in self._reported:
            self._reported.add((kind, text))
            self.notify(kind, text, level)

    async def run_callbacks(self) -> None:
        """Wait for an async `on_notice`, one notice after another."""
        while self.callbacks:
            with users_code():
                await self.host.wait(self.callbacks.popleft())

    def allows(self, kind: RepairKind) -> bool:
        return kind not in self.settings.disabled

    def repair(self, kind: RepairKind, text: str, level: int | None = logging.INFO) -> bool:
        """Report a repair that is about to be made. False means that it is switched off."""
        if not self.allows(kind):
            return False
        self.notify_once(kind, text, level)
        return True

    def account_key(self) -> tuple[str, str, str, str]:
        """Return what to keep knowledge of the model under, ending with a digest of `account`."""
        target = self.target
        return target.protocol, target.endpoint, target.model, digest(ascii(self.account()))

    def new_call_id(self, *seed: object) -> str:
        """Make an id for a call that has none: repeatable, and unique in the conversation."""
        material = ascii((len(self.source.messages), seed)).encode()
        return "call_" + blake2b(material, digest_size=12).hexdigest()

    def stats(self, reply: Message) -> Stats:
        """Measure the turn so far."""
        now, first = self.ended_at or monotonic(), self.first_token_at
        tokens, usage = reply.usage.output_tokens, self.attempt.usage
        if self._spent is not _NO_USAGE:
            usage += self._spent
        elif usage == _NO_USAGE and self.attempts:  # The reply came as events, and not as bytes.
            usage = reply.usage
        return Stats(
            time_to_first_token=None if first is None else first - self.started,
            duration=now - self.started,
            tokens_per_second=tokens / (now - first) if tokens and first and now > first else None,
            attempts=self.attempts,
            repairs=sum(notice.is_repair for notice in self.notices),
            usage=usage,
        )

    def time_left(self) -> float | None:
        return None if self.deadline is None else self.deadline - monotonic()

    def overdue(self) -> StreamTimeout:
        allowed = self.settings.timeouts.turn
        return StreamTimeout(f"the turn did not finish within {allowed:g} s (Timeouts.turn)")

    def may_wait(self, seconds: float) -> bool:
        """Say whether a policy should wait so long, or let a fallback ask its next model."""
        if self.patience is None or monotonic() - self.started + seconds <= self.patience:
            return True
        self.was_hurried = True
        return False

    async def sleep(self, seconds: float) -> None:
        """Wait between attempts. Raises StreamTimeout if the turn's deadline comes first."""
        await self.run_callbacks()
        left = self.time_left()
        if left is not None and left <= seconds:
            await self.host.sleep(max(left, 0))
            raise self.overdue()
        await self.host.sleep(seconds)

"""The engine, which runs every turn: its start, its attempts, its deadline and its one end."""

import logging
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, suppress
from functools import partial
from inspect import isawaitable
from time import monotonic
from typing import Any, Self, TypeVar

from msgspec.structs import asdict

from tailrace.pipeline.errors import Error, MalformedStream, TruncatedStream, users_code
from tailrace.pipeline.events import Metadata
from tailrace.pipeline.log import log, logger
from tailrace.pipeline.messages import Message, Usage
from tailrace.pipeline.outcome import Outcome
from tailrace.pipeline.run.chain import Chain
from tailrace.pipeline.run.driver import Driver
from tailrace.pipeline.run.reading import Batches, Reply, read_reply
from tailrace.pipeline.run.transcript import Transcript
from tailrace.pipeline.stage import Policy, is_built_in
from tailrace.pipeline.turn import Turn

T = TypeVar("T")
#: Sends `turn.request`, and returns a reply whose events will go through the chain.
Send = Callable[[Turn, Chain], Awaitable[Reply]]


class Engine:
    """Runs one turn, which starts on entering `async with` and ends on leaving it.

    Inside, a door either reads `batches` and adds what it hands on to `transcript`, or calls
    `answer`. With `sends` off the reply exists already, so request stages and policies do not run.
    With no `send`, only the start and the end are announced.
    """

    def __init__(
        self, turn: Turn, driver: Driver, send: Send | None, *, sends: bool = True
    ) -> None:
        self.turn = turn
        self.transcript = Transcript(turn.target.origin)
        self.policies: list[Policy] = []
        #: The last attempt's reply, if it got as far as one.
        self.reply: Reply | None = None
        #: The attempts are over, unless the door starts over.
        self.is_open = False
        self._judged: Reply | None = None
        self._driver = driver
        self._send = send
        self._sends = sends
        self._batches: Batches | None = None
        self._async_stages: AsyncExitStack | None = None
        self._buffered = self._interrupted = self._gave_up = False

    async def __aenter__(self) -> Self:
        turn = self.turn
        turn.start_clock()
        try:
            if self._sends:
                self.policies = self._driver.policies(turn)
            for hook in self._driver.on_start:
                await self._announce(hook)
        except BaseException as error:
            await self._end(error)
            raise
        return self

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> None:
        try:
            await self._close()
        finally:
            await self._end(error)

    async def batches(self) -> Batches:
        """Return the reply's events, after all the stages. Any failure is raised from them."""
        if not self._driver.has_async_stages:
            return await self._opened()
        self._async_stages = AsyncExitStack()
        return self._driver.run_async_stages(self._opened, self.turn, self._async_stages)

    async def open(self) -> None:
        """Make attempts until one has output, for a door that must know of a failure at once."""
        turn = self.turn
        try:
            with turn.host.limit(turn.time_left()):
                return await self._attempt_until_output()
            raise turn.overdue()
        except Error as error:
            self._batches, self._gave_up = _failing(error), True
            raise
        finally:
            self.is_open = True

    async def start_over(self, error: Error | None) -> bool:
        """Ask for another attempt, for a door that has shown nothing of the reply so far.

        If there is to be one, `open` or `batches` makes it.
        """
        if self._gave_up:
            return False
        is_due = self._retries(self.policies, error) if error else self._discards()
        if not await is_due:
            return False
        await self._close()
        self.transcript, self.is_open = Transcript(self.turn.target.origin), False
        return True

    async def answer(self, read: Callable[[Message, Error | None], T], ask_again: Policy) -> T:
        """Read a whole reply, and return what `read` makes of it. Nothing is shown before that.

        If the reply has only broken calls, `read` is given that error too. When `read` raises,
        `ask_again` decides whether the model gets another try. A reply's usage includes that of
        the ones before it.
        """
        self._buffered = True
        spent = Usage()
        while True:
            transcript = self.transcript = Transcript(self.turn.target.origin)
            broken_calls = None
            try:
                async for batch in await self.batches():
                    transcript.events += batch
            except Error as error:
                if not _is_the_models_fault(error):
                    raise
                transcript.fail()
                broken_calls = error
            await self._close()
            if spent != Usage():
                transcript.events.append(Metadata(usage=spent + transcript.message.usage))
            try:
                return read(transcript.message, broken_calls)
            except Error as error:
                spent = transcript.message.usage
                if not await self._retries([ask_again], error):
                    raise

    async def prepare_again(self) -> Chain:
        """Get an attempt ready anew, for a door that has learnt more before it sends."""
        for policy in filter(is_built_in, self.policies):
            await policy.before()
        await self._driver.prepare(self.turn)
        return self._driver.chain(self.turn)

    async def interrupt(self) -> None:
        """Make the read that another task is waiting for raise, and allow no more attempts."""
        self._interrupted = True
        if self.reply is not None:
            await self.reply.aclose()

    async def _opened(self) -> Batches:
        if self._batches is None:
            with suppress(Error):  # The batches raise it.
                await self.open()
        assert self._batches is not None
        return self._batches

    async def _attempt_until_output(self) -> None:
        while True:
            try:
                await self._attempt()
            except Error as error:
                if not await self._retries(self.policies, error):
                    raise
            else:
                if not await self._discards():
                    break
        for policy in self.policies:
            policy.opened()

    async def _discards(self) -> bool:
        """Drop a reply that has ended unseen, if a policy objects to it and wants another."""
        reply = self.reply
        if reply is None or not reply.chain.over or reply is self._judged:
            return False
        self._judged, error = reply, reply.chain.error
        if error is not None and not isinstance(error, Error):
            return False  # A stage's own exception must reach the caller.
        for policy in self.policies:
            if (fault := policy.objection(error)) and await self._retries([policy], fault):
                batches, self._batches = self._batches, None
                assert batches is not None
                await batches.aclose()
                return True
        return False

    async def _attempt(self) -> None:
        turn = self.turn
        for policy in self.policies:
            await policy.before()
        if self._sends:
            await self._driver.prepare(turn)
        for policy in self.policies if turn.attempts else ():
            policy.prepared()
        self.reply = None
        turn.start_attempt()
        self.transcript.attempt = turn.attempt
        for hook in self._driver.on_attempt:
            await self._announce(hook)
        assert self._send is not None
        self.reply = reply = await self._send(turn, self._driver.chain(turn))
        if self._interrupted:
            await reply.aclose()
            raise TruncatedStream("the stream was closed before its end")
        chain = reply.chain
        # Where nothing is shown before the end, any failure of the stream can still be retried.
        is_due = (lambda _: _is_the_models_fault(chain.error)) if self._buffered else None
        self._batches = read_reply(reply, turn, is_due or reply.has_output)
        await anext(self._batches)

    async def _retries(self, policies: Sequence[Policy], error: Error) -> bool:
        """Ask the policies for another attempt. Every resend is decided here."""
        self.turn.note_failure(error)
        if self._interrupted:
            return False
        if self.turn.may_have_acted():
            said = "the request has side effects and the provider may have acted on it"
            self.turn.notify("not_resent", said)
            return False
        for policy in policies:
            if not (error.from_stage and is_built_in(policy)) and await policy.retry(error):
                return True
        return False

    async def _announce(self, hook: Callable[[Turn], Any]) -> None:
        with users_code():
            if isawaitable(result := hook(self.turn)):
                await self.turn.host.wait(result)

    async def _close(self) -> None:
        try:
            if self._async_stages is not None:
                await self._async_stages.aclose()
        finally:
            batches, self._batches = self._batches, None
            if batches is not None:
                await batches.aclose()

    async def _end(self, error: BaseException | None) -> None:
        turn = self.turn
        turn.ended_at = monotonic()
        outcome = self._outcome(error)
        _log(turn, outcome)
        hooks: list[Callable[[], Any]] = []
        if outcome.status == "completed" or isinstance(outcome.error, Error):
            failed = outcome.error if isinstance(outcome.error, Error) else None
            hooks += [partial(policy.ended, failed) for policy in self.policies]
        hooks += [partial(hook, turn, outcome) for hook in self._driver.on_end]
        hooks.append(lambda: turn.run_callbacks() if turn.callbacks else None)
        failures: list[BaseException] = []
        for hook in hooks:
            try:
                if (result := hook()) is not None and isawaitable(result):
                    with turn.host.shield():
                        await turn.host.wait(result)
            except BaseException as failure:  # The others must still be told.
                if isinstance(failure, Error):
                    failure.from_stage = True
                failures.append(failure)
        if failures:
            raise failures[0]

    def _outcome(self, error: BaseException | None) -> Outcome:
        if isinstance(error, Exception):
            self.transcript.fail()
        message = self.transcript.message
        stats = self.turn.stats(message)
        if isinstance(error, Error):
            self.turn.note_failure(error)
            error.partial = message if not self._buffered else error.partial or message
        if isinstance(error, Exception):
            if self._interrupted:
                return Outcome("closed", message, stats)
            return Outcome("failed", message, stats, error)
        if message.finish is not None:
            return Outcome("completed", message, stats)
        left = error is None or isinstance(error, GeneratorExit)
        return Outcome("closed" if left else "cancelled", message, stats)


async def _failing(error: Error) -> Batches:
    yield list(error.preamble)
    raise error


def _is_the_models_fault(error: Exception | None) -> bool:
    return isinstance(error, MalformedStream) and error.is_about_calls


def _log(turn: Turn, outcome: Outcome) -> None:
    if logger.isEnabledFor(logging.INFO):
        figures = asdict(outcome.stats)
        usage = figures.pop("usage")
        log(
            logging.INFO,
            "turn",
            turn_id=turn.id,
            request_id=turn.attempt.request_id,
            model=turn.target.model,
            status=outcome.status,
            finish=outcome.message.finish,
            error=outcome.error and type(outcome.error).__name__,
            input_tokens=usage.input_tokens,
            cached_tokens=usage.cached_tokens,
            output_tokens=usage.output_tokens,
            cost=usage.cost,
            **{name: value and round(value, 3) for name, value in figures.items()},
        )

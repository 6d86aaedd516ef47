"""Tries a refusal's lessons on one turn."""

import logging
from collections.abc import Callable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from tailrace.pipeline.errors import Error, InvalidRequest
from tailrace.pipeline.lessons import Lesson, Written
from tailrace.pipeline.profile import Profile
from tailrace.pipeline.stage import Policy
from tailrace.pipeline.turn import Turn
from tailrace.stages.request.survey import traits_of
from tailrace.stages.resend.refusals.memory import LessonMemory, Taught, combined

#: The most mended requests that one turn sends.
MOST_MENDS = 8


class _Trial(NamedTuple):
    """A lesson that has not been sent yet, and what to go back to if it changes nothing."""

    lesson: Lesson
    others: Iterator[Lesson]
    error: Error
    refused: Written
    profile: Profile


class MendPolicy(Policy):
    """A turn's refused bodies are in its `state`, under this class."""

    _trial: _Trial | None = None
    _sent: tuple[Lesson, ...] = ()

    def __init__(self, turn: Turn, memory: LessonMemory, takes: Callable[[Lesson], bool]) -> None:
        self.turn = turn
        self._memory = memory
        self._takes = takes
        if known := memory.recall(turn):
            self._use(_with_settings(turn.profile, known))

    async def retry(self, error: Error) -> bool:
        turn, trial, self._trial = self.turn, self._trial, None
        if trial is not None:
            self._use(trial.profile)
        if turn.written is None or len(turn.state.get(MendPolicy, ())) >= MOST_MENDS:
            return False
        is_same = trial is not None and trial.error is error
        lessons = trial.others if trial and is_same else iter(turn.wordings.lessons(error, turn))
        for lesson in filter(self._takes, lessons):
            profile = _with_settings(turn.profile, combined(lesson.settings, lesson.for_this_turn))
            if profile != turn.profile and turn.allows(lesson.kind):
                self._trial = _Trial(lesson, lessons, error, turn.written, turn.profile)
                self._use(profile)
                return True
            self._advise(lesson)
        return False

    def prepared(self) -> None:
        """Let the attempt go only if it differs from all that have been refused."""
        if (trial := self._trial) is None:
            return
        turn = self.turn
        refused = [*turn.state.get(MendPolicy, ()), trial.refused.body]
        try:
            is_new = trial.lesson.moves or trial.refused.rewrite(turn) not in refused
        except InvalidRequest:  # The mend has made something that the protocol cannot say.
            is_new = False
        if not is_new:
            turn.written = trial.refused
            self._advise(trial.lesson)
            raise trial.error
        self._trial, self._sent = None, (*self._sent, trial.lesson)
        turn.state[MendPolicy] = refused
        if trial.lesson.kind == "history_refused":
            keys = ", ".join(trial.lesson.settings)
            turn.repair("history_refused", f"the endpoint refused the history, which needs {keys}")
        elif style := trial.lesson.settings.get("thinking_style"):
            turn.repair("parameter_refused", f"the model takes thinking only in the {style} style")

    def opened(self) -> None:
        if self._sent:
            lasting, self._sent = [lesson.settings for lesson in self._sent if lesson.settings], ()
            self._memory.learn(self.turn, lasting)

    def _advise(self, lesson: Lesson) -> None:
        if lesson.advice:
            self.turn.notify_once("media_refused", lesson.advice, logging.WARNING)

    def _use(self, profile: Profile) -> None:
        turn = self.turn
        turn.profile, turn.target = profile, replace(turn.target, profile=profile)
        turn.state.pop(traits_of, None)  # What counts as a trait depends on the profile.


def _with_settings(profile: Profile, settings: Taught) -> Profile:
    return replace(profile, **combined({key: getattr(profile, key) for key in settings}, settings))

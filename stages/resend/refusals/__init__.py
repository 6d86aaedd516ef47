"""Mends a request that the provider has refused, sends it again, and remembers what worked.

A mend is a lesson: profile settings, which history repair, the writer of the body and the edits
here obey. So a lesson that is remembered, or printed and loaded, does just what it did at first.
"""

from tailrace.pipeline.errors import InvalidRequest
from tailrace.pipeline.lessons import Lesson
from tailrace.pipeline.request import Request
from tailrace.pipeline.stage import Policy, Stage
from tailrace.pipeline.turn import Turn
from tailrace.stages.resend.refusals import edits
from tailrace.stages.resend.refusals.memory import LessonMemory
from tailrace.stages.resend.refusals.policy import MendPolicy


class Mender(Stage):
    """Remembers each lesson for `lifetime` seconds, per URL, model and key, once it has worked.

    Give several models or transports the same instance to share what it has learned.
    """

    def __init__(self, *, lifetime: float = 3600) -> None:
        if lifetime < 0:
            raise InvalidRequest("lifetime cannot be negative")
        self._memory = LessonMemory(lifetime)

    def takes(self, lesson: Lesson) -> bool:
        return True

    def policy(self, turn: Turn) -> Policy:
        return MendPolicy(turn, self._memory, self.takes)

    def learned_profile(self) -> str:
        """Return what has been learned, as the text of a profile file."""
        return self._memory.as_profile()


class ParameterFallback(Mender):
    """Mends all that a refusal can name, apart from stored reasoning."""

    name = "fallback"

    def takes(self, lesson: Lesson) -> bool:
        return lesson.kind != "stale_signature"

    def prepare(self, request: Request, turn: Turn) -> Request:
        if turn.profile.checks_media_types:
            request = edits.with_true_media_types(request, turn)
        if not turn.profile.forbids_calls:
            request = edits.without_forbidden_tools(request, turn)
        if turn.profile.calls_need_tools:
            request = edits.with_calls_as_text(request, turn)
        return request


class StaleSignatures(Mender):
    """Leaves out the stored reasoning that the provider has rejected."""

    name = "stale_signatures"

    def takes(self, lesson: Lesson) -> bool:
        return lesson.kind == "stale_signature"

    def prepare(self, request: Request, turn: Turn) -> Request:
        if turn.profile.stale_reasoning:
            request = edits.without_stale_reasoning(request, turn)
        if turn.profile.thinking_opens_turn:
            request = edits.without_late_thinking(request, turn)
        return request

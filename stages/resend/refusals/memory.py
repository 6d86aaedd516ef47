"""The lessons that have worked, for each endpoint, model and key."""

import threading
from collections.abc import Iterable, Mapping
from time import monotonic
from typing import Any, NamedTuple

from tailrace.pipeline.profile import profile_table
from tailrace.pipeline.turn import Turn

_MOST_TARGETS = 1024
_MOST_LESSONS = 256
Taught = Mapping[str, Any]
#: A protocol, a host, a model, and a digest of the path and the credentials.
_Key = tuple[str, str, str, str]


def combined(base: Taught, more: Taught) -> dict[str, Any]:
    """Put settings over others. Lists and sets add up."""
    result = dict(base)
    for key, value in more.items():
        if isinstance(value, tuple):
            value = tuple(dict.fromkeys((*result.get(key, ()), *value)))
        elif isinstance(value, frozenset):
            value = value | result.get(key, frozenset())
        result[key] = value
    return result


class _Known(NamedTuple):
    """A target's lessons with their expiry times, oldest first, and what they come to."""

    lessons: list[tuple[float, Taught]]
    settings: Taught


class LessonMemory:
    def __init__(self, lifetime: float) -> None:
        self._lifetime = lifetime
        self._known: dict[_Key, _Known] = {}
        self._lock = threading.Lock()

    def recall(self, turn: Turn) -> Taught | None:
        if not self._known:
            return None
        key = turn.account_key()
        if (known := self._known.get(key)) and known.lessons[0][0] <= monotonic():
            known = self._update(key, ())
        return known.settings if known else None

    def learn(self, turn: Turn, lessons: Iterable[Taught]) -> None:
        self._update(turn.account_key(), lessons)

    def as_profile(self) -> str:
        """Write a table for each model. A profile knows no paths or keys, so theirs are joined."""
        models: dict[tuple[str, str, str], Taught] = {}
        for key in list(self._known):
            if known := self._update(key, ()):
                models[key[:3]] = combined(models.get(key[:3], {}), known.settings)
        return "".join(f"{profile_table(*model, settings)}\n" for model, settings in models.items())

    def _update(self, key: _Key, new: Iterable[Taught]) -> _Known | None:
        now = monotonic()
        with self._lock:
            known = self._known.pop(key, None)
            lessons = [*(known.lessons if known else ()), *((now + self._lifetime, s) for s in new)]
            lessons = [lesson for lesson in lessons if lesson[0] > now][-_MOST_LESSONS:]
            if not lessons:
                return None
            settings: Taught = {}
            for _, more in lessons:
                settings = combined(settings, more)
            known = self._known[key] = _Known(lessons, settings)
            if len(self._known) > _MOST_TARGETS:
                del self._known[next(iter(self._known))]
            return known

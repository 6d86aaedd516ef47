"""Learns which model is behind a name that its owner chose, from the replies."""

from typing import NamedTuple

from msgspec.structs import replace

from tailrace.pipeline.outcome import Outcome
from tailrace.pipeline.stage import Stage
from tailrace.pipeline.turn import Turn

_MOST_NAMES = 1024


class _Seen(NamedTuple):
    model: str
    changes: int


class ModelNames(Stage):
    """Where a profile `learns_model`, gives later turns the profile of the model that replied.

    One change of model is taken for an upgrade. After a second, the name is taken for a router's,
    and keeps its own profile.
    """

    name = "model_names"

    def __init__(self) -> None:
        self._seen: dict[object, _Seen] = {}

    def policy(self, turn: Turn) -> None:
        """Set the profile. This is done here so that what refusals have taught goes on top."""
        target = turn.target
        if target.profile.learns_model and target.profile_of is not None:
            key = turn.state[self] = turn.account_key()
            if (seen := self._seen.get(key)) and seen.changes < 2:
                turn.profile = target.profile_of(seen.model)
                turn.target = replace(target, profile=turn.profile)

    def on_end(self, turn: Turn, outcome: Outcome) -> None:
        key, model = turn.state.get(self), outcome.message.model
        if key is None or not model or model == turn.target.model:
            return
        seen = self._seen.get(key)
        if seen is None and len(self._seen) >= _MOST_NAMES:
            self._seen.clear()
        self._seen[key] = _Seen(model, seen.changes + (seen.model != model) if seen else 0)

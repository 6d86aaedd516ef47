"""Finds the models for the name that a client asks for."""

import re
from collections.abc import Mapping
from fnmatch import translate

from tailrace.failover import Failover
from tailrace.gateway.access import Refused
from tailrace.gateway.backend import Backend


class Routes:
    """Models by name. A whole name wins, then the first pattern with `*`, then `default`."""

    def __init__(
        self, routes: Mapping[str, Failover[Backend]], default: Failover[Backend] | None
    ) -> None:
        self._default = default
        self._named = {name: models for name, models in routes.items() if "*" not in name}
        self._patterns = [
            (_pattern(name), models) for name, models in routes.items() if "*" in name
        ]
        everything = [*routes.values(), *filter(None, [default])]
        self.backends = list(dict.fromkeys(b for models in everything for b in models.models))
        #: What a list of models shows. The first is the one to suggest.
        self.names = list(self._named)
        if default is not None:
            own = (name for name, known in self._named.items() if known.models == default.models)
            first = next(own, default.models[0].endpoint.model)
            self.names = list(dict.fromkeys([first, *self.names]))

    def find(self, name: str) -> Failover[Backend]:
        matches = (models for pattern, models in self._patterns if pattern.match(name))
        if models := self._named.get(name) or next(matches, self._default):
            return models
        raise Refused(404, "no route has that model's name, and there is no default")


def _pattern(name: str) -> re.Pattern[str]:
    return re.compile(translate(re.sub(r"[\[?]", r"[\g<0>]", name)))  # As in claude-opus[1m].

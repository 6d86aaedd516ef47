"""Works out whether an attempt may have done something that another would do again."""

import re
from codecs import BOM_UTF8
from collections.abc import Sequence

from tailrace.adapters.protocols.codec import RequestCodec
from tailrace.adapters.protocols.fields import lookup
from tailrace.pipeline.errors import ConnectionFailed, ProviderError
from tailrace.pipeline.jsontext import loads
from tailrace.pipeline.turn import Turn

# A timeout, a failed dependency and a closed request can all come after the work has begun.
_LATE_STATUSES = (408, 424, 499)
# Groq answers 400 when it could not parse what the model generated.
_REFUSED_OUTPUT = ("error", "failed_generation")


class Effects:
    """What is known of one attempt. Its body is read only on asking."""

    def __init__(self, codec: RequestCodec, content: bytes, turn: Turn) -> None:
        self._codec = codec
        self._content = content
        self._runs_tools = turn.profile.runs_tools
        # A fallback asks before every attempt, so the bytes are not parsed again without need.
        # A caller's own values may hold tuples and the like, which only JSON makes plain.
        is_plain = not (turn.request.extra or turn.request.native_tools)
        self._body = turn.written.body if turn.written and is_plain else None
        self._nothing_ran = False
        #: The kinds of the provider's own blocks in the reply so far.
        self.block_kinds: Sequence[str] = ()

    def note_failure(self, error: ProviderError) -> None:
        if isinstance(error, ConnectionFailed):
            self._nothing_ran = not error.hung_up
        elif error.status is not None:
            is_late = error.status >= 500 or error.status in _LATE_STATUSES
            self._nothing_ran = not (is_late or lookup(error.body, *_REFUSED_OUTPUT))

    def are_possible(self) -> bool:
        if self._nothing_ran:
            return False
        if self._runs_tools:
            return True
        if any(re.fullmatch(self._codec.server_call, kind) for kind in self.block_kinds):
            return True
        body = self._body or loads(self._content.removeprefix(BOM_UTF8))
        return self._codec.has_side_effects(body)

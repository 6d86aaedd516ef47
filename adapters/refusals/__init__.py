"""Reads a provider's refusal, beside the body that it refused, into lessons."""

import re
from collections.abc import Iterable

from tailrace.pipeline.errors import Error, MalformedStream, ProviderError
from tailrace.pipeline.lessons import Lesson, Wordings
from tailrace.pipeline.turn import Turn

_BOTCHED_CODES = ("tool_use_failed", "output_parse_failed")
_BOTCHED_TEXT = "invalid sequence as part of ToolUse"
_BOTCHED_FINISH = r"(?i)\(malformed_(function_call|response|tool_use|model_output)\)"


def _lessons(error: Error, turn: Turn) -> Iterable[Lesson]:
    if not isinstance(error, ProviderError) or error.from_stage or _is_bad_generation(error):
        return ()
    # Most processes never see a refusal, so they do not load the table.
    from tailrace.adapters.refusals.table import lessons_of

    return lessons_of(error, turn)


def _is_bad_generation(error: Error) -> bool:
    if isinstance(error, ProviderError):
        return error.code in _BOTCHED_CODES or _BOTCHED_TEXT in error.message
    return isinstance(error, MalformedStream) and bool(re.search(_BOTCHED_FINISH, str(error)))


def _token_failure(failure: BaseException) -> Error | None:
    if not any(kind.__module__ == "azure.core.exceptions" for kind in type(failure).__mro__):
        return None
    from tailrace.adapters.providers.azure.credentials import explain

    return explain(failure)


WORDINGS = Wordings(_lessons, _is_bad_generation, _token_failure)

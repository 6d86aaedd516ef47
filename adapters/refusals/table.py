"""The table of mends, and which errors are read at all."""

from collections.abc import Callable, Iterable, Iterator

from tailrace.adapters.protocols.registry import protocol_named
from tailrace.adapters.refusals import formats, history, media, parameters, stray_fields, tools
from tailrace.adapters.refusals.complaint import Complaint
from tailrace.adapters.refusals.token_limits import token_limit
from tailrace.pipeline.errors import AuthError, ProviderError
from tailrace.pipeline.lessons import Lesson
from tailrace.pipeline.turn import Turn

_Mend = Callable[[Complaint], Iterator[Lesson]]
#: Each gives the lessons that it finds in a complaint. Those that lose the least come first.
_MENDS: tuple[_Mend, ...] = (
    history.stale_reasoning,
    token_limit,
    formats.json_word,
    stray_fields.cache_markers,
    history.call_ids,
    tools.tool_names,
    tools.tool_schemas,
    parameters.tool_options,
    parameters.tools_in_a_stream,
    parameters.thinking_style,
    stray_fields.item_ids,
    stray_fields.stray_fields,
    parameters.refused_parameters,
    formats.refused_format,
    history.history_form,
    media.misplaced_media,
    media.refused_media,
)
_REFUSALS = (None, 400, 404, 413, 415, 422, 500, 501)
#: The refusals that servers are known to report as their own failure, and the mends for each.
_AS_FAILURES: dict[str, tuple[_Mend, ...]] = {
    r"bad.?request|invalid.request|UnsupportedParams|ValidationException": _MENDS,  # A gateway's.
    r"got an unexpected keyword argument": (parameters.refused_parameters,),  # A proxy in Python.
    r"grammar|(conversion|parser generation) failed|(json.?|unrecognized )schema|resolving ref"
    r"|(compile|convert).{0,20}schema|pattern must": (
        tools.tool_schemas,
        formats.refused_format,
    ),
    r"jinja|template|at row \d+, column|\broles?\b|system message|prefill"
    r"|failed to parse (messages|tool call arguments)": (
        history.call_ids,
        tools.tool_schemas,
        history.history_form,
        media.misplaced_media,
    ),
    r"^unsupported param: ": (parameters.refused_parameters,),
    r"mmproj": (media.refused_media,),
}
_OUTAGE = r"try again|overload|(service|server|model) (is )?unavailable|unexpected error"
#: These pass, whatever the status says.
_PASSING = r"temporar|right now|out of memory|unsupported operand"
#: A request that was judged is not reworded until it gets through.
_JUDGED = (
    r"content.?(filter|policy|management)|moderation|flagged|guardrail|(usage|safety) (polic|sys)"
)


def lessons_of(error: ProviderError, turn: Turn) -> Iterator[Lesson]:
    if turn.written is None or error.fault in ("quota", "rate_limit"):
        return
    if error.status not in (*_REFUSALS, 401, 403):
        return
    codec = protocol_named(turn.target.protocol).codec
    complaint = Complaint(error, turn.written.body, codec, turn)
    if error.status == 403:
        if complaint.says("not allow prompt caching"):  # Bedrock's, for a model that has none.
            yield from stray_fields.cache_markers(complaint)
    elif complaint.says(history.FOREIGN_ID):  # It comes as a 401 too.
        yield from stray_fields.item_ids(complaint)
        yield from history.stale_reasoning(complaint)
    elif error.fault == "context_overflow":
        yield from token_limit(complaint)
    else:
        for mend in _mends_for(complaint):
            yield from mend(complaint)


def _mends_for(complaint: Complaint) -> Iterable[_Mend]:
    error = complaint.error
    if isinstance(error, AuthError) or complaint.says(f"{_JUDGED}|{_PASSING}"):
        return ()
    if not error.transient and (error.status or 0) < 500:
        return _MENDS
    if complaint.says(_OUTAGE):
        return ()
    return (m for wording, mends in _AS_FAILURES.items() if complaint.says(wording) for m in mends)

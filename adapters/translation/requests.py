"""Makes a request that belongs to no protocol out of a client's."""

from msgspec.structs import replace

from tailrace.adapters.protocols.body import ParsedBody
from tailrace.adapters.protocols.fields import ShapeError
from tailrace.adapters.protocols.registry import protocol_named
from tailrace.adapters.translation.client import Client, label
from tailrace.adapters.translation.history import HistoryTranslator
from tailrace.adapters.translation.web_search import with_search
from tailrace.pipeline.errors import InvalidRequest
from tailrace.pipeline.profile import Target
from tailrace.pipeline.request import Request, Tool

_MOST_NAMES = 12
_MARKERS = ("cache_control", "prompt_cache_breakpoint")


def translate(client: Client, upstream: Target) -> Request:
    """Read a client's request for an upstream. Raises `InvalidRequest` if the turn would be wrong.

    Each message depends only on itself and those before it, so a prefix stays the same.
    """
    cannot = f"cannot be carried from {client.protocol.name} to {upstream.protocol}"
    _check_fields(client, cannot)
    try:
        request = client.simplify(ParsedBody(client.protocol.codec, client.body).request)
    except (ShapeError, RecursionError) as error:
        raise InvalidRequest(f"not a {client.protocol.name} request: {error}") from error
    request = _with_all_parameters(request, client)
    if (request.choices or 1) > 1:
        raise InvalidRequest(f"several choices {cannot}; send a request for each")
    takes_markers = upstream.profile.cache_places and not upstream.profile.caches_unmarked
    protocol = protocol_named(upstream.protocol)
    markers = _MARKERS if takes_markers else ()
    history = HistoryTranslator(client, markers, not protocol.marks_failed_results)
    messages = history.plain(request.messages)
    if not messages:
        raise InvalidRequest("there are no messages to send")
    if messages[-1].role == "assistant" and not protocol.continues_replies:
        client.notes.append("the model may answer anew, and not continue the last message")
    choice = request.tool_choice
    for name in choice.names if choice else ():
        client.tools.load(name)
    tools = [
        Tool(t.name, t.description, t.parameters, t.strict or None, history.markers(t.wire))
        for t in client.tools.offered
    ]
    request = replace(request, messages=messages, tools=tuple(tools), native_tools=())
    if search := client.search:
        if (searching := with_search(request, search, upstream, client.notes)) is None:
            client.lacks(search.name)
            client.search = None
        request = searching or request
    _check_tools(request, client, cannot)
    # The user's id is a device's or a session's, and was meant for another vendor.
    return replace(request, wire=None, user=None, choices=None, continues=False)


def _check_fields(client: Client, cannot: str) -> None:
    unknown = []
    for name, value in client.fields():
        if value and name in client.essential_fields:
            raise InvalidRequest(f"{name} {cannot}; {client.essential_fields[name]}")
        if value and name not in client.known_fields:
            unknown.append(label(name))
    if unknown:
        client.notes.append(f"left out {_listed(unknown)}, which {cannot}")


def _with_all_parameters(request: Request, client: Client) -> Request:
    """Read 40.0 as 40, as Google's SDK writes it. Refuse any other value of the wrong type."""
    codec = client.protocol.codec
    for name, paths in codec.paths.items():
        if getattr(request, name) in (None, ()) and (value := codec.read_value(client.body, name)):
            if name in ("stop", "user") or not (type(value) is float and value.is_integer()):
                raise InvalidRequest(f"{' or '.join(paths)} has the wrong type")
            request = replace(request, **{name: int(value)})
    if not all(type(sequence) is str for sequence in request.stop):
        raise InvalidRequest("a stop sequence is not a string")
    return replace(request, stop=tuple(filter(None, request.stop)))


def _check_tools(request: Request, client: Client, cannot: str) -> None:
    choice, lacking = request.tool_choice, client.tools.lacking
    can_call = request.callable_tools or request.native_tools
    is_unmet = choice is not None and choice.mode == "required" and not can_call
    if lacking:
        said = f"the provider's own tools ({_listed(lacking)}) {cannot}"
        if is_unmet or not (request.tools or can_call or (choice and choice.mode == "none")):
            raise InvalidRequest(f"{said}, and the request depends on them")
        client.notes.append(f"{said}, and were left out")
    elif is_unmet:
        raise InvalidRequest("tool_choice requires a tool that the request does not declare")


def _listed(names: list[str]) -> str:
    return ", ".join(sorted(set(names))[:_MOST_NAMES])

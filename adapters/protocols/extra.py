"""Shows request stages what a caller has put in `extra`, which would otherwise overrule them."""

from msgspec.structs import replace

from tailrace.adapters.protocols.body import ParsedBody
from tailrace.adapters.protocols.fields import merged, without
from tailrace.adapters.protocols.parameters import read_parameters, write_parameters
from tailrace.adapters.protocols.registry import protocol_named
from tailrace.pipeline.request import Request
from tailrace.pipeline.stage import Stage
from tailrace.pipeline.turn import Turn


class ReadExtra(Stage):
    """Moves an `extra` that sets any of a request's typed fields into those and `wire`."""

    def prepare(self, request: Request, turn: Turn) -> Request:
        if not (extra := request.extra):
            return request
        codec = protocol_named(turn.target.protocol).codec
        if extra.get(key := codec.history_key):
            history = ParsedBody(codec, {key: extra[key]}).request.messages
            # A system prompt with a field of its own is not replaced with the history.
            system = [m for m in request.messages[:1] if m.role == "system" and codec.system_key]
            extra = without(extra, key)
            request = replace(request, messages=(*system, *history), extra=extra)
        body = write_parameters(codec, request, turn)
        before, after = read_parameters(codec, body), read_parameters(codec, merged(body, extra))
        if replace(before, wire=None) == replace(after, wire=None):
            return request
        marked = {tool.name: tool.cache for tool in request.tools}
        after = replace(
            after, tools=tuple(replace(t, cache=marked.get(t.name)) for t in after.tools)
        )
        return replace(after, messages=request.messages, continues=request.continues)

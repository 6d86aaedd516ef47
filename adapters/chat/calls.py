"""Works out which call each `tool_calls` delta belongs to.

By the book, `index` says so. Real servers omit it or reuse it, drop or change ids, and resend
names, so the arguments have the last word: a call whose JSON is still open is being continued.
"""

from typing import TYPE_CHECKING, Any

from tailrace.adapters.decoder import Lane, text_of
from tailrace.pipeline.jsontext import JsonScanner, dumps
from tailrace.pipeline.messages import Json, Opaque, Wire

if TYPE_CHECKING:
    from tailrace.adapters.chat.decode import ChatDecoder

_MODELLED = ("index", "id", "type", "function", "custom")


class _Call:
    """`lane` is None until the name is known to be whole."""

    def __init__(self, call_id: str, custom: bool) -> None:
        self.id = call_id
        self.custom = custom
        self.name = ""
        self.extras: Json = {}
        self.lane: Lane | None = None
        #: Its name came again after its arguments had closed, so a twin may follow.
        self.renamed = False
        self._scanner = JsonScanner()
        self._scanned = 0
        self._closed = False

    @property
    def pieces(self) -> list[str]:
        return self.lane.pieces if self.lane else []

    @property
    def closed(self) -> bool:
        for piece in self.pieces[self._scanned :]:
            self._closed = self._closed or self._scanner.feed(piece) >= 0
        self._scanned = len(self.pieces)
        return self._closed or (bool(self.pieces) and self.pieces[-1].endswith('}"'))


class CallAssembler:
    def __init__(self, decoder: "ChatDecoder") -> None:
        self._decoder = decoder
        self._by_index: dict[int, _Call] = {}
        self._by_id: dict[str, _Call] = {}
        self._by_lane: dict[int, _Call] = {}
        self._last: _Call | None = None
        self._count = 0
        self._legacy = False
        #: Set for a reply that came whole, where each entry is a call of its own.
        self.separate = False

    @property
    def waiting(self) -> bool:
        return self._last is not None and self._last.lane is None

    def lane_at(self, index: int) -> Lane | None:
        """The block that a bare fragment continues, when there can be no doubt."""
        call = self._by_index.get(index)
        return None if call is None or call.renamed or call.custom else call.lane

    def add_legacy(self, function: Json) -> None:
        self._legacy = True
        self.add({"index": 0, "function": function})

    def add(self, delta: Json) -> None:
        custom = bool(delta.get("custom"))
        function = delta.get("custom") or delta.get("function") or {}
        index, call_id = delta.get("index"), text_of(delta.get("id"))
        name, arguments = (
            text_of(function.get("name")),
            function.get("input" if custom else "arguments"),
        )
        if arguments is not None and type(arguments) is not str:
            self._decoder.mend("a call's arguments came as an object")
            arguments = dumps(arguments).decode()
        arguments = arguments or ""
        extras = {key: value for key, value in delta.items() if key not in _MODELLED and value}
        if not (call_id or name or arguments or extras):
            return

        call = None if self.separate else self._owner(index, call_id, name, arguments)
        if call is None:
            call = self._begin(index, call_id, custom)
        else:
            self._check_continuation(call, index, call_id, name)
        if index is not None:
            self._by_index[index] = call
        if call_id:
            self._by_id[call_id] = call
        if extras:
            call.extras.update(self._decoder.keep(extras))
        if call.lane is None:
            self._name(call, call_id, name, ready=bool(arguments))
        if call.lane is not None:
            self._decoder.write(call.lane, arguments)

    def _owner(self, index: Any, call_id: str, name: str, arguments: str) -> _Call | None:
        """The call that this delta continues, or None if it starts one."""
        indexed = self._last if index is None else self._by_index.get(index)
        if not self._decoder.turn.allows("call_deltas_mended"):
            return indexed
        opens = arguments.lstrip().startswith(("{", '"{'))
        known = self._by_id.get(call_id)
        if indexed is None:  # A new index is a new call, unless it only counts the fragments.
            call = known or self._last
            if call is None or (name and (not known or name != call.name or opens or call.closed)):
                return None
            if name:
                return call if arguments else None
            return call if known or not (call_id and (opens or not arguments)) else None
        call = known if known and indexed.id != call_id else indexed
        new_id = bool(call_id and call.id and not known)
        if call.lane is None and not new_id:
            return None if name and self._is_another_tool(call.name, name) else call
        if name and call.name and name != call.name:
            return None
        if not (name or call.renamed):
            return call
        if not call.closed:
            if not call.pieces:
                return None if new_id and not arguments else call
            return None if new_id and opens and self._restarts(call, arguments) else call
        if new_id:
            return None
        if not arguments:
            call.renamed = not known
            return call
        restated = call.pieces in (["{}"], [arguments]) or (known and name)
        return None if opens and not restated and arguments != "".join(call.pieces) else call

    def _is_another_tool(self, name: str, following: str) -> bool:
        declared = {tool.name for tool in self._decoder.turn.request.tools}
        return name != following and name in declared and following in declared

    @staticmethod
    def _restarts(call: _Call, arguments: str) -> bool:
        """Whether a fragment that opens an object cannot be a nested value of the open call."""
        last = call.pieces[-1]
        nested = last.rstrip().endswith((":", ",", "[")) or arguments.startswith(last)
        return not nested and arguments.lstrip().startswith('{"')

    def _begin(self, index: Any, call_id: str, custom: bool) -> _Call:
        self.start_waiting()
        previous = self._last if index is None else self._by_index.get(index)
        if not (self.separate or self._legacy) and index != self._count:
            self._decoder.mend("a call's index was missing, repeated or out of sequence")
        call = self._last = _Call(call_id, custom)
        if previous is not None and previous.renamed:
            call.name, previous.renamed = previous.name, False
        self._count += 1
        return call

    def _check_continuation(self, call: _Call, index: Any, call_id: str, name: str) -> None:
        if self._by_index.get(index) is not call:
            self._decoder.mend("a call's index was missing, repeated or out of sequence")
        if call_id and call.id:
            self._decoder.mend("a call's id was resent or changed")
        if name and call.name:
            self._decoder.mend("a call's name was resent or came in pieces")

    def _name(self, call: _Call, call_id: str, name: str, ready: bool) -> None:
        call.id = call.id or call_id
        if name != call.name:
            call.name += self._decoder.keep(name)
        tools = self._decoder.turn.request.tools
        candidates = [tool.name for tool in tools if tool.name.startswith(call.name)]
        if ready or (call.id and candidates == [call.name]):
            self.start_waiting()

    def start_waiting(self) -> None:
        call, decoder = self._last, self._decoder
        if call is None or call.lane is not None:
            return
        decoder.end_prose()
        if call.custom:
            call.lane = decoder.open_opaque("custom")
        else:
            if not call.id and not self._legacy:
                decoder.mend("a call had no id")
            call.lane = decoder.open_call(call.id, call.name)
        call.lane.data = call.extras
        self._by_lane[call.lane.index] = call

    def close(self, lane: Lane) -> None:
        call, decoder = self._by_lane[lane.index], self._decoder
        if call.custom:
            custom = {"name": call.name, "input": "".join(lane.pieces)}
            wire = Wire("chat", {"id": call.id, "type": "custom", "custom": custom, **call.extras})
            decoder.end_opaque(lane, Opaque("custom", wire, call.id, needs_result=True))
        elif not call.name:
            decoder.end_call_with(lane, None)
        else:
            lane.signature = signature_in(call.extras)
            decoder.end_call(lane)


def signature_in(call: Json) -> str:
    """Gemini's thought signature, as its compatible endpoints carry it."""
    extra = call.get("extra_content")
    for holder in extra.values() if isinstance(extra, dict) else ():
        if isinstance(holder, dict):
            signature = holder.get("thought_signature") or holder.get("thoughtSignature")
            if isinstance(signature, str):
                return signature
    return ""

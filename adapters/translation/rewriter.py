"""Turns an upstream's events into those that a client of another protocol should see."""

from itertools import groupby

from msgspec.structs import replace

from tailrace.adapters.protocols.copies import sources_in
from tailrace.adapters.protocols.parts import arguments_text
from tailrace.adapters.translation.capsules import pack
from tailrace.adapters.translation.client import Client, Conclusion
from tailrace.adapters.translation.sources import (
    Citation,
    SearchMade,
    SearchReader,
    citations_in,
    searches_in,
)
from tailrace.adapters.translation.toolbox import Form
from tailrace.pipeline import events as ev
from tailrace.pipeline.accumulator import Accumulator
from tailrace.pipeline.block_events import block_events
from tailrace.pipeline.errors import MalformedStream
from tailrace.pipeline.messages import (
    Block,
    Json,
    Media,
    Opaque,
    Text,
    Thinking,
    ToolCall,
    Wire,
)
from tailrace.pipeline.turn import Turn

PROSE = (ev.TextDelta, ev.ThinkingDelta)


class Rewriter:
    """Follows one reply, and gathers the client's events in `written`.

    Blocks follow one another and none is empty, as clients assume. A call goes when it has ended.
    Signatures and the upstream's own fields go only inside capsules.
    """

    def __init__(self, client: Client, turn: Turn) -> None:
        self._client = client
        self._turn = turn
        self._upstream = Accumulator()
        self.written: list[ev.Event] = []
        self.calls: list[ToolCall | Opaque] = []
        self._count = 0
        #: The kind of delta that the client's open block takes. It ends when another block starts.
        self._open: type[ev.BlockDelta] | None = None
        #: The upstream's blocks that have ended and are in no capsule yet, by index.
        self._unpacked: dict[int, Block] = {}
        self._wire: Wire | None = None
        self._is_signed = self._has_call = self._lost_call = False
        #: The open text is over. It is closed late, since its citations may come at the very end.
        self._has_ended = False
        #: The open text, and the length of all the text so far.
        self._pieces: list[str] = []
        self._length = 0
        #: Those that have not been written, by their places in all the text.
        self._citations: list[Citation] = []
        self._search_reader = SearchReader()
        self._searches: list[SearchMade] = []
        #: Set at the end, if there is something to add.
        self.ending: Conclusion | None = None

    def metadata(self) -> ev.Metadata:
        """Name the reply. Clients group messages by id, and keep reasoning only for their model."""
        model = self._client.model or self._turn.target.model
        return ev.Metadata(self._client.reply_id, model, self._upstream.usage)

    def follow(self, events: list[ev.Event]) -> None:
        self._upstream.add(events)
        if events and type(events[-1]) is ev.Done:
            reply = self._upstream.message
            # A message's own fields may sign its thinking. They come last, and go with its calls.
            self._wire = reply.wire if Thinking in map(type, reply.blocks) else None
        for kind, run in groupby(events, type):
            if kind in PROSE:  # The deltas of one read share a frame, which makes a burst cheap.
                self._say(kind, "".join([delta.text for delta in run]))  # type: ignore[union-attr]
            elif kind is not ev.ToolCallDelta:
                for event in run:
                    self._note(event)

    def report(self, searches: list[SearchMade]) -> None:
        """Tell the client of the upstream's searches, if it asked for any."""
        for search in searches if self._client.search else ():
            self._searches.append(search)
            for block in self._client.search_blocks(search):
                self._close()
                self.calls.append(block)
                self._add(*block_events(self._count, block))

    def _note(self, event: ev.Event) -> None:
        if isinstance(event, ev.BlockEnd):
            block = self._upstream.block(event.index)
            if isinstance(block, Opaque | Media):
                self._other(event.index, block)
            elif type(block) is not ToolCall or self._can_send(block):
                self._unpacked[event.index] = block
                self._is_signed |= bool(getattr(block, "signature", ""))
                if type(block) is ToolCall:
                    self._call(block)
                elif type(block) is Text:
                    # A search's answer comes in a block for each citation, but is one text.
                    self._has_ended = self._client.search is None
                    self._cite(block.wire.data if block.wire else {}, block.text)
        elif type(event) is ev.ToolCallStart and self._open is ev.TextDelta:
            self._close()
        elif type(event) is ev.Done:
            self._finish(event)

    def _cite(self, fields: Json, text: str) -> None:
        """Read the citations of a text that has just ended."""
        found = list(citations_in(fields, text)) if fields else []
        self._citations += [cited.moved(self._length - len(text), self._length) for cited in found]
        if not found and sources_in(fields) and not searches_in(fields):
            self._left_out("citations")

    def _left_out(self, what: str) -> None:
        said = f"left out {what} that {self._client.protocol.name} has no form for"
        self._turn.notify_once("not_translated", said)

    def _say(self, kind: type[ev.BlockDelta], text: str) -> None:
        client, is_text = self._client, kind is ev.TextDelta
        if not (text and (is_text or client.sees_thoughts)):
            return
        if kind is not self._open or (is_text and self._has_ended):
            # After a search's blocks, the answer is not the first anyway.
            may_lead = client.takes_early_reasoning or self._searches
            if is_text and client.keeps == "thinking" and may_lead:
                self._carry(self._must_pack())
            self._close()
            self._open = kind
            self.written.append((ev.TextStart if is_text else ev.ThinkingStart)(self._count))
        self.written.append(kind(self._count, text))
        if is_text:
            self._has_ended = False
            self._pieces.append(text)
            self._length += len(text)

    def _close(self, text_signature: str = "") -> None:
        if self._open is ev.TextDelta:
            wire = None
            if self._citations and self._client.cites_in_blocks:
                text = "".join(self._pieces)
                own = [c.moved(len(text) - self._length, len(text)) for c in self._citations]
                wire, self._citations = self._client.cited(text, own), []
            self._pieces.clear()
            self.written.append(ev.TextEnd(self._count, text_signature, wire))
        elif self._open is not None:
            signature = self._pack() if self._client.keeps == "thinking" else ""
            self.written.append(ev.ThinkingEnd(self._count, signature))
        self._count += self._open is not None
        self._open = None

    def _must_pack(self) -> bool:
        """Say whether the upstream would miss something that is in no capsule yet."""
        return any(
            isinstance(block, Thinking | Opaque)
            or getattr(block, "signature", "")
            # Its fields may tie it to the signed reasoning before it.
            or (type(block) is Text and block.wire and self._is_signed)
            for block in self._unpacked.values()
        )

    def _pack(self) -> str:
        blocks, self._unpacked = self._unpacked, {}
        wire, self._wire = self._wire, None
        return pack(self._turn.target.origin, map(blocks.__getitem__, sorted(blocks)), wire)

    def _carry(self, is_needed: bool) -> None:
        """Close the open block, and add one for a capsule if that block could not take it."""
        was_thinking = self._open is ev.ThinkingDelta
        self._close()
        if is_needed and not was_thinking:
            capsule = self._pack()
            self._add(
                ev.ThinkingStart(self._count), ev.ThinkingEnd(self._count, capsule, None, True)
            )

    def _add(self, *events: ev.Event) -> None:
        self.written += events
        self._count += 1

    def _can_send(self, call: ToolCall) -> bool:
        """Leave out a broken call, unless the client parses arguments itself and so will notice."""
        if self._has_call and self._client.takes_one_call:
            self._left_out("a second call")
            return False
        is_function = self._form_of(call).kind == "function"
        if call.complete or (is_function and self._client.protocol.arguments_are_text):
            return True
        self._lost_call = True
        self._turn.notify_once("not_translated", "left out a call whose arguments were broken")
        return False

    def _form_of(self, call: ToolCall) -> Form:
        return self._client.tools.forms.get(call.name) or Form(call.name)

    def _call(self, call: ToolCall) -> None:
        keeps, signature = self._client.keeps, ""
        if keeps == "thinking":
            self._carry(self._must_pack())
        elif keeps == "calls" and (self._must_pack() or call.wire):
            signature = self._pack()
        self._close()
        raw = arguments_text(call)
        call_id = call.id
        if call_id in self._client.call_ids and keeps != "nothing":  # Clients drop a repeated one.
            call_id = self._turn.new_call_id(self._client.reply_id, self._count)
        plain = ToolCall(call_id, call.name, call.arguments, raw, call.complete, signature)
        own = self._client.own_call(plain, self._form_of(call))
        self.calls.append(own)
        self._has_call = True
        self._add(*block_events(self._count, own))

    def _other(self, index: int, block: Opaque | Media) -> None:
        if type(block) is Opaque and self._client.search and block.wire.protocol:
            self._unpacked[index] = block  # The reasoning around it is valid only with it.
            if (searches := self._search_reader.read(block)) is not None:
                self.report(searches)
                return
        if isinstance(block, Media) and self._client.takes_media:
            self._close()
            self._add(*block_events(self._count, replace(block, wire=None)))  # type: ignore[arg-type]
        else:
            self._left_out("a block")

    def _finish(self, done: ev.Done) -> None:
        client, finish = self._client, done.finish
        if self._lost_call and not self._has_call and finish in ("stop", "tool_calls"):
            raise MalformedStream("the model's tool call had broken arguments", ())
        reply = self._upstream.message
        details = reply.details or {}
        if finish == "stop" and details.get("refusal"):  # It must not pass for the answer.
            finish = "content_filter"
        elif done.raw_finish == "pause_turn":  # The model has more to say.
            finish = "length"
        elif finish == "other" and finish not in client.protocol.encoder.finish_words:
            self._turn.notify("not_translated", "an unusual finish was given as an ordinary stop")
        self._cite(details | (reply.wire.data if reply.wire else {}), reply.text)
        if not self._searches:
            self.report(searches_in(details))
        is_needed = self._must_pack() or self._wire is not None
        if client.keeps == "thinking":
            self._carry(is_needed and (client.takes_late_reasoning or self._has_call))
        capsule = self._pack() if client.keeps == "calls" and is_needed else ""
        if capsule and self._open is not ev.TextDelta:  # It needs a text to go on.
            self._close()
            self._add(ev.TextStart(self._count), ev.TextEnd(self._count, capsule))
        self._close(capsule)
        if self._citations and client.cites_in_blocks:
            self._left_out("citations")
        stop = given if type(given := details.get("stop_sequence")) is str else ""
        if self._citations or self._searches or stop:
            self.ending = Conclusion(reply.text, self._citations, self._searches, stop)
        self.written += (self.metadata(), ev.Done(finish))

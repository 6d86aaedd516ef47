"""Decodes chat completion chunks. Only the first choice is read."""

from typing import Any, ClassVar

from tailrace.adapters.protocols.billing import read_billing
from tailrace.adapters.protocols.blocks import BlockBuilder, OpenBlock
from tailrace.adapters.protocols.chat.calls import CallAssembler
from tailrace.adapters.protocols.chat.chunk import ChunkEnvelope, later_fields
from tailrace.adapters.protocols.chat.fields import REASONING_FIELDS, VendorFields
from tailrace.adapters.protocols.content_filter import CORRECTED, blocking_annotations
from tailrace.adapters.protocols.decoder import ChunkDecoder, ReportedFailure
from tailrace.adapters.protocols.fields import (
    count,
    get_index,
    get_object,
    get_objects,
    get_text,
    lookup,
    total,
)
from tailrace.adapters.protocols.parts import thought_in
from tailrace.pipeline import events as ev
from tailrace.pipeline.errors import MalformedStream
from tailrace.pipeline.messages import Finish, Json, Usage, Wire
from tailrace.pipeline.turn import Turn

_FAILURES = ("error", "network_error", "abort", "insufficient_system_resource")
_ENVELOPE = {"id", "object", "created", "model", "choices", "usage", "obfuscation", "p", "error"}
_CHOICE = {"index", "delta", "message", "text", "finish_reason", "logprobs", "token_ids", "error"}


class ChatDecoder(ChunkDecoder[ChunkEnvelope]):
    protocol = "chat"
    finishes: ClassVar[dict[str, Finish]] = {
        **dict.fromkeys(("stop", "end", "eos", "eos_token", "end_turn", "stop_sequence"), "stop"),
        **dict.fromkeys(("length", "max_tokens", "model_length"), "length"),
        **dict.fromkeys(("tool_calls", "function_call", "tool_use"), "tool_calls"),
        **dict.fromkeys(("content_filter", "sensitive"), "content_filter"),
        "model_context_window_exceeded": "length",
    }

    def __init__(self, turn: Turn) -> None:
        super().__init__(turn)
        self._prose = _Prose(self.blocks)
        self._calls = CallAssembler(turn, self.blocks, self.info, self._prose.end)
        self._fields = VendorFields()
        self._has_deltas = False
        self._has_first_choice = self._has_other_choice = False
        self._native_finish = ""
        #: The annotations by which a content filter blocked the reply, or None if none has.
        self._blocked: Json | None = None
        #: A runtime would see another finish than the filter's, or none.
        self._hides_block = False

    @property
    def undecided(self) -> bool:
        return super().undecided or self._calls.waiting

    def read_delta(self, data: bytes) -> ev.BlockDelta | None:
        envelope = self.envelope
        if envelope is None or len(rest := data.removeprefix(envelope.head)) == len(data):
            return self.decline(ChunkEnvelope.of(data))
        decode, prose = envelope.decode, self._prose
        chunk = decode(b"{" + rest)
        delta = chunk.choices[0].delta
        if envelope.later is not None and later_fields(chunk) != envelope.later:
            return self.decline(ChunkEnvelope.of(data))
        text, thought = delta.content, delta.reasoning_content or delta.reasoning
        if type(text) is tuple:
            if thought:
                return self.decline(envelope)
            thought, text = text[0].thinking[0].text, None
        if delta.tool_calls:
            call = delta.tool_calls[0]
            is_alone = not (text or thought or len(delta.tool_calls) > 1)
            block = self._calls.block_at(call.index) if is_alone else None
            text = call.function.arguments
        elif thought:
            block, text = (None if text else prose.thinking), thought
        else:
            block = prose.text if prose.thinking is None else None
        if block is None or not text or self.complete:
            return self.decline(envelope)
        if delta.reasoning_details:
            if not thought:
                return self.decline(envelope)
            self._fields.add_details(self.blocks.keep(delta.reasoning_details))
        if chunk.usage is not None:
            self.info.usage_frame = data
        block.pieces.append(text)
        kind = block.delta
        return kind(block.index, text)  # type: ignore[misc]

    def read_event(self, event: Json, name: str) -> None:
        self.accept_envelope()
        self.identify(event.get("id"), event.get("model"))
        self.info.note_usage(event.get("usage") or lookup(event, "x_groq", "usage"))
        choices = get_objects(event, "choices")
        if event.get("object") == "error" or (
            not (choices or "usage" in event) and _is_error(event)
        ):
            raise ReportedFailure(event)
        self.note_details(event, _ENVELOPE)
        for choice in choices:
            if not choice.get("index"):
                self._read_verdict(choice, is_skipped=event.get("object") == "")
                self._read_choice(choice, failed=bool(event.get("error")))
            elif any(map(choice.get, ("delta", "message", "finish_reason"))):
                self._has_other_choice = True
                self.note_other_choice(
                    get_index(choice, "index"), bool(choice.get("finish_reason"))
                )
        if event.get("error"):
            raise ReportedFailure(event)
        if count(event, "base_resp", "status_code"):
            raise ReportedFailure(event["base_resp"])

    def read_whole(self, body: Any) -> None:
        if type(body) is not dict or not (body.get("choices") or body.get("error")):
            failed = type(body) is list or _is_error(body)
            raise ReportedFailure(body) if failed else MalformedStream("no choices came")
        self._calls.separate = True
        self.read_event(body, "")
        self.finish()

    def read_done_mark(self) -> None:
        self.complete = True
        self.end_of_input()

    def end_of_input(self) -> None:
        self.complete |= self._blocked is not None  # A filter may hang up after its verdict.
        super().end_of_input()

    def _read_verdict(self, choice: Json, is_skipped: bool) -> None:
        """Note a content filter's block, which may come before, with or after the finish reason.

        SDKs skip a chunk with an empty `object`, and so any finish reason in it.
        """
        reason, annotations = choice.get("finish_reason"), blocking_annotations(choice)
        if annotations or reason == "content_filter":
            self._blocked = annotations or self._blocked or {}
        if reason:
            self._hides_block |= is_skipped or reason != "content_filter"

    def _read_choice(self, choice: Json, failed: bool) -> None:
        """Read the first choice. If the chunk `failed`, its error outranks a finish reason."""
        blocks = self.blocks
        self._has_first_choice = True
        self.info.note_usage(choice.get("usage"))
        self.note_details(choice, _CHOICE)
        delta = get_object(choice, "delta")
        # Beside deltas, a message only repeats them.
        self._has_deltas |= bool(delta) and not self._calls.separate
        before = len(blocks.events)
        if delta := delta if self._has_deltas else get_object(choice, "message") or delta:
            self._read_content(delta)
        blocks.mended |= self.complete and len(blocks.events) > before
        if choice.get("error"):
            raise ReportedFailure(choice)
        if not failed and (reason := get_text(choice, "finish_reason")):
            self._read_finish(reason, get_text(choice, "native_finish_reason").lower())

    def _read_finish(self, reason: str, native: str) -> None:
        if native == "malformed_function_call":
            raise MalformedStream("the model wrote a malformed function call", ())
        if reason in _FAILURES or native in _FAILURES:
            code = reason if reason in _FAILURES else native
            raise ReportedFailure({"message": f"generation failed ({code})", "code": code})
        # Some servers follow the real reason with a plain "stop" on their usage chunk.
        if reason != "stop" or self.info.raw_finish is None:
            self.info.raw_finish, self._native_finish = reason, native
        self.complete = True

    def finish_kind(self) -> Finish:
        if self._has_other_choice and not self._has_first_choice:
            raise MalformedStream("the reply has no choice with index 0")
        if self._blocked is not None:
            return "content_filter"
        finish = super().finish_kind()
        hidden_cut = finish == "stop" and self.finishes.get(self._native_finish) == "length"
        return "length" if hidden_cut else finish

    def finish(self) -> None:
        if self._blocked is not None:
            self.info.details |= self._blocked  # Later annotations may have passed other text.
            if self._hides_block or self.info.raw_finish is None:
                self.blocks.mended |= self.turn.repair("finish_corrected", CORRECTED)
        super().finish()

    def _read_content(self, delta: Json) -> None:
        prose, keep = self._prose, self.blocks.keep
        channel = next((field for field in REASONING_FIELDS if delta.get(field)), "")
        details = get_objects(delta, "reasoning_details")
        detailed = self._fields.add_details(keep(details)) if details else ""
        if channel:
            prose.think(get_text(delta, channel), channel)
        elif detailed or (details and not prose.has_thought):
            prose.think(detailed, "reasoning_details")
        if type(delta.get("content")) is list:
            for part in get_objects(delta, "content"):
                self._read_part(part)
        else:
            prose.say(get_text(delta, "content"))
        if delta.get("refusal"):
            self.info.details["refusal"] = True
            prose.say(get_text(delta, "refusal"))
        for call in get_objects(delta, "tool_calls"):
            self._calls.add(call)
        if any((function := get_object(delta, "function_call")).values()):
            self._calls.add_legacy(function)
        elif function:  # A blank one would pass for a sign that calls have the legacy form.
            del delta["function_call"]
        if extras := self._fields.extras_in(delta):
            self.speaks |= bool(extras.get("audio"))
            self._fields.add(keep(extras))
            self.working = True

    def _read_part(self, part: Json) -> None:
        if part.get("type") == "thinking":
            self._prose.think(thought_in(part), "content")
        elif part.get("type") == "text":
            self._prose.say(get_text(part, "text"))
        else:
            others = self.info.details.get("content")
            others = self.info.details["content"] = others if type(others) is list else []
            others.append(self.blocks.keep(part))

    def flush(self) -> None:
        self._calls.start_waiting()

    def close(self, block: OpenBlock) -> None:
        if not self._prose.close(block):
            self._calls.close(block)

    def message_wire(self) -> Wire | None:
        return self.blocks.wire(self._fields.merged())

    @staticmethod
    def read_usage(usage: Json) -> Usage:
        prompt, output = count(usage, "prompt_tokens"), count(usage, "completion_tokens")
        cached = (
            count(usage, "prompt_cache_hit_tokens")
            or count(usage, "cached_tokens")
            or count(usage, "prompt_tokens_details", "cached_tokens")
        )
        cached = cached or total(cached, count(usage, "num_cached_tokens"))
        written = count(usage, "prompt_tokens_details", "cache_write_tokens")
        detailed = count(usage, "completion_tokens_details", "reasoning_tokens")
        reasoning = count(usage, "reasoning_tokens") or detailed
        if prompt is not None and output is not None:
            # Some servers count reasoning only in the total. A few do so with cached input.
            rest = (count(usage, "total_tokens") or 0) - prompt - output
            is_unlisted = reasoning is None and rest != total(cached, written)
            if rest > 0 and (rest == reasoning or is_unlisted):
                output, reasoning = output + rest, rest
            prompt += cached if cached and cached > prompt else 0
        return Usage(prompt, output, cached, written, reasoning, **read_billing(usage))


class _Prose:
    """The open text and thinking blocks. This protocol marks no start and no end."""

    def __init__(self, blocks: BlockBuilder) -> None:
        self._blocks = blocks
        self.text: OpenBlock | None = None
        self.thinking: OpenBlock | None = None
        self.has_thought = False

    def think(self, text: str, channel: str) -> None:
        self.has_thought = True
        self.thinking = self.thinking or self._blocks.open_thinking(channel=channel)
        self._blocks.write(self.thinking, text)

    def say(self, text: str) -> None:
        if text:
            if self.thinking:
                self.close(self.thinking)
            self.text = self.text or self._blocks.open_text()
            self._blocks.write(self.text, text)

    def end(self) -> None:
        for block in filter(None, (self.thinking, self.text)):
            self.close(block)

    def close(self, block: OpenBlock) -> bool:
        """End a block, or return False if it is not prose."""
        if block is self.text:
            self.text = None
        elif block is self.thinking:
            self.thinking = None
        else:
            return False
        self._blocks.end_text(block)
        return True


def _is_error(body: Json) -> bool:
    """Recognise a failure in one of the shapes that gateways have, which hold no choices."""
    said = body.get("detail") or (type(body.get("message")) is str and body["message"])
    is_chatter = body.get("type") in ("ping", "keepalive", "heartbeat", "status", "info")
    return bool(
        body.get("type") == "error"
        or (said and not is_chatter)
        or count(body, "base_resp", "status_code")
    )

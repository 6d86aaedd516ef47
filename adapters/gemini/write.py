"""Events to Gemini chunks."""

from typing import Any, ClassVar

from msgspec.structs import replace

from tailrace.adapters.dialect import present
from tailrace.adapters.gemini.messages import write_part
from tailrace.adapters.writer import ChunkWriter
from tailrace.pipeline import events as ev
from tailrace.pipeline.messages import Finish, Json, Message, Text, Thinking


class GeminiWriter(ChunkWriter):
    choices_key = "candidates"
    finish_key = "finishReason"
    finish_words: ClassVar[dict[Finish, str]] = {
        "stop": "STOP",
        "length": "MAX_TOKENS",
        "content_filter": "SAFETY",
        "other": "OTHER",
    }

    def resume(self, frames: list[Json], events: list[ev.Event]) -> None:
        """Each part stands alone, so there is nothing to learn."""

    def envelope(self) -> Json:
        return present(modelVersion=self.decoder.model, responseId=self.decoder.id)

    def strip(self, choice: Json) -> None:
        choice["content"] = {"role": "model", "parts": []}

    def fill(self, choice: Json, content: Json) -> None:
        choice["content"]["parts"].append(content)

    def write(self, frames: list[Json], events: list[ev.Event]) -> list[Json | bytes]:  # type: ignore[override]
        chunks: list[Any] = list(super().write(frames, events))
        kept: list[Json | bytes] = []
        # The SDK drops a whole turn from its chat history if one chunk of it has no parts.
        for chunk in chunks:
            candidate = self.first_choice(chunk)
            if candidate is not None and not candidate["content"]["parts"]:
                if (
                    candidate.keys() <= {"content", "index", "safetyRatings"}
                    and len(chunk["candidates"]) == 1
                ):
                    continue
                self.fill(candidate, {"text": ""})
            kept.append(chunk)
        return kept

    def content(self, event: ev.Event) -> Json | None:
        if type(event) is ev.TextDelta:
            return {"text": event.text}
        if type(event) is ev.ThinkingDelta:
            return {"text": event.text, "thought": True}
        if not isinstance(event, ev.BlockEnd):
            return None
        block = self.block(event.index)
        if isinstance(block, Text | Thinking):
            if not (block.signature or block.wire):
                return None
            block = replace(block, text="")
        return write_part(block, self.dialect)

    def as_frames(self, body: Any) -> list[Json]:
        return body if isinstance(body, list) else [body]

    def whole(self, body: Json | None, message: Message) -> Json:
        if not isinstance(body, dict):
            body = self.envelope() | present(usageMetadata=self.decoder.raw_usage)
        if (candidate := self.first_choice(body)) is None:
            body["candidates"] = [candidate := {"index": 0}]
        parts = [write_part(block, self.dialect) for block in message.blocks]
        finish = self.finish_word(message.finish, message.raw_finish)
        candidate.update(content={"role": "model", "parts": parts}, finishReason=finish)
        return body

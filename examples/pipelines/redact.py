"""A stage that hides given secrets in the answer and the thinking, wherever the deltas are cut."""

import re

import anyio

import tailrace
from tailrace.testing import Answer, Provider


class Redact(tailrace.Stage):
    def __init__(self, *secrets: str) -> None:
        self.secrets = sorted(secrets, key=len, reverse=True)
        self.pattern = re.compile("|".join(map(re.escape, self.secrets)))

    def processor(self, turn):
        return Redactor(turn, self)


class Redactor(tailrace.Processor):
    """Holds back only the end of a block's text that could still become a secret."""

    def __init__(self, turn, stage):
        super().__init__(turn)
        self.stage = stage
        self.held = {}

    def push(self, event):
        if isinstance(event, tailrace.TextDelta | tailrace.ThinkingDelta):
            held = self.held.pop(event.index, None)
            text = (held.text if held else "") + event.text
            certain = self.certain_length(text)
            if certain < len(text):
                self.held[event.index] = type(event)(event.index, text[certain:])
            yield from self.redacted(type(event)(event.index, text[:certain]))
            return
        if isinstance(event, tailrace.BlockEnd) and event.index in self.held:
            yield from self.redacted(self.held.pop(event.index))
        yield event

    def finish(self):
        """Only a failed stream leaves blocks open. What is held may be most of a secret."""
        return [type(delta)(delta.index, "[redacted]") for delta in self.held.values()]

    def certain_length(self, text):
        """How much of the text no later delta can change."""
        position = 0
        while True:
            rest = text[position:]
            edge = max(len(tailrace.partial_marker(rest, s)) for s in self.stage.secrets)
            found = self.stage.pattern.search(text, position)
            if found is None or found.start() >= len(text) - edge:
                return len(text) - edge
            position = found.end()

    def redacted(self, delta):
        if delta.text:
            yield type(delta)(delta.index, self.stage.pattern.sub("[redacted]", delta.text))


async def main():
    with Provider(Answer("The code is swordfish-42, of course.", size=3)) as provider:
        async with provider.model(stages=[Redact("swordfish-42")]) as model:
            print((await model.complete("What is the code?")).text)


if __name__ == "__main__":
    anyio.run(main)

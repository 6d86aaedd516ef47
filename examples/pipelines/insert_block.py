"""A stage that puts a block of its own before each tool call. Later blocks move along."""

import anyio

import tailrace
from tailrace.testing import Answer, Provider


class AnnounceCalls(tailrace.Processor):
    def __init__(self, turn):
        super().__init__(turn)
        self.indexes = tailrace.Reindexer()

    def push(self, event):
        if isinstance(event, tailrace.ToolCallStart):
            index = self.indexes.insert()
            yield tailrace.TextStart(index)
            yield tailrace.TextDelta(index, f"Calling {event.name}.")
            yield tailrace.TextEnd(index)
        yield self.indexes.forward(event)


async def main():
    with Provider(Answer(tailrace.ToolCall("call_1", "weather", {"city": "Oslo"}))) as provider:
        async with provider.model(stages=[AnnounceCalls]) as model:
            reply = await model.complete("Is it snowing?")
    print([type(block).__name__ for block in reply.blocks], reply.text)


if __name__ == "__main__":
    anyio.run(main)

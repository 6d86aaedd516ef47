"""Falls back to the next model, but only while the caller has seen nothing of the last one."""

from contextlib import aclosing

import anyio

import tailrace
from tailrace.testing import Provider, Raw


async def first_that_answers(models, messages, **parameters):
    for model in models:
        preamble, answering = [], False
        async with model.stream(messages, **parameters) as stream:
            try:
                async for event in stream:
                    preamble.append(event)
                    answering = answering or not isinstance(event, tailrace.Metadata)
                    while answering and preamble:
                        yield preamble.pop(0)
                return
            except tailrace.Error:
                if answering or model is models[-1]:
                    raise


async def main():
    with Provider(Raw.error(503)) as down, Provider("The second model answers.") as up:
        async with down.model(disable=["retry"]) as first, up.model() as second:
            answer = tailrace.Accumulator()
            async with aclosing(first_that_answers([first, second], "Hello")) as events:
                async for event in events:
                    answer.add([event])
    print(answer.message.text)


if __name__ == "__main__":
    anyio.run(main)

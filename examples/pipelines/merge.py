"""Merges several models' streams as their tokens arrive. Needs the aiostream extra, and asyncio."""

import asyncio

from aiostream import stream

import tailrace
from tailrace.testing import Provider


async def labelled_text(model, prompt):
    async with model.stream(prompt) as events:
        async for event in events:
            if isinstance(event, tailrace.TextDelta):
                yield model.name, event.text


async def main():
    answers = {}
    with Provider("A short answer.") as one, Provider("Another, longer answer.") as other:
        async with one.model("small") as small, other.model("large") as large:
            merged = stream.merge(labelled_text(small, "Hello"), labelled_text(large, "Hello"))
            async with merged.stream() as pieces:
                async for name, text in pieces:
                    answers[name] = answers.get(name, "") + text
    print(sorted(answers.items()))


if __name__ == "__main__":
    asyncio.run(main())

"""Gives one stream to two consumers. The slower sets the pace, and either may leave early."""

import anyio

import tailrace
from tailrace.testing import Provider


async def share(stream, *consumers, ahead=16):
    """Run each consumer on all the events. If the stream fails, the consumers are cancelled."""

    async def run(consumer, events):
        with events:
            await consumer(events)

    async with stream, anyio.create_task_group() as group:
        outlets = []
        for consumer in consumers:
            outlet, events = anyio.create_memory_object_stream(ahead)
            outlets.append(outlet)
            group.start_soon(run, consumer, events)
        try:
            async for event in stream:
                for outlet in list(outlets):
                    try:
                        await outlet.send(event)  # Events are immutable, so both can have it.
                    except anyio.BrokenResourceError:
                        outlets.remove(outlet)
                        outlet.close()
                if not outlets:
                    break
        except BaseException:
            group.cancel_scope.cancel()  # So that no consumer takes a cut reply for a whole one.
            raise
        finally:
            for outlet in outlets:
                outlet.close()


async def main():
    shown, saved = [], []

    async def show(events):
        async for event in events:
            if isinstance(event, tailrace.TextDelta):
                shown.append(event.text)

    async def save(events):
        async for event in events:
            saved.append(tailrace.dump_event(event))

    with Provider("One reply, read twice.") as provider:
        async with provider.model() as model:
            await share(model.stream("Hello"), show, save)
    print("".join(shown), type(tailrace.parse_event(saved[-1])).__name__)


if __name__ == "__main__":
    anyio.run(main)

"""A request stage that sends only the latest messages.

It stands before the history repair, which mends the result that the cut leaves without its call.
"""

import anyio
from msgspec.structs import replace

import tailrace
from tailrace import Message, ToolCall
from tailrace.testing import Provider


@tailrace.RequestStage
def last_three(request):
    if len(request.messages) <= 3:
        return request  # The same object says that nothing changed.
    return replace(request, messages=request.messages[-3:])


async def main():
    call = ToolCall("call_1", "weather", {"city": "Oslo"})
    history = [
        "Snow?",
        Message.assistant(call),
        Message.tool(call, "Snow."),
        Message.assistant("Yes."),
        "Thanks.",
    ]
    with Provider("You are welcome.") as provider:
        async with provider.model(stages=[last_three, tailrace.DEFAULTS]) as model:
            await model.complete(history)
    print([message["role"] for message in provider.requests[0].json["messages"]])


if __name__ == "__main__":
    anyio.run(main)

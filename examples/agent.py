"""A small agent, with a saved history, prompt caching and a fallback.

    python examples/agent.py chat.json "What time is it in Tokyo?"

That needs ANTHROPIC_API_KEY or OPENAI_API_KEY. With no arguments, it talks to scripted providers.
"""

import sys
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from zoneinfo import ZoneInfo

import anyio

import tailrace
from tailrace import Message
from tailrace.testing import Answer, Provider, Raw

SYSTEM = "Answer briefly. Use the clock when you need the time."
ZONE = {"type": "object", "properties": {"zone": {"type": "string"}}, "required": ["zone"]}
CLOCK = tailrace.Tool("clock", "Gives the time in an IANA zone, such as Asia/Tokyo.", ZONE)
MOST_STEPS = 8


def run(call):
    """Run a call. One that goes wrong gets an error result, so that the model can correct it."""
    if call.name != CLOCK.name:
        return Message.tool(call, "There is no such tool.", is_error=True)
    try:
        return Message.tool(call, f"{datetime.now(ZoneInfo(call.arguments['zone'])):%H:%M}")
    except (KeyError, OSError, TypeError, ValueError):
        return Message.tool(call, "Give zone as an IANA name.", is_error=True)


async def ask(model, path, question):
    history = tailrace.load_history(path) if path.exists() else []
    history.append(Message.user(question))
    for _ in range(MOST_STEPS):
        reply = await model.complete(history, system=SYSTEM, tools=[CLOCK], cache="auto")
        history += [reply, *map(run, reply.tool_calls)]
        tailrace.save_history(path, history)
        if not reply.tool_calls:
            return f"{reply.origin.model}: {reply.text}"
    return f"No answer in {MOST_STEPS} steps."


async def chat(path, question):
    models = tailrace.Model("anthropic:claude-sonnet-4-5"), tailrace.Model("openai:gpt-5.5")
    async with tailrace.Fallback(*models) as model:
        print(await ask(model, Path(path), question))


async def demo():
    call = Answer(tailrace.ToolCall("call_1", "clock", {"zone": "UTC"}))
    with (
        Provider(call, Raw.error(402, "out of credit")) as first,
        Provider("It is late.", "You asked the time.") as second,
        TemporaryDirectory() as folder,
    ):
        models = first.model("claude-sonnet-4-5", "anthropic"), second.model("spare")
        async with tailrace.Fallback(*models) as model:
            for question in ("What time is it?", "What did I ask?"):
                print(await ask(model, Path(folder, "chat.json"), question))


if __name__ == "__main__":
    if len(sys.argv) not in (1, 3):
        sys.exit("usage: agent.py [HISTORY QUESTION]")
    anyio.run(chat if sys.argv[1:] else demo, *sys.argv[1:])

"""A policy: when the prompt is too long, it drops the oldest exchange and sends the rest again."""

import anyio
from msgspec.structs import replace

import tailrace
from tailrace import Message
from tailrace.testing import Provider, Raw


class ForgetOldest(tailrace.Stage):
    def policy(self, turn):
        return _Forgetting(turn)


class _Forgetting(tailrace.Policy):
    async def retry(self, error):
        """Shorten the history. Tailrace asks only while the caller has seen nothing."""
        if not (isinstance(error, tailrace.ProviderError) and error.context_overflow):
            return False
        request = self.turn.source
        # Cutting only at questions keeps each call with its result.
        questions = [n for n, message in enumerate(request.messages) if is_question(message)]
        if len(questions) < 2:
            return False
        kept = request.messages[: questions[0]] + request.messages[questions[1] :]
        self.turn.source = replace(request, messages=kept)
        self.turn.notify("custom", "left out the oldest exchange")
        return True


def is_question(message):
    has_result = any(isinstance(block, tailrace.ToolResult) for block in message.blocks)
    return message.role == "user" and not has_result


def small_model(request):
    said = [message["content"] for message in request.json["messages"]]
    return Raw.error(400, "prompt is too long") if len(said) > 4 else " ".join(said)


async def main():
    history = ["One?", Message.assistant("1."), "Two?", Message.assistant("2."), "Three?"]
    with Provider(small_model) as provider:
        async with provider.model(stages=[ForgetOldest()]) as model:
            reply = await model.complete(history, system="Count.")
    print(reply.text)


if __name__ == "__main__":
    anyio.run(main)

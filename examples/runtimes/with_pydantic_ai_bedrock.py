"""Pydantic AI on Bedrock."""

from demo import QUESTION, weather
from demo_bedrock import MODEL, compare, session
from pydantic_ai import Agent
from pydantic_ai.models.bedrock import BedrockConverseModel
from pydantic_ai.providers.bedrock import BedrockProvider


async def watch(_, events):
    """Read the events. An agent streams only if it has such a handler."""
    async for _ in events:
        pass


def ask(url, wrap, stream=True):
    client = wrap(session.client("bedrock-runtime", endpoint_url=url))
    model = BedrockConverseModel(MODEL, provider=BedrockProvider(bedrock_client=client))
    agent = Agent(model, tools=[weather])
    return agent.run_sync(QUESTION, event_stream_handler=watch if stream else None).output


if __name__ == "__main__":
    compare(ask)

"""Strands."""

from demo import QUESTION, weather
from demo_bedrock import MODEL, compare, session
from strands import Agent, tool
from strands.models import BedrockModel


def ask(url, wrap, stream=True):
    model = BedrockModel(model_id=MODEL, boto_session=session, endpoint_url=url, streaming=stream)
    wrap(model.client)
    return str(Agent(model, tools=[tool(weather)], callback_handler=None)(QUESTION)).strip()


if __name__ == "__main__":
    compare(ask)

"""LangChain on Bedrock."""

from demo import QUESTION, weather
from demo_bedrock import MODEL, compare, session
from langchain_aws import ChatBedrockConverse
from langchain_core.messages import HumanMessage
from langchain_core.tools import tool


def ask(url, wrap, stream=True):
    weather_tool, messages = tool(weather), [HumanMessage(QUESTION)]
    client = wrap(session.client("bedrock-runtime", endpoint_url=url))
    clients = {"client": client, "bedrock_client": session.client("bedrock", endpoint_url=url)}
    chat = ChatBedrockConverse(model=MODEL, disable_streaming=not stream, **clients)
    chat = chat.bind_tools([weather_tool])
    while (reply := chat.invoke(messages, stream=stream)).tool_calls:
        messages += [reply, *map(weather_tool.invoke, reply.tool_calls)]
    return reply.text


if __name__ == "__main__":
    compare(ask)

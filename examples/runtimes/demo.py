"""What the examples share: a tool, and a loopback provider that misbehaves.

Each example has `ask(url, model, transport, stream)`, which runs a tool loop to its answer.
"""

import asyncio
import json

import tailrace
from tailrace.testing import Provider

QUESTION = "What is the weather in Oslo and in Rome?"
CITIES = ("Oslo", "Rome")
ANSWER = "It is raining in both."
PARAMETERS = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
CHAT_TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": PARAMETERS}}]

#: The cities that the tool has been run for.
looked_up = []


def weather(city: str) -> str:
    """Gives the weather in a city."""
    looked_up.append(city)
    return f"Forecast for {city}: rain"


def next_city(request):
    """Return the first city whose forecast the model has not been given."""
    return next((c for c in CITIES if f"Forecast for {c}".encode() not in request.content), None)


def leaky_model(request):
    """Like an open model behind a server with no parsers: everything comes as text."""
    if (city := next_city(request)) is None:
        return f"<think>I have both.</think>{ANSWER}"
    call = json.dumps({"name": "weather", "arguments": {"city": city}})
    return f"<think>I need {city}.</think><tool_call>{call}</tool_call>"


def compare(ask):
    with Provider(leaky_model) as provider:
        for label, transport in [("without", None), ("with", tailrace.AsyncTransport())]:
            print(f"{label} Tailrace: {asyncio.run(ask(provider.url, 'my-model', transport))}")

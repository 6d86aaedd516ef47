"""Each client is a context that gives `turn(take)`, which streams one reply to `take`.

A client asks for what a user of it would, with one tool declared, unless `turn` is given the fields
of an `agent.Input`. The SDKs yield raw chunks and build no message, which is their cheapest use.
Tailrace runs every default stage and builds one.
"""

import os
from contextlib import AsyncExitStack, asynccontextmanager, closing, contextmanager
from functools import partial
from importlib import import_module

from benchmarks.agent import PROMPT, declared
from benchmarks.wire import MODEL
from benchmarks.workloads import TOOL, as_sent

os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"  # Or it would fetch a price list at import.

MESSAGES = [{"role": "user", "content": PROMPT}]
CHAT_TOOLS = declared("chat", [TOOL])
TAILRACE, FLOOR = "Tailrace", "aiohttp, bytes only"


@asynccontextmanager
async def floor(protocol, url):
    import aiohttp
    import msgspec

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:

        async def turn(take, messages=MESSAGES, **rest):
            body = msgspec.json.encode({"messages": messages, **rest})
            async with session.post(url, data=body, timeout=aiohttp.ClientTimeout()) as response:
                while chunk := await response.content.readany():
                    take(chunk)

        yield turn


@asynccontextmanager
async def tailrace_model(protocol, url, how="stream", **options):
    import tailrace

    tools = [tailrace.Tool(**TOOL)]
    async with tailrace.Model(
        MODEL, base_url=url, protocol=protocol, api_key="key", **options
    ) as model:

        async def stream(take, messages=PROMPT, tools=tools, system=None):
            async with model.stream(messages, tools=tools, system=system) as events:
                async for event in events:
                    if isinstance(event, tailrace.BlockDelta):
                        take(event.text)
            return as_sent(events.message)

        async def complete(take, messages=PROMPT):
            return as_sent(await model.complete(messages, tools=tools))

        async def structured(take, messages=PROMPT):
            return await model.structured(messages, TOOL["parameters"])

        yield {"stream": stream, "complete": complete, "structured": structured}[how]


@asynccontextmanager
async def tailrace_sync_model(protocol, url):
    import tailrace

    tools = [tailrace.Tool(**TOOL)]
    with tailrace.SyncModel(MODEL, base_url=url, protocol=protocol, api_key="key") as model:

        async def turn(take, messages=PROMPT, tools=tools, system=None):
            with model.stream(messages, tools=tools, system=system) as events:
                for event in events:
                    if isinstance(event, tailrace.BlockDelta):
                        take(event.text)
            return as_sent(events.message)

        yield turn


def _chat_text(chunk):
    if not chunk.choices:
        return ""
    delta = chunk.choices[0].delta
    if delta.tool_calls:
        return delta.tool_calls[0].function.arguments
    return delta.content or getattr(delta, "reasoning_content", None) or ""


def _responses_text(event):
    return event.delta if event.type.endswith(".delta") else ""


def _anthropic_text(event):
    if event.type != "content_block_delta" or event.delta.type not in _ANTHROPIC_FIELDS:
        return ""
    return getattr(event.delta, _ANTHROPIC_FIELDS[event.delta.type])


def _gemini_text(chunk):
    parts = chunk.candidates[0].content.parts if chunk.candidates else ()
    return "".join([part.text or "" for part in parts])


def _ask_chat(client, messages, tools, system):
    return client.chat.completions.create(model=MODEL, messages=messages, tools=tools, stream=True)


def _ask_responses(client, messages, tools, system):
    return client.responses.create(model=MODEL, input=messages, tools=tools, stream=True)


def _ask_anthropic(client, messages, tools, system):
    rest = {"max_tokens": 99, "stream": True, **({"system": system} if system else {})}
    return client.messages.create(model=MODEL, messages=messages, tools=tools, **rest)


def _ask_gemini(client, messages, tools, system):
    config = {
        "tools": [{"function_declarations": tools}],
        "system_instruction": system,
        "automatic_function_calling": {"disable": True},
    }
    contents = PROMPT if messages is MESSAGES else messages
    return client.models.generate_content_stream(model=MODEL, contents=contents, config=config)


_ANTHROPIC_FIELDS = {
    "text_delta": "text",
    "thinking_delta": "thinking",
    "input_json_delta": "partial_json",
}
#: For each protocol's SDK, how to ask for a stream, and how to find the text of a chunk.
_USES = {
    "chat": (_ask_chat, _chat_text),
    "responses": (_ask_responses, _responses_text),
    "anthropic": (_ask_anthropic, _anthropic_text),
    "gemini": (_ask_gemini, _gemini_text),
}


@asynccontextmanager
async def _async_client(protocol, url, carrier):
    """Open an SDK's client. `carrier` is stock, aiohttp, or a function that makes a transport."""
    if protocol != "gemini":
        sdk, name = _sdk_of(protocol)
        if carrier == "aiohttp":
            http = sdk.DefaultAioHttpClient()
        else:
            http = None if carrier == "stock" else sdk.DefaultAsyncHttpxClient(transport=carrier())
        kind = getattr(sdk, f"Async{name}")
        async with kind(base_url=url, api_key="key", http_client=http) as client:
            yield client
        return
    import httpx
    from google import genai

    async with AsyncExitStack() as stack:
        options = {"base_url": url}
        if carrier != "aiohttp":  # It uses aiohttp by itself wherever that is installed.
            transport = httpx.AsyncHTTPTransport() if carrier == "stock" else carrier()
            http = httpx.AsyncClient(transport=transport, timeout=None)
            options["httpx_async_client"] = await stack.enter_async_context(http)
        client = genai.Client(api_key="key", http_options=options)
        stack.push_async_callback(client.aio.aclose)
        yield client.aio


@contextmanager
def _sync_client(protocol, url, transport):
    if protocol != "gemini":
        sdk, name = _sdk_of(protocol)
        http = transport and sdk.DefaultHttpxClient(transport=transport())
        with getattr(sdk, name)(base_url=url, api_key="key", http_client=http) as client:
            yield client
        return
    import httpx
    from google import genai

    with httpx.Client(transport=transport and transport(), timeout=None) as http:
        yield genai.Client(api_key="key", http_options={"base_url": url, "httpx_client": http})


def _sdk_of(protocol):
    name = "Anthropic" if protocol == "anthropic" else "OpenAI"
    return import_module(name.lower()), name


@asynccontextmanager
async def sdk(protocol, url, carrier):
    (ask, text_of), tools = _USES[protocol], declared(protocol, [TOOL])
    async with _async_client(protocol, url, carrier) as client:

        async def turn(take, messages=MESSAGES, tools=tools, system=None):
            async for chunk in await ask(client, messages, tools, system):
                if text := text_of(chunk):
                    take(text)

        yield turn


@asynccontextmanager
async def sync_sdk(protocol, url, transport=None):
    (ask, text_of), tools = _USES[protocol], declared(protocol, [TOOL])
    with _sync_client(protocol, url, transport) as client:

        async def turn(take, messages=MESSAGES, tools=tools, system=None):
            for chunk in ask(client, messages, tools, system):
                if text := text_of(chunk):
                    take(text)

        yield turn


@asynccontextmanager
async def boto3_client(protocol, url, wrap=lambda client: client):
    import boto3

    session = boto3.Session("an-id", "a-secret", region_name="us-east-1")
    tools = [{"toolSpec": {"name": TOOL["name"], "inputSchema": {"json": TOOL["parameters"]}}}]
    request = {"modelId": MODEL, "toolConfig": {"tools": tools}}
    request["messages"] = [{"role": "user", "content": [{"text": PROMPT}]}]
    with closing(wrap(session.client("bedrock-runtime", endpoint_url=url))) as client:

        async def turn(take):
            for event in client.converse_stream(**request)["stream"]:
                if "contentBlockDelta" in event:
                    take(event["contentBlockDelta"]["delta"]["text"])

        yield turn


@asynccontextmanager
async def pydantic_ai(protocol, url):
    from pydantic_ai import ModelRequest, PartDeltaEvent, PartStartEvent, ToolDefinition
    from pydantic_ai.direct import model_request_stream
    from pydantic_ai.models import ModelRequestParameters
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    provider = OpenAIProvider(base_url=url, api_key="key")
    model = OpenAIChatModel(MODEL, provider=provider)
    tool = ToolDefinition(name=TOOL["name"], parameters_json_schema=TOOL["parameters"])
    parameters = ModelRequestParameters(function_tools=[tool])

    async def turn(take):
        request = [ModelRequest.user_text_prompt(PROMPT)]
        async with model_request_stream(
            model, request, model_request_parameters=parameters
        ) as events:
            async for event in events:
                if isinstance(event, PartDeltaEvent):
                    take(event.delta.content_delta)
                elif isinstance(event, PartStartEvent):
                    take(event.part.content)

    async with provider.client:
        yield turn


@asynccontextmanager
async def langchain(protocol, url):
    import openai
    from langchain_openai import ChatOpenAI

    async with openai.DefaultAsyncHttpxClient() as http_client:
        chat = ChatOpenAI(model=MODEL, base_url=url, api_key="key", http_async_client=http_client)

        async def turn(take, messages=PROMPT, tools=CHAT_TOOLS, system=None):
            async for chunk in chat.astream(messages, tools=tools):
                take(chunk.content)

        yield turn


@asynccontextmanager
async def litellm_sdk(protocol, url):
    import litellm

    async def turn(take, messages=MESSAGES, tools=CHAT_TOOLS, system=None):
        options = {"api_base": url, "api_key": "key", "tools": tools, "stream": True}
        async for chunk in await litellm.acompletion(f"openai/{MODEL}", messages, **options):
            take(_chat_text(chunk))

    try:
        yield turn
    finally:
        await litellm.close_litellm_async_clients()


SDKS = {
    "chat": "openai SDK",
    "responses": "openai SDK",
    "anthropic": "anthropic SDK",
    "gemini": "google-genai",
}
FRAMEWORKS = {"Pydantic AI": pydantic_ai, "LangChain": langchain, "LiteLLM": litellm_sdk}


def sdks(protocol):
    return {
        f"{SDKS[protocol]}, {carrier}": partial(sdk, carrier=carrier)
        for carrier in ("stock", "aiohttp")
    }


def peers(protocol):
    return sdks(protocol) | (FRAMEWORKS if protocol == "chat" else {})

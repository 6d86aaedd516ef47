"""The endpoints that histories are sent to, each served by a mock."""

import json
from typing import NamedTuple

import httpx

import tailrace
from tailrace.testing import Answer

HISTORY_KEY = {
    "chat": "messages",
    "responses": "input",
    "anthropic": "messages",
    "gemini": "contents",
    "bedrock": "messages",
}


class Place(NamedTuple):
    """`vendor` says whose rules apply, and `provider` is the prefix of the model's name."""

    protocol: str
    vendor: str
    provider: str
    model: str

    def __str__(self):
        return f"{self.protocol}-{self.vendor}-{self.model.rpartition('/')[2]}"

    @property
    def name(self):
        return f"{self.provider}:{self.model}" if self.provider else self.model

    def items(self, body):
        return body[HISTORY_KEY[self.protocol]]

    def repair(self, body, **options):
        return tailrace.repair_request(body, self.name, protocol=self.protocol, **options)

    def connect(self, respond, **options):
        if self.provider == "vertex":
            options |= {"project": "p", "location": "global", "credentials": lambda: "token"}
        else:
            options |= {
                "api_key": "key",
                "base_url": None if self.provider else "http://127.0.0.1:9",
            }
        client = httpx.AsyncClient(transport=httpx.MockTransport(respond))
        return tailrace.Model(self.name, protocol=self.protocol, http_client=client, **options)


OPENAI = Place("chat", "openai", "openai", "gpt-4.1")
DEEPSEEK = Place("chat", "deepseek", "deepseek", "deepseek-v4-flash")
KIMI = Place("chat", "kimi", "moonshot", "kimi-k2.5")
QWEN = Place("chat", "qwen", "", "Qwen/Qwen3.5-27B")
MISTRAL = Place("chat", "mistral", "mistral", "mistral-large-latest")
GROQ = Place("chat", "groq", "groq", "openai/gpt-oss-120b")
GEMINI_CHAT = Place("chat", "gemini", "gemini", "gemini-3-flash-preview")
LOCAL = Place("chat", "generic", "", "local-model")
GEMMA = Place("chat", "generic", "", "gemma-3-27b")
RESPONSES = Place("responses", "openai", "openai", "gpt-5")
CLAUDE = Place("anthropic", "anthropic", "anthropic", "claude-sonnet-4-5")
NEW_CLAUDE = Place("anthropic", "anthropic", "anthropic", "claude-opus-4-6")
GEMINI = Place("gemini", "gemini", "gemini", "gemini-3-flash-preview")
OLD_GEMINI = Place("gemini", "gemini", "gemini", "gemini-2.5-flash")
VERTEX_GEMINI = Place("gemini", "vertex", "vertex", "gemini-3.6-flash")
BEDROCK = Place("bedrock", "bedrock", "", "us.anthropic.claude-sonnet-4-5-20250929-v1:0")
PLACES = [
    *(OPENAI, DEEPSEEK, KIMI, QWEN, MISTRAL, GROQ, GEMINI_CHAT, LOCAL, GEMMA),
    Place("chat", "cerebras", "cerebras", "zai-glm-4.7"),
    Place("chat", "qwen", "dashscope", "qwen3-coder-plus"),
    Place("chat", "vertex", "vertex", "google/gemini-3-pro-preview"),
    RESPONSES,
    Place("responses", "deepseek", "deepseek", "deepseek-v4-flash"),
    Place("responses", "generic", "", "local-model"),
    *(CLAUDE, NEW_CLAUDE),
    Place("anthropic", "anthropic", "anthropic", "claude-opus-4-8"),
    Place("anthropic", "deepseek", "", "deepseek-v4-flash"),
    Place("anthropic", "generic", "", "glm-5"),
    *(GEMINI, OLD_GEMINI, VERTEX_GEMINI),
    Place("gemini", "vertex", "vertex", "gemini-2.5-pro"),
    BEDROCK,
    Place("bedrock", "bedrock", "", "us.amazon.nova-2-lite-v1:0"),
    Place("bedrock", "bedrock", "", "meta.llama3-3-70b-instruct-v1:0"),
    Place("bedrock", "mistral", "", "mistral.mistral-small-2402-v1:0"),
]
HOMES = {
    "chat": DEEPSEEK,
    "responses": RESPONSES,
    "anthropic": CLAUDE,
    "gemini": GEMINI,
    "bedrock": BEDROCK,
}


class Fake:
    """A model whose provider answers 400 to any body in which `judge` finds a fault."""

    def __init__(self, place, judge=lambda place, body: [], **options):
        self.place, self.judge, self.bodies, self.notices = place, judge, [], []
        self.reply = b"".join(Answer("Done.").frames(place.protocol))
        self.model = place.connect(self._respond, on_notice=self.notices.append, **options)

    def _respond(self, request):
        self.bodies.append(json.loads(request.content))
        if faults := self.judge(self.place, self.bodies[-1]):
            return httpx.Response(400, json={"error": {"message": "; ".join(faults)}})
        return httpx.Response(
            200, content=self.reply, headers={"content-type": "text/event-stream"}
        )

    @property
    def kinds(self):
        return {notice.kind for notice in self.notices if notice.is_repair}

    async def send(self, history, **parameters):
        """The body that the provider accepted."""
        self.notices.clear()
        if self.place.protocol == "bedrock":  # With no tools, its stored calls would go as text.
            parameters.setdefault("tools", [tailrace.Tool("read")])
        self.answer = await self.model.complete(history, **parameters)
        return self.bodies[-1]

    async def items(self, history, **parameters):
        return self.place.items(await self.send(history, **parameters))

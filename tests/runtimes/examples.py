"""The examples in examples/runtimes, which are what these tests run."""

import importlib
import socket
import sys

import pytest

from tests.helpers import ROOT

FOLDER = ROOT / "examples" / "runtimes"
#: Each runtime's name in the docs, with its example and the protocol that it speaks there.
RUNTIMES = {
    "openai": ("with_openai", "chat"),
    "anthropic": ("with_anthropic", "anthropic"),
    "google-genai": ("with_google_genai", "gemini"),
    "Pydantic AI": ("with_pydantic_ai", "chat"),
    "LangChain": ("with_langchain", "chat"),
    "OpenAI Agents": ("with_openai_agents", "chat"),
    "LlamaIndex": ("with_llama_index", "chat"),
    "LiteLLM": ("with_litellm", "chat"),
}
THEIR_WARNINGS = pytest.mark.filterwarnings(
    "ignore:Pydantic serializer warnings", "ignore::pydantic.PydanticDeprecationWarning"
)


def load(module):
    sys.path.insert(0, str(FOLDER))
    try:
        return importlib.import_module(module)
    finally:
        sys.path.remove(str(FOLDER))


demo = load("demo")


def example_for(runtime):
    demo.looked_up.clear()
    return load(RUNTIMES[runtime][0])


@pytest.fixture(autouse=True)
def only_loopback(monkeypatch):
    """Runtimes like to phone home. A look-up of any other host is stopped, and fails the test."""
    look_up, strays = socket.getaddrinfo, []

    def guarded(host, *arguments, **options):
        if host not in ("127.0.0.1", b"127.0.0.1"):
            strays.append(host)
            raise socket.gaierror("tests talk only to loopback")
        return look_up(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", guarded)
    for name in ("LANGSMITH_TRACING", "LANGCHAIN_TRACING_V2"):
        monkeypatch.delenv(name, raising=False)
    yield
    assert strays == []

"""What OpenTelemetry's conventions call each provider, and its operation."""

import re
from functools import lru_cache

#: By a pattern for the host.
_HOSTS = {
    r"aiplatform\.(.*\.)?googleapis\.com$": "gcp.vertex_ai",
    r"^generativelanguage\.googleapis\.com$": "gcp.gemini",
    r"(^|\.)bedrock-(runtime|mantle)(-fips)?\.": "aws.bedrock",
    r"\.(openai|cognitiveservices)\.azure\.com$": "azure.ai.openai",
    r"\.ai\.azure\.com$": "azure.ai.inference",
    r"\.deepseek\.com$": "deepseek",
    r"\.groq\.com$": "groq",
    r"\.x\.ai$": "x_ai",
    r"\.moonshot\.(ai|cn)$": "moonshot_ai",
    r"\.mistral\.ai$": "mistral_ai",
    r"\.perplexity\.ai$": "perplexity",
    r"(^|\.)openrouter\.ai$": "openrouter",
    r"\.cerebras\.ai$": "cerebras",
    r"\.z\.ai$": "zai",
    r"^dashscope.*\.aliyuncs\.com$": "dashscope",
}
#: The operation, and the provider on any other host.
_PROTOCOLS = {
    "anthropic": ("chat", "anthropic"),
    "gemini": ("generate_content", "gcp.gemini"),
    "bedrock": ("chat", "aws.bedrock"),
}
_OTHER_PROTOCOL = ("chat", "openai")


@lru_cache(maxsize=256)
def known_as(protocol: str, host: str) -> tuple[str, str]:
    """Return the operation and the provider."""
    operation, provider = _PROTOCOLS.get(protocol, _OTHER_PROTOCOL)
    known = (name for pattern, name in _HOSTS.items() if re.search(pattern, host))
    return operation, next(known, provider)

"""The lines to paste, to point each client at a gateway."""

import json
from shlex import quote

from tailrace.gateway.access import KEY_VARIABLE


def recipes(
    url: str, model: str, has_keys: bool, context: int | None = None
) -> dict[str, list[str]]:
    """Return lines for a shell, or for the file that the first one names. None holds a key."""
    name, key = quote(model), f'"${KEY_VARIABLE}"' if has_keys else "any"
    limit = f"CLAUDE_CODE_MAX_CONTEXT_TOKENS={context} " if context else ""
    provider = (
        f'{{name="tailrace",base_url="{url}/v1",env_key="{KEY_VARIABLE}",wire_api="responses"}}'
    )
    pi = {
        "baseUrl": f"{url}/v1",
        "api": "openai-completions",
        "apiKey": f"${KEY_VARIABLE}" if has_keys else "any",
        "models": [{"id": model, "reasoning": True}],
    }
    opencode = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {
            "baseURL": f"{url}/v1",
            "apiKey": f"{{env:{KEY_VARIABLE}}}" if has_keys else "any",
        },
        "models": {model: {}},
    }
    in_script = f"process.env.{KEY_VARIABLE}" if has_keys else '"any"'
    return {
        "Claude Code": [
            f"ANTHROPIC_BASE_URL={url} ANTHROPIC_API_KEY={key} {limit}claude --model {name}"
        ],
        "Codex": [
            f"{KEY_VARIABLE}={key} codex -m {name} -c model_provider=tailrace"
            f" -c 'model_providers.tailrace={provider}'"
        ],
        "Gemini CLI": [
            '# ~/.gemini/settings.json: {"security": {"auth": {"selectedType": "gemini-api-key"}}}',
            f"GOOGLE_GEMINI_BASE_URL={url} GEMINI_API_KEY={key} gemini -m {name}",
        ],
        "pi": [
            f"# ~/.pi/agent/models.json: {json.dumps({'providers': {'tailrace': pi}})}",
            f"pi --provider tailrace --model {name}",
        ],
        "opencode": [
            f"OPENCODE_CONFIG_CONTENT={quote(json.dumps({'provider': {'tailrace': opencode}}))}"
            f" opencode -m {quote(f'tailrace/{model}')}"
        ],
        "AI SDK": [
            f'createOpenAICompatible({{ name: "tailrace", baseURL: "{url}/v1",'
            f" apiKey: {in_script} }})({json.dumps(model)})"
        ],
        "OpenAI's SDKs, DSPy and others": [f"export OPENAI_BASE_URL={url}/v1 OPENAI_API_KEY={key}"],
    }

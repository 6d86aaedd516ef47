"""What particular clients need of a server. Each is known by its User-Agent."""

from tailrace.adapters.providers.serving import COMMENT, SERVING


def first_keep_alive(protocol: str, user_agent: str) -> bytes:
    """Return the keep-alive for a stream that has had no event yet."""
    # The stream helpers of OpenAI's SDKs raise unless response.created is the first event.
    if protocol == "responses" and "OpenAI/" in user_agent:
        return COMMENT
    return SERVING[protocol].keep_alive


def assumed_wait(user_agent: str) -> int | None:
    """Return the seconds to name in a rate limit that names none, if the client needs some."""
    # Codex gives up at once on a 429 with no retry-after. Others choose their own waits.
    return 10 if user_agent.startswith("codex") else None


def needs_error_status(user_agent: str) -> bool:
    """Say whether a client may see no error that comes inside a stream."""
    return "ai-sdk/" in user_agent


def parses_error_messages(user_agent: str) -> bool:
    """Say whether a client knows an overflow in a stream only by JSON in the error's message."""
    return user_agent.startswith("opencode")

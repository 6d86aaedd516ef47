"""The record of the Anthropic Messages protocol."""

from tailrace.adapters.protocols.anthropic.decode import AnthropicDecoder
from tailrace.adapters.protocols.anthropic.encode import AnthropicEncoder
from tailrace.adapters.protocols.anthropic.repairs import RULES
from tailrace.adapters.protocols.anthropic.request import CODEC, api_version
from tailrace.adapters.protocols.anthropic.search import add_search
from tailrace.adapters.protocols.record import Protocol, key_in_header

ANTHROPIC = Protocol(
    "anthropic",
    routes=(
        r"/v1/messages/?$",
        r"/publishers/anthropic/models/(?!count-tokens)(?P<model>[^/]+):(?:streamR|r)awPredict$",
    ),
    path=lambda model: "/v1/messages",
    codec=CODEC,
    decoder=AnthropicDecoder,
    encoder=AnthropicEncoder,
    # Servers that speak chat have a stop_reason too, but inside their choices.
    reply_sign=rb'"type"\s*:\s*"(?:message_start|content_block_)|"stop_(?:sequence|reason)"\s*:',
    history_rules=RULES,
    add_search=add_search,
    sign=key_in_header("x-api-key"),
    headers=lambda body, profile: {"anthropic-version": api_version(body, profile)},
)

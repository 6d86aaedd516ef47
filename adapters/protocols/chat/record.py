"""The record of the chat completions protocol."""

from tailrace.adapters.protocols.chat.decode import ChatDecoder
from tailrace.adapters.protocols.chat.encode import ChatEncoder
from tailrace.adapters.protocols.chat.repairs import RULES
from tailrace.adapters.protocols.chat.request import CODEC
from tailrace.adapters.protocols.record import Protocol

CHAT = Protocol(
    "chat",
    routes=(
        r"(?:/deployments/(?P<model>[^/]+))?/chat/completions/?$",
        r"/publishers/mistralai/models/(?P<model>[^/]+):(?:streamR|r)awPredict$",
    ),
    path=lambda model: "/chat/completions",
    codec=CODEC,
    decoder=ChatDecoder,
    encoder=ChatEncoder,
    reply_sign=rb'"choices"\s*:',
    history_rules=RULES,
    base_path="/v1",
    arguments_are_text=True,
    has_developer_role=True,
    marks_failed_results=False,
    continues_replies=False,
    thinking_styles=("template", "effort", "switch", "flag", "effort_object"),
)

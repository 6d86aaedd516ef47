"""The record of the Responses protocol."""

from tailrace.adapters.protocols.record import Protocol
from tailrace.adapters.protocols.responses.decode import ResponsesDecoder
from tailrace.adapters.protocols.responses.encode import ResponsesEncoder
from tailrace.adapters.protocols.responses.repairs import RULES
from tailrace.adapters.protocols.responses.request import CODEC
from tailrace.adapters.protocols.responses.search import add_search

RESPONSES = Protocol(
    "responses",
    routes=(r"/responses/?$",),
    path=lambda model: "/responses",
    codec=CODEC,
    decoder=ResponsesDecoder,
    encoder=ResponsesEncoder,
    reply_sign=rb'"type"\s*:\s*"response\.|"object"\s*:\s*"response"',
    history_rules=RULES,
    add_search=add_search,
    base_path="/v1",
    arguments_are_text=True,
    has_developer_role=True,
    marks_failed_results=False,
    continues_replies=False,
)

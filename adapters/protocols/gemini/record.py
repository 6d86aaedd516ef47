"""The record of the Gemini protocol."""

from tailrace.adapters.protocols.gemini.decode import GeminiDecoder
from tailrace.adapters.protocols.gemini.encode import GeminiEncoder
from tailrace.adapters.protocols.gemini.repairs import RULES
from tailrace.adapters.protocols.gemini.request import CODEC
from tailrace.adapters.protocols.gemini.search import add_search
from tailrace.adapters.protocols.record import Protocol, key_in_header, path_segment


def _path(model: str) -> str:
    is_qualified = model.startswith(("models/", "tunedModels/"))
    kind, _, name = (model if is_qualified else f"models/{model}").partition("/")
    return f"/v1beta/{kind}/{path_segment(name)}:streamGenerateContent"


GEMINI = Protocol(
    "gemini",
    routes=(r"/(?P<model>[^/]+):(?:(?P<stream>streamG)|g)enerateContent$",),
    path=_path,
    codec=CODEC,
    decoder=GeminiDecoder,
    encoder=GeminiEncoder,
    reply_sign=rb'"(?:candidates|promptFeedback|usageMetadata)"\s*:',
    history_rules=RULES,
    signs_answers=True,
    add_search=add_search,
    sign=key_in_header("x-goog-api-key"),
    stream_query=(("alt", "sse"),),
)

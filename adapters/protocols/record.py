"""The record that describes a protocol."""

from collections.abc import Callable
from typing import Any, NamedTuple
from urllib.parse import quote

from tailrace.adapters.framing.base import Framer
from tailrace.adapters.framing.sse import SseFramer
from tailrace.adapters.protocols.codec import RequestCodec
from tailrace.adapters.protocols.decoder import Decoder
from tailrace.adapters.protocols.encoder import Encoder
from tailrace.adapters.protocols.web_search import AddSearch
from tailrace.pipeline.history_rules import WireRules
from tailrace.pipeline.messages import Json
from tailrace.pipeline.profile import Profile, ThinkingStyle
from tailrace.pipeline.turn import Turn


class Secret(NamedTuple):
    """What proves who is asking: an API key, or else a bearer token."""

    value: str
    is_api_key: bool

    def __repr__(self) -> str:
        return "Secret(...)"


#: Makes the headers that authorise a request, from its URL, its final bytes and the secret.
Signer = Callable[[str, bytes, Secret], dict[str, str]]


def sign_with_bearer(url: str, content: bytes, secret: Secret) -> dict[str, str]:
    return {"authorization": f"Bearer {secret.value}"}


def key_in_header(name: str) -> Signer:
    """Make a signer that puts an API key in a header of its own. A token is still a bearer."""

    def sign(url: str, content: bytes, secret: Secret) -> dict[str, str]:
        return {name: secret.value} if secret.is_api_key else sign_with_bearer(url, content, secret)

    return sign


def path_segment(text: str, safe: str = "@:") -> str:
    """Escape text so that it stays one segment of a URL's path."""
    return quote(text, safe=safe).replace("..", ".%2E")


def no_headers(body: Json, profile: Profile) -> dict[str, str]:
    return {}


class Protocol(NamedTuple):
    """All that Tailrace knows of one wire protocol."""

    name: str
    #: Patterns for the end of a URL's path. They may have the groups `model` and `stream`.
    routes: tuple[str, ...]
    #: Gives a model's path under a base URL, for a streamed request.
    path: Callable[[str], str]
    codec: RequestCodec
    decoder: type[Decoder]
    encoder: type[Encoder]
    #: A pattern that only this protocol's replies match. Text cannot imitate a quoted key.
    reply_sign: bytes
    framer: type[Framer] = SseFramer
    history_rules: WireRules = WireRules()
    sign: Signer = sign_with_bearer
    #: Gives the headers that a body needs beside its signature.
    headers: Callable[[Json, Profile], dict[str, str]] = no_headers
    #: What its official SDK has in a base URL after the host.
    base_path: str = ""
    #: What a URL's query must have for a stream to come in `framer`'s framing.
    stream_query: tuple[tuple[str, str], ...] = ()
    #: The end of `path` without which the reply comes whole.
    stream_suffix: str = ""
    #: Whether the runtime, and not its SDK, parses a call's arguments.
    arguments_are_text: bool = False
    has_developer_role: bool = False
    #: Whether a result has a field that says its tool failed.
    marks_failed_results: bool = True
    #: Whether most of its servers go on from a last assistant message, and do not answer anew.
    continues_replies: bool = True
    #: Whether an answer's signature comes after its text.
    signs_answers: bool = False
    add_search: AddSearch | None = None
    #: The ways to switch thinking that its servers have, where they differ.
    thinking_styles: tuple[ThinkingStyle, ...] = ()
    #: Other protocols as this one's host carries them, each under a word to add to its name.
    variants: tuple[tuple[str, Any], ...] = ()

    def new_encoder(self, turn: Turn, reasoning_field: str = "") -> Encoder:
        """Make an encoder for a reply that is written from scratch."""
        return self.encoder(turn, self.framer(turn.settings.limits.event_bytes), reasoning_field)

"""Sends a request again without an optional parameter that the endpoint refused."""

import re

from tailrace.pipeline.errors import Error, ProviderError
from tailrace.pipeline.jsontext import dumps
from tailrace.pipeline.stage import Policy, Stage
from tailrace.pipeline.turn import Turn

OUTPUT_FORMAT = "response_format"
_REMEMBERED_MODELS = 1024
_OTHER_NAMES = {
    OUTPUT_FORMAT: (
        r"response.?format|json.?schema|json.?object|json mode|structured.outputs?|text\.format"
        r"|output_(config|format)|response.?schema|guided|grammar|\bschemas?\b"
    ),
    "stream_options": r"stream.?options|include_usage",
    "chat_template_kwargs": r"chat.?template",
    "reasoning_effort": r"reasoning.?effort",
    "reasoning.encrypted_content": r"encrypted.content|\binclude\b",
    "reasoning.effort": r"reasoning.effort|\breasoning\W{0,3}( is)? (not|un)",
    "responseMimeType": r"mime.?type",
}
_UNSUPPORTED = (
    r"(not|n't|un) ?(\w+ ){0,2}(support|recogni|known|permit|allow|available|implement|enabled)"
    r"|unexpected|extra (input|field)|extra_forbidden|unknown|must be .?(text|json_object)"
)
# These concern what one caller sent, and say nothing about the parameter.
_ABOUT_THE_VALUE = (
    r"invalid (json )?schema|schema (is|has|contains|must|for|too)|in (the |your )?(json )?schema"
    r"|\.schema\b|keyword|\$ref|\$defs|additionalproperties|\.properties|anyof|oneof|allof|pattern"
    r"|recursi|too (large|complex|deep|many)|features|in context=|unsupported.value"
    r"|supported values|does not support .(none|minimal|low|medium|high|xhigh|max)"
)


class ParameterFallback(Stage):
    """Remembers a refusal per endpoint and model, once leaving the parameter out has worked.

    Give several models the same instance to share what it has learnt.
    """

    name = "fallback"

    def __init__(self) -> None:
        self._refused: dict[tuple[str, str, str], frozenset[str]] = {}

    def policy(self, turn: Turn) -> Policy:
        return _Fallback(turn, self._refused)


class _Fallback(Policy):
    def __init__(self, turn: Turn, refused: dict[tuple[str, str, str], frozenset[str]]) -> None:
        super().__init__(turn)
        self._refused = refused
        self._key = (turn.target.protocol, turn.target.endpoint, turn.target.model)
        self._learnt: set[str] = set()
        turn.omitted.update(refused.get(self._key, ()))

    async def retry(self, error: Error) -> bool:
        if not isinstance(error, ProviderError) or error.fault != "other":
            return False
        if error.status not in (None, 400, 404, 415, 422, 500, 501):
            return False
        text = _complaint(error)
        unsupported = re.search(_UNSUPPORTED, text)
        if error.transient and not unsupported:
            return False
        named = [
            n for n in self.turn.optional if re.search(_OTHER_NAMES.get(n, re.escape(n)), text)
        ]
        for name in named:
            if not self.turn.repair("parameter_refused", f"the endpoint refused {name}"):
                return False
            self.turn.omitted.add(name)
            if (unsupported or name != OUTPUT_FORMAT) and not re.search(_ABOUT_THE_VALUE, text):
                self._learnt.add(name)
        return bool(named)

    def opened(self) -> None:
        if self._learnt:
            if len(self._refused) >= _REMEMBERED_MODELS:
                self._refused.clear()
            self._refused[self._key] = self._refused.get(self._key, frozenset()) | self._learnt


def _complaint(error: ProviderError) -> str:
    """What the provider said, without the echo of the request that validators often add."""

    def without_echo(value: object) -> object:
        if isinstance(value, dict):
            return {
                key: without_echo(item)
                for key, item in value.items()
                if key not in ("input", "body")
            }
        return list(map(without_echo, value)) if isinstance(value, list) else value

    body = dumps(without_echo(error.body))[:20_000].decode(errors="replace")
    return f"{error.message} {body}".lower()

"""Finds the URL, the headers and the key for a model's name."""

import os
import re
from base64 import b64encode
from collections.abc import Collection, Mapping, MutableMapping
from functools import lru_cache
from typing import Any, NamedTuple
from urllib.parse import SplitResult, parse_qsl, quote, unquote, urlencode, urlsplit

from tailrace.adapters.protocols.body import compose_body
from tailrace.adapters.protocols.record import Secret
from tailrace.adapters.protocols.registry import DEFAULT, protocol_named
from tailrace.adapters.providers.catalogue import OPENAI_MODELS
from tailrace.adapters.providers.environment import variable
from tailrace.pipeline.credentials import CredentialSource, Token
from tailrace.pipeline.errors import AuthError, InvalidRequest
from tailrace.pipeline.messages import Json
from tailrace.pipeline.turn import Turn

_PARAMETER = re.compile(r'(?<![^\s;,])([^\s;,=]+)="?([^\s;,"]+)')
#: A cookie with such a value is no credential, and masking it would spoil ordinary text.
_SETTING = re.compile(r"[a-z]{,9}|[A-Z][a-z]{,8}|\d{,10}")


class Vendor(NamedTuple):
    """A known provider. `bases` has a URL for each of its protocols; the first is its default."""

    bases: dict[str, str]
    key_variables: tuple[str, ...]
    base_variable: str = ""
    #: Its protocol is served by many others, so elsewhere only these models count as its own.
    own_models: str = ""


def _openai_like(url: str, key_variable: str) -> Vendor:
    return Vendor({"chat": url, "responses": url}, (key_variable,))


_OPENAI = "https://api.openai.com/v1"
_GEMINI = "https://generativelanguage.googleapis.com"
PROVIDERS = {
    "openai": Vendor(
        {"chat": _OPENAI, "responses": _OPENAI},
        ("OPENAI_API_KEY",),
        "OPENAI_BASE_URL",
        OPENAI_MODELS,
    ),
    "anthropic": Vendor(
        {"anthropic": "https://api.anthropic.com"},
        ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
        "ANTHROPIC_BASE_URL",
        "claude",
    ),
    "gemini": Vendor(
        {"gemini": _GEMINI, "chat": f"{_GEMINI}/v1beta/openai"},
        ("GOOGLE_API_KEY", "GEMINI_API_KEY"),
        "GOOGLE_GEMINI_BASE_URL",
    ),
    "openrouter": _openai_like("https://openrouter.ai/api/v1", "OPENROUTER_API_KEY"),
    "deepseek": _openai_like("https://api.deepseek.com", "DEEPSEEK_API_KEY"),
    "groq": _openai_like("https://api.groq.com/openai/v1", "GROQ_API_KEY"),
    "cerebras": _openai_like("https://api.cerebras.ai/v1", "CEREBRAS_API_KEY"),
    "mistral": _openai_like("https://api.mistral.ai/v1", "MISTRAL_API_KEY"),
    "moonshot": _openai_like("https://api.moonshot.ai/v1", "MOONSHOT_API_KEY"),
    "xai": _openai_like("https://api.x.ai/v1", "XAI_API_KEY"),
    "zai": _openai_like("https://api.z.ai/api/paas/v4", "ZAI_API_KEY"),
    "dashscope": _openai_like(
        "https://dashscope-intl.aliyuncs.com/compatible-mode/v1", "DASHSCOPE_API_KEY"
    ),
}
#: The name of a provider, and of its own protocol.
BEDROCK = "bedrock"
#: Providers that have an endpoint class of their own.
CLOUDS = ("vertex", "azure", BEDROCK)
#: Other names for providers.
ALIASES = {"kimi": "moonshot", "qwen": "dashscope", "google": "gemini"}
#: Where protocols put an API key that is not a bearer.
KEY_HEADERS = ("x-api-key", "x-goog-api-key", "api-key")

_HEADERS = {"content-type": "application/json", "accept-encoding": "gzip", "user-agent": "tailrace"}
_URL_SAFE = "/%:@+,;=!$&'()*?"
# What follows the colon in a local server's names, such as mistral:7b.
_LOCAL_TAG = r"latest|instruct|text|v?[\d.x]+[bm]?(-.*)?"


class Address(NamedTuple):
    """An attempt that is ready to be signed. `original` is the httpx request that it stands for."""

    url: str
    headers: MutableMapping[str, str]
    body: Json | bytes
    secret: Secret | None
    #: What must never appear in an error.
    secrets: Collection[str]
    original: Any = None


def split_name(name: str, has_base_url: bool) -> tuple[str, str]:
    """Return the provider, empty for a bare name, and the model."""
    provider, colon, model = name.partition(":")
    known = colon and (provider in PROVIDERS or provider in CLOUDS)
    if not known or (has_base_url and re.fullmatch(_LOCAL_TAG, model)):
        provider, model = "", name
    if not model.strip():
        raise InvalidRequest("the model's name is empty")
    return provider, model


def parse_base_url(url: str) -> SplitResult:
    try:
        parts = urlsplit(url.strip())
        is_host = re.fullmatch(r"[\w.:%-]+", parts.hostname or "") and parts.port != 0
        if parts.scheme in ("http", "https") and is_host:
            path, query = quote(parts.path.rstrip("/"), _URL_SAFE), quote(parts.query, _URL_SAFE)
            return parts._replace(path=path, query=query, fragment="")
    except ValueError:
        pass
    # The URL is not shown, since it may hold a password.
    raise InvalidRequest("base_url must look like http://host:port/path or https://host/path")


def compatible_protocol(model: str) -> str:
    """Name the protocol in which a cloud's compatible endpoints usually serve a model."""
    return "anthropic" if "claude" in model.lower() else "chat"


def host_of(parts: SplitResult) -> str:
    return parts.netloc.rpartition("@")[2].lower()


def checked_headers(headers: Mapping[str, str]) -> dict[str, str]:
    """Check a caller's own headers, and put their names in lower case."""
    if not isinstance(headers, Mapping):
        raise InvalidRequest(f"headers must be a dict, not {type(headers).__name__}")
    for name, value in headers.items():
        if not (isinstance(name, str) and isinstance(value, str)):
            raise InvalidRequest(f"the header {name!r} must have a string for its name and value")
        is_token = re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII)
        if not (is_token and value.isascii() and value.isprintable()):
            raise InvalidRequest(f"the header {name!r} holds characters that cannot be sent")
        if name.lower() in ("content-length", "transfer-encoding"):
            raise InvalidRequest(f"the header {name!r} depends on the body, so leave it out")
    return {name.lower(): value.strip() for name, value in headers.items()}


def header_value(secret: str) -> str:
    """Clean a key for a header. Files and shells often leave a newline on one."""
    value = secret.strip()
    if not (value.isascii() and value.isprintable()):
        raise AuthError("the key holds characters that cannot go in a header")
    return value


def secret_of(token: Token) -> Secret:
    return Secret(header_value(token.value), is_api_key=False)


def token_headers(token: Token) -> dict[str, str]:
    """Return the headers that go with a token, beside its signature."""
    return {"x-goog-user-project": header_value(token.quota_project)} if token.quota_project else {}


class Endpoint:
    """Addresses one model's requests to `host`. `profile_host` is whose rules apply there."""

    credentials: CredentialSource | None = None
    #: A file of certificates that the provider's own settings name.
    ca_bundle = ""
    _headers: Mapping[str, str] = {}

    def __init__(
        self,
        provider: str,
        model: str,
        base_url: str | None,
        protocol: str | None,
        api_key: str | None,
    ) -> None:
        known = PROVIDERS.get(provider)
        self.model = model
        self.protocol = protocol_named(protocol or (next(iter(known.bases)) if known else DEFAULT))
        self._api_key = api_key
        home = known.bases.get(self.protocol.name) if known else None
        is_main_base = known and home == next(iter(known.bases.values()))
        configured = os.environ.get(known.base_variable) if known and is_main_base else None
        if not (url := base_url or configured or home):
            if known:
                raise InvalidRequest(
                    f"{provider}: does not speak {self.protocol.name} without a base_url"
                )
            prefixes = ", ".join(f"{name}:" for name in (*PROVIDERS, *CLOUDS))
            raise InvalidRequest(f"{model!r} needs a base_url, or one of the prefixes {prefixes}")
        self._base = parse_base_url(url)
        self.host = self.profile_host = host_of(self._base)
        path = self._base.path + self.protocol.path(model)
        query = "&".join(filter(None, (urlencode(self.protocol.stream_query), self._base.query)))
        self._url = f"{self._base.scheme}://{self.host}{path}{'?' if query else ''}{query}"
        self._url_secrets = (
            unquote(self._base.password or ""),
            *secrets_in(dict(parse_qsl(self._base.query))),
        )
        self._variables: tuple[str, ...] = ()
        self._needs_key = False
        if known and home:
            at_home = self._base[:2] == urlsplit(home)[:2]
            # A key from the environment goes only where the environment says.
            self._variables = known.key_variables if at_home or not base_url else ()
            self._needs_key = at_home
            if re.search(known.own_models, model):
                self.profile_host = host_of(urlsplit(home))

    def set_headers(self, headers: Mapping[str, str]) -> None:
        """Take the caller's own headers, which win over those of the protocol."""
        self._headers = checked_headers(headers)

    def address(
        self, turn: Turn, body: Json | None = None, given: Mapping[str, str] | None = None
    ) -> Address:
        """Write a turn's request, unless its `body` is given, and say where it goes.

        `given` are the headers that came with that body.
        """
        body = compose_body(self.protocol.codec, turn) if body is None else body
        address = self._locate(body, turn)
        secret = address.secret
        secrets = (*address.secrets, *secrets_in(self._headers), secret.value if secret else "")
        headers = {**_HEADERS, **address.headers, **(given or {}), **self._headers, **turn.headers}
        return Address(address.url, headers, address.body, secret, secrets)

    def account(self) -> object:
        """Return the path and the keys, which decide what a host's model accepts."""
        path = re.sub(r":\w+$", "", urlsplit(self._url).path)
        keys = (*self._url_secrets, *secrets_in(self._headers), (key := self._key()) and key.value)
        return path, sorted(filter(None, keys))

    def _locate(self, body: Json, turn: Turn) -> Address:
        headers, token = self.protocol.headers(body, turn.profile), turn.token
        secret, secrets = secret_of(token) if token else self._key(), self._url_secrets
        if token is not None:
            headers |= token_headers(token)
        elif secret is None and self._base.username:
            pair = unquote(f"{self._base.username}:{self._base.password or ''}")
            basic = b64encode(pair.encode()).decode()
            headers["authorization"], secrets = f"Basic {basic}", (*secrets, basic)
        elif secret is None and self._needs_key:
            raise AuthError(f"no API key: set {' or '.join(self._variables)}, or pass api_key")
        url, suffix = self._url, self.protocol.stream_suffix
        turn.may_ask_whole = bool(suffix and turn.request.tools)
        if turn.may_ask_whole and not turn.profile.streams_tools:
            if turn.repair("parameter_refused", "asked for a whole reply, since there are tools"):
                path, mark, query = url.partition("?")
                url = path.removesuffix(suffix) + mark + query
                headers["accept"] = "application/json"
        return Address(url, headers, body, secret, secrets)

    def _key(self) -> Secret | None:
        name = next(filter(variable, self._variables), "")
        given = variable(name) if self._api_key is None else self._api_key
        is_token = self._api_key is None and name.endswith("_TOKEN")
        return Secret(key, not is_token) if (key := header_value(given)) else None


def secrets_in(headers: Mapping[str, str]) -> list[str]:
    """Return what in these headers proves who is asking, in each form that an error may quote."""
    return [s for name, value in headers.items() if _is_secret(name) for s in _parts(name, value)]


def _parts(header: str, value: str) -> list[str]:
    scheme, _, last = value.rpartition(" ")
    is_cookie = "cookie" in header.lower()
    if not is_cookie and scheme.lower() in ("", "bearer", "basic"):
        return [last]
    parts = [value] if is_cookie else [value, last]
    for name, part in _PARAMETER.findall(value):
        if _is_secret(name) or (is_cookie and not _SETTING.fullmatch(part)):
            parts += (part, unquote(part))
    return parts


@lru_cache(maxsize=256)
def _is_secret(header: str) -> bool:
    return bool(re.search("auth|(?<!idempotency-)key|token|secret|cookie", header.lower()))

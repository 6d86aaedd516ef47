"""A deployment on Azure: which protocol it speaks, at which URL, and with which key."""

import re
from collections.abc import Mapping
from urllib.parse import SplitResult, parse_qsl, urlencode

from tailrace.adapters.protocols.record import path_segment
from tailrace.adapters.providers.azure.credentials import SCOPE, AzureCredentials
from tailrace.adapters.providers.catalogue import ANY_AZURE_HOST, AZURE
from tailrace.adapters.providers.endpoints import (
    Address,
    Endpoint,
    compatible_protocol,
    parse_base_url,
)
from tailrace.adapters.providers.environment import variable
from tailrace.pipeline.errors import AuthError, InvalidRequest
from tailrace.pipeline.messages import Json
from tailrace.pipeline.turn import Turn

_CLAUDE = "anthropic"
#: How the URL of a request ends. The portal shows such URLs, and people paste them.
_ACTIONS = {"chat": "/chat/completions", "responses": "/responses", _CLAUDE: "/v1/messages"}
_OPENAI_KEYS = ("AZURE_OPENAI_AD_TOKEN", "AZURE_OPENAI_API_KEY")
_FOUNDRY_KEYS = ("ANTHROPIC_FOUNDRY_API_KEY",)
_PROJECT_SCOPE = "https://ai.azure.com/.default"
_API_PATH = r"/(openai(/v1|/deployments/[^/]+)?|anthropic(/v1)?)$"


class AzureEndpoint(Endpoint):
    """A deployment, reached with a key, a token from the environment, or else a login."""

    def __init__(
        self, deployment: str, base_url: str | None, protocol: str | None, api_key: str | None
    ) -> None:
        given = parse_base_url(base_url) if base_url else None
        protocol = protocol or _protocol_of(deployment, given)
        if protocol not in _ACTIONS:
            raise InvalidRequest(f"azure: speaks {', '.join(_ACTIONS)}, not {protocol}")
        is_claude = protocol == _CLAUDE
        foundry, openai = _foundry_url() if is_claude else None, _url_in("AZURE_OPENAI_ENDPOINT")
        if (url := given or foundry or openai) is None:
            name = "ANTHROPIC_FOUNDRY_RESOURCE" if is_claude else "AZURE_OPENAI_ENDPOINT"
            raise InvalidRequest(f"azure:{deployment} needs a base_url, or {name}")
        base = url._replace(path=re.sub(f"({'|'.join(_ACTIONS.values())})$", "", url.path))
        if not is_claude:
            base = _openai_base(base, deployment, protocol)
        elif url is openai or re.search(_API_PATH, base.path) or (given and not base.path):
            base = _claude_base(base)
        super().__init__("", deployment, base.geturl(), protocol, api_key)
        is_azures = base.scheme == "https" and re.fullmatch(AZURE, base.hostname or "")
        if not is_azures:
            self.profile_host = ANY_AZURE_HOST
        # What the environment holds goes only to Azure, or where the environment says.
        is_openais, is_foundrys = (bool(u and u[:2] == url[:2]) for u in (openai, foundry))
        is_trusted = is_azures or is_openais or is_foundrys
        variables: tuple[str, ...] = _FOUNDRY_KEYS if is_claude else ()
        if is_openais or not is_claude:
            variables += _OPENAI_KEYS
        self._variables = variables if is_trusted else ()
        is_local = base.hostname in ("localhost", "127.0.0.1", "::1")
        has_key = api_key is not None or base.username or any(map(variable, variables))
        if (is_trusted or is_local) and not has_key:
            scope = _PROJECT_SCOPE if "/api/projects/" in base.path else SCOPE
            self.credentials = AzureCredentials(scope=scope)

    def set_headers(self, headers: Mapping[str, str]) -> None:
        super().set_headers(headers)
        if self._headers.keys() & {"authorization", "api-key", "x-api-key"}:
            self.credentials, self._variables = None, ()

    def _locate(self, body: Json, turn: Turn) -> Address:
        if self.credentials is not None and turn.token is None:
            raise AuthError("an Azure login needs the auth pump, which is disabled")
        address = super()._locate(body, turn)
        secret = address.secret
        if secret is None or not secret.is_api_key:
            return address
        # Claude's own header is sent as well, as its SDK does.
        return address._replace(
            headers={**address.headers, "api-key": secret.value},
            secret=secret if self.protocol.name == _CLAUDE else None,
            secrets=(*address.secrets, secret.value),
        )


def _url_in(name: str) -> SplitResult | None:
    try:
        return parse_base_url(url) if (url := variable(name)) else None
    except InvalidRequest:
        raise InvalidRequest(f"{name} must look like https://host/path") from None


def _foundry_url() -> SplitResult | None:
    resource = variable("ANTHROPIC_FOUNDRY_RESOURCE")
    if (url := _url_in("ANTHROPIC_FOUNDRY_BASE_URL")) or not resource:
        return url
    if not re.fullmatch(r"[A-Za-z0-9-]+", resource):  # It becomes part of the host.
        raise InvalidRequest("ANTHROPIC_FOUNDRY_RESOURCE must be a resource's name, not a URL")
    return parse_base_url(f"https://{resource}.services.ai.azure.com/anthropic")


def _protocol_of(deployment: str, given: SplitResult | None) -> str:
    """Choose by the URL, then by the deployment's name, then by which variables are set."""
    path = given.path if given else ""
    if re.search(r"/anthropic(/|$)", path):
        return _CLAUDE
    if re.search(r"/openai(/|$)", path):
        return "responses" if path.endswith(_ACTIONS["responses"]) else "chat"
    is_only_foundry = not (given or variable("AZURE_OPENAI_ENDPOINT")) and _foundry_url()
    return _CLAUDE if is_only_foundry else compatible_protocol(deployment)


def _claude_base(url: SplitResult) -> SplitResult:
    """Find Claude's base URL from any URL of its resource."""
    host = re.sub(
        r"\.(openai|cognitiveservices)\.azure\.com$", ".services.ai.azure.com", url.netloc
    )
    path = f"{re.sub(_API_PATH, '', url.path)}/anthropic"
    return url._replace(netloc=host, path=path, query="" if "/openai" in url.path else url.query)


def _openai_base(url: SplitResult, deployment: str, protocol: str) -> SplitResult:
    """Take the v1 API, unless the URL names a deployment or there is a dated version."""
    if url.path.endswith(("/v1", "/models")):
        return url
    query = dict(parse_qsl(url.query))
    version = query.get("api-version") or variable("OPENAI_API_VERSION")
    root = f"{re.sub(_API_PATH, '', url.path)}/openai"
    names_deployment = "/openai/deployments/" in url.path
    if version in ("", "v1", "preview", "latest") and not names_deployment:
        return url._replace(path=f"{root}/v1")
    if not version:
        raise InvalidRequest("a deployment's URL needs ?api-version=, or OPENAI_API_VERSION")
    if protocol == "chat":
        root = url.path if names_deployment else f"{root}/deployments/{path_segment(deployment)}"
    return url._replace(path=root, query=urlencode(query | {"api-version": version}))

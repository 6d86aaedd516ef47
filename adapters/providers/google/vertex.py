"""Vertex AI: Anthropic's models, Google's, and the OpenAI-compatible ones, by the model's name."""

import re

from msgspec.structs import replace

from tailrace.adapters.protocols.fields import without
from tailrace.adapters.protocols.record import path_segment
from tailrace.adapters.protocols.registry import protocol_named
from tailrace.adapters.providers.endpoints import (
    Address,
    Endpoint,
    host_of,
    parse_base_url,
    secret_of,
    token_headers,
)
from tailrace.adapters.providers.environment import variable
from tailrace.adapters.providers.google.credentials import GoogleCredentials
from tailrace.pipeline.credentials import Token
from tailrace.pipeline.errors import AuthError, InvalidRequest
from tailrace.pipeline.messages import Json
from tailrace.pipeline.turn import Turn


def vertex_host(location: str) -> str:
    if location == "global":
        return "aiplatform.googleapis.com"
    if location in ("us", "eu"):
        return f"aiplatform.{location}.rep.googleapis.com"
    return f"{location}-aiplatform.googleapis.com"


def protocol_on_vertex(model: str) -> str:
    return "chat" if "/" in model else "anthropic" if model.startswith("claude") else "gemini"


class VertexEndpoint(Endpoint):
    """A model on Vertex AI. `access_token` is a fixed bearer, in place of default credentials."""

    def __init__(
        self,
        model: str,
        base_url: str | None,
        protocol: str | None,
        access_token: str | None,
        project: str | None = None,
        location: str | None = None,
        quota_project: str | None = None,
    ) -> None:
        self.model = model
        spoken = protocol_on_vertex(model)
        if spoken == "gemini" and not model.startswith(("gemini", "gemma")):
            raise InvalidRequest(f"vertex:{model} is not claude-…, gemini-… or publisher/model")
        if protocol not in (None, spoken):
            raise InvalidRequest(f"vertex:{model} speaks {spoken}, not {protocol}")
        self.protocol, is_claude = protocol_named(spoken), spoken == "anthropic"
        location = location or variable(*["CLOUD_ML_REGION"] * is_claude, "GOOGLE_CLOUD_LOCATION")
        self._location = location or "global"
        if not re.fullmatch(r"[a-z][a-z0-9-]*", self._location):  # It becomes part of the host.
            raise InvalidRequest(
                f"{self._location!r} is not a location, such as us-east5 or global"
            )
        self.profile_host = vertex_host(self._location)
        override = variable("ANTHROPIC_VERTEX_BASE_URL" if is_claude else "GOOGLE_VERTEX_BASE_URL")
        base = parse_base_url(base_url or override or f"https://{self.profile_host}")
        self.host = host_of(base)
        self._root = f"{base.scheme}://{self.host}{base.path.removesuffix('/v1')}/v1"
        self._project = project
        self._project_variables = ["ANTHROPIC_VERTEX_PROJECT_ID"] * is_claude
        self._project_variables += ["GOOGLE_CLOUD_PROJECT", "GCLOUD_PROJECT"]
        self._quota_project = quota_project
        self._fixed_token = Token(access_token) if access_token else None
        self.credentials = None if access_token else GoogleCredentials()

    def account(self) -> object:
        project = self._project or variable(*self._project_variables)
        return self._root, project, self._location, self._fixed_token and self._fixed_token.value

    def _locate(self, body: Json, turn: Turn) -> Address:
        if (token := turn.token or self._fixed_token) is None:
            raise AuthError("Vertex needs the auth pump, which is disabled")
        if not (project := self._project or variable(*self._project_variables) or token.project):
            raise InvalidRequest(
                "Vertex needs a project: pass project=, or set GOOGLE_CLOUD_PROJECT"
            )
        if quota_project := self._quota_project or variable("GOOGLE_CLOUD_QUOTA_PROJECT"):
            token = replace(token, quota_project=quota_project)
        publisher, _, name = self.model.rpartition("/")
        if self.protocol.name == "gemini":
            path = f"publishers/google/models/{path_segment(name)}:streamGenerateContent?alt=sse"
        elif self.protocol.name == "anthropic":
            from tailrace.adapters.protocols.anthropic.request import api_version

            dated = re.sub(r"-(?=\d{8}$)", "@", name)
            path = f"publishers/anthropic/models/{path_segment(dated)}:streamRawPredict"
            version = api_version(body, turn.profile, first="vertex-2023-10-16")
            body = {"anthropic_version": version, **without(body, "model")}
        elif publisher == "mistralai":
            path = f"publishers/mistralai/models/{path_segment(name)}:streamRawPredict"
            body = {**body, "model": name.partition("@")[0]}
        else:
            path = "endpoints/openapi/chat/completions"
        url = f"{self._root}/projects/{path_segment(project)}/locations/{self._location}/{path}"
        return Address(url, token_headers(token), body, secret_of(token), ())

"""Amazon Bedrock: Converse for any model, and its Anthropic and OpenAI endpoints."""

import re
from collections.abc import Mapping

from tailrace.adapters.protocols.body import serialize
from tailrace.adapters.protocols.fields import without
from tailrace.adapters.protocols.record import Secret, path_segment
from tailrace.adapters.protocols.registry import wire_form_named
from tailrace.adapters.providers.aws.config import API_KEY, Config
from tailrace.adapters.providers.aws.credentials import AwsCredentials
from tailrace.adapters.providers.aws.signing import AwsKeys, Scope, sign
from tailrace.adapters.providers.endpoints import Address, Endpoint, host_of, parse_base_url
from tailrace.adapters.providers.environment import variable
from tailrace.adapters.providers.hosts import is_loopback
from tailrace.pipeline.errors import AuthError, InvalidRequest
from tailrace.pipeline.messages import Json
from tailrace.pipeline.turn import Turn

# What a protocol's SDK has in its base URL after the host.
_PATHS = {"bedrock": "", "anthropic": "/anthropic", "chat": "/openai/v1", "responses": "/openai/v1"}
# Proxies and HTTP libraries may change these, and boto3 signs none of them.
_UNSIGNED = ("accept", "accept-encoding", "user-agent")


class BedrockEndpoint(Endpoint):
    """A model on Bedrock. `credentials` are the caller's, whose profile may name the region."""

    def __init__(
        self,
        model: str,
        base_url: str | None,
        protocol: str | None,
        api_key: str | None,
        region: str | None = None,
        credentials: object = None,
    ) -> None:
        protocol = protocol or "bedrock"
        if protocol not in _PATHS:
            raise InvalidRequest(f"bedrock: speaks {', '.join(_PATHS)}, not {protocol}")
        own = credentials if isinstance(credentials, AwsCredentials) else None
        self._source = own or AwsCredentials()
        config = Config(self._source.profile_name)
        url = base_url or config.configured_url()
        at_aws = Scope.of_host(host_of(parse_base_url(url))) if url else None
        in_arn = re.match(r"arn:[\w-]+:[\w-]+:([\w-]+):", model)
        region = region or (at_aws and at_aws.region) or self._source.region or config.region()
        region = region or (in_arn[1] if in_arn else "")
        if not (region or url):
            raise _no_region()
        home = config.bedrock_host(region or "us-east-1")
        base = parse_base_url(url or f"https://{home}")
        is_mantle = at_aws is not None and at_aws.service != "bedrock"
        # Outside Mantle, Claude's own protocol is carried by the operation InvokeModel.
        invokes = protocol == "anthropic" and not (is_mantle or base.path.endswith("/anthropic"))
        base = base if invokes or base.path else base._replace(path=_PATHS[protocol])
        super().__init__("", model, base.geturl(), protocol, api_key)
        self._invokes = invokes
        if invokes:
            self.protocol = wire_form_named("bedrock-invoke")
            path = f"{base.path}/model/{path_segment(model, ':')}/invoke-with-response-stream"
            self._url = base._replace(netloc=self.host, path=path).geturl()
        self.profile_host = self.host if at_aws else home
        self.ca_bundle = config.ca_bundle() if base.scheme == "https" else ""
        self._scope = Scope(region, at_aws.service if at_aws else "bedrock")
        # A key from the environment goes only where the environment says.
        if api_key is None and credentials is None and (at_aws or not base_url):
            self._variables = (API_KEY,)
            if variable(API_KEY) and base.scheme == "http" and not is_loopback(self.host):
                raise InvalidRequest(
                    f"{API_KEY} is sent only over HTTPS; correct the endpoint's URL"
                )
        self.credentials = None if self._key() else self._source

    def account(self) -> object:
        return super().account(), self._scope, self._key() is None and self._source.account()

    def _key(self) -> Secret | None:
        key = super()._key()
        return key and key._replace(is_api_key=False)  # It is a bearer in every protocol.

    def address(
        self, turn: Turn, body: Json | None = None, given: Mapping[str, str] | None = None
    ) -> Address:
        address, keys = super().address(turn, body, given), turn.token
        address = _as_invocation(address, turn) if self._invokes else address
        if not isinstance(keys, AwsKeys):
            if address.secret is None:
                raise AuthError("Bedrock needs an API key, or the auth pump, which is disabled")
            return address
        if not self._scope.region:
            raise _no_region()
        assert not isinstance(address.body, bytes)
        content, headers = serialize(address.body), address.headers
        covered = [name for name in headers if name not in _UNSIGNED]
        sign(address.url, headers, content, keys, self._scope, covered)
        secrets = (*address.secrets, keys.session_token)  # A refusal can quote it.
        return address._replace(body=content, secret=None, secrets=secrets)


def _as_invocation(address: Address, turn: Turn) -> Address:
    """Move to the body what Anthropic's own API takes in headers."""
    from tailrace.adapters.protocols.anthropic.request import api_version

    assert not isinstance(address.body, bytes)
    body, headers = without(address.body, "model", "stream"), address.headers
    headers.pop("anthropic-version", None)
    body.setdefault("anthropic_version", api_version(body, turn.profile, "bedrock-2023-05-31"))
    if betas := re.findall(r"[^\s,]+", headers.pop("anthropic-beta", "")):
        body["anthropic_beta"] = list(dict.fromkeys([*body.get("anthropic_beta", ()), *betas]))
    return address._replace(body=body)


def _no_region() -> InvalidRequest:
    return InvalidRequest(
        "Bedrock needs a region: pass location=, set AWS_REGION, or put one in the AWS profile"
    )

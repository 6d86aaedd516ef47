"""Finds whose rules apply, when there is no `Model` to say."""

from urllib.parse import SplitResult, urlsplit

from tailrace.adapters.protocols.registry import (
    DEFAULT,
    find_route,
    protocol_named,
    recognise,
    wire_form_named,
)
from tailrace.adapters.providers.catalogue import ANY_AZURE_HOST
from tailrace.adapters.providers.endpoints import (
    ALIASES,
    BEDROCK,
    CLOUDS,
    PROVIDERS,
    compatible_protocol,
    host_of,
)
from tailrace.adapters.providers.google.vertex import protocol_on_vertex, vertex_host
from tailrace.assembly import Assembly
from tailrace.pipeline.errors import InvalidRequest
from tailrace.pipeline.messages import Json
from tailrace.pipeline.profile import Target


def model_in(body: Json) -> str:
    """Return the model that a body names. The arguments of a call to boto3 have a `modelId`."""
    return str(body.get("model") or body.get("modelId") or "")


def find_target(assembly: Assembly, target: str, protocol: str | None, body: Json) -> Target:
    """Find a target, given as a URL, a provider, a model's name, or both as `provider:model`."""
    model, protocol = model_in(body), protocol and wire_form_named(protocol).name
    if "://" in target:
        url = _parse_url(target)
        route = find_route(url.path)
        protocol = protocol or (route.protocol.name if route else _protocol_of(body))
        return assembly.target(protocol, host_of(url), route.model(body) if route else model)
    name, colon, rest = target.partition(":")
    name = ALIASES.get(name.lower(), name.lower())
    if name in (*PROVIDERS, *CLOUDS):
        provider, model = name, rest or model
    elif not colon and name.isalpha() and name != "generic" and body:
        # A body names its own model, so a lone word is a provider's name, misspelt.
        known = ", ".join([*PROVIDERS, *CLOUDS, "generic"])
        raise InvalidRequest(f"unknown target {target!r}; give a URL, a model or one of {known}")
    else:
        provider, model = "", model if name in ("", "generic") else target
    model = model or _model_implied(body)
    if provider == "vertex":
        protocol = protocol or _protocol_of(body, protocol_on_vertex(model))
        return assembly.target(protocol, vertex_host("global"), model)
    if provider == "azure":
        protocol = protocol or _protocol_of(body, compatible_protocol(model))
        return assembly.target(protocol, ANY_AZURE_HOST, model)
    if provider == BEDROCK:
        host = "bedrock-runtime.us-east-1.amazonaws.com"
        # Converse has the model in its URL, so a body with one is for a compatible endpoint.
        usual = compatible_protocol(model) if "model" in body else BEDROCK
        return assembly.target(protocol or _protocol_of(body, usual), host, model)
    bases = PROVIDERS[provider].bases if provider else {DEFAULT: ""}
    usual, url_text = next(iter(bases.items()))
    return assembly.target(
        protocol or _protocol_of(body, usual), host_of(urlsplit(url_text)), model
    )


def _parse_url(target: str) -> SplitResult:
    try:
        return urlsplit(target)
    except ValueError:
        raise InvalidRequest("the target is not a valid URL") from None


def _model_implied(body: Json) -> str:
    protocol = recognise(lambda protocol: protocol.codec.implied_model(body)) if body else None
    return protocol.codec.implied_model(body) if protocol else ""


def _protocol_of(body: Json, usual: str = DEFAULT) -> str:
    """Name a body's protocol. Some bodies fit several, and then the provider's usual one has it."""
    if not body:
        return usual
    if protocol := recognise(lambda protocol: protocol.codec.recognises_body(body)):
        return protocol.name
    fits_usual = protocol_named(usual).codec.history_key in body
    return (
        DEFAULT if not fits_usual and protocol_named(DEFAULT).codec.history_key in body else usual
    )

"""Checks a body against its official SDK's request type, unknown fields included."""

import collections.abc
import types
import typing
from functools import cache

import pydantic
import pytest
import typing_extensions

from tests.bedrock.rules import shape_faults

_TYPES = {
    "chat": ("openai.types.chat.completion_create_params", "CompletionCreateParamsStreaming"),
    "responses": ("openai.types.responses.response_create_params", "ResponseCreateParamsStreaming"),
    "anthropic": ("anthropic.types.message_create_params", "MessageCreateParamsStreaming"),
}


def mismatches(protocol, body):
    if protocol == "gemini":
        return _gemini_mismatches(body)
    if protocol == "bedrock":
        return shape_faults(body)
    module, name = _TYPES[protocol]
    return _check(body, getattr(pytest.importorskip(module), name), "body")


def _gemini_mismatches(body):
    sdk = pytest.importorskip("google.genai.types")
    config = {**body.get("generationConfig", {}), **body}
    contents = config.pop("contents")
    config.pop("generationConfig", None)
    try:
        sdk.GenerateContentConfig.model_validate(config)
        pydantic.TypeAdapter(list[sdk.Content]).validate_python(contents)
    except pydantic.ValidationError as error:
        return [str(error)]
    return []


@cache
def _fields(kind):
    return typing_extensions.get_type_hints(kind, include_extras=True)


def _check(value, kind, path):
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (typing.Required, typing.NotRequired, typing.Annotated):
        return _check(value, arguments[0], path)
    if origin in (typing.Union, types.UnionType):
        found = [_check(value, option, path) for option in arguments]
        return [] if [] in found else max(found, key=lambda faults: len(faults[0]))
    if typing_extensions.is_typeddict(kind):
        return _check_object(value, kind, path) if type(value) is dict else [path]
    if origin is typing.Literal:
        fits = value in arguments
    elif origin is dict:
        fits = type(value) is dict
    elif origin in (list, collections.abc.Iterable, collections.abc.Sequence):
        if type(value) is not list:
            return [path]
        return [
            f for n, item in enumerate(value) for f in _check(item, arguments[0], f"{path}[{n}]")
        ]
    else:
        fits = kind is typing.Any or isinstance(
            value, int | float if kind is float else origin or kind
        )
    return [] if fits else [path]


def _check_object(value, kind, path):
    fields = _fields(kind)
    required = {key for key, field in fields.items() if typing.get_origin(field) is typing.Required}
    found = [f"{path}.{key}" for key in (required - value.keys()) | (value.keys() - fields.keys())]
    for key in value.keys() & fields.keys():
        found += _check(value[key], fields[key], f"{path}.{key}")
    return found

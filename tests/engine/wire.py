"""Requests and replies between their wire and typed forms, with no HTTP."""

from msgspec.structs import replace

from tailrace import Accumulator, Request
from tailrace.adapters.protocols.body import ParsedBody, compose_body
from tailrace.adapters.protocols.registry import protocol_named
from tailrace.assembly import Assembly
from tailrace.pipeline.run.driver import Driver
from tailrace.pipeline.run.waiting import BlockingHost, run_now

_ASSEMBLY = Assembly()


def turn_for(request, protocol):
    # Converse leaves thinking and top_k to each family.
    model = "anthropic.claude-sonnet-4-5" if protocol == "bedrock" else "m"
    return _ASSEMBLY.turn(request, _ASSEMBLY.target(protocol, "", model), BlockingHost())


def parsed(body, protocol):
    return ParsedBody(protocol_named(protocol).codec, body).request


def written(request, protocol, repair=False):
    """A request as a body, with no original to copy from, and the notices that this gave."""
    turn = turn_for(request, protocol)
    if repair:
        run_now(Driver(_ASSEMBLY.wire_stages).prepare(turn))
    return compose_body(protocol_named(protocol).codec, turn), turn.notices


def encoded(events, source, protocol):
    """Events that were read in one protocol, as a stream and as a whole body in another."""
    stream, whole = (
        protocol_named(protocol).new_encoder(turn_for(Request(), source)) for _ in "12"
    )
    frames = [frame for event in events for frame in stream.encode([event])]
    accumulator = Accumulator()
    accumulator.add(events)
    return stream.framer.join(frames), whole.encode_whole(accumulator.message)


def gist(message, *protocols):
    """What a reply must keep in these protocols. Converse has no model, nor reasoning's count."""
    if "bedrock" in protocols:
        message = replace(message, model=None, usage=replace(message.usage, reasoning_tokens=None))
    usage = message.usage
    return {
        "text": message.text,
        "thinking": message.thinking,
        "calls": [(call.name, call.arguments) for call in message.tool_calls],
        "model": message.model or None,
        "usage": [usage.input_tokens or 0, usage.output_tokens or 0],
        "usage details": [usage.cached_tokens or 0, usage.reasoning_tokens or 0],
    }

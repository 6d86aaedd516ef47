"""What the fuzzer runs. Each target takes any bytes, and may raise nothing but `tailrace.Error`."""

import json
import re
from base64 import b64encode
from contextlib import suppress

import tailrace
from tailrace import Image, Message, Thinking, ToolCall
from tailrace.adapters.protocols.body import compose_body, serialize
from tailrace.adapters.protocols.registry import protocol_named, wire_form_named
from tailrace.adapters.reader import Reader
from tailrace.assembly import Assembly
from tailrace.cli.capture import read_capture
from tailrace.pipeline.run.deadlines import Watch
from tailrace.pipeline.run.waiting import BlockingHost, run_now
from tailrace.stages.answers.structured import Question
from tailrace.stages.answers.validation import read_schema
from tailrace.stages.answers.verdicts import ClosedQuestion
from tailrace.testing import Answer, check_grammar, events_of
from tailrace.transport.responding import read_json
from tests.bedrock.wire import RICH, SERVER_TOOL, framed, read_by_botocore
from tests.fuzz import gateway_targets
from tests.fuzz.samples import MODELS, REQUESTS
from tests.helpers import PROTOCOLS, WEATHER, cut, piped
from tests.transport.takeover import meddling, relayed

_ASSEMBLY = Assembly(stages=[tailrace.Sanitizer(warn_limit=0)])
_REQUEST = tailrace.Request((Message.user("q"),), (WEATHER,))
_SCHEMA = read_schema({"type": ["object", "array", "integer"]})
_SECRET = r"sk-\w{2,8}"
_REDACT = tailrace.Redact(_SECRET, r"\b\d{5}\b", r"\w{1,9}@\w{1,9}\.c(?!x)", mask="#")
_CHUNK = {":event-type": "chunk", ":content-type": "application/json", ":message-type": "event"}


def _turn(protocol, request=_REQUEST, model="m"):
    return _ASSEMBLY.turn(request, _ASSEMBLY.target(protocol, "host", model), BlockingHost())


def _written(turn):
    return serialize(compose_body(protocol_named(turn.target.protocol).codec, turn))


def _read(protocol, pieces):
    turn = _turn(wire_form_named(protocol).name)
    chain, events = _ASSEMBLY.driver.chain(turn), []
    reader = Reader(wire_form_named(protocol), turn, chain, Watch(turn))
    for piece in (*pieces, b""):
        events += [] if chain.over else reader.feed(piece)
    return check_grammar(events, complete=chain.error is None), type(chain.error)


def streams(data):
    """The framers, the decoders, the relay, and the CLI's reading of a capture."""
    protocol, body = PROTOCOLS[data[0] % len(PROTOCOLS)], data[1:]
    whole, in_pieces = _read(protocol, [body]), _read(protocol, cut(body, 0))
    assert repr(whole) == repr(in_pieces)
    for stages in ((), (meddling(data[0] // len(PROTOCOLS)),)):
        with suppress(tailrace.Error):
            relayed([body], protocol, *stages)
    with suppress(tailrace.Error):
        read_capture(body).protocol()


def frames(data):
    """Bedrock's events, a line each. They are framed here, since no mutation keeps a CRC."""
    lines = [line.partition(b" ") for line in data[1:].split(b"\n")]
    kinds = [b"exception" if name.endswith(b"Exception") else b"event" for name, _, _ in lines]
    headers = (
        b"\x0d:message-type\7\0%c%b%c:%b-type\7\0%c%b"
        % (len(kind), kind, len(kind) + 6, kind, len(name[:99]), name[:99])
        for kind, (name, _, _) in zip(kinds, lines, strict=True)
    )
    body = b"".join(framed({}, line[2], head) for line, head in zip(lines, headers, strict=True))
    streams(bytes([data[0] % 50 * len(PROTOCOLS) + PROTOCOLS.index("bedrock")]) + body)
    chunks = [b'{"bytes":"%b"}' % b64encode(payload) for _, _, payload in lines]
    body = b"".join(framed(_CHUNK, chunk) for chunk in chunks) + data[:1] * (data[0] % 20)
    assert repr(_read("bedrock-invoke", [body])) == repr(_read("bedrock-invoke", cut(body, 0)))


def markups(data):
    text = data[1:].decode(errors="replace")
    whole, in_pieces = (
        piped(events_of(text, size=size), tools=[WEATHER]) for size in (10**6, data[0] % 9 + 1)
    )
    assert (whole.message.text, whole.calls) == (in_pieces.message.text, in_pieces.calls)


def answers(data):
    reply = Message("assistant", (tailrace.Text(data.decode(errors="replace")),), finish="stop")
    for question in (Question(_SCHEMA), ClosedQuestion(["ALLOW", "BLOCK"], None, 1)):
        with suppress(tailrace.InvalidAnswer):
            question.read(reply, _turn("chat"))


def histories(data):
    """Saved histories, and wire requests, through the request stages."""
    protocol = PROTOCOLS[data[0] % len(PROTOCOLS)]
    with suppress(tailrace.Error):
        messages = tailrace.parse_history(data[1:])
        tailrace.dump_history(messages)
        turn = _turn(protocol, tailrace.Request(tuple(messages)), MODELS[protocol])
        run_now(_ASSEMBLY.driver.prepare(turn))
        _written(turn)
    try:
        body = json.loads(data[1:])
    except (ValueError, RecursionError):
        return
    with suppress(tailrace.Error):
        tailrace.repair_request(body, MODELS[protocol], protocol=protocol, stages=_ASSEMBLY.stages)


def masked_replies(data):
    """Redact, on a text and a call's arguments, however they are cut."""
    text, size = data[1:].decode(errors="replace"), data[0] % 9 + 1
    call = ToolCall("c1", "weather", {}, text, False)
    whole, in_pieces = (
        piped(events_of(text, call, size=n), stages=[_REDACT], defaults=False).message
        for n in (10**6, size)
    )
    assert repr(whole) == repr(in_pieces)
    assert not re.search(_SECRET, whole.text)


def masked_requests(data):
    with suppress(tailrace.Error):
        body, protocol = read_json(data[1:]), PROTOCOLS[data[0] % len(PROTOCOLS)]
        tailrace.repair_request(body, MODELS[protocol], protocol=protocol, stages=[_REDACT])


def _seeds():
    yield from gateway_targets.seeds()
    for protocol, body in REQUESTS.items():
        content = json.dumps(body).replace('"r"', '"sk-1234"').encode()
        yield masked_requests, bytes([PROTOCOLS.index(protocol)]) + content
    yield masked_replies, rb'0{"a": "\u0073k-12\ud83c\udf89 a@b.c", "sk-99": [12345, -1.5e3, null]}'
    call = ToolCall("c1", "weather", {"city": "Oslo", "days": 2}, signature="sig")
    leak = '<think>a</think><tool_call>{"name":"weather","arguments":{"days":1}}</tool_call>'
    replies = [Answer(Thinking("hm", "sig"), "So `x`.", call, size=9), Answer(leak, size=30)]
    picture = Image("AAAA", "image/png")
    history = [
        Message.system("s"),
        Message.user("q", picture),
        Message.assistant(Thinking("t", "s"), "a", call),
        Message.tool(call, "r"),
    ]
    for number, protocol in enumerate(PROTOCOLS):
        first = bytes([number])
        for reply in replies:
            yield streams, first + b"".join(reply.frames(protocol))
            yield streams, first + json.dumps(reply.body(protocol)).encode()
        turn = _turn(protocol, tailrace.Request(tuple(history), (WEATHER,)))
        yield histories, first + _written(turn)
        yield histories, first + tailrace.dump_history(history).encode()
    for stream in (RICH, SERVER_TOOL):
        lines = (f"{name} {json.dumps(payload)}" for name, payload in read_by_botocore(stream))
        yield frames, b"\2" + "\n".join(lines).encode()
    events = (frame.strip().partition(b"data:")[2] for frame in replies[0].frames("anthropic"))
    yield frames, b"\0" + b"\n".join(events) + b'\nthrottlingException {"message": "No"}'
    for text in (
        leak,
        "<tool_call>\n<function=weather>\n<parameter=days>\n2\n</parameter>\n</function>\n</tool_call>",
        "<tool_call>weather<arg_key>days</arg_key><arg_value>1</arg_value></tool_call>",
        "<|tool_calls_section_begin|><|tool_call_begin|>functions.weather:0<|tool_call_argument_begin|>{}<|tool_call_end|>",
        "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>weather<｜tool▁sep｜>{}<｜tool▁call▁end｜><｜tool▁calls▁end｜>",
        '<minimax:tool_call><invoke name="weather"><parameter name="days">1</parameter></invoke>',
        '```\n[TOOL_CALLS]weather[ARGS]{"days":1}\n``` `a` [TOOL_CALLS]weather[ARGS]{}',
        "<|python_start|>[weather(city='a', days=[1, {'b': None}])]<|python_end|>",
        '<|channel|>commentary to=functions.weather <|constrain|>json<|message|>{"days":1}<|call|>',
        '<|tool_call>call:weather{days:1,city:<|"|>x<|"|>}<tool_call|>',
    ):
        yield markups, b"\3" + text.encode()
    yield (
        answers,
        b'<think>{"a": 1}</think>Here:\n```json\n{"a": [1, "}"]}\n```\n'
        b"not ALLOW.\n**Verdict:** BLOCK\nQUERY: x",
    )


_SEEDS = list(_seeds())
TARGETS = {target.__name__: target for target, _ in _SEEDS}


def seeds(name):
    return [data for target, data in _SEEDS if target is TARGETS[name]]

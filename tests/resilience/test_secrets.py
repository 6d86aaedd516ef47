"""Markers in the prompt, the output and the key, through every failure and every interface."""

import gzip
import logging
import traceback

import httpx
import pytest

import tailrace
from tailrace import Limits, Message, Thinking, Timeouts, ToolCall
from tailrace.testing import Answer, Raw
from tests.helpers import WEATHER, both_backends, each_protocol, reported, sse
from tests.resilience.logins import impersonated, user

PROMPT, OUTPUT, KEY = "PLANTEDPROMPT", "PLANTEDOUTPUT", "PLANTEDKEY"
ECHO = f"{PROMPT} {OUTPUT} {KEY}"
SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}, "additionalProperties": False}
OPTIONS = {
    "stages": [tailrace.AuthPump(interval=0.001, max_wait=0.005), tailrace.Retry(1, backoff=0)],
    "limits": Limits(event_bytes=20_000, error_bytes=20_000),
}
PATHS = {
    "chat": "/v1/chat/completions",
    "responses": "/v1/responses",
    "anthropic": "/v1/messages",
    "gemini": "/v1beta/models/m:streamGenerateContent?alt=sse",
    "bedrock": "/model/m/converse-stream",
}


def failures(protocol):
    frames = Answer(Thinking(OUTPUT), OUTPUT, size=99).frames(protocol)
    begun = frames[: 1 + next(n for n, frame in enumerate(frames) if OUTPUT.encode() in frame)]
    in_band = reported(protocol, ECHO, ECHO, code=ECHO)
    broken_call = ToolCall(OUTPUT, OUTPUT, {}, f'{{"{OUTPUT}": ', False)
    return {
        **{str(status): Raw.error(status, ECHO) for status in (400, 401, 403, 429, 500)},
        "echo as a field": Raw.json({"error": {KEY: PROMPT}}, 400),
        "refused parameter": Raw.error(400, f"unknown stream_options, response_format: {ECHO}"),
        "stale signature": Raw.error(400, f"Invalid `signature` in `thinking` block {ECHO}"),
        "html": Raw(f"<p>{ECHO}</p>".encode(), status=502),
        "redirect": Raw(status=307, headers={"location": "/elsewhere"}),
        "huge error": Raw.error(400, ECHO * 1000),
        "reset": Raw(status=None, end="cut"),
        "not HTTP": Raw(headers={"bad header\r\nworse": "x"}),
        "error at once": Raw(in_band),
        "error later": Raw([*begun, in_band]),
        "cut": Raw(begun, end="cut"),
        "early end": Raw(begun),
        "stall": Raw(begun, end="hang"),
        "silence": Raw(status=None, end="hang"),
        "not JSON": Raw([*begun, sse("{" + ECHO)]),
        "wrong shape": Raw([*begun, sse({"type": [ECHO], "choices": ECHO, "candidates": ECHO})]),
        "not a stream": Raw(ECHO.encode()),
        "bad gzip": Raw(
            gzip.compress(ECHO.encode())[:12] * 9, headers={"content-encoding": "gzip"}
        ),
        "huge event": Raw(sse({"x": ECHO * 1000})),
        "broken call": Answer(broken_call),
        "leaked call": Answer(f'<tool_call>{{"name": "weather", "arguments": {{"{OUTPUT}": 1}}'),
        "unknown tool": Answer(f'<tool_call>{{"name": "{OUTPUT}", "arguments": {{}}}}</tool_call>'),
        "bad answer": Answer(f'<think>{OUTPUT}</think>{{"{OUTPUT}": "{OUTPUT}"}}'),
    }


def history():
    """It needs repairs, which are logged too."""
    call = ToolCall(f"{PROMPT} id", PROMPT, {PROMPT: PROMPT})
    reply = Message("assistant", (Thinking(PROMPT, signature=PROMPT), call))
    return [PROMPT, reply, Message.system(PROMPT), f"{PROMPT}\ud800"]


def chain_of(error):
    """With the causes that a traceback hides, since error trackers and debuggers show them."""
    if error is not None:
        yield error
        yield from chain_of(error.__cause__)
        if error.__context__ is not error.__cause__:
            yield from chain_of(error.__context__)


class Witness:
    def __init__(self, caplog):
        self.caplog = caplog
        self.notices = []
        self.errors = 0

    def options(self, failure):
        quick = Timeouts(first_event=0.05, stall=0.05)
        timeouts = quick if failure in ("stall", "silence") else Timeouts()
        return {**OPTIONS, "timeouts": timeouts, "on_notice": self.notices.append}

    def check(self, where, *things):
        for thing in things:
            is_error = isinstance(thing, BaseException)
            self.errors += is_error
            for link in chain_of(thing) if is_error else [thing]:
                shown = f"{link} {link!r} {getattr(link, 'body', '')}"
                if is_error:
                    shown += "".join(traceback.format_exception_only(link))
                assert KEY not in shown, (where, type(link))
        logged = f"{self.caplog.text} {[vars(r) for r in self.caplog.records]} {self.notices}"
        assert "PLANTED" not in logged.upper(), (where, self.caplog.text)
        assert self.caplog.records, where
        self.caplog.clear()
        self.notices.clear()


@pytest.fixture
def witness(caplog):
    caplog.set_level(logging.DEBUG)
    return Witness(caplog)


async def outcome(awaitable):
    try:
        return await awaitable
    except (tailrace.Error, httpx.HTTPError) as error:
        return error


def only_errors(*results):
    return [result for result in results if isinstance(result, Exception)]


@both_backends
@each_protocol
@pytest.mark.slow
async def test_a_model_leaks_nothing(serve, witness, protocol, anyio_backend):
    provider, shared = serve(), httpx.AsyncClient(verify=False)
    client = shared if anyio_backend == "trio" else None  # A new one for each would be slow.
    for failure, reply in failures(protocol).items():
        provider.replies[:] = [reply]
        for key in ({"api_key": KEY}, {"credentials": lambda: KEY}):
            options = {"http_client": client, **key, **witness.options(failure)}
            async with provider.model(protocol=protocol, **options) as model:
                stream = model.stream(history(), system=PROMPT, tools=[WEATHER])
                results = [await outcome(stream.collect())]
                if "api_key" in key:
                    results += [
                        await outcome(model.structured(history(), SCHEMA, attempts=2)),
                        await outcome(model.verdict(PROMPT, ["YES", "NO"])),
                        await outcome(model.verdict(PROMPT, ["YES", "NO"], default="NO")),
                    ]
            witness.check(failure, model, stream, *only_errors(*results))
    await shared.aclose()
    assert witness.errors > 100


def wire_request(protocol):
    """A request with the markers in it, as a runtime's SDK would send it."""
    messages = [{"role": "user", "content": PROMPT}, {"role": "user", "content": ""}]
    tools = {"type": "function", "name": "weather", "parameters": WEATHER.parameters}
    return {
        "chat": {"messages": messages, "tools": [{"type": "function", "function": tools}]},
        "responses": {"input": messages, "tools": [tools]},
        "anthropic": {"messages": messages, "system": PROMPT, "max_tokens": 9},
        "gemini": {"contents": [{"role": "user", "parts": [{"text": PROMPT}, {"text": ""}]}]},
        "bedrock": {"messages": [{"role": "user", "content": [{"text": PROMPT}, {"text": ""}]}]},
    }[protocol] | {"model": "m"}


@each_protocol
@pytest.mark.parametrize("blocking", [False, True], ids=["async", "sync"])
async def test_a_transport_leaks_nothing(serve, witness, protocol, blocking):
    provider, body = serve(), wire_request(protocol)
    schema = {"type": "json_schema", "json_schema": {"name": "n", "schema": SCHEMA}}
    requests = [
        (PATHS[protocol], body | {"stream": True}),
        (
            PATHS[protocol].replace("streamG", "g").removesuffix("-stream"),
            body | {"response_format": schema},
        ),
    ]

    pumped = {"credentials": lambda: KEY, "credential_hosts": ["127.0.0.1"]}

    async def post(path, body, **options):
        given = {"url": provider.url + path, "json": body, "headers": {"x-api-key": KEY}}
        if blocking:
            transport = tailrace.Transport(httpx.HTTPTransport(verify=False), **options)
            with httpx.Client(transport=transport) as client:
                return client.post(**given)
        async with httpx.AsyncClient(transport=tailrace.AsyncTransport(**options)) as client:
            return await client.post(**given)

    for failure, reply in failures(protocol).items():
        provider.replies[:] = [reply]
        for (path, sent), key in zip(requests, [{}, pumped], strict=True):
            result = await outcome(post(path, sent, **key, **witness.options(failure)))
            witness.check(failure, *only_errors(result))
    assert witness.errors > 10


@pytest.mark.parametrize("wrap", [dict, impersonated])
async def test_a_google_login_leaks_nothing(google, serve, witness, wrap):
    google.log_in(wrap(user(f"{KEY}-refresh", client_secret=f"{KEY}-secret")))
    echo = f"{KEY}-refresh {KEY}-secret"
    for reply in [
        Raw.json({"error": "invalid_grant", "error_description": echo}, 400),
        Raw.json({"error": "invalid_client", "error_description": echo}, 401),
        Raw(echo.encode(), status=502),
        Raw(echo.encode()),
        Raw.json({"access_token": KEY, "expires_in": 60, "accessToken": KEY}),
    ]:
        google.service.replies[:] = [reply]
        options = {"credentials": tailrace.GoogleCredentials(google.transport)}
        async with google.model(serve(Raw.error(401, KEY)), **options, **OPTIONS) as model:
            error = await outcome(model.complete(PROMPT))
        witness.check(reply.status, error, options, tailrace.Token(KEY))
    assert witness.errors == 5


@both_backends
async def test_secrets_in_a_url_or_a_header_stay_out_of_errors(serve):
    provider = serve(Raw.error(403, f"{KEY}-password {KEY}-query {KEY}-header"))
    url = provider.url.replace("//", f"//me:{KEY}-password@") + f"/v1?api-key={KEY}-query"
    async with tailrace.Model("m", base_url=url, headers={"X-Token": f"{KEY}-header"}) as model:
        error = await outcome(model.complete(PROMPT))
    assert str(error) == "HTTP 403: [key] [key] [key]" and KEY not in repr(model)


async def test_a_models_name_cannot_forge_a_log_line(serve, witness):
    async with serve("Hi.").model("m\r\n\x1b[2J") as model:
        await model.complete("Hello")
    (line,) = [
        record.getMessage() for record in witness.caplog.records if record.name == "tailrace"
    ]
    assert line.isprintable()

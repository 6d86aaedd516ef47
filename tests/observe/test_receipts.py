"""A turn's id, the provider's request id and rate limits, a call's headers, and the bad frame."""

import logging

import httpx
import pytest

import tailrace
from tailrace.testing import Raw
from tests.observe.doors import DOORS, KEY, MODEL, RECEIPT, each_door, each_protocol
from tests.observe.test_record import BROKEN, broken_stream

LIMITS = {"x-ratelimit-remaining-tokens": "99"}


@each_door
@each_protocol
def test_a_reply_and_an_error_are_tied_to_their_request(door, protocol, serve, caplog):
    caplog.set_level(logging.INFO, "tailrace")
    busy = Raw.error(429, headers={"x-request-id": "req_0", "retry-after-ms": "1"})
    provider = serve(busy, door.reply(protocol, "Hello"))
    turn, outcome, response = door(provider, protocol)
    assert (outcome.message.request_id, outcome.message.rate_limits) == ("req_1", LIMITS)
    assert response is None or RECEIPT.items() <= {n: response.headers[n] for n in RECEIPT}.items()
    lines = [record.tailrace for record in caplog.records if record.name == "tailrace"]
    assert {notice.turn_id for notice in turn.notices} == {turn.id}
    assert len(lines) > 1 and {line["turn_id"] for line in lines} == {turn.id}
    assert (lines[-1]["request_id"], lines[-1]["input_tokens"]) == ("req_1", 1)

    provider.replies = [Raw.error(400, headers=RECEIPT)]
    second, outcome, response = door(provider, protocol)
    error = outcome.error
    assert (error.turn_id, error.request_id, error.rate_limits) == (second.id, "req_1", LIMITS)
    assert second.id != turn.id
    assert response is None or response.headers["x-request-id"] == "req_1"


@each_door
@each_protocol
def test_a_malformed_stream_has_its_frame_outside_its_text(door, protocol, serve):
    body = broken_stream(protocol) if door.streams else BROKEN + b"}"
    _, outcome, response = door(serve(Raw(body, headers=RECEIPT)), protocol)
    error = outcome.error
    assert BROKEN in error.frame and "private" not in f"{error} {error!r}"
    assert error.request_id == "req_1"
    assert response is None or response.headers["x-request-id"] == "req_1"


def test_a_frame_holds_no_key(serve):
    error = MODEL(serve(Raw(b"data: {%b\n\n" % KEY.encode())), "chat").outcome.error
    assert error.frame == b"data: {[key]"


def test_a_failure_with_no_response_does_not_borrow_an_earlier_id(serve):
    provider = serve(Raw.error(500, headers=RECEIPT), Raw(status=None, end="cut"))
    error = MODEL(provider, "chat", tailrace.Retry(backoff=0)).outcome.error
    assert type(error) is tailrace.ConnectionFailed and error.request_id is None


@pytest.mark.parametrize("name", ["request-id", "x-amzn-RequestId", "apim-request-id"])
def test_a_stream_has_its_ids_from_its_first_event(name, serve, tmp_path):
    with serve(MODEL.reply("chat", "Hello", headers={name: "req_9"})).sync_model() as model:
        stream = model.stream("Hi")
        next(stream)
        assert stream.message.request_id == "req_9" and stream.turn_id
        reply = stream.collect()
    assert tailrace.parse_history(tailrace.dump_history([reply])) == [reply]


@each_protocol
@pytest.mark.parametrize("door", ["Model", "SyncModel"])
def test_a_call_adds_headers_to_each_attempt(door, protocol, serve):
    provider = serve(Raw.error(500), Raw.error(400, "who is own-secret-key?"))
    headers = {"X-Job": "7", "User-Agent": "mine", "X-Team-Key": "own-secret-key"}
    ended = DOORS[door](provider, protocol, tailrace.Retry(backoff=0), headers=headers)
    sent = [(r.headers["x-job"], r.headers["user-agent"]) for r in provider.requests]
    assert sent == [("7", "mine")] * 2 and "own-secret-key" not in str(ended.outcome.error)


def test_a_calls_headers_win_and_stay_its_own(serve):
    provider = serve("Hello")
    with provider.sync_model(api_key=KEY, headers={"x-job": "0"}) as model:
        model.complete("Hi", headers={"X-Job": "7", "Authorization": "Bearer other"})
        model.complete("Hi")
    sent = [(r.headers["x-job"], r.headers["authorization"]) for r in provider.requests]
    assert sent == [("7", "Bearer other"), ("0", f"Bearer {KEY}")]


@each_door
def test_a_stage_adds_headers(door, serve):
    class Tag(tailrace.Stage):
        def on_start(self, turn):
            turn.headers["x-turn"] = turn.id
            turn.headers["User-Agent"] = "mine"

    ended = door(provider := serve("Hello"), "chat", Tag())
    assert provider.requests[0].headers["x-turn"] == ended.turn.id
    assert provider.requests[0].headers["user-agent"] == "mine"


@pytest.mark.parametrize(
    "headers", [{"a": "b\r\nc: d"}, {"a b": "c"}, {"a": 1}, ["a"], {"Content-Length": "1"}]
)
def test_a_header_that_cannot_be_sent_is_refused(headers, serve):
    with serve("Hello").sync_model() as model, pytest.raises(tailrace.InvalidRequest):
        model.complete("Hi", headers=headers)


@pytest.mark.parametrize("door", ["Model", "Transport", "AsyncTransport"])
@pytest.mark.parametrize(
    "headers",
    [
        {"Cookie": "a=c00kie%2Fvalue; theme=default"},
        {"Cookie": 'mode=default; b="c00kie/value"; c=1'},
        {"X-Auth": 'Token token="c00kie/value", realm="default"'},
    ],
)
def test_a_part_of_a_credential_is_masked_too(door, headers, serve, tmp_path):
    provider = serve(Raw.error(400, f"c00kie/value is no default in {headers}"))
    error = DOORS[door](provider, "chat", tailrace.Record(tmp_path), headers=headers).outcome.error
    assert "[key] is no default" in str(error)
    kept = [file.read_text() for file in tmp_path.iterdir()]
    assert len(kept) == 3 and "c00kie" not in "".join(kept)


def test_the_credentials_of_a_callers_client_are_masked(serve):
    provider = serve(Raw.error(400, "not c00kie-value or own-secret-key"))
    own = {"headers": {"x-team-key": "own-secret-key"}, "cookies": {"a": "c00kie-value"}}
    with httpx.Client(verify=False, **own) as http:
        error = DOORS["SyncModel"](provider, "chat", http_client=http).outcome.error
    assert str(error) == "HTTP 400: not [key] or [key]"


@pytest.mark.parametrize("door", [name for name in DOORS if DOORS[name].is_gateway])
def test_the_gateway_masks_its_key_in_headers(door, serve):
    door, echo = DOORS[door], {"x-seen": f"Bearer {KEY}", "x-ratelimit-key": KEY}
    for reply in (door.reply("chat", "Hello", headers=echo), Raw.error(400, headers=echo)):
        headers = door(serve(reply), "chat").response.headers
        assert headers["x-ratelimit-key"] == "[key]" and KEY not in str(headers.raw)

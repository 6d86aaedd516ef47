import json
from base64 import b64decode

import pytest

from tailrace import Thinking, ToolCall
from tailrace.testing import Answer
from tests.bedrock.wire import read_by_botocore
from tests.helpers import ROOT, chat_stream, each_protocol

CAPTURES = ROOT / "examples" / "captures"
ANSWER = Answer(Thinking("hm"), 'It says "choices": yes.', ToolCall("c", "f", {"a": 1}))
HEAD = b"HTTP/2 200 \r\ncontent-type: text/event-stream\r\ndate: today\r\n\r\n"
WAYS_OF_SAVING = {
    "crlf": lambda body: body.replace(b"\n", b"\r\n"),
    "bom": lambda body: b"\xef\xbb\xbf" + body,
    "curl": lambda body: HEAD + body,
    "curl through a proxy": lambda body: (
        b"HTTP/1.1 200 Connection established\r\n\r\n" + HEAD + body
    ),
    "all at once": lambda body: b"\xef\xbb\xbf" + (HEAD + body).replace(b"\n", b"\r\n"),
    "trimmed": bytes.rstrip,
    "blank lines": lambda body: b"\n\n" + body.replace(b"\n\n", b"\n \n\n") + b"\n",
}


@each_protocol
@pytest.mark.parametrize("whole", [False, True])
def test_a_capture_reads_the_same_however_it_was_saved(run, protocol, whole):
    body = (
        json.dumps(ANSWER.body(protocol), indent=2).encode()
        if whole
        else b"".join(ANSWER.frames(protocol))
    )
    clean = json.loads(run("replay", "--json", input=body).stdout)
    assert (clean["protocol"], clean["thinking"], clean["finish"]) == (protocol, "hm", "tool_calls")
    assert clean["tool_calls"][0]["arguments"] == {"a": 1}
    for way, save in WAYS_OF_SAVING.items():
        if body.startswith(b"\0") and "curl" not in way:
            continue  # No editor leaves binary frames whole.
        assert json.loads(run("replay", "--json", input=save(body)).stdout) == clean, way


def test_the_shipped_captures_show_thinking_answers_calls_repairs_and_usage(run):
    result = run("replay", *sorted(CAPTURES.glob("*.sse")))
    assert result.exit_code == 0
    for line in (
        "answer    The capital of Norway is Oslo.",
        "thinking  Short waves scatter most.",
        'call      weather({"city":"Oslo","days":2})',
        "(call_recovered)",
        "tokens: 37 in",
    ):
        assert line in result.stdout


def test_events_are_listed(run):
    assert (
        "TextDelta(index=0, text='a')" in run("replay", "--events", input=chat_stream("a")).stdout
    )


def test_a_bad_file_fails_the_run_and_spares_the_others(run, tmp_path):
    files = {
        "cut": chat_stream("part")[:-60],
        "prose": b"hello",
        "empty": b"",
        "good": chat_stream("a"),
    }
    files["refused"] = b'HTTP/1.1 429 Too Many\r\n\r\n{"error": {"message": "slow down"}}'
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    result = run("replay", "--json", *(tmp_path / name for name in (*files, "missing")))
    lines = [json.loads(line) for line in result.stdout.splitlines()]
    assert [line["error"] for line in lines] == [
        "truncated",
        "input",
        "input",
        None,
        "provider",
        "input",
    ]
    assert (lines[0]["text"], result.exit_code, len(result.stderr.splitlines())) == ("part", 1, 5)
    assert "HTTP 429: slow down" in result.stderr


@pytest.mark.parametrize("flags", [[], ["--events"], ["--json"]])
def test_a_model_cannot_write_to_the_terminal(run, flags):
    escapes = "\x1b]0;title\x07\x9b2J\rover"
    answer = Answer(Thinking(escapes), escapes, ToolCall(escapes, escapes, {escapes: escapes}))
    output = run("replay", *flags, input=b"".join(answer.frames("chat", escapes))).stdout
    assert "title" in output
    assert not set(output) & set("\x1b\x07\x9b\r")


@pytest.mark.parametrize("protocol", ["bedrock", "bedrock-invoke"])
def test_events_that_boto3_parsed_read_like_their_stream(run, protocol):
    body = b"".join(ANSWER.frames(protocol))
    clean = json.loads(run("replay", "--json", "--protocol", protocol, input=body).stdout)
    events = [
        json.loads(b64decode(payload["bytes"])) if name == "chunk" else {name: payload}
        for name, payload in read_by_botocore(body)
    ]
    for saved in (json.dumps(events, indent=2), "\r\n\r\n".join(map(json.dumps, events))):
        result = json.loads(run("replay", "--json", input=saved).stdout)
        assert result | {"protocol": protocol} == clean


def test_bedrocks_error_body_is_an_error_without_its_headers(run):
    result = json.loads(run("replay", "--json", input='{"Message": "Too many tokens"}').stdout)
    assert result["error"] == "provider"

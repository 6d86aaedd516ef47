import errno
import json
import os
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest
from click.testing import CliRunner

import tailrace
from tailrace import Record
from tailrace.adapters.protocols.registry import protocol_named
from tailrace.cli import main
from tailrace.cli.terminal import describe
from tailrace.stages.observe.record import folder as folders
from tailrace.testing import Answer, Raw
from tests.helpers import both_backends, chat_stream, cut, decoded
from tests.observe.doors import (
    DOORS,
    KEY,
    MODEL,
    PROMPT,
    RECEIPT,
    each_door,
    each_protocol,
)

BROKEN = b'{"half": a private reply'


def recordings(folder):
    return sorted(folder.glob("*.sse"))


def replayed(file, *options):
    result = CliRunner().invoke(main, ["replay", "--json", *options, str(file)])
    line = json.loads(result.stdout)
    assert result.exit_code == bool(line["error"])
    return line


def broken_stream(protocol):
    framer = protocol_named(protocol).framer(10**6)
    return [*Answer("Hello there").frames(protocol, "m")[:-2], framer.join([framer.write(BROKEN)])]


def faults(protocol, streams):
    whole = json.dumps(Answer("Hello there").body(protocol, "m")).encode()
    said = {"error": {"message": f"no such key: {KEY}", "type": "invalid_request_error"}}
    started = Answer("Hello there").frames(protocol, "m")[:-2] if streams else [whole[:-9]]
    return {
        "refusal": Raw.json(said, 400, {**RECEIPT, "set-cookie": "id=biscuit"}),
        "broken": Raw(broken_stream(protocol) if streams else whole.replace(b":", b";", 1)),
        "short": Raw(started),
    }


def assert_replays(folder, error):
    (file,) = recordings(folder)
    assert replayed(file)["error_message"] == describe(error)
    return file


@each_door
@each_protocol
def test_a_failed_turn_replays_to_the_same_error(door, protocol, serve, tmp_path):
    provider, settings = serve(), tmp_path / "gateway.toml"
    for name, fault in faults(protocol, door.streams).items():
        provider.replies, folder = [fault], tmp_path / name
        if door.is_gateway:
            stage = f'{{use = "tailrace.Record", folder = "{folder}"}}'
            settings.write_text(f'stages = [{stage}]\ndisable = ["retry"]')
            ended = door(provider, protocol, file=settings)
        else:
            ended = door(provider, protocol, Record(folder), disable="retry")
        file = assert_replays(folder, ended.outcome.error)
        about = json.loads(file.with_suffix(".turn.json").read_text())
        assert ended.turn.id in file.name and not about["failure"].get("outside")
        assert file.with_suffix(".request.json").read_bytes() == provider.requests[-1].content
        assert name == "refusal" or file.read_bytes() == b"".join(fault.steps)
        assert stat.S_IMODE(folder.stat().st_mode) == 0o700
        for written in folder.iterdir():
            assert stat.S_IMODE(written.stat().st_mode) == 0o600
            assert KEY.encode() not in written.read_bytes()
            assert b"biscuit" not in written.read_bytes()


@pytest.mark.parametrize(
    ("reply", "options"),
    [
        (Raw(status=None, end="cut"), {}),
        (Raw(), {}),
        (Raw(b"<html>Sign in</html>"), {}),
        (Raw(b"upstream: gone  \r\n\r\nsorry\n", status=502), {}),
        (Raw(status=307, headers={"location": "/elsewhere"}), {}),
        (Raw.error(402, "wait", {"retry-after": "3"}), {}),
        (Raw(b"x" * 99, status=500), {"limits": tailrace.Limits(error_bytes=9)}),
        (Raw(chat_stream("Hi")[:-90], end="cut"), {}),
        (Raw(chat_stream("Hi", finish=None)[:-15]), {}),
        (Raw(b"plain", headers={"content-encoding": "gzip"}), {}),
        (Raw(b'data: {"error": {"message": "overloaded"}}\n\n'), {}),
        (Raw(chat_stream("Hi", finish="tool_calls")), {}),
        (Raw(chat_stream("Hi" * 999)), {"limits": tailrace.Limits(event_bytes=999)}),
        (Raw(b": wait\n\n", end="hang"), {"timeouts": tailrace.Timeouts(first_event=0.05)}),
    ],
)
def test_every_kind_of_failure_replays(reply, options, serve, tmp_path):
    ended = MODEL(serve(reply), "chat", Record(tmp_path), disable="retry", **options)
    assert_replays(tmp_path, ended.outcome.error)


def test_a_refusal_replays_from_its_reply_alone(serve, tmp_path):
    ended = MODEL(serve(Raw.error(400, "no", RECEIPT)), "chat", Record(tmp_path))
    (about,) = tmp_path.glob("*.turn.json")
    about.unlink()
    assert b"tokens: 99" in assert_replays(tmp_path, ended.outcome.error).read_bytes()


def test_a_stages_error_is_replayed_as_it_was_recorded(serve, tmp_path):
    class Guard(tailrace.Processor):
        def push(self, event):
            raise tailrace.InvalidAnswer("not allowed")

    ended = MODEL(serve("Hello"), "chat", Guard, Record(tmp_path))
    assert_replays(tmp_path, ended.outcome.error)


def test_the_profile_is_replayed_and_can_be_changed(serve, tmp_path):
    profile = {"think_tags": [["[[", "]]"]]}
    MODEL(serve("[[Hm]]Yes"), "chat", Record(tmp_path, "repaired"), profile=profile)
    (file,) = recordings(tmp_path)
    assert replayed(file)["thinking"] == "Hm"
    (other := tmp_path / "profile.toml").write_text('[[profile]]\nthink_tags = [["<a>", "</a>"]]')
    assert replayed(file, "--profile", str(other))["text"] == "[[Hm]]Yes"


@pytest.mark.parametrize(("keep", "count"), [("failed", 1), ("repaired", 2), ("all", 3)])
@pytest.mark.parametrize("door", ["Model", "Transport-whole", "gateway"])
def test_what_is_kept(keep, count, door, serve, tmp_path):
    provider = serve("Plain.", "<think>Hm</think>Yes", Raw.error(400))
    for _ in range(3):
        DOORS[door](provider, "chat", Record(tmp_path, keep))
    texts = [replayed(file)["text"] for file in recordings(tmp_path)]
    assert texts == ["Plain.", "Yes", ""][-count:]


def test_only_the_last_attempt_is_kept(serve, tmp_path):
    provider = serve(Raw.error(500, "first"), Raw.error(400, "second"))
    ended = MODEL(provider, "chat", tailrace.Retry(backoff=0), Record(tmp_path))
    assert b"first" not in assert_replays(tmp_path, ended.outcome.error).read_bytes()


@each_protocol
def test_chunking_changes_neither_the_recording_nor_the_frame(protocol, tmp_path):
    data, frames = b"".join(broken_stream(protocol)), set()
    for seed in range(5):
        folder = tmp_path / str(seed)
        error = decoded(cut(data, seed), protocol, stages=[Record(folder)]).error
        assert assert_replays(folder, error).read_bytes() == data
        frames.add(error.frame)
    assert len(frames) == 1


def test_credentials_in_the_body_are_masked(serve, tmp_path):
    token = "tok_0123456789abcdefghij"
    schema = {"properties": {"password": {"type": "string"}, "headers": {"type": "object"}}}
    extra = {
        "mcp_servers": [{"url": "https://u:hunter2@h/mcp?api_key=hunter2&a=1"}],
        "servers": [{"authorization_token": token, "headers": {"X-Team": "hunter2"}}],
        "hosted": {"server_url": "https://h/s/hunter2hunter2hunter2/mcp?c=hunter2-hunter2-hunter2"},
        "proxy": {
            "secret_key": "hunter2",
            "vertex_credentials": "hunter2",
            "env": {"A": "hunter2"},
        },
    }
    echo = json.dumps({"error": {"message": f"bad {token} {KEY}"}}).replace("/", "\\/")
    provider = serve(Raw(echo.encode(), status=403, headers={"x-echo": KEY}))
    model = provider.sync_model(stages=[Record(tmp_path)])
    with model, pytest.raises(tailrace.ProviderError):
        tools = [tailrace.Tool("t", "", schema)]
        model.complete(f"{PROMPT} {KEY}", extra=extra, tools=tools, headers={"X-Api-Key": KEY})
    kept = b"".join(file.read_bytes() for file in tmp_path.iterdir()).decode()
    assert [secret for secret in (token, "hunter2", KEY[8:]) if secret in kept] == []
    request = json.loads(recordings(tmp_path)[0].with_suffix(".request.json").read_text())
    assert request["tools"][0]["function"]["parameters"] == schema and PROMPT in kept


def test_the_oldest_go_to_keep_the_budget_and_nothing_else_does(serve, tmp_path):
    (mine := tmp_path / "notes.sse").write_bytes(b"x" * 99_999)
    provider, stages = serve(Raw.error(400)), [Record(tmp_path, max_bytes=4000) for _ in "ab"]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: DOORS["SyncModel"](provider, "chat", stages[0]), range(8)))
    ids = [MODEL(provider, "chat", stages[n % 2]).turn.id for n in range(12)]
    files = [file for file in tmp_path.iterdir() if file != mine]
    assert mine.exists() and 2000 < sum(file.stat().st_size for file in files) <= 4000
    kept = [file.stem.partition("-")[2] for file in recordings(tmp_path) if file != mine]
    assert kept == ids[-len(kept) :] and len(files) == 3 * len(kept)


def test_a_turn_over_the_budget_gives_a_notice_and_removes_nothing(serve, tmp_path):
    provider, record = serve("Short.", "Long. " * 500), Record(tmp_path, "all", max_bytes=4000)
    first, second = MODEL(provider, "chat", record), MODEL(provider, "chat", record)
    assert [notice.kind for notice in second.turn.notices] == ["not_recorded"]
    assert [first.turn.id in file.name for file in recordings(tmp_path)] == [True]


@each_door
def test_a_full_disk_fails_no_turn_and_leaves_no_part(door, serve, tmp_path, monkeypatch):
    def opened(path, *arguments, **options):
        file = open(path, *arguments, **options)  # noqa: SIM115
        if path.suffix == ".sse":
            file.close()
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return file

    monkeypatch.setattr(folders, "open", opened, raising=False)
    ended = door(serve("Hello"), "chat", Record(tmp_path, "all"))
    assert ended.outcome.status == "completed" and not list(tmp_path.iterdir())
    assert ended.response is None or ended.response.is_success
    assert "No space left" in ended.turn.notices[-1].text


@both_backends
async def test_a_folder_that_cannot_be_made_fails_no_turn(serve, tmp_path):
    (tmp_path / "file").touch()
    async with serve("Hello").model(stages=[Record(tmp_path / "file" / "x", "all")]) as model:
        stream = model.stream("Hi")
        assert (await stream.collect()).text == "Hello"
    assert [notice.kind for notice in stream.notices] == ["not_recorded"]


@pytest.mark.parametrize("options", [{"keep": "every"}, {"max_bytes": 0}, {"max_bytes": "1MB"}])
def test_bad_settings_are_named(options, tmp_path):
    with pytest.raises(tailrace.InvalidRequest, match=next(iter(options))):
        Record(tmp_path, **options)


def test_a_damaged_description_is_a_clear_error(serve, tmp_path):
    MODEL(serve(Raw()), "chat", Record(tmp_path), disable="retry")
    (about,) = tmp_path.glob("*.turn.json")
    about.write_text('{"protocol": 3}')
    assert about.name in replayed(recordings(tmp_path)[0])["error_message"]

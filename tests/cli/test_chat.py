import os
import select
import signal
import subprocess
import sys

import pytest

import tailrace
from tailrace.testing import Answer, Raw
from tests.helpers import chunk, sse

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs signals and a pseudo-terminal")


@pytest.fixture
def chat(run):
    return lambda provider, *rest, **options: run(
        "chat", "m", "--base-url", provider.base_url(), *rest, **options
    )


def test_piped_it_prints_the_answer_alone_and_inert(chat, serve):
    result = chat(serve("<think>hm</think>Blue \x1b[2J."), "Why?")
    assert (result.stdout, result.stderr, result.exit_code) == ("Blue \\x1b[2J.\n", "", 0)


def test_without_a_prompt_each_line_is_a_turn(chat, serve):
    provider = serve("one", "two")
    assert chat(provider, input="a\n\nb\n").stdout == "one\ntwo\n"
    assert [message["content"] for message in provider.requests[1].json["messages"]] == [
        "a",
        "one",
        "b",
    ]


def test_a_dash_reads_the_whole_prompt(chat, serve):
    provider = serve("ok")
    chat(provider, "-", input="a\nb")
    assert provider.requests[0].json["messages"] == [{"role": "user", "content": "a\nb"}]


def test_an_error_is_one_line(chat, serve):
    result = chat(serve(Raw.error(400, "bad\nrequest\x1b")), "q")
    assert (result.stdout, result.exit_code) == ("", 1)
    assert result.stderr == "error: ProviderError: HTTP 400: bad request\\x1b\n"


@pytest.mark.parametrize(
    ("model", "cause"), [("openai:gpt-5", "OPENAI_API_KEY"), ("bare", "base_url")]
)
def test_a_missing_setting_is_named(run, model, cause):
    result = run("chat", model, "q")
    assert result.exit_code != 0
    assert cause in result.stderr


def test_a_history_is_resumed(chat, serve, tmp_path):
    provider, file = serve("<think>hm</think>one", "two"), tmp_path / "history.json"
    chat(provider, "a", "--history", file, "--system", "Be brief.")
    chat(provider, "b", "--history", file)
    sent = [message["content"] for message in provider.requests[1].json["messages"]]
    assert sent == ["Be brief.", "a", "<think>hm</think>\n\none", "b"]
    assert tailrace.load_history(file)[-1].text == "two"
    assert list(tmp_path.iterdir()) == [file]


def test_a_file_that_is_no_history_is_left_alone(chat, serve, tmp_path):
    provider, file = serve("x"), tmp_path / "notes.json"
    file.write_text('{"my": "notes"}')
    result = chat(provider, "a", "--history", file)
    assert (result.exit_code, file.read_text(), provider.requests) == (2, '{"my": "notes"}', [])
    assert "notes.json" in result.stderr


def command(provider, *rest):
    return [sys.executable, "-m", "tailrace", "chat", "m", "--base-url", provider.base_url(), *rest]


def interruptible():
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # A job run in the background ignores it.


@posix_only
def test_ctrl_c_ends_the_turn_and_keeps_its_words(serve, tmp_path):
    provider, file = serve(Raw(sse(chunk(content="part")), end="hang")), tmp_path / "history.json"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(
        command(provider, "q", "--history", file), preexec_fn=interruptible, **pipes
    ) as process:
        assert process.stdout.read(4) == b"part"
        process.send_signal(signal.SIGINT)
        assert (process.wait(30), process.stderr.read()) == (130, b"")
    assert tailrace.load_history(file)[-1].text == "part"


@posix_only
def test_at_a_terminal_it_sets_thinking_apart_and_survives_ctrl_c(serve):
    provider = serve(
        Raw(sse(chunk(content="part")), end="hang"), Answer("<think>hm</think>Blue.", size=99)
    )
    ours, theirs = os.openpty()

    def read_until(text):
        seen = b""
        while text not in seen:
            assert select.select([ours], [], [], 30)[0], seen
            seen += os.read(ours, 1)
        return seen

    with subprocess.Popen(
        command(provider), stdin=theirs, stdout=theirs, stderr=theirs, preexec_fn=interruptible
    ) as process:
        try:
            read_until(b"> ")
            os.write(ours, b"a\n")
            read_until(b"part")
            process.send_signal(signal.SIGINT)
            read_until(b"> ")
            os.write(ours, b"b\n")
            shown = read_until(b"Blue.")
            read_until(b"> ")
            os.write(ours, b"\x04")
            assert process.wait(30) == 0
        finally:
            process.kill()
            os.close(ours)
            os.close(theirs)
    assert b"thinking" in shown
    assert b"\x1b[2m\x1b[3mhm" in shown

"""`tailrace chat`."""

import asyncio
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from tailrace.cli import terminal
from tailrace.cli.files import read_text
from tailrace.cli.options import model_options
from tailrace.inputs import Parameters
from tailrace.model import Model
from tailrace.pipeline.errors import Error, InvalidRequest
from tailrace.pipeline.history import load_history, save_history
from tailrace.pipeline.messages import Message
from tailrace.pipeline.notices import Notice
from tailrace.pipeline.request import THINKING_LEVELS, ThinkingLevel
from tailrace.pipeline.run.stream import Stream

_WORTH_SAYING = ("retrying", "thinking_clamped", "parameter_refused", "stale_signature")


@click.command()
@click.argument("model")
@click.argument("prompt", required=False)
@click.option("--system", metavar="TEXT", help="The system prompt.")
@click.option("--thinking", type=click.Choice(THINKING_LEVELS))
@click.option("--max-tokens", type=click.IntRange(1), metavar="N")
@click.option(
    "--history",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Resume this file, and save each turn to it.",
)
@model_options
def chat(
    model: str,
    prompt: str | None,
    system: str | None,
    thinking: ThinkingLevel | None,
    max_tokens: int | None,
    history: Path | None,
    **options: Any,
) -> None:
    """Stream MODEL's answer to PROMPT, or talk with it, a line a turn.

    A PROMPT of - is all of standard input. When output is piped, only the answer is printed.
    """
    messages = _resume(history)
    if system:
        has_system = messages and messages[0].role == "system"
        messages = [Message.system(system), *(messages[1:] if has_system else messages)]
    parameters = Parameters(thinking=thinking, max_tokens=max_tokens)
    interactive, failed = prompt is None and sys.stdin.isatty(), False
    client = Model(model, on_notice=_say, **options)
    with asyncio.Runner() as runner:
        try:
            for text in _prompts(prompt, interactive):
                asked = Message.user(text)
                stream = client.stream([*messages, asked], **parameters)
                try:
                    runner.run(_show(stream))
                except KeyboardInterrupt:
                    if not interactive:
                        raise
                except Error as error:
                    terminal.complain(terminal.describe(error))
                    failed = not interactive
                finally:
                    if stream.message.blocks or stream.message.finish == "stop":
                        messages += (asked, stream.message)
                        if history is not None:
                            save_history(history, messages)
                if failed:
                    sys.exit(1)
        finally:
            runner.run(client.aclose())


def _resume(history: Path | None) -> list[Message]:
    if history is None:
        return []
    if not history.parent.is_dir():  # Better known now than after the answer.
        raise InvalidRequest(f"{history}: its folder does not exist")
    if not history.exists() or not read_text(str(history)).strip():
        return []
    try:
        return load_history(history)
    except Error as error:
        raise InvalidRequest(f"{history}: {error}") from None


def _prompts(prompt: str | None, interactive: bool) -> Iterator[str]:
    if prompt is not None:
        if not (text := read_text("-") if prompt == "-" else prompt).strip():
            raise InvalidRequest("the prompt is empty")
        yield text
        return
    if not interactive:
        lines = (line.decode("utf-8-sig", "replace").strip() for line in sys.stdin.buffer)
        yield from filter(None, lines)
        return
    with suppress(ImportError):
        import readline  # noqa: F401 - gives input() line editing
    click.secho("Ctrl-C stops an answer, and Ctrl-D leaves.", dim=True, err=True)
    with suppress(EOFError):
        while True:
            if text := input("> " if sys.stdout.isatty() else "").strip():
                yield text
    click.echo(err=True)


def _say(notice: Notice) -> None:
    """Print a notice that explains a wait or a change. The log shows waits for a login."""
    if notice.kind in _WORTH_SAYING and sys.stderr.isatty():
        click.secho(terminal.notice_line(notice), fg="yellow", err=True)


async def _show(stream: Stream) -> None:
    printer = terminal.LivePrinter(decorated=sys.stdout.isatty())
    try:
        async with stream:
            async for event in stream:
                printer.show(event)
    finally:
        printer.end_line()
    if stream.message.finish != "stop":
        click.secho(f"finish: {terminal.summary(stream.message)}", fg="yellow", err=True)

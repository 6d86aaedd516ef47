"""`tailrace replay`."""

import sys
from collections.abc import AsyncIterator, Iterable
from itertools import groupby
from pathlib import Path
from textwrap import indent
from typing import Any, NamedTuple

import anyio
import click
from msgspec.structs import asdict

from tailrace.adapters.protocols.registry import wire_forms
from tailrace.adapters.providers.errors import http_error
from tailrace.adapters.providers.rules import read_rules
from tailrace.assembly import Options
from tailrace.cli import terminal
from tailrace.cli.capture import read_capture, read_recording, recorded_turn
from tailrace.cli.files import read_bytes, read_json_object
from tailrace.cli.options import profile_option
from tailrace.pipeline.errors import (
    Error,
    InvalidRequest,
    LimitExceeded,
    MalformedStream,
    ProviderError,
    StreamTimeout,
    TruncatedStream,
)
from tailrace.pipeline.events import Event
from tailrace.pipeline.messages import Block, Json, Message, Text, Thinking, ToolCall, type_name
from tailrace.pipeline.notices import Notice
from tailrace.pipeline.recording import REQUEST
from tailrace.standalone import decode

_ERROR_KINDS = {
    ProviderError: "provider",
    TruncatedStream: "truncated",
    MalformedStream: "malformed",
    LimitExceeded: "limit",
    StreamTimeout: "limit",
}


class _Result(NamedTuple):
    name: str
    protocol: str | None = None
    events: tuple[Event, ...] = ()
    message: Message = Message("assistant", finish="error")
    notices: tuple[Notice, ...] = ()
    error: Exception | None = None


@click.command()
@click.argument("files", nargs=-1, metavar="[FILE]...")
@click.option("--events", "show_events", is_flag=True, help="List the events.")
@click.option("--json", "as_json", is_flag=True, help="Print one result a line.")
@click.option("--protocol", type=click.Choice(list(wire_forms())), help="Do not detect it.")
@click.option(
    "--request",
    metavar="FILE",
    help="The request's body. Default: NAME.request.json beside each file.",
)
@profile_option
def replay(
    files: tuple[str, ...],
    show_events: bool,
    as_json: bool,
    protocol: str | None,
    request: str | None,
    profile: str | None,
) -> None:
    """Run captured responses, or standard input, through the pipeline.

    Leaked calls are recovered only with the request, which declares the tools.
    """
    if not files and sys.stdin.isatty():
        raise click.UsageError("give a FILE, or pipe a response in")
    given = read_json_object(request) if request else None
    rules = read_rules(profile)

    async def run() -> bool:
        failed = False
        for name in files or ("-",):
            try:
                result = await _replay(name, protocol, given, rules, show_events)
            except (Error, OSError) as error:
                result = _Result(name, error=error)
            if as_json:
                click.echo(terminal.json_line(_as_json(result, show_events)))
            elif result.protocol:
                _show(result, show_events)
            if result.error is not None:
                named = "" if isinstance(result.error, OSError) else f"{name}: "
                terminal.complain(named + terminal.describe(result.error))
                failed = True
        return failed

    sys.exit(int(anyio.run(run)))


async def _replay(
    name: str, protocol: str | None, request: Json | None, rules: Any, keep_events: bool
) -> _Result:
    content, recorded = read_bytes(name), recorded_turn(name)
    capture = read_recording(content, recorded) if recorded else read_capture(content)
    outside = recorded.outside_error() if recorded else None
    if capture.status >= 300:
        raise outside or http_error(capture.status, capture.headers, capture.body)
    protocol = protocol or (recorded.protocol if recorded else capture.protocol())
    if request is None and (beside := Path(name).with_suffix(REQUEST)).is_file():
        request = read_json_object(str(beside))
    options = Options(profile=rules)
    if recorded:
        request = {"model": recorded.model, **(request or {})}
        profile = [recorded.profile, *rules]
        options = Options(profile=profile, limits=recorded.limits, disable=recorded.disabled)

    async def chunks() -> AsyncIterator[bytes]:
        yield capture.body if recorded else capture.body_in(protocol)

    events: list[Event] = []
    error = None
    async with decode(chunks(), protocol=protocol, request=request, **options) as stream:
        try:
            if keep_events:
                async for event in stream:
                    events.append(event)
            else:
                await stream.collect()
        except Error as raised:
            error = raised
    return _Result(
        name, protocol, tuple(events), stream.message, tuple(stream.notices), outside or error
    )


def _as_json(result: _Result, with_events: bool) -> Json:
    message, error = result.message, result.error
    kind = "input" if isinstance(error, InvalidRequest | OSError) else "other"
    kind = next((name for base, name in _ERROR_KINDS.items() if isinstance(error, base)), kind)
    return {
        "file": result.name,
        "protocol": result.protocol,
        "model": message.model,
        "text": message.text,
        "thinking": message.thinking,
        "tool_calls": [
            {"id": c.id, "name": c.name, "arguments": c.arguments} for c in message.tool_calls
        ],
        "finish": message.finish,
        "usage": asdict(message.usage),
        "notices": [{"kind": notice.kind, "text": notice.text} for notice in result.notices],
        "error": error and kind,
        "error_message": error and terminal.describe(error),
        **({"events": result.events} if with_events else {}),
    }


def _show(result: _Result, as_events: bool) -> None:
    message = result.message
    about = ", ".join(filter(None, (result.protocol, message.model)))
    click.secho(terminal.one_line(f"{result.name} ({about})"), bold=True)
    if as_events:
        for event in result.events:
            click.echo(f"  {terminal.inert(repr(event))}")
    else:
        _show_blocks(message.blocks)
    for notice in result.notices:
        _row("repair" if notice.is_repair else "notice", terminal.notice_line(notice), "yellow")
    _row("finish", terminal.summary(message), "blue")
    click.echo()


def _show_blocks(blocks: Iterable[Block]) -> None:
    for is_text, run in groupby(blocks, lambda block: isinstance(block, Text)):
        if not is_text:
            for block in run:
                _show_block(block)
        # Cited text comes in many blocks, and reads as one.
        elif answer := Message("assistant", tuple(run)).text.strip("\n"):
            _row("answer", answer, "green")


def _show_block(block: Block) -> None:
    if isinstance(block, Thinking):
        stand_in = "(encrypted)" if block.signature else "(empty)"
        _row("thinking", block.text.strip() or stand_in, "cyan")
    elif isinstance(block, ToolCall) and block.complete:
        _row("call", f"{block.name}({terminal.json_line(block.arguments)})", "magenta")
    elif isinstance(block, ToolCall):
        _row("cut call", f"{block.name}({block.raw}", "red")
    else:
        _row("block", type_name(block), "blue")


def _row(label: str, text: str, colour: str) -> None:
    lines = indent(terminal.inert(text), " " * 12).lstrip()
    click.echo(f"  {click.style(label.ljust(9), fg=colour)} {lines}")

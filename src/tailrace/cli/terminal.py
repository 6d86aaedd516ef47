"""Printing. Whatever came from a model, a provider or a file goes through here, and stays text."""

import asyncio
import re
import sys
from contextlib import suppress
from typing import Any

import click

from tailrace.pipeline import events as ev
from tailrace.pipeline.errors import InvalidRequest
from tailrace.pipeline.jsontext import dumps
from tailrace.pipeline.messages import Message
from tailrace.pipeline.notices import Notice

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_UNSAFE_IN_JSON = re.compile("[\x7f-\x9f\u2028\u2029]")


def inert(text: str) -> str:
    """Make control characters visible. A carriage return could overwrite a line, so it goes."""
    return _CONTROL.sub(lambda found: "" if found[0] == "\r" else f"\\x{ord(found[0]):02x}", text)


def one_line(text: str) -> str:
    return inert(" ".join(text.split()))


def inert_json(text: str) -> str:
    return _UNSAFE_IN_JSON.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def json_line(value: Any) -> str:
    return inert_json(dumps(value).decode())


def describe(error: Exception) -> str:
    if isinstance(error, OSError):
        return f"{error.filename}: {error.strerror}" if error.filename else str(error)
    return str(error) if isinstance(error, InvalidRequest) else f"{type(error).__name__}: {error}"


def complain(text: str) -> None:
    click.secho(f"error: {one_line(text)}", fg="red", err=True)


def notice_line(notice: Notice) -> str:
    return one_line(f"{notice.text} ({notice.kind})")


def summary(message: Message) -> str:
    usage = message.usage
    counts = {
        "in": usage.input_tokens,
        "cached": usage.cached_tokens or None,
        "out": usage.output_tokens,
        "reasoning": usage.reasoning_tokens or None,
    }
    tokens = ", ".join(f"{count} {name}" for name, count in counts.items() if count is not None)
    raw = f" ({message.raw_finish})" if message.raw_finish not in (None, message.finish) else ""
    return one_line(f"{message.finish}{raw}" + (f"; tokens: {tokens}" if tokens else ""))


class LivePrinter:
    """Prints a reply as it streams. Unless `decorated`, only its answer."""

    def __init__(self, decorated: bool) -> None:
        self._decorated = decorated
        self._thinking = False
        self._line_is_open = False
        self._flush_is_due = False

    def show(self, event: ev.Event) -> None:
        thinking = type(event) is ev.ThinkingDelta
        if not isinstance(event, ev.TextDelta | ev.ThinkingDelta) or (
            thinking and not self._decorated
        ):
            return
        if thinking != self._thinking:
            self.end_line()
            click.secho("thinking" if thinking else "", fg="cyan")
            self._thinking = thinking
        text = inert(event.text)
        sys.stdout.write(click.style(text, dim=True, italic=True) if thinking else text)
        self._line_is_open = not text.endswith("\n")
        if not self._flush_is_due:  # Once for all the tokens of one read.
            self._flush_is_due = True
            asyncio.get_running_loop().call_soon(self._flush)

    def _flush(self) -> None:
        self._flush_is_due = False
        with suppress(BrokenPipeError):  # A later write raises it where it can be handled.
            sys.stdout.flush()

    def end_line(self) -> None:
        if self._line_is_open:
            click.echo()
            self._line_is_open = False
        sys.stdout.flush()

"""A response as someone saved it: perhaps with curl's headers, perhaps through an editor."""

import re
from codecs import BOM_UTF8, BOM_UTF16_BE, BOM_UTF16_LE
from pathlib import Path
from typing import NamedTuple

import msgspec

from tailrace.adapters.protocols.registry import DEFAULT, wire_form_named, wire_forms
from tailrace.cli.files import read_json_object
from tailrace.pipeline.arguments import parse_arguments
from tailrace.pipeline.errors import InvalidRequest, LimitExceeded
from tailrace.pipeline.jsontext import dumps, loads
from tailrace.pipeline.recording import TURN, RecordedTurn

_HEAD = re.compile(
    rb"HTTP/[\d.]+ (\d{3})[^\n]*((?:\n+(?!data:|event:|id:|retry:)[\w-]+:[^\n]*)*)\s*"
)

_BINARY_BODY = re.compile(rb"(?:HTTP/[^\0]*\n)?(?=\0)")


class Capture(NamedTuple):
    status: int
    headers: dict[str, str]
    body: bytes

    def protocol(self) -> str:
        """Name the protocol whose sign comes first."""
        signs = {name: re.search(form.reply_sign, self.body) for name, form in wire_forms().items()}
        if places := {name: found.start() for name, found in signs.items() if found}:
            return min(places, key=places.__getitem__)
        if re.search(rb'"error"|\[DONE\]', self.body):
            return DEFAULT
        raise InvalidRequest("not a reply in any known protocol" if self.body else "it is empty")

    def body_in(self, protocol: str) -> bytes:
        """Frame the events that an SDK has parsed, if they were saved as JSON lines or a list."""
        if not self.body.startswith((b"{", b"[")):
            return self.body
        try:
            events = loads(self.body if self.body[:1] == b"[" else _as_list(self.body))
        except (ValueError, LimitExceeded):
            return self.body
        if len(events) < 2 or not all(type(event) is dict for event in events):
            return self.body
        framer = wire_form_named(protocol).framer(len(self.body))
        return framer.join([framer.write(dumps(event)) for event in events])


def _as_list(lines: bytes) -> bytes:
    return b"[%b]" % b",".join(filter(None, lines.splitlines()))


def recorded_turn(name: str) -> RecordedTurn | None:
    """Read what `Record` wrote beside a reply, if it made this one."""
    if not (beside := Path(name).with_suffix(TURN)).is_file():
        return None
    try:
        recorded = msgspec.convert(read_json_object(str(beside)), RecordedTurn)
    except msgspec.ValidationError as error:
        raise InvalidRequest(f"{beside}: {error}") from None
    forms = {(f.name, f.framer.__name__): name for name, f in reversed(wire_forms().items())}
    form = forms.get((recorded.protocol, recorded.framer), recorded.protocol)
    return msgspec.structs.replace(recorded, protocol=form)


def read_recording(content: bytes, recorded: RecordedTurn) -> Capture:
    """Take a recording's body as it stands, since a stray byte may be what failed its turn."""
    if (recorded.status or 200) < 300:
        return Capture(200, {}, content)
    head, *body = re.split(rb"\r?\n\r?\n", content, maxsplit=1)
    return read_capture(head)._replace(body=b"".join(body))


def read_capture(content: bytes) -> Capture:
    if content.startswith((BOM_UTF16_LE, BOM_UTF16_BE)):
        raise InvalidRequest("it is UTF-16; save it as UTF-8")
    if binary := _BINARY_BODY.match(content):  # Not a byte of it may be tidied.
        return read_capture(content[: binary.end()])._replace(body=content[binary.end() :])
    lines = content.removeprefix(BOM_UTF8).replace(b"\r\r\n", b"\n").splitlines()
    body = b"\n".join(line.rstrip() for line in lines).strip()
    status, headers = 200, {}
    while head := _HEAD.match(body):  # Proxies and redirects add heads of their own.
        pairs = (line.partition(":") for line in head[2].decode("latin-1").split("\n") if line)
        status, headers = int(head[1]), {name.lower(): value.strip() for name, _, value in pairs}
        body = body[head.end() :]
    # Editors trim the blank line that ends the last event. A cut event must stay unfinished.
    field, _, data = body.rpartition(b"\n")[2].partition(b":")
    is_whole = (
        data.strip() == b"[DONE]" or parse_arguments(data.decode(errors="replace")) is not None
    )
    is_event = field == b"data" and (is_whole or content.endswith((b"\n\n", b"\r\n\r\n")))
    return Capture(status, headers, body + b"\n\n" if is_event else body)

"""A response as someone saved it: perhaps with curl's headers, perhaps through an editor."""

import re
from codecs import BOM_UTF8, BOM_UTF16_BE, BOM_UTF16_LE
from typing import NamedTuple

from tailrace.adapters.protocols.registry import DEFAULT, wire_forms
from tailrace.pipeline.arguments import parse_arguments
from tailrace.pipeline.errors import InvalidRequest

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

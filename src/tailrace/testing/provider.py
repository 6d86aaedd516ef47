"""A provider on loopback that follows a script. It runs in threads, so any client can use it."""

import socket
import ssl
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, NamedTuple, Self

from tailrace.adapters.protocols.registry import DEFAULT, find_route, protocol_named
from tailrace.model import Model
from tailrace.pipeline.jsontext import loads
from tailrace.sync_model import SyncModel
from tailrace.testing.scripts import Answer, Raw

_LONGEST_WAIT = 60


class Received(NamedTuple):
    """A request. `path` has its query, and the names in `headers` are in lower case."""

    method: str
    path: str
    headers: dict[str, str]
    content: bytes

    @property
    def json(self) -> Any:
        return loads(self.content)


Script = str | Answer | Raw | Callable[[Received], "Script"]


class Provider:
    """Answers each request with the next of `replies`, and then goes on with the last.

    A reply is text, an `Answer`, a `Raw` response, or a function from the request to one of them.
    """

    def __init__(self, *replies: Script, tls: ssl.SSLContext | None = None) -> None:
        self.replies = list(replies)
        self.requests: list[Received] = []
        #: How many connections there have been, and how many body bytes the sockets have taken.
        self.connections = 0
        self.bytes_sent = 0
        self._sockets: set[socket.socket] = set()
        self._lock = threading.Lock()
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.provider = self
        if tls is not None:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_address[1]}"

    def __enter__(self) -> Self:
        threading.Thread(target=self._server.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()
        for connection in list(self._sockets):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    @property
    def open_connections(self) -> int:
        return len(self._sockets)

    def base_url(self, protocol: str = DEFAULT) -> str:
        """Return what the protocol's official SDK takes as its base URL."""
        return self.url + protocol_named(protocol).base_path

    def model(self, name: str = "test-model", protocol: str = DEFAULT, **options: Any) -> Model:
        return Model(name, base_url=self.base_url(protocol), protocol=protocol, **options)

    def sync_model(
        self, name: str = "test-model", protocol: str = DEFAULT, **options: Any
    ) -> SyncModel:
        return SyncModel(name, base_url=self.base_url(protocol), protocol=protocol, **options)

    def _respond_to(self, request: Received) -> Raw:
        with self._lock:
            self.requests.append(request)
            reply = self.replies.pop(0) if len(self.replies) > 1 else self.replies[0]
        while callable(reply):
            reply = reply(request)
        if isinstance(reply, Raw):
            return reply
        answer = Answer(reply) if isinstance(reply, str) else reply
        route = find_route(request.path.partition("?")[0])
        if route is None:
            return Raw.error(404, "no model is served at this path")
        body = request.json
        if route.streams(body):
            headers = {"content-type": route.protocol.framer.content_type}
            return Raw(answer.frames(route.form, route.model(body)), headers=headers)
        return Raw.json(answer.body(route.protocol.name, route.model(body)))


class _Server(ThreadingHTTPServer):
    provider: Provider
    request_queue_size = 4096


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self) -> None:
        provider = self.server.provider
        with provider._lock:
            provider.connections += 1
            provider._sockets.add(self.connection)
        try:
            with suppress(OSError):  # The client hung up, as it may.
                super().handle()
        finally:
            provider._sockets.discard(self.connection)

    def do_POST(self) -> None:
        headers = {name.lower(): value for name, value in self.headers.items()}
        length = int(headers.get("content-length", 0))
        content = self.rfile.read(length)
        if len(content) < length:
            raise ConnectionError
        reply = self.server.provider._respond_to(
            Received(self.command, self.path, headers, content)
        )
        if reply.status is not None:
            self._send(reply)
        if reply.end == "hang":
            self.connection.settimeout(_LONGEST_WAIT)
            self.rfile.read(1)
        if reply.end == "finish" and reply.status is not None:
            self.wfile.write(b"0\r\n\r\n")
        else:
            self.close_connection = True

    do_GET = do_CONNECT = do_POST

    def _send(self, reply: Raw) -> None:
        self.send_response(reply.status or 200)
        for name, value in {**reply.headers, "transfer-encoding": "chunked"}.items():
            self.send_header(name, value)
        self.end_headers()
        for step in reply.steps:
            if isinstance(step, threading.Event):
                step.wait(_LONGEST_WAIT)
            elif not isinstance(step, bytes):
                time.sleep(step)
            elif step:
                self.wfile.write(b"%x\r\n%b\r\n" % (len(step), step))
                self.server.provider.bytes_sent += len(step)

    def log_message(self, format: str, *args: Any) -> None:
        """Log nothing. Requests are in `Provider.requests`."""

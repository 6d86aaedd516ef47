"""Starts gateways as their users would, each in a process of its own with an empty home.

Each takes the base URL of a chat upstream for each name, and yields where to ask for each.
"""

import json
import os
import secrets
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from benchmarks.server import ROOT
from benchmarks.wire import MODEL

NGINX = ROOT / ".tools" / "proxies" / "sbin" / "nginx"
PEERS = ROOT / ".tools" / "peers"
#: LiteLLM does not start without one.
KEY = f"sk-{secrets.token_hex(32)}"
_TENSORZERO = """
import os, sys, time
from tensorzero.tensorzero import _start_http_gateway
gateway = _start_http_gateway(
    config_file="peer.toml", clickhouse_url=None, postgres_url=None, valkey_url=None,
    async_setup=False,
)
open("url.part", "w").write(gateway.base_url)
os.rename("url.part", "url")
time.sleep(1e6)
"""


class Door(NamedTuple):
    """`url` is what comes before /v1, and `model` is the name to ask for."""

    url: str
    model: str
    pid: int

    def cpu_seconds(self) -> float:
        return time.clock_gettime(~self.pid << 3 | 2)  # Linux's clock for another process.

    def mebibytes(self) -> float:
        pages = int(Path(f"/proc/{self.pid}/statm").read_text().split()[1])
        return pages * os.sysconf("SC_PAGE_SIZE") / 2**20


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def program(command: list, files: dict[str, str], port: int | None, **variables: str):
    """Run in a new folder with these files, and yield once it listens or has written `url`."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for file, text in files.items():
            (folder / file).write_text(text.replace("$FOLDER", name))
        environment = {"HOME": name, "NO_GCE_CHECK": "true", **variables}
        with (
            open(folder / "output", "wb") as output,
            subprocess.Popen(
                list(map(str, command)), cwd=folder, env=environment, stdout=output, stderr=output
            ) as process,
        ):
            try:
                _wait_for(process, folder, port)
                yield process, folder
            finally:
                process.kill()


def _wait_for(process: subprocess.Popen, folder: Path, port: int | None) -> None:
    deadline = time.monotonic() + 300
    while process.poll() is None and time.monotonic() < deadline:
        if (folder / "url").exists():
            return None
        with suppress(OSError):
            if port is not None:
                return socket.create_connection(("127.0.0.1", port)).close()
        time.sleep(0.02)
    raise RuntimeError(
        f"{process.args[0]} did not start: {(folder / 'output').read_text()[-2000:]}"
    )


@contextmanager
def nginx_with(http: str, port: int):
    settings = (
        # `user` matters only to root, for whom the default group may not exist.
        "daemon off; master_process off; user root; pid nginx.pid; error_log stderr;"
        "events { worker_connections 1000; } http { access_log off; client_max_body_size 64m;"
        + "".join(
            f"{kind}_temp_path $FOLDER;"
            for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        )
        + http
        + "}"
    )
    command = [NGINX, "-p", ".", "-c", "nginx.conf", "-e", "stderr"]
    with program(command, {"nginx.conf": settings}, port) as (process, _):
        yield process


@contextmanager
def tailrace(upstreams: dict[str, str]):
    port = free_port()
    text = "".join(
        f'[models.{name}]\nmodel = "{MODEL}"\nbase_url = "{url}"\n'
        for name, url in upstreams.items()
    )
    command = [sys.executable, "-m", "tailrace", "serve", "-c", "gateway.toml", "--port", port]
    with program(command, {"gateway.toml": text}, port) as (process, _):
        yield {name: Door(f"http://127.0.0.1:{port}", name, process.pid) for name in upstreams}


@contextmanager
def bare_aiohttp(upstreams: dict[str, str]):
    port = free_port()
    command = [sys.executable, ROOT / "benchmarks/gateway_floor.py", port, json.dumps(upstreams)]
    with program(command, {}, port) as (process, _):
        yield {
            name: Door(f"http://127.0.0.1:{port}/{name}", MODEL, process.pid) for name in upstreams
        }


@contextmanager
def nginx(upstreams: dict[str, str]):
    port, address = free_port(), next(iter(upstreams.values())).split("/")[2]
    places = "".join(
        f"location /{name}/ {{ proxy_pass {url.replace(address, 'provider')}/; }}"
        for name, url in upstreams.items()
    )
    http = (
        f"upstream provider {{ server {address}; keepalive 64; }}"
        f"server {{ listen 127.0.0.1:{port}; proxy_http_version 1.1; proxy_buffering off;"
        f'client_body_buffer_size 1m; proxy_set_header Connection ""; {places} }}'
    )
    with nginx_with(http, port) as process:
        yield {
            name: Door(f"http://127.0.0.1:{port}/{name}", MODEL, process.pid) for name in upstreams
        }


@contextmanager
def smg(upstreams: dict[str, str]):
    """Start an SMG for each upstream, since it has no routes by name."""
    with ExitStack() as stack:
        doors = {}
        for name, url in upstreams.items():
            command = [PEERS / "smg/bin/smg", "launch", "--host", "127.0.0.1"]
            command += ["--port", port := free_port(), "--prometheus-port", free_port()]
            command += ["--backend", "openai", "--worker-urls", url, "--disable-health-check"]
            command += ["--disable-tokenizer-autoload", "--history-backend", "none"]
            process, _ = stack.enter_context(program(command, {}, port))
            doors[name] = Door(f"http://127.0.0.1:{port}", MODEL, process.pid)
        yield doors


@contextmanager
def tensorzero(upstreams: dict[str, str]):
    text = "[gateway]\ndisable_pseudonymous_usage_analytics = true\nobservability.enabled = false\n"
    for name, url in upstreams.items():
        text += f'[models.{name}]\nrouting = ["only"]\n[models.{name}.providers.only]\n'
        text += f'type = "openai"\nmodel_name = "{MODEL}"\napi_base = "{url}/"\n'
        text += 'api_key_location = "none"\n'
    command = [PEERS / "tensorzero/bin/python", "-c", _TENSORZERO]
    with program(command, {"peer.toml": text}, None) as (process, folder):
        port = (folder / "url").read_text().split("/")[2].rpartition(":")[2]
        url = f"http://127.0.0.1:{port}/openai"
        yield {
            name: Door(url, f"tensorzero::model_name::{name}", process.pid) for name in upstreams
        }


@contextmanager
def litellm(upstreams: dict[str, str]):
    models = [
        {"model_name": name, "litellm_params": {"model": f"hosted_vllm/{MODEL}", "api_base": url}}
        for name, url in upstreams.items()
    ]
    command = [PEERS / "litellm/bin/litellm", "--host", "127.0.0.1", "--port", port := free_port()]
    files = {"peer.yaml": json.dumps({"model_list": models})}
    with program(
        [*command, "--config", "peer.yaml"],
        files,
        port,
        LITELLM_LOCAL_MODEL_COST_MAP="True",
        LITELLM_MASTER_KEY=KEY,
    ) as (process, _):
        yield {name: Door(f"http://127.0.0.1:{port}", name, process.pid) for name in upstreams}

"""Runs real agent clients, set up from the lines that `tailrace serve` prints.

Each gets an empty home, a clean environment and a dead proxy. `make test-clients` also gives them
a network that has only loopback.
"""

import json
import os
import re
import shlex
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from typing import NamedTuple

import pytest

from tests.helpers import ROOT

NODE = ROOT / ".tools" / "node" / "bin"
PACKAGES = ROOT / ".tools" / "clients" / "node_modules"
PAGE = ROOT / "docs" / "clients.md"
#: The clients that `make test-clients` was asked for.
CHOSEN = os.environ.get("TAILRACE_CLIENTS", "").split()
KEY = "client-key"
_NOWHERE = "http://127.0.0.1:1"
_ONLY_LOOPBACK = {"HTTP_PROXY": _NOWHERE, "HTTPS_PROXY": _NOWHERE, "NO_PROXY": "127.0.0.1"}


class Program(NamedTuple):
    #: Its heading in what the gateway prints.
    title: str
    protocol: str
    #: Where npm puts it. With no install scripts, `.bin` has only stubs for some.
    path: str
    #: What follows the printed command, before the prompt. `resuming` may go in its braces.
    arguments: str
    #: What keeps it from looking for updates, sending telemetry or asking whom to trust.
    variables: str = ""
    #: What makes it go on with its last conversation.
    resuming: str = "--continue"


PROGRAMS = {
    "claude": Program(
        "Claude Code",
        "anthropic",
        "@anthropic-ai/claude-code-*/claude",
        "{} -p",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1",
    ),
    "codex": Program(
        "Codex",
        "responses",
        ".bin/codex",
        "-c check_for_update_on_startup=false -c analytics.enabled=false"
        " -c otel.metrics_exporter=none -c features.plugins=false"
        " exec --skip-git-repo-check {}",
        resuming="resume --last",
    ),
    "gemini": Program(
        "Gemini CLI",
        "gemini",
        ".bin/gemini",
        "{} -p",
        "GEMINI_CLI_TRUST_WORKSPACE=true GEMINI_CLI_NO_RELAUNCH=true",
        "--resume latest",
    ),
    "pi": Program("pi", "chat", ".bin/pi", "{} -p", "PI_OFFLINE=1 PI_TELEMETRY=0"),
    "opencode": Program(
        "opencode",
        "chat",
        "opencode-*-*/bin/opencode",
        "run --pure {}",
        "OPENCODE_DISABLE_AUTOUPDATE=1 OPENCODE_DISABLE_MODELS_FETCH=1 npm_config_offline=true"
        " OPENCODE_DISABLE_DEFAULT_PLUGINS=1 OPENCODE_DISABLE_LSP_DOWNLOAD=1",
    ),
    "aisdk": Program("AI SDK", "chat", "ai/package.json", ""),
}
#: The clients that can speak another protocol, as "client/protocol".
VARIANTS = [
    f"{name}/{protocol}"
    for name in ("pi", "opencode", "aisdk")
    for protocol in ("responses", "anthropic", "gemini")
]
_QUIET_FILES = {
    ".gemini/settings.json": {"privacy": {"usageStatisticsEnabled": False}},
    ".pi/agent/settings.json": {"cacheWarming": "off"},
}
_AGENT = """
const { streamText, tool, stepCountIs, jsonSchema } = require("ai");
const { %s } = require("%s");
const read = tool({
  description: "Read a file.",
  inputSchema: jsonSchema({ type: "object", properties: { path: { type: "string" } } }),
  execute: ({ path }) => require("fs").readFileSync(path, "utf8"),
});
const onError = ({ error }) => { console.error(error); process.exitCode = 1; };
const options = { prompt: process.argv[2], tools: { read }, stopWhen: stepCountIs(9), onError };
streamText({ model: %s, ...options }).text.then(console.log);
"""


def protocol_of(client):
    name, _, protocol = client.partition("/")
    return protocol or PROGRAMS[name].protocol


@contextmanager
def gateway(folder, *arguments):
    """Runs `tailrace serve`, and yields the lines that it prints, by heading."""
    command = [sys.executable, "-m", "tailrace", "serve", "--port", "0", *map(str, arguments)]
    environment = {"HOME": str(folder), **_ONLY_LOOPBACK}
    with _started(command, env=environment, stdout=subprocess.PIPE) as process:
        printed = os.read(process.stdout.fileno(), 1 << 16).decode()  # It is one write.
        assert printed.startswith("Serving")
        yield recipes_in(printed)


def recipes_in(printed):
    sections = (section.splitlines() for section in printed.strip().split("\n\n")[1:])
    return {heading.removeprefix("# "): lines for heading, *lines in sections}


@contextmanager
def started(client, recipes, folder, prompt, edit=str, resumes=False):
    """Starts a client in `folder`/work. Yields a function that waits for it, and gives its output.

    `edit` may change the printed lines.
    """
    name = client.partition("/")[0]
    if name not in CHOSEN:
        pytest.skip(f"{name} is not in CLIENTS")
    program, home, commands = PROGRAMS[name], folder / "home", folder / "bin"
    if not (found := sorted(PACKAGES.glob(program.path), key=lambda path: len(str(path)))):
        pytest.fail(f"{name} is not installed; run `make clients`")
    commands.mkdir(exist_ok=True)
    with suppress(FileExistsError):
        (commands / name).symlink_to(found[0])
    row = _row(protocol_of(client))
    *notes, line = _speaking(edit("\n".join(recipes[program.title])), client, row).splitlines()
    files = {path: json.dumps(content) for path, content in _QUIET_FILES.items()}
    for path, content in re.findall(r"(?m)^# ~/(\S+): (.*)", "\n".join(notes)):
        files[path] = json.dumps(json.loads(files.get(path, "{}")) | json.loads(content))
    if name == "aisdk":
        files["agent.cjs"], line = _AGENT % (row.function, row.package, line), "node ~/agent.cjs"
    for path, content in files.items():
        (home / path).parent.mkdir(parents=True, exist_ok=True)
        (home / path).write_text(content)
    environment = {
        "PATH": f"{commands}:{NODE}:/usr/bin:/bin",
        "NODE_PATH": str(PACKAGES),
        "HOME": str(home),
        "TAILRACE_GATEWAY_KEY": KEY,
        "TMPDIR": str(commands.parent / "tmp"),
        **_ONLY_LOOPBACK,
        **dict(pair.split("=") for pair in program.variables.split()),
    }
    os.makedirs(environment["TMPDIR"], exist_ok=True)
    arguments = program.arguments.format(program.resuming if resumes else "")
    command = ["/bin/sh", "-c", f"{line} {arguments} {shlex.quote(prompt)}"]
    out, err = folder / "stdout", folder / "stderr"
    with (
        out.open("w") as stdout,
        err.open("w") as stderr,
        _started(command, cwd=folder / "work", env=environment, stdout=stdout, stderr=stderr) as p,
    ):

        def finish(seconds=120):
            with suppress(subprocess.TimeoutExpired):
                p.wait(seconds)
            print(f"{client} ended with {p.returncode}:", err.read_text()[-3000:], out.read_text())
            return Ending(p.returncode, out.read_text(), err.read_text())

        yield finish


class Ending(NamedTuple):
    status: int | None
    output: str
    errors: str


class _Row(NamedTuple):
    pi_api: str
    pi_path: str
    package: str
    function: str
    path: str


def _row(protocol):
    """Reads a protocol's settings from the manual's table."""
    line = re.search(rf"(?mi)^\| {protocol} \|(.*)\|$", PAGE.read_text(encoding="utf-8"))[1]
    return _Row(*(cell.strip(" `").removeprefix("none") for cell in line.split("|")))


def _speaking(recipe, client, row):
    if "/" not in client:
        return recipe
    usual = _row("chat")
    for field in ("pi_api", "package", "function"):
        recipe = recipe.replace(getattr(usual, field), getattr(row, field))
    recipe = recipe.replace('name: "tailrace", ', "")
    return recipe.replace('/v1"', f'{row.pi_path if client.startswith("pi") else row.path}"')


@contextmanager
def _started(command, **options):
    with subprocess.Popen(
        command, stdin=subprocess.DEVNULL, start_new_session=True, **options
    ) as p:
        try:
            yield p
        finally:
            with suppress(ProcessLookupError):
                os.killpg(p.pid, signal.SIGKILL)

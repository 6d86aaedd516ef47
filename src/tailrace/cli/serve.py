"""`tailrace serve`."""

import asyncio
import gc
import signal
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from msgspec.structs import replace

from tailrace.cli.console import Console, TurnLine
from tailrace.cli.options import model_options
from tailrace.cli.terminal import inert, one_line
from tailrace.gateway.access import KEY_VARIABLE
from tailrace.gateway.recipes import recipes

if TYPE_CHECKING:
    from tailrace.gateway.settings import Plan

#: A long history is thousands of objects that live as long as its turn.
_OBJECTS_A_COLLECTION = 5000


@click.command()
@click.argument("model", required=False)
@click.option(
    "--config",
    "-c",
    type=click.Path(dir_okay=False, path_type=Path),
    help="A TOML file of routes, fallbacks, profiles and stages.",
)
@click.option("--host", metavar="H", help="Default: 127.0.0.1. Any but loopback needs a key.")
@click.option("--port", type=click.IntRange(0, 65535), metavar="N", help="Default: 8747.")
@click.option(
    "--key",
    "keys",
    multiple=True,
    metavar="KEY",
    envvar=KEY_VARIABLE,
    show_envvar=True,
    help="A key that clients must give. There may be several.",
)
@click.option("--allow-host", multiple=True, metavar="NAME", help="Accept this Host header too.")
@model_options
def serve(
    model: str | None,
    config: Path | None,
    host: str | None,
    port: int | None,
    keys: tuple[str, ...],
    allow_host: tuple[str, ...],
    **arguments: Any,
) -> None:
    """Serve MODEL to agents, in the chat, Responses, Anthropic and Gemini protocols.

    Every request goes to MODEL, whatever name it asks for, unless the file routes that name.
    """
    from tailrace.gateway.config import read_plan

    if config is None and model is not None and model.endswith(".toml"):
        config, model = Path(model), None
    if model is None and config is None:
        raise click.UsageError("give a MODEL, or a file with --config")
    for name, value in arguments.items():
        if model is None and value is not None and name not in ("profile", "api_key"):
            raise click.UsageError(f"--{name.replace('_', '-')} needs a MODEL")
    with closing(Console()) as console:
        plan = read_plan(config, model, arguments, [TurnLine(console)])
        server = replace(
            plan.server,
            host=host or plan.server.host,
            port=plan.server.port if port is None else port,
            allowed_hosts=(*plan.server.allowed_hosts, *allow_host),
        )
        _allow_many_connections()
        asyncio.run(_serve(plan._replace(server=server, keys=keys), console))


async def _serve(plan: "Plan", console: Console) -> None:
    from tailrace.gateway.server import Gateway

    gateway, stopping = Gateway(plan), asyncio.Event()

    def stop(*_: object) -> None:
        if stopping.is_set():
            gateway.stop_requests()
        stopping.set()

    loop = asyncio.get_running_loop()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: loop.call_soon_threadsafe(stop))
    async with gateway:
        _introduce(gateway.url, plan)
        for backend in plan.routes.backends:
            if complaint := backend.complaint():
                console.say(one_line(f"warning: {backend.name}: {complaint}"))
        if plan.shared_store and (complaint := await plan.shared_store.complaint()):
            console.say(f"warning: store: {complaint}")
        gc.freeze()  # What is here now stays, so collections need not look through it.
        gc.set_threshold(_OBJECTS_A_COLLECTION)
        await stopping.wait()
        if count := gateway.open_requests:
            bound = plan.server.drain_timeout
            console.say(
                f"stopping: {count} open requests have {bound:g} s; signal again to cut them"
            )


def _introduce(url: str, plan: "Plan") -> None:
    routes = plan.routes
    models = ", ".join(backend.name for backend in routes.backends)
    lines = [f"Serving {models} at {url}"]
    if plan.keys:
        lines += ["", f"# First, in the client's shell, set {KEY_VARIABLE} to one of the keys."]
    url = url.replace("//0.0.0.0:", "//127.0.0.1:").replace("//[::]:", "//[::1]:")
    name = routes.names[0] if routes.names else "MODEL"
    context = routes.find(name).models[0].target.profile.context_tokens if routes.names else None
    for client, pasted in recipes(url, name, bool(plan.keys), context).items():
        lines += ["", f"# {client}", *pasted]
    click.echo(inert("\n".join([*lines, ""])))


def _allow_many_connections() -> None:
    """Raise the limit on open files. A stream takes two, and many systems start at 1,024."""
    with suppress(ImportError, ValueError, OSError):
        import resource

        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        wanted = 10_240 if most == resource.RLIM_INFINITY else most  # What macOS allows.
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, most))

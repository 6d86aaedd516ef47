"""The `tailrace` command."""

import sys
from typing import Any

import click

from tailrace.cli.chat import chat
from tailrace.cli.probe import probe
from tailrace.cli.repair import repair
from tailrace.cli.replay import replay
from tailrace.cli.serve import serve
from tailrace.cli.terminal import complain, describe
from tailrace.pipeline.errors import Error, InvalidRequest

INTERRUPTED = 130


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # Click ends quietly.
        except (Error, OSError) as error:
            complain(describe(error))
            ctx.exit(2 if isinstance(error, InvalidRequest | OSError) else 1)
        except KeyboardInterrupt:
            ctx.exit(INTERRUPTED)


@click.group(
    cls=_Commands,
    commands=[replay, chat, repair, probe, serve],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="tailrace")
def main() -> None:
    """Read, repair, measure and serve LLM streams."""
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")

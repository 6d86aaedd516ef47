"""Options that several commands take."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

from tailrace.adapters.protocols.registry import RECORDS

F = TypeVar("F", bound=Callable[..., Any])

profile_option = click.option("--profile", metavar="FILE", help="A profile file, as probe prints.")
_MODEL_OPTIONS = (
    click.option("--base-url", metavar="URL", help="As the protocol's official SDK takes it."),
    click.option(
        "--protocol", type=click.Choice(list(RECORDS)), help="Default: the provider's, or chat."
    ),
    click.option(
        "--api-key",
        metavar="KEY",
        envvar="TAILRACE_API_KEY",
        show_envvar=True,
        help="Default: the provider's usual variable.",
    ),
    click.option("--project", metavar="ID", help="For Vertex AI."),
    click.option("--location", metavar="NAME", help="Vertex AI's location, or Bedrock's region."),
    profile_option,
)


def model_options(command: F) -> F:
    """Add the options that name a model, spelled as `Model` spells them."""
    for option in reversed(_MODEL_OPTIONS):
        command = option(command)
    return command

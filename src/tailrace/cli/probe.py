"""`tailrace probe`."""

from pathlib import Path
from typing import Any

import anyio
import click

from tailrace.cli import terminal
from tailrace.cli.options import model_options
from tailrace.pipeline.errors import InvalidRequest
from tailrace.pipeline.profile import profile_table
from tailrace.probing import Finding, Probe


@click.command()
@click.argument("model")
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Also write the profile to this file.",
)
@click.option(
    "--max-tokens",
    type=click.IntRange(16),
    default=1024,
    show_default=True,
    help="For each reply. Raise it for a model that thinks at length.",
)
@model_options
def probe(model: str, output: Path | None, **options: Any) -> None:
    """Measure MODEL with about ten small requests, and print a profile for it.

    The table is printed as comments, so the whole output is a valid profile file.
    """
    prober, given = Probe(model, **options), options["profile"]
    if output and given and output.resolve() == Path(given).resolve():
        raise InvalidRequest(f"{output}: writing it would lose its rules; name another output")
    findings = anyio.run(_measure, prober)
    target = prober.target
    rule = profile_table(target.protocol, target.endpoint, target.model, prober.settings)
    table = "".join(f"# {f.subject:<16} {terminal.one_line(f.result)}\n" for f in findings)
    # TOML has JSON's escapes.
    text = terminal.inert_json(f"{table}\n{rule}")
    click.echo(text, nl=False)
    if output is not None:
        output.write_text(text, encoding="utf-8")


async def _measure(prober: Probe) -> list[Finding]:
    target, findings = prober.target, []
    click.echo(terminal.one_line(f"probing {target.model} at {target.endpoint}"), err=True)
    async for finding in prober.findings():
        click.echo(f"  checked: {finding.subject}", err=True)
        findings.append(finding)
    return findings

"""`tailrace probe`."""

import re
from pathlib import Path
from typing import Any

import anyio
import click
import msgspec

from tailrace.cli import terminal
from tailrace.cli.options import model_options
from tailrace.probing import Finding, Probe


@click.command()
@click.argument("model")
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Also write the profile to this file.",
)
@model_options
def probe(model: str, output: Path | None, **options: Any) -> None:
    """Measure MODEL with about ten small requests, and print a profile for it.

    The table is printed as comments, so the whole output is a valid profile file.
    """
    prober = Probe(model, **options)
    target = prober.target

    async def run() -> list[Finding]:
        click.echo(terminal.one_line(f"probing {target.model} at {target.endpoint}"), err=True)
        findings = []
        async for finding in prober.findings():
            click.echo(f"  checked: {finding.subject}", err=True)
            findings.append(finding)
        return findings

    findings = anyio.run(run)
    rule: dict[str, Any] = {
        "host": re.escape(target.endpoint),
        "model": f"^{re.escape(target.model)}$",
    }
    for finding in findings:
        rule |= finding.settings
    table = "".join(f"# {f.subject:<16} {terminal.one_line(f.result)}\n" for f in findings)
    settings = msgspec.toml.encode(rule).decode()
    text = f"{table}\n[[profile]]\n{settings}"
    click.echo(text, nl=False)
    if output is not None:
        output.write_text(text, encoding="utf-8")

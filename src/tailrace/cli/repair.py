"""`tailrace repair`."""

import json
import sys

import click

from tailrace.adapters.protocols.registry import wire_forms
from tailrace.assembly import Options
from tailrace.cli import terminal
from tailrace.cli.files import read_json_object
from tailrace.cli.options import profile_option
from tailrace.pipeline.errors import InvalidRequest
from tailrace.pipeline.history import FORMAT, dump_history, parse_history
from tailrace.pipeline.jsontext import dumps, has_lone_surrogates
from tailrace.pipeline.notices import Notice
from tailrace.stages.request.sanitizer import Sanitizer
from tailrace.standalone import repair_messages, repair_request


@click.command()
@click.argument("file")
@click.option(
    "--target", required=True, help="The request's URL, a provider (or generic), or provider:model."
)
@click.option(
    "--protocol", type=click.Choice(list(wire_forms())), help="Default: from the URL or the body."
)
@click.option(
    "--check", is_flag=True, help="Only report. The exit status is 1 if repairs are needed."
)
@profile_option
def repair(file: str, target: str, protocol: str | None, check: bool, profile: str | None) -> None:
    """Print the request body or saved history in FILE, repaired for its target.

    A FILE of - is standard input. What was wrong goes to standard error. FILE is never changed.
    """
    body = read_json_object(file)
    stages = [Sanitizer(warn_limit=0)]  # Its notice is printed below, with the others.
    notices: list[Notice] = []
    options = Options(profile=profile, stages=stages, on_notice=notices.append)
    try:
        if body.get("format") == FORMAT:
            history = parse_history(dumps(body))
            mended = repair_messages(history, target, protocol=protocol, **options)
            is_changed, text = mended is not history, dump_history(mended)
        else:
            repaired = repair_request(body, target, protocol=protocol, **options).body
            escape_all = has_lone_surrogates(repaired)
            is_changed = repaired is not body
            text = json.dumps(repaired, indent=2, ensure_ascii=escape_all)
    except InvalidRequest as error:
        raise InvalidRequest(f"{file}: {error}") from None
    for line in list(map(terminal.notice_line, notices)) or ["nothing to repair"]:
        click.echo(line, err=not check)
    if check:
        sys.exit(int(is_changed))
    click.echo(terminal.inert_json(text).encode())

"""The tutorial's program prints what the tutorial says, on the model that it names."""

import re
from pathlib import Path

from tests.helpers import ROOT
from tests.live.server import llama_server


def test_each_step_prints_what_the_page_shows(tmp_path, monkeypatch, capsys):
    page = (ROOT / "docs" / "tutorial.md").read_text(encoding="utf-8")
    steps = re.findall(r"(?ms)^```py\n(.*?)^```\n\n```text\n(.*?)^```", page)
    assert len(steps) == page.count("```py\n") > 0
    monkeypatch.chdir(tmp_path)
    namespace = {}
    with llama_server("--chat-template-file", Path(__file__).with_name("tools.jinja")) as url:
        for source, shown in steps:
            exec(source.replace("http://localhost:8080/v1", url), namespace)
            # The server may close an idle connection just as it is used again.
            assert capsys.readouterr().out.replace("notice: retrying\n", "") == shown

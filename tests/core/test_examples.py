import runpy

import pytest

from tests.helpers import ROOT

EXAMPLES = ROOT / "examples" / "pipelines"
OUTPUTS = {
    "insert_block": "['Text', 'ToolCall'] Calling weather.",
    "request_stage": "['user', 'assistant', 'user']",
    "policy": "Count. Two? 2. Three?",
    "two_consumers": "One reply, read twice. Done",
    "merge": "[('large', 'Another, longer answer.'), ('small', 'A short answer.')]",
}


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.py")), ids=lambda path: path.stem)
def test_an_example_prints_its_result(path, capsys):
    runpy.run_path(path, run_name="__main__")
    assert capsys.readouterr().out == OUTPUTS[path.stem] + "\n"

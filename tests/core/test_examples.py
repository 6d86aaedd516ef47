import re
import runpy

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tailrace.testing import events_of
from tests.helpers import ROOT, piped

EXAMPLES = ROOT / "examples" / "pipelines"
OUTPUTS = {
    "redact": "The code is [redacted], of course.",
    "insert_block": "['Text', 'ToolCall'] Calling weather.",
    "request_stage": "['user', 'assistant', 'user']",
    "policy": "Count. Two? 2. Three?",
    "two_consumers": "One reply, read twice. Done",
    "merge": "[('large', 'Another, longer answer.'), ('small', 'A short answer.')]",
}
Redact = runpy.run_path(EXAMPLES / "redact.py")["Redact"]


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.py")), ids=lambda path: path.stem)
def test_an_example_prints_its_result(path, capsys):
    runpy.run_path(path, run_name="__main__")
    assert capsys.readouterr().out == OUTPUTS[path.stem] + "\n"


@given(
    st.text("ab ", max_size=30),
    st.lists(st.text("ab", min_size=1, max_size=4), min_size=1, max_size=3),
    st.integers(1, 5),
)
def test_redaction_is_the_same_however_the_text_is_cut(text, secrets, size):
    expected = re.sub("|".join(sorted(secrets, key=len, reverse=True)), "[redacted]", text)
    assert piped(events_of(text, size=size), stages=[Redact(*secrets)]).message.text == expected

"""A log line is logfmt, whatever its values hold."""

import logging
import shlex

from hypothesis import given
from hypothesis import strategies as st

from tailrace.pipeline.log import _Line, log


def test_a_line_starts_with_its_event(caplog):
    log(logging.WARNING, "seen", none=None, flag=True, count=2, said='a "b"\n\x1b')
    assert caplog.messages == [r'event=seen none= flag=true count=2 said="a \"b\"\n?"']


@given(st.text('a ="\\', max_size=6))
def test_a_value_cannot_forge_a_field(text):
    line = str(_Line({"event": "e", "said": f"{text} "}))
    assert shlex.split(line) == ["event=e", f"said={text} "]

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tailrace import LimitExceeded
from tailrace.pipeline.jsontext import loads

VALUES = st.recursive(
    st.none() | st.integers() | st.text("a[{", max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("ab"), inner, max_size=3),
)


def depth_of(value):
    if not isinstance(value, dict | list):
        return 0
    return 1 + max(map(depth_of, value.values() if isinstance(value, dict) else value), default=0)


@given(VALUES, st.integers(1, 4))
def test_the_depth_limit_equals_a_plain_walk(value, limit):
    if depth_of(value) > limit:
        with pytest.raises(LimitExceeded):
            loads(json.dumps(value), limit)
    else:
        assert loads(json.dumps(value), limit) == value

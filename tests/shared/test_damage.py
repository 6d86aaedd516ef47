"""Random damage again, judged by the rules in ../shared."""

import anyio
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.history import properties
from tests.history.places import PLACES as ALL_PLACES
from tests.shared.rules import judge, targets

PLACES = [place for place in ALL_PLACES if place.protocol != "bedrock"]  # The rules lack it.


def test_every_target_of_the_rules_is_tried():
    assert {place.vendor for place in PLACES} == targets()


@pytest.mark.parametrize("place", PLACES, ids=str)
@settings(max_examples=4)
@given(st.integers(2**48, 2**49))
@pytest.mark.slow
def test_a_damaged_history_breaks_no_rule(place, seed):
    anyio.run(properties.check_all, seed, place, judge())

"""A batch goes through the chain as its events would, one at a time."""

from random import Random

from hypothesis import given, settings
from hypothesis import strategies as st

import tailrace
from tailrace.pipeline import events as ev
from tailrace.pipeline.run.chain import Chain


class Shouting(tailrace.Processor):
    """Takes runs with no `x`, drops a `y` and doubles an `x`."""

    def __init__(self):
        self.pushed = 0

    def push_deltas(self, deltas):
        assert deltas
        if any(delta.text == "x" for delta in deltas):
            return None
        return [ev.TextDelta(d.index, d.text.upper()) for d in deltas if d.text != "y"]

    def push(self, event):
        self.pushed += 1
        if type(event) is not ev.TextDelta:
            return event
        return [event, event] if event.text == "x" else self.push_deltas([event])


class Holding(tailrace.Processor):
    """Holds events until a `z`, and is idle from then on."""

    def __init__(self):
        self.held = []

    def push(self, event):
        if self.idle or type(event) is ev.Done:
            return event
        self.held.append(event)
        self.idle = event == ev.TextDelta(0, "z")
        return self.finish() if self.idle else None

    def finish(self):
        held, self.held = self.held, []
        return held


class Failing(tailrace.Processor):
    def push(self, event):
        if event == ev.TextDelta(0, "!"):
            raise tailrace.MalformedStream("no")
        return event


def result(kinds, batches):
    chain, events = Chain([kind() for kind in kinds]), []
    for batch in batches:
        events += [] if chain.over else chain.feed(batch)
    return events, repr(chain.error)


@settings(max_examples=200)
@given(st.integers(0, 2**32))
def test_a_batch_gives_what_its_events_give_one_at_a_time(seed):
    random = Random(seed)
    kinds = random.choices([Shouting, Holding, Failing], k=random.randint(1, 4))
    pool = [*(ev.TextDelta(0, text) for text in "axyz!"), ev.Metadata(id="a")]
    weights = [random.choice([1, 20, 300]), 2, 5, 1, 0.3, 2]
    body = random.choices(pool, weights, k=random.randrange(200))
    events = [ev.TextStart(0), *body, ev.TextEnd(0), ev.Done("stop")]
    assert result(kinds, [events]) == result(kinds, [[event] for event in events])


def test_one_odd_delta_leaves_most_of_a_long_run_together():
    plain, processor = [ev.TextDelta(0, "a")] * 500, Shouting()
    assert len(Chain([processor]).feed([*plain, ev.TextDelta(0, "x"), *plain])) == 1002
    assert processor.pushed < 50

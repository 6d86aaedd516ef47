"""A batch goes through the chain as its events would, one at a time."""

from dataclasses import dataclass
from itertools import groupby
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


class Reusing(tailrace.Processor):
    def __init__(self):
        self.buffer = []

    def push_deltas(self, deltas):
        assert deltas
        self.buffer[:] = deltas
        return self.buffer


class Tupled(tailrace.Processor):
    def push_deltas(self, deltas):
        return tuple(deltas)


class Ending(tailrace.Processor):
    """Ends the turn at a `z`, and must hear nothing after that."""

    has_ended = False

    def push(self, event):
        assert not self.has_ended
        self.has_ended = event == ev.TextDelta(0, "z")
        return [event, ev.Done("length")] if self.has_ended else event

    def finish(self):
        assert not self.has_ended


@dataclass
class Stepping(tailrace.Processor):
    """Makes a `b` of an `a`, and two `a`s of a `b`. Any two of these are equal."""

    def push(self, event):
        if event == ev.TextDelta(0, "b"):
            return [ev.TextDelta(0, "a")] * 2
        return ev.TextDelta(0, "b") if event == ev.TextDelta(0, "a") else event


def result(kinds, batches, has_shortcut=False):
    chain, events = Chain([kind() for kind in kinds]), []
    for batch in batches:
        is_run = has_shortcut and type(batch[0]) is ev.TextDelta
        events += [] if chain.over else (chain.feed_deltas if is_run else chain.feed)(batch)
    return events, repr(chain.error)


@settings(max_examples=200)
@given(st.integers(0, 2**32))
def test_a_batch_gives_what_its_events_give_one_at_a_time(seed):
    random = Random(seed)
    kinds = [Shouting, Holding, Failing, Reusing, Tupled, Ending, Stepping]
    kinds = random.choices(kinds, k=random.randint(1, 5))
    pool = [*(ev.TextDelta(0, text) for text in "axyz!"), ev.Metadata(id="a")]
    weights = [random.choice([1, 20, 300]), 2, 5, 1, 0.3, 2]
    body = random.choices(pool, weights, k=random.randrange(200))
    events = [ev.TextStart(0), *body, ev.TextEnd(0), ev.Done("stop")]
    singles = [[event] for event in events]
    runs = [list(run) for _, run in groupby(events, type)]
    expected = result(kinds, singles)
    assert result(kinds, [events]) == expected
    assert result(kinds, singles, True) == result(kinds, runs, True) == expected


def test_one_odd_delta_leaves_most_of_a_long_run_together():
    plain, processor = [ev.TextDelta(0, "a")] * 500, Shouting()
    assert len(Chain([processor]).feed([*plain, ev.TextDelta(0, "x"), *plain])) == 1002
    assert processor.pushed < 50

"""The contract that users write stages against."""

import logging

import anyio
import pytest
from msgspec.structs import replace

import tailrace
from tailrace import Done, Processor, TextDelta, TextEnd, TextStart, Thinking, ToolCall
from tailrace.testing import Answer, GrammarError, check_grammar, events_of
from tests.helpers import both_backends, chat_stream, decoded, drain, each, piped, sse


def appending(suffix):
    class Append(Processor):
        def push(self, event):
            yield replace(event, text=event.text + suffix) if type(event) is TextDelta else event

    return Append


def appending_async(suffix):
    async def append(events):
        async for event in events:
            await anyio.sleep(0)
            yield replace(event, text=event.text + suffix) if type(event) is TextDelta else event

    return append


class DropThinking(Processor):
    def __init__(self, turn):
        super().__init__(turn)
        self.indexes = tailrace.Reindexer()

    def push(self, event):
        if not type(event).__name__.startswith("Thinking"):
            yield self.indexes.forward(event)


class HoldEverything(Processor):
    def __init__(self, turn):
        super().__init__(turn)
        self.held = []

    def push(self, event):
        if isinstance(event, Done):
            return [event]
        self.held.append(event)
        return []

    def finish(self):
        return self.held


@both_backends
async def test_sync_and_async_stages_run_in_the_order_listed(serve):
    stages = [appending("1"), appending_async("2"), appending("3"), appending_async("4")]
    async with serve(Answer("x")).model(stages=stages) as model:
        assert (await drain(model.stream("q"))).message.text == "x1234"


def test_defaults_stand_first_unless_placed():
    class Unescape(Processor):
        def push(self, event):
            yield (
                replace(event, text=event.text.replace("&lt;", "<"))
                if type(event) is TextDelta
                else event
            )

    stream = chat_stream("&lt;think>a&lt;/think>b")
    assert decoded(stream, stages=[Unescape]).message.thinking == ""
    assert decoded(stream, stages=[Unescape, tailrace.DEFAULTS]).message.thinking == "a"
    assert decoded(chat_stream("<think>a"), defaults=False).message.thinking == ""


def test_dropping_a_block_renumbers_the_rest():
    events = events_of(Thinking("a"), "b", Thinking("c"), ToolCall("c", "f"))
    outcome = piped(events, stages=[DropThinking])
    assert [event.index for event in outcome.events if isinstance(event, tailrace.BlockStart)] == [
        0,
        1,
    ]


@pytest.mark.parametrize("before", [[], [appending_async("")]])
def test_what_a_stage_holds_is_released_before_an_error(before):
    outcome = decoded(
        sse({"choices": [{"delta": {"content": "kept"}}]}), stages=[*before, HoldEverything]
    )
    assert (outcome.message.text, type(outcome.error)) == ("kept", tailrace.TruncatedStream)


def test_a_stage_ends_the_stream_by_raising():
    class Guard(Processor):
        def push(self, event):
            if isinstance(event, TextDelta) and "stop" in event.text:
                raise tailrace.Error("refused")
            yield event

    outcome = decoded(chat_stream("go ", "stop", "never"), stages=[Guard])
    assert (outcome.message.text, str(outcome.error)) == ("go ", "refused")


def test_a_stage_cannot_end_a_stream_quietly():
    async def give_up(events):
        yield await anext(events)

    class DropDone(Processor):
        def push(self, event):
            return () if isinstance(event, Done) else (event,)

    for stage in (give_up, DropDone):
        assert isinstance(decoded(chat_stream("a"), stages=[stage]).error, tailrace.TruncatedStream)


@pytest.mark.parametrize(
    "options", [{"stages": [tailrace.Sanitizer]}, {"stages": ["x"]}, {"disable": ["spliter"]}]
)
def test_a_mistake_in_the_list_is_named(options):
    with pytest.raises(tailrace.InvalidRequest):
        tailrace.Model("m", base_url="http://127.0.0.1:1", **options)


@pytest.mark.parametrize(
    "events",
    [
        [TextStart(1), TextEnd(1), Done("stop")],
        [TextDelta(0, "a"), Done("stop")],
        [TextStart(0), tailrace.ThinkingDelta(0, "a")],
        [TextStart(0), TextEnd(0), TextEnd(0)],
        [TextStart(0), Done("stop")],
        [Done("stop"), Done("stop")],
        [TextStart(0), TextEnd(0)],
        ["text"],
    ],
)
def test_the_grammar_checker_finds_each_fault(events):
    with pytest.raises(GrammarError):
        check_grammar(events)


@pytest.mark.parametrize("stages", [[], [appending_async("")]])
async def test_the_message_is_the_fold_of_exactly_what_was_delivered(stages):
    delivered = []
    async with tailrace.decode(
        each([chat_stream(*"abc" * 200)]), protocol="chat", stages=stages
    ) as stream:
        async for event in stream:
            delivered.append(event)
            assert stream.message.blocks == check_grammar(delivered, complete=False).blocks
            if len(delivered) == 300:
                break
    assert (len(stream.message.text), stream.message.finish) == (298, None)


async def test_a_turn_has_figures_and_logs_them_once(serve, caplog):
    caplog.set_level(logging.INFO, "tailrace")
    async with serve(Answer("<think>a</think>bcd", size=1)).model() as model:
        stream = model.stream("q")
        await stream.collect()
    stats = stream.stats
    assert (stats.attempts, stats.repairs) == (1, 1)
    assert 0 < stats.time_to_first_token < stats.duration
    assert stats.tokens_per_second == pytest.approx(
        19 / (stats.duration - stats.time_to_first_token)
    )
    (line,) = [record.tailrace for record in caplog.records if record.tailrace["event"] == "turn"]
    assert (line["finish"], line["attempts"], line["repairs"], line["output_tokens"]) == (
        "stop",
        1,
        1,
        19,
    )

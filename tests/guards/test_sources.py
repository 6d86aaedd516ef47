"""Sources, transcripts and servers' own blocks do not carry a secret past a stage."""

import json

import anyio
import httpx2
import pytest

import tailrace
from tailrace import Opaque, Text, ToolCall, Wire
from tailrace.testing import Answer
from tests.helpers import chunk, decoded, each_protocol, path_of, request_body, sse
from tests.transport.masking import MASKS, SECRET, assert_masked, leaks, through_transport

SAID = f"It is {SECRET}."
REDACT = tailrace.Redact(SECRET, mask="***")
each_mask = pytest.mark.parametrize(
    "stage", [*MASKS, REDACT], ids=["deltas", "late", "async", "re"]
)


class Observer(tailrace.Stage):
    def processor(self, turn):
        return tailrace.Processor(turn)


class Watcher(tailrace.Processor):
    only_watches = True


async def watch(events):
    async for event in events:
        yield event


watch.only_watches = True


def events(*payloads):
    return [b"event: %b\n%b" % (p["type"].encode(), sse(p)) for p in payloads]


def anthropic_search(text, quoted):
    def block(index, content, *deltas):
        yield {"type": "content_block_start", "index": index, "content_block": content}
        yield from ({"type": "content_block_delta", "index": index, "delta": d} for d in deltas)
        yield {"type": "content_block_stop", "index": index}

    query = ({"type": "input_json_delta", "partial_json": c} for c in json.dumps({"q": quoted}))
    hit = {"type": "web_search_result", "title": quoted, "url": "u", "encrypted_content": "sealed"}
    cite = {"type": "citations_delta", "citation": {"type": "char_location", "cited_text": quoted}}
    return events(
        {"type": "message_start", "message": {"id": "m1", "model": "m", "content": []}},
        *block(0, {"type": "server_tool_use", "id": "s1", "name": "search", "input": {}}, *query),
        *block(1, {"type": "web_search_tool_result", "tool_use_id": "s1", "content": [hit]}),
        *block(2, {"type": "text", "text": ""}, cite, {"type": "text_delta", "text": "Found. "}),
        *block(3, {"type": "text", "text": ""}, {"type": "text_delta", "text": text}),
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}},
        {"type": "message_stop"},
    )


def responses_code(text, quoted):
    item = {"type": "code_interpreter_call", "id": "ci_1", "code": quoted}
    frames = Answer(Opaque(item["type"], Wire("responses", item)), text).frames("responses")
    delta = {"type": "response.code_interpreter_call_code.delta", "output_index": 0}
    return [*frames[:2], *events(*({**delta, "delta": c} for c in quoted)), *frames[2:]]


def chat_search(text, quoted):
    first = chunk(content="Found. ") | {"search_results": [{"snippet": quoted}]}
    last = chunk("stop", content=text) | {"search_results": [{"snippet": "another"}]}
    return [sse(first), sse(chunk(content="Well. ")), sse(last), sse("[DONE]")]


def gemini_search(text, quoted):
    def said(*parts, **fields):
        return sse({"candidates": [{"content": {"role": "model", "parts": parts}, **fields}]})

    return [
        said({"text": "Found. "}, groundingMetadata={"webSearchQueries": [quoted]}),
        said({"executableCode": {"language": "PYTHON", "code": quoted}}),
        said({"text": text}, finishReason="STOP"),
    ]


SEARCHES = {
    "anthropic": anthropic_search,
    "responses": responses_code,
    "chat": chat_search,
    "gemini": gemini_search,
}
each_search = pytest.mark.parametrize("protocol", SEARCHES)


@each_search
@each_mask
def test_a_source_that_comes_before_the_change_does_not_get_out(protocol, stage):
    frames = SEARCHES[protocol](SAID, SAID)
    for reads in (frames, [b"".join(frames)]):
        assert_masked(reads, protocol, stage)


def late_citation(protocol):
    """A reply in which a citation follows some text, and quotes what is yet to be said."""
    if protocol == "chat":
        cited = chunk(annotations=[{"type": "url_citation", "url_citation": {"content": SAID}}])
        return [*map(sse, (chunk(content="Found. "), cited, chunk("stop", content=SAID), "[DONE]"))]
    if protocol == "gemini":
        first, *_ = Answer("Found. ", size=9).frames(protocol)
        return [first, *gemini_search(SAID, SAID)[::2]]
    cited = {
        "anthropic": {"citations": [{"type": "char_location", "cited_text": SAID}]},
        "bedrock": {"citationsContent": {"citations": [{"sourceContent": [{"text": SAID}]}]}},
        "responses": {
            "content": [{"type": "output_text", "text": "Found. ", "annotations": [{"t": SAID}]}]
        },
    }
    return Answer(Text("Found. ", wire=Wire(protocol, cited[protocol])), SAID).frames(protocol)


@each_protocol
@each_mask
def test_a_citation_that_comes_before_the_change_does_not_get_out(protocol, stage):
    frames = late_citation(protocol)
    for reads in (frames, [b"".join(frames)]):
        assert_masked(reads, protocol, stage)
    sent = through_transport(frames, protocol, True, [Observer()])
    assert decoded(sent, protocol).message == decoded(frames, protocol).message


@each_mask
def test_a_tools_own_field_is_no_id_whatever_its_name(stage):
    item = {"type": "mcp_tool_use", "id": "s1", "name": "find", "input": {"name": SECRET}}
    frames = Answer(Opaque(item["type"], Wire("anthropic", item)), SAID).frames("anthropic")
    assert_masked(frames, "anthropic", stage)


def test_what_cannot_quote_anything_is_no_source():
    item = {"type": "web_search_call", "id": "ws_1", "status": "completed"}
    first, *rest = Answer(Opaque(item["type"], Wire("responses", item)), "Found it.").frames(
        "responses"
    )
    counts = b'"response":{"tool_usage":{"web_search":{"num_requests":0}},'
    frames = [first.replace(b'"response":{', counts), *rest]
    assert through_transport(frames, "responses", True, [Observer()]) == b"".join(frames)
    assert_streams(frames, "responses", Observer(), b"Foun")


@each_mask
def test_a_servers_block_that_comes_after_the_change_does_not_get_out(stage):
    item = {"type": "server_tool_use", "id": "s1", "name": "search", "input": {"q": SAID}}
    frames = Answer(SAID, Opaque(item["type"], Wire("anthropic", item)), "Done.").frames(
        "anthropic"
    )
    for reads in (frames, [b"".join(frames)]):
        assert_masked(reads, "anthropic", stage)


@each_search
@pytest.mark.parametrize("stream", [True, False])
def test_redact_finds_a_secret_that_only_a_source_holds(protocol, stream):
    frames = SEARCHES[protocol]("Done.", SAID)
    content = through_transport(frames, protocol, stream, [REDACT])
    assert not leaks(content.decode() + repr(decoded(frames, protocol, stages=[REDACT]).message))
    assert decoded(content, protocol).message.text == decoded(frames, protocol).message.text
    whole = through_transport(frames, protocol, False, [])
    assert not leaks(through_transport([whole], protocol, stream, [REDACT]).decode())


@each_mask
def test_a_servers_block_can_still_be_sent_back(stage):
    message = decoded(anthropic_search(SAID, SAID), "anthropic", stages=[stage]).message
    call, result = (block.wire.data for block in message.blocks[:2])
    assert (call["id"], call["name"], result["tool_use_id"]) == ("s1", "search", "s1")
    assert [(hit["url"], hit["encrypted_content"]) for hit in result["content"]] == [
        ("u", "sealed")
    ]


@each_search
@pytest.mark.parametrize("stage", [Observer(), REDACT])
def test_sources_pass_as_they_came_if_nothing_changes(protocol, stage):
    frames = SEARCHES[protocol]("Done.", "plain")
    message, relayed = (
        decoded(frames, protocol).message,
        through_transport(frames, protocol, True, [stage]),
    )
    if stage is REDACT or protocol in ("anthropic", "responses"):
        assert relayed == b"".join(frames)
    assert (decoded(relayed, protocol).message.blocks, relayed.count(b"plain")) == (
        message.blocks,
        b"".join(frames).count(b"plain"),
    )
    assert decoded(frames, protocol, stages=[stage]).message == message


@each_search
@pytest.mark.parametrize("stage", [Watcher, watch, REDACT, tailrace.LoopGuard()])
def test_text_streams_after_sources_if_no_stage_would_change_them(protocol, stage):
    frames = SEARCHES[protocol]("Found it. ", "plain")
    assert_streams(frames, protocol, stage, b"Foun")
    assert through_transport(frames, protocol, True, [stage]) == b"".join(frames)


@pytest.mark.parametrize("protocol", ["chat", "gemini"])
@pytest.mark.parametrize("stage", [Observer(), MASKS[0], MASKS[2]])
def test_text_overtakes_sources_that_are_in_no_block(protocol, stage):
    assert_streams(SEARCHES[protocol]("Found it. ", "plain"), protocol, stage, b"Foun")


@pytest.mark.parametrize("stage", [Observer(), MASKS[2]])
def test_what_waited_behind_a_source_is_sent_when_the_stream_fails(stage):
    frames = anthropic_search("Done.", "plain")[:-2]
    failure = events({"type": "error", "error": {"type": "overloaded_error", "message": "busy"}})
    got, error = relayed(frames + failure, "anthropic", stage)
    assert isinstance(error, tailrace.ProviderError)
    was, now = (decoded(sent, "anthropic").error for sent in (frames + failure, got))
    assert (now.message, now.partial) == (was.message, was.partial)


class Guard(tailrace.Processor):
    """Ends the turn, or fails it, at the secret's first letter."""

    def __init__(self, ending):
        self.ending_as = ending

    def push(self, event):
        if type(event) is not tailrace.TextDelta or SECRET[0] not in event.text:
            yield event
            return
        yield tailrace.TextDelta(event.index, event.text.partition(SECRET[0])[0])
        if self.ending_as == "error":
            raise tailrace.Error("refused")
        yield tailrace.Done(self.ending_as)


def asynchronous(ending):
    async def stage(events):
        guard = Guard(ending)
        async for event in events:
            for passed in guard.push(event):
                yield passed

    return stage


@pytest.mark.parametrize("protocol", ["anthropic", "responses"])
@pytest.mark.parametrize("ending", ["stop", "length", "error"])
@pytest.mark.parametrize("make", [Guard, asynchronous])
def test_a_stage_that_cuts_a_reply_short_gives_one_result_however_it_came(protocol, ending, make):
    kind = "server_tool_use" if protocol == "anthropic" else "web_search_call"
    item = {"type": kind, "id": "s1", "name": "find", "input": {"a": SECRET, "b": "later"}}
    answer = Answer(Opaque(kind, Wire(protocol, item)), f"It is: {SECRET}, later.")
    frames, results = answer.frames(protocol), []
    for reads in (frames, [b"".join(frames)]):
        sent, _ = relayed(reads, protocol, make(ending))
        assert not leaks(b"".join(sent).decode())
        for read in (decoded(reads, protocol, stages=[make(ending)]), decoded(sent, protocol)):
            message = read.error.partial if read.error else read.message
            assert (message.text, bool(read.error)) == ("It is: ", ending == "error")
            results.append(message.blocks[0])
    assert results[:2] == results[2:]


@each_protocol
@pytest.mark.parametrize("make", [Guard, asynchronous])
def test_frames_that_were_read_after_a_stages_done_change_nothing(protocol, make):
    frames = Answer(f"It is: {SECRET}, later.", ToolCall("c1", "find", {"a": 1})).frames(protocol)
    one_by_one, at_once = (
        decoded(relayed(reads, protocol, make("length"))[0], protocol).message
        for reads in (frames, [b"".join(frames)])
    )
    assert (one_by_one.text, one_by_one.finish) == ("It is: ", "length")
    assert (at_once.blocks, at_once.usage) == (one_by_one.blocks, one_by_one.usage)


class Crashing(tailrace.Processor):
    def push(self, event):
        if type(event) is tailrace.TextDelta and SECRET[0] in event.text:
            yield tailrace.TextDelta(event.index, event.text.partition(SECRET[0])[0])
            raise KeyError("a bug")
        yield event


async def crashing(events):
    async for event in events:
        for passed in Crashing().push(event):
            yield passed


async def read_into(texts, reads, protocol, stage):
    async def chunks():
        for read in reads:
            yield read

    async for event in tailrace.decode(chunks(), protocol=protocol, stages=[stage]):
        texts += [event.text] if type(event) is tailrace.TextDelta else []


@pytest.mark.parametrize("stage", [Crashing, crashing])
@pytest.mark.parametrize("protocol", ["chat", "gemini", "anthropic", "responses"])
def test_the_text_before_a_stages_own_exception_is_delivered(protocol, stage):
    item = {"type": "web_search_call", "id": "s1", "name": "find", "input": {"a": SECRET}}
    item["type"] = "server_tool_use" if protocol == "anthropic" else item["type"]
    has_tools = protocol in ("anthropic", "responses")
    search = [Opaque(item["type"], Wire(protocol, item))] if has_tools else []
    frames = Answer(*search, f"It is: {SECRET}, later.").frames(protocol)
    for reads in (frames, [b"".join(frames)]):
        sent, texts = [], []
        with pytest.raises(KeyError):
            relayed(reads, protocol, stage, sent)
        assert not leaks(b"".join(sent).decode())
        assert decoded(sent, protocol).error.partial.text == "It is: "
        with pytest.raises(KeyError):
            anyio.run(read_into, texts, reads, protocol, stage)
        assert "".join(texts) == "It is: "


@pytest.mark.parametrize("stage", [Watcher, watch])
def test_frames_before_a_fault_in_the_same_read_go_as_they_came(stage):
    thought = chunk(reasoning="Hm", reasoning_details=[{"type": "reasoning.text", "text": "Hm"}])
    frames = [sse(thought), sse(chunk(reasoning=".")), sse({"error": {"message": "no"}})]
    sent, _ = relayed([b"".join(frames)], "chat", stage)
    assert b"".join(sent).startswith(b"".join(frames[:2]))


def relayed(reads, protocol, stage, got=None):
    """Return the pieces of a transport's body, and the error that followed them."""
    inner = httpx2.MockTransport(lambda _: httpx2.Response(200, content=iter(reads)))
    url, got = "http://127.0.0.1:9" + path_of(protocol), [] if got is None else got
    with (
        httpx2.Client(transport=tailrace.Transport(inner, stages=[stage])) as http,
        http.stream("POST", url, json=request_body(protocol)) as response,
    ):
        try:
            got.extend(response.iter_bytes())
        except tailrace.Error as error:
            return got, error
    return got, None


def assert_streams(frames, protocol, stage, first, **fields):
    frames = iter(frames)
    inner = httpx2.MockTransport(lambda _: httpx2.Response(200, content=frames))
    with httpx2.Client(transport=tailrace.Transport(inner, stages=[stage])) as http:
        url = "http://127.0.0.1:9" + path_of(protocol)
        with http.stream("POST", url, json=request_body(protocol) | fields) as response:
            next(piece for piece in response.iter_bytes() if first in piece)
            assert list(frames)


def spoken(protocol, text):
    if protocol == "chat":
        deltas = (chunk(audio={"id": "a", "data": "QUJD", "transcript": c}) for c in text)
        return [*map(sse, deltas), sse(chunk("stop"), "[DONE]")]
    first, *rest = Answer().frames(protocol)
    deltas = ({"type": "response.audio.transcript.delta", "delta": c} for c in text)
    return [first, *events(*deltas), *rest]


class Objector(Observer):
    def clears(self, fields):
        return SECRET not in str(fields)


@pytest.mark.parametrize("stage", [Objector(), REDACT])
@pytest.mark.parametrize("protocol", ["chat", "responses"])
def test_a_transcript_with_no_text_beside_it_does_not_get_past_a_stage(protocol, stage):
    frames = spoken(protocol, SAID)
    assert not leaks(repr(decoded(frames, protocol, stages=[stage]).message))
    whole = through_transport(frames, protocol, False, [])
    for reads in (frames, [whole]):
        for stream in (True, False):
            assert not leaks(through_transport(reads, protocol, stream, [stage]).decode())


@pytest.mark.parametrize("stage", [Observer(), REDACT])
@pytest.mark.parametrize("protocol", ["chat", "responses"])
def test_a_transcript_that_no_stage_objects_to_passes(protocol, stage):
    frames = spoken(protocol, "Hello.")
    assert decoded(frames, protocol, stages=[stage]).message == decoded(frames, protocol).message
    assert through_transport(frames, protocol, True, [stage]) == b"".join(frames)


@pytest.mark.parametrize("stage", [tailrace.DEFAULTS, Watcher])
def test_speech_that_was_asked_for_streams(stage):
    assert_streams(spoken("chat", "Hello."), "chat", stage, b"QUJD", audio={"voice": "ash"})


@each_mask
def test_speech_that_was_asked_for_does_not_outrun_the_text_that_it_says(stage):
    *speech, _ = spoken("chat", SAID)
    frames = [*speech, sse(chunk("stop", content=SAID), "[DONE]")]
    relayed = through_transport(frames, "chat", True, [stage], audio={"voice": "ash"})
    assert b"QUJD" not in relayed
    assert not leaks(relayed.decode())


def test_audio_stays_unless_it_is_known_to_say_the_secret():
    assert b"QUJD" in through_transport(spoken("chat", SAID), "chat", True, [Observer()])
    assert b"QUJD" not in through_transport(spoken("chat", SAID), "chat", True, [REDACT])


@pytest.mark.parametrize("stage", [MASKS[0], REDACT])
def test_an_error_quotes_no_old_arguments(stage):
    call = {"index": 0, "id": "c", "function": {"name": "f", "arguments": f'{{"a": "{SAID} and'}}
    error = decoded(sse(chunk("tool_calls", tool_calls=[call]), "[DONE]"), stages=[stage]).error
    assert error.raw_arguments == ('{"a": "It is ***. and',)
    assert not leaks(repr(error.partial))

"""Async stages that do not emit in step with their reading."""

import asyncio
import json

import httpx2
import pytest
from msgspec.structs import replace

import tailrace
from tailrace import Metadata, Thinking, ToolCall
from tailrace.testing import Answer, events_of
from tests.helpers import cut, decoded, each_protocol, path_of, request_body
from tests.transport.sdks import URL, built_by_sdk

ANSWER = Answer(Thinking("Hm.", signature="sig"), "Sunny.", ToolCall("c1", "get", {"a": 1}))
BANNER = events_of("Note. ")[:-1]


def shifted(event):
    return replace(event, index=event.index + 1) if hasattr(event, "index") else event


def emitting_first(*first):
    async def stage(events):
        for event in first:
            yield event
        async for event in events:
            yield shifted(event)

    return stage


async def before_the_text(events):
    offset = False
    async for event in events:
        if isinstance(event, tailrace.TextStart) and not offset:
            offset = True
            for own in BANNER:
                yield replace(own, index=event.index)
        yield shifted(event) if offset else event


def transport(reads, *stages, status=200):
    inner = httpx2.MockTransport(lambda _: httpx2.Response(status, content=iter(reads)))
    return tailrace.Transport(inner, stages=stages, disable=["retry"])


def body_of(protocol, through):
    with httpx2.Client(transport=through) as http:
        return http.post(URL + path_of(protocol), json=request_body(protocol)).content


def payloads(body):
    return [json.loads(line[6:]) for line in body.splitlines() if line.startswith(b"data: ")]


@each_protocol
@pytest.mark.parametrize("largest", [7, 10**6])
def test_a_stage_that_emits_before_it_reads_keeps_the_providers_reply(protocol, largest):
    data = b"".join(ANSWER.frames(protocol))
    reads, stage = list(cut(data, 1, largest)), emitting_first(*BANNER)
    given = decoded(data, protocol).message
    got = decoded(body_of(protocol, transport(reads, stage)), protocol).message
    assert given.usage.input_tokens
    assert (got.usage, got.finish, got.text) == (given.usage, given.finish, "Note. Sunny.")
    built = built_by_sdk(protocol, transport(reads, stage))
    assert (built.text, built.thinking) == ("Note. Sunny.", "Hm.")
    assert built.calls == [("get", {"a": 1})]


@pytest.mark.parametrize(
    ("stage", "own_id"),
    [
        (emitting_first(*BANNER), None),
        (emitting_first(Metadata("resp_mine"), *BANNER), "resp_mine"),
        (before_the_text, None),
    ],
    ids=["first", "named", "later"],
)
def test_a_response_and_its_messages_each_have_one_id(stage, own_id):
    frames = list(ANSWER.frames("responses"))
    got = payloads(body_of("responses", transport(frames, stage)))
    expected = own_id or payloads(frames[0])[0]["response"]["id"]
    assert {frame["response"]["id"] for frame in got if "response" in frame} == {expected}
    assert [frame["type"] for frame in got].count("response.created") == 1
    added = [frame["item"]["id"] for frame in got if frame["type"].endswith("item.added")]
    assert added == [item["id"] for item in got[-1]["response"]["output"]]
    assert len(set(added)) == 4


@each_protocol
def test_what_a_stage_emitted_first_comes_before_its_failure(protocol):
    async def stage(events):
        for event in BANNER:
            yield event
        raise LookupError

    got, through = [], transport([], stage)
    with (
        httpx2.Client(transport=through) as http,
        http.stream("POST", URL + path_of(protocol), json=request_body(protocol)) as response,
        pytest.raises(LookupError),
    ):
        got.extend(response.iter_bytes())
    assert b"Note" in b"".join(got)


@each_protocol
def test_a_sync_transport_streams_under_a_stage_that_reads_ahead(protocol):
    async def read_ahead(events):
        queue = asyncio.Queue()

        async def fill():
            async for event in events:
                queue.put_nowait(event)
            queue.put_nowait(None)

        task = asyncio.create_task(fill())
        try:
            while (event := await queue.get()) is not None:
                yield event
        finally:
            task.cancel()

    frames = iter(Answer("One, and then many more words. " * 9).frames(protocol))
    with (
        httpx2.Client(transport=transport(frames, read_ahead)) as http,
        http.stream("POST", URL + path_of(protocol), json=request_body(protocol)) as response,
    ):
        pieces = response.iter_bytes()
        next(piece for piece in pieces if b"One" in piece)
        assert len(list(frames)) > 9

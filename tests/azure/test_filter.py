import json

import httpx2
import openai
import pytest

import tailrace
from tailrace.testing import Answer, Raw
from tests.helpers import chunk, cut, decoded, sse

SAFE = {"hate": {"filtered": False, "severity": "safe"}, "jailbreak": {"detected": True}}
BLOCKED = {**SAFE, "violence": {"filtered": True, "severity": "high"}}
HI = [{"role": "user", "content": "Hi"}]


def note(results, finish=None):
    choice = {"index": 0, "finish_reason": finish, "content_filter_results": results}
    return {"id": "", "object": "", "created": 0, "model": "", "choices": [choice]}


def beside_text(results, finish=None):
    text = chunk(finish, content="")
    text["choices"][0]["content_filter_results"] = results
    return text


TEXT = [chunk(role="assistant"), chunk(content="Some"), chunk(content=" text")]
ENDINGS = {
    "after stop": [chunk("stop"), note(BLOCKED), "[DONE]"],
    "a reason after stop": [chunk("stop"), note(BLOCKED, "content_filter"), "[DONE]"],
    "a bare reason after stop": [chunk("stop"), chunk("content_filter"), "[DONE]"],
    "before stop": [note(BLOCKED), chunk("stop"), "[DONE]"],
    "before length": [chunk("content_filter"), chunk("length"), "[DONE]"],
    "with stop": [beside_text(BLOCKED, "stop"), "[DONE]"],
    "then a pass": [chunk("stop"), note(BLOCKED), note(SAFE), "[DONE]"],
    "no reason": [note(BLOCKED), "[DONE]"],
    "then a hang-up": [note(BLOCKED)],
    "in a skipped chunk": [note(BLOCKED, "content_filter"), "[DONE]"],
    "plain": [beside_text(BLOCKED, "content_filter"), "[DONE]"],
}


def streaming(data):
    return Raw([data], headers={"content-type": "text/event-stream"})


def client(provider):
    http = httpx2.Client(transport=tailrace.Transport())
    return openai.OpenAI(base_url=provider.base_url(), api_key="k", http_client=http)


@pytest.mark.parametrize("ending", ENDINGS.values(), ids=ENDINGS)
def test_a_verdict_finishes_a_chat_stream(serve, ending):
    data = sse(*TEXT, *ending)
    for pieces in (data, list(cut(data, 1))):
        message = decoded(pieces).message
        assert (message.finish, message.text) == ("content_filter", "Some text")
    if b"violence" in data:
        assert message.details["content_filter_results"] == BLOCKED
    with client(serve(streaming(data))) as sdk:
        chunks = list(sdk.chat.completions.create(model="m", messages=HI, stream=True))
    finishes = [(c.object, o.finish_reason) for c in chunks for o in c.choices if o.finish_reason]
    assert finishes == [("chat.completion.chunk", "content_filter")]


def test_annotations_that_filter_nothing_change_nothing(serve):
    data = sse(*TEXT, note(SAFE), chunk("stop"), note(SAFE), note({"error": {}}), "[DONE]")
    outcome = decoded(data)
    assert (outcome.message.finish, outcome.notices) == ("stop", [])
    with httpx2.Client(transport=tailrace.Transport()) as http:
        url = f"{serve(streaming(data)).base_url()}/chat/completions"
        assert http.post(url, json={"model": "m", "messages": HI, "stream": True}).content == data


def test_a_verdict_finishes_a_whole_chat_reply(serve):
    body = Answer("Some text").body("chat", "m")
    body["choices"][0]["content_filter_results"] = BLOCKED
    with client(serve(Raw.json(body))) as sdk:
        choice = sdk.chat.completions.create(model="m", messages=HI).choices[0]
    assert (choice.finish_reason, choice.message.content) == ("content_filter", "Some text")


@pytest.mark.parametrize(
    ("entry", "blocks"),
    [
        ({"blocked": True}, True),
        ({"content_filter_results": BLOCKED}, True),
        ({"blocked": False, "content_filter_results": SAFE}, False),
    ],
)
def test_a_verdict_finishes_a_response(serve, entry, blocks):
    answer, filters = Answer("Some text"), [{"source_type": "completion", **entry}]
    lines = b"".join(answer.frames("responses", "m")).splitlines()
    events = [json.loads(line[5:]) for line in lines if line.startswith(b"data:")]
    events[-1]["response"]["content_filters"] = filters
    finish = decoded(sse(*events), "responses").message.finish
    assert finish == ("content_filter" if blocks else "stop")
    whole = Raw.json({**answer.body("responses", "m"), "content_filters": filters})
    with client(serve(streaming(sse(*events)), whole)) as sdk:
        last = list(sdk.responses.create(model="m", input="Hi", stream=True))[-1]
        for response in (last.response, sdk.responses.create(model="m", input="Hi")):
            reason = response.incomplete_details and response.incomplete_details.reason
            expected = ("incomplete", "content_filter") if blocks else ("completed", None)
            assert (response.status, reason, response.output_text) == (*expected, "Some text")

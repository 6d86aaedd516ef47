import json
import random

import pytest
from msgspec.structs import replace

import tailrace
from tailrace import Message, Usage
from tailrace.testing import Answer, Raw
from tests.engine.doors import post
from tests.helpers import decoded, request_body
from tests.observe.doors import DOORS, Ends, each_door, each_protocol

SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
SEARCH = {"server_tools": {"web_search": 2}}
BILLS = [
    ("chat", {"cost": 0.25, "server_tool_use_details": {"web_search_requests": 2}}, 0.25, SEARCH),
    ("chat", {"cost": {"request_cost": 0.1, "total_cost": 0.25}}, 0.25, {}),
    ("chat", {"estimated_cost": 0}, 0, {}),
    ("chat", {"cost": True, "server_tool_use": [1], "cache_creation": {"x": "y"}}, None, {}),
    ("responses", {"cost_in_usd_ticks": 2_500_000_000}, 0.25, {}),
    ("responses", {"server_side_tool_usage_details": {"web_search_calls": 2}}, None, SEARCH),
    (
        "anthropic",
        {
            "cache_creation": {"ephemeral_5m_input_tokens": 0, "ephemeral_1h_input_tokens": 7},
            "server_tool_use": {"web_search_requests": 2, "web_fetch_requests": 0},
        },
        None,
        {"cache_writes": {"1h": 7}, **SEARCH},
    ),
    (
        "bedrock",
        {"cacheDetails": [{"ttl": "1h", "inputTokens": 7}]},
        None,
        {"cache_writes": {"1h": 7}},
    ),
]


def billed(protocol, text, extras):
    body = Answer(text).body(protocol, "m")
    return Raw.json({**body, "usage": body["usage"] | extras})


@each_door
@each_protocol
def test_stats_count_an_attempt_that_failed(door, protocol, serve):
    """The first reply is empty, so it is asked for again, and the second is refused."""
    empty = door.reply(protocol)
    provider = serve(Raw.error(429, headers={"retry-after-ms": "1"}), empty, Raw.error(400))

    class Empty(tailrace.Stage):
        def on_start(self, turn):
            turn.profile = replace(turn.profile, retry_empty_replies=True)

    stats = door(provider, protocol, Empty()).outcome.stats
    assert (stats.attempts, stats.usage.input_tokens) == (3, 1)
    provider.replies = [empty, door.reply(protocol, "12345678")]
    stats = door(provider, protocol, Empty()).outcome.stats
    assert (stats.attempts, stats.usage.input_tokens, stats.usage.output_tokens) == (2, 2, 2)


def test_stats_count_a_stream_that_was_cut_and_sent_again(serve):
    provider = serve(Raw(Answer("Hello").frames("anthropic")[:1], end="cut"), "Hello")
    with provider.sync_model("m", "anthropic", stages=[tailrace.Retry(backoff=0)]) as model:
        stream = model.stream("Hi")
        assert stream.collect().usage.input_tokens == 1
    assert stream.stats.usage.input_tokens == 2


@each_protocol
async def test_stats_count_each_answer_that_was_asked_for(protocol, serve):
    provider, ends = serve("Hm.", "Well.", '{"n": 1}', "Hm.", "yes", "Hm."), Ends()
    async with provider.model("m", protocol, stages=[ends]) as model:
        await model.structured("Hi", SCHEMA, mode="prompt")
        await model.verdict("Hi", ["yes", "no"])
        with pytest.raises(tailrace.InvalidAnswer):
            await model.verdict("Hi", ["yes", "no"])
    assert [outcome.stats.usage.input_tokens for _, outcome in ends.seen] == [3, 2, 2]


@pytest.mark.parametrize(("protocol", "extras", "cost", "fields"), BILLS)
def test_what_a_provider_bills_is_kept_and_saved(protocol, extras, cost, fields):
    reply = decoded(billed(protocol, "Hi", extras).steps, protocol).message
    usage = reply.usage
    assert usage.cost == cost
    assert (usage.cache_writes, usage.server_tools) == tuple(
        map(fields.get, ("cache_writes", "server_tools"))
    )
    assert tailrace.parse_history(tailrace.dump_history([reply])) == [reply]


@each_door
@pytest.mark.parametrize(("protocol", "extras", "cost", "fields"), [BILLS[0], BILLS[4], *BILLS[6:]])
def test_it_is_in_the_stats_at_every_door(door, protocol, extras, cost, fields, serve):
    usage = door(serve(billed(protocol, "Hi", extras)), protocol).outcome.stats.usage
    assert usage == replace(usage, cost=cost, **fields)


def test_searches_that_responses_counts_beside_its_usage():
    body = Answer("Hi").body("responses") | {"tool_usage": {"web_search": {"num_requests": 2}}}
    usage = decoded(json.dumps(body).encode(), "responses").message.usage
    assert usage.server_tools == {"web_search": 2}


def test_a_runtime_is_told_the_cost_of_both_answers(serve):
    extras = BILLS[0][1]
    provider = serve(billed("chat", "Hm.", extras), billed("chat", '{"n": 1}', extras))
    asked = {"type": "json_schema", "json_schema": {"name": "a", "schema": SCHEMA}}
    body = request_body("chat", stream=False) | {"response_format": asked}
    usage = post(provider, "chat", body, stream=False).json()["usage"]
    assert (usage["prompt_tokens"], usage["cost"]) == (2, 0.5)
    assert usage["server_tool_use_details"] == {"web_search_requests": 4}


def test_usage_adds_up_in_any_order():
    choose = random.Random(1).choice

    def some():
        tallies = [None, {"a": 1}, {"a": 2, "b": 3}]
        counts = (choose([None, 0, 5]) for _ in range(5))
        return Usage(*counts, choose([None, 0.25]), choose(tallies), choose(tallies))

    for _ in range(200):
        a, b, c = some(), some(), some()
        assert sum([a, b, c]) == c + (b + a) and a + Usage() == a
    twice = Usage(1, cost=0.25, server_tools={"a": 1}) + Usage(cost=0.5, server_tools={"a": 2})
    assert twice == Usage(1, cost=0.75, server_tools={"a": 3})


def test_a_history_from_before_these_fields_opens():
    saved = '{"role":"assistant","usage":{"input_tokens":3,"cache_write_tokens":2}}'
    text = f'{{"format":"tailrace-history","version":1,"messages":[{saved}]}}'
    assert tailrace.parse_history(text) == [Message("assistant", usage=Usage(3, None, None, 2))]


def test_searches_that_responses_only_shows():
    actions = [{"type": "search"}, {"type": "open_page"}, {"type": "search"}]
    calls = [{"type": "web_search_call", "id": f"{n}", "action": a} for n, a in enumerate(actions)]
    body = Answer("Hi").body("responses") | {"output": [*calls, {"type": "file_search_call"}]}
    usage = decoded(json.dumps(body).encode(), "responses").message.usage
    assert usage.server_tools == {"web_search": 2, "file_search": 1}


@each_door
def test_geminis_searches_are_counted_and_its_own_counts_are_kept(door, serve):
    body = Answer("<think>Hm.</think>Hi").body("gemini")
    body["candidates"][0]["groundingMetadata"] = {"webSearchQueries": ["", "a", "b", "a"]}
    body["usageMetadata"]["toolUsePromptTokenCount"] = 50
    _, outcome, response = door(serve(Raw.json(body)), "gemini")
    assert outcome.stats.usage.server_tools == {"web_search": 2}
    if response is not None and "usageMetadata" in response.text:
        assert '"promptTokenCount":1,' in response.text


@pytest.mark.parametrize("door", ["translated", "translated-whole"])
@pytest.mark.parametrize(
    ("bill", "shown"),
    [
        (BILLS[0], '"cost":0.25,"server_tool_use":{"web_search_requests":2,'),
        (BILLS[4], '"cost":0.25'),
    ],
)
def test_a_translated_reply_has_what_was_billed(door, bill, shown, serve):
    protocol, extras, *_ = bill
    response = DOORS[door](serve(billed(protocol, "Hi", extras)), protocol).response
    assert shown in response.text

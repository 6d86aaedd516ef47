"""Reasoning that a runtime drops is put back, and only for its owner."""

import contextvars

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

import tailrace
from tailrace import Text, Thinking, ToolCall
from tailrace.pipeline.messages import Opaque, Wire
from tailrace.stages.request.reasoning_store import AMBIGUOUS
from tailrace.stages.request.recall import StoreWriter
from tailrace.stages.request.restoring import _compared, with_reasoning
from tailrace.testing import Answer, Raw
from tests.helpers import chat_stream, each_protocol
from tests.transport.clients import ASYNC, both_transports, request_for, streamed_and_whole

THOUGHT = Thinking("My private plan.", "c2lnbmVk")
CALL = ToolCall("call_1", "weather", {"city": "Oslo", "days": 2})
NEEDS_REASONING = "minimax-m2"


def history(protocol, *items):
    """The usual question and these items, as a body's fields."""
    body = request_for(protocol, stream=True)[1]
    key = next(key for key in ("messages", "input", "contents") if key in body)
    return {key: [*body[key], *items]}


def follow_up(protocol, text):
    said = {"role": "assistant", "content": text}, {"role": "user", "content": "And then?"}
    return history(protocol, *said)


def after_the_call(protocol):
    """As a runtime that keeps no reasoning would send it, with the arguments respelled."""
    spelled, given = '{"days": 2,  "city": "Oslo"}', {"days": 2, "city": "Oslo"}
    if protocol == "chat":
        call = {
            "id": "call_1",
            "type": "function",
            "function": {"name": "weather", "arguments": spelled},
        }
        said = {"role": "assistant", "content": None, "tool_calls": [call]}
        result = {"role": "tool", "tool_call_id": "call_1", "content": "Rain"}
    elif protocol == "responses":
        said = {
            "type": "function_call",
            "call_id": "call_1",
            "name": "weather",
            "arguments": spelled,
        }
        result = {"type": "function_call_output", "call_id": "call_1", "output": "Rain"}
    elif protocol == "anthropic":
        call = {"type": "tool_use", "id": "call_1", "name": "weather", "input": given}
        said = {"role": "assistant", "content": [call]}
        result = {
            "role": "user",
            "content": [{"type": "tool_result", "tool_use_id": "call_1", "content": "Rain"}],
        }
    elif protocol == "bedrock":
        call = {"toolUse": {"toolUseId": "call_1", "name": "weather", "input": given}}
        answer = {"toolResult": {"toolUseId": "call_1", "content": [{"text": "Rain"}]}}
        said, result = (
            {"role": "assistant", "content": [call]},
            {"role": "user", "content": [answer]},
        )
    else:
        said = {"role": "model", "parts": [{"functionCall": {"name": "weather", "args": given}}]}
        answer = {"name": "weather", "response": {"output": "Rain"}}
        result = {"role": "user", "parts": [{"functionResponse": answer}]}
    return history(protocol, said, result)


def has_thought(provider):
    return THOUGHT.text.encode() in provider.requests[-1].content


@both_transports
@streamed_and_whole
@each_protocol
def test_dropped_reasoning_and_signatures_are_put_back(connect, serve, kind, stream, protocol):
    call = ToolCall(CALL.id, CALL.name, CALL.arguments, signature="Y2FsbA==")
    provider, client = serve(Answer(THOUGHT, call), "Rain."), connect(kind)
    client.ask(provider, protocol, stream)
    client.ask(provider, protocol, not stream, after_the_call(protocol))
    sent = provider.requests[-1].content.decode()
    assert 0 < sent.index(THOUGHT.text) < sent.index("Oslo")
    assert (THOUGHT.signature in sent) == (protocol != "chat")
    assert (call.signature in sent) == (protocol in ("chat", "gemini"))
    assert client.kinds == ["reasoning_restored"]


@pytest.mark.parametrize("kept", [{}, {"reasoning_content": "Hm."}], ids=["dropped", "in a field"])
def test_lifted_thinking_goes_back_in_its_tags(connect, serve, kept):
    provider, client = serve("<think>Hm.</think>\n\nHi "), connect()
    client.ask(provider)
    fields = follow_up("chat", "Hi")
    fields["messages"][1] |= kept
    client.ask(provider, fields=fields)
    said = provider.requests[-1].json["messages"][1]
    assert said == {"role": "assistant", "content": "<think>Hm.</think>\n\nHi"}


def test_reasoning_that_the_runtime_kept_is_left_alone(connect, serve):
    provider, client = serve(Answer(THOUGHT, "Hi")), connect()
    client.ask(provider)
    fields = follow_up("chat", "Hi")
    fields["messages"][1]["reasoning_content"] = THOUGHT.text
    client.ask(provider, fields=fields)
    assert client.notices == []


def test_signed_details_are_put_back_but_never_replaced(connect, serve):
    detail = {"type": "reasoning.text", "format": "v1", "index": 0}
    deltas = [{"reasoning": t, "reasoning_details": [detail | {"text": t}]} for t in "ab"]
    provider, client = serve(Raw(chat_stream(*deltas, "Hi"))), connect()
    client.ask(provider)
    whole, other = [detail | {"text": "ab"}], [detail | {"format": "v2", "text": "ab"}]
    for kept, sent in [({}, whole), ({"reasoning_details": other}, other)]:
        fields = follow_up("chat", "Hi")
        fields["messages"][1] |= {"reasoning": "ab", **kept}
        client.ask(provider, fields=fields)
        assert provider.requests[-1].json["messages"][1]["reasoning_details"] == sent


def with_own_reasoning(protocol):
    """A follow-up whose turn has reasoning, though not the stored reply's."""
    fields = after_the_call(protocol)
    (items,) = fields.values()
    if protocol == "chat":
        items[1]["reasoning_content"] = "Mine."
    elif protocol == "responses":
        items.insert(1, {"type": "reasoning", "summary": [], "encrypted_content": "bWluZQ=="})
    elif protocol == "anthropic":
        items[1]["content"].insert(0, {"type": "thinking", "thinking": "Mine.", "signature": "bQ"})
    elif protocol == "bedrock":
        items[1]["content"].insert(0, {"reasoningContent": {"reasoningText": {"text": "Mine."}}})
    else:
        items[1]["parts"][0]["thoughtSignature"] = "bWluZQ=="
    return fields


@each_protocol
def test_reasoning_that_a_request_has_is_never_replaced(connect, serve, protocol):
    provider, client = serve(Answer(THOUGHT, CALL)), connect()
    client.ask(provider, protocol)
    client.ask(provider, protocol, fields=(fields := with_own_reasoning(protocol)))
    assert provider.requests[-1].json == request_for(protocol, True)[1] | fields


@each_protocol
@pytest.mark.parametrize(
    ("first", "second", "restored"),
    [
        ([THOUGHT], [THOUGHT], True),
        ([THOUGHT], [Thinking("Another plan.", "b3RoZXI=")], False),
        ([THOUGHT], [], False),
        ([], [THOUGHT], False),
    ],
)
def test_replies_that_share_a_key_must_agree(connect, serve, protocol, first, second, restored):
    provider = serve(Answer(*first, CALL), Answer(*second, CALL), Answer(*first, CALL), "Rain.")
    client = connect()
    for _ in range(3):
        client.ask(provider, protocol)
    client.ask(provider, protocol, fields=after_the_call(protocol))
    assert (b"plan." in provider.requests[-1].content) is restored


def test_replies_that_are_stored_at_the_same_moment_must_agree_too():
    writer = StoreWriter(tailrace.MemoryStore())
    first, second = writer.write("key", b"Ada's"), writer.write("key", b"Bob's")
    first.send(next(first))  # It has read the store, and is writing.
    assert list(second) == []
    list(first)
    assert writer.store.get(["key"]) == [AMBIGUOUS]


@pytest.mark.parametrize("place", ["where it was", "on the text"])
def test_a_signature_in_url_safe_base64_is_not_missing(connect, serve, place):
    provider, client = serve(Answer("Hi", Text("", "ab+/cd=="))), connect()
    client.ask(provider, "gemini")
    signed = {"text": "", "thoughtSignature": "ab-_cd=="}
    parts = [{"text": "Hi"}, signed] if place == "where it was" else [signed | {"text": "Hi"}]
    asks = {"role": "user", "parts": [{"text": "And then?"}]}
    fields = history("gemini", {"role": "model", "parts": parts}, asks)
    client.ask(provider, "gemini", fields=fields)
    assert "reasoning_restored" not in client.kinds
    assert provider.requests[-1].content.count(b"cd==") == 1


def test_only_what_was_dropped_is_added(connect, serve):
    call = ToolCall(CALL.id, CALL.name, CALL.arguments, signature="Y2FsbA==")
    provider, client = serve(Answer(Thinking("Hm.", "ab+/"), call)), connect()
    client.ask(provider, "gemini")
    fields = after_the_call("gemini")
    parts = fields["contents"][1]["parts"]
    parts.insert(0, {"text": "Hm.", "thought": True, "thoughtSignature": "ab-_"})
    client.ask(provider, "gemini", fields=fields)
    parts[1]["thoughtSignature"] = call.signature
    assert provider.requests[-1].json["contents"] == fields["contents"]


KINDS = {
    "text": lambda n, signature: Text(f"Said {n}.", signature),
    "thinking": lambda n, signature: Thinking(f"Thought {n}.", signature),
    "call": lambda n, signature: ToolCall(f"c{n}", "weather", signature=signature),
}


@given(st.lists(st.tuples(st.sampled_from(list(KINDS)), st.booleans(), st.booleans()), max_size=6))
def test_whatever_reasoning_is_dropped_comes_back_once_and_in_its_place(plan):
    original, kept = [], []
    for n, (kind, is_signed, is_dropped) in enumerate(plan):
        original.append(block := KINDS[kind](n, f"sig{n}" * (is_signed or kind == "thinking")))
        if not is_dropped:
            kept.append(block)
        elif kind != "thinking":
            kept.append(replace(block, signature=""))
    turn = tailrace.Message.assistant(*kept)
    restored = with_reasoning([turn], tailrace.Message.assistant(*original))
    assert (restored is None) == (kept == original)
    assert list((restored or turn).blocks) == original


WIRES = st.sampled_from([None, None, Wire("p", {}), Wire("p", {"id": "i"})])
WORDS, SIGNATURES = st.sampled_from(["", " ", "a", "b"]), st.sampled_from(["", "s-", "s+", "="])
THOUGHTS = st.builds(
    Thinking,
    WORDS,
    SIGNATURES,
    channel=st.sampled_from(["", "content"]),
    tags=st.sampled_from([None, None, ("<", ">")]),
    wire=WIRES,
)
BARE = st.builds(Text, WORDS, wire=WIRES) | st.builds(ToolCall, WORDS, WORDS, wire=WIRES)
ANY = THOUGHTS | st.builds(Text, WORDS, SIGNATURES) | st.just(Opaque("o", Wire("p", {})))
BLOCKS = st.lists(BARE, max_size=3) | st.lists(BARE | ANY, max_size=3)
FIELDS = st.sampled_from([None, None, None, Wire("p", {"reasoning_details": [1]})])


@settings(max_examples=300)
@given(THOUGHTS, BLOCKS, FIELDS, BLOCKS, FIELDS, st.booleans())
def test_the_usual_turn_is_restored_as_any_other(thought, said, fields, kept, own, keeps):
    original = tailrace.Message("assistant", (thought, *said), wire=fields)
    run = [tailrace.Message("assistant", (*[thought] * keeps, *kept), wire=own)]
    assert with_reasoning(run, original) == _compared(run, original)


def test_a_responses_message_gets_the_id_that_its_reasoning_needs(connect, serve):
    provider, client = serve(Answer(THOUGHT, "Hi")), connect()
    output = client.ask(provider, "responses", False).json["output"]
    client.ask(provider, "responses", fields=follow_up("responses", "Hi"))
    assert provider.requests[-1].json["input"][1:3] == output


def test_server_side_blocks_keep_their_places(connect, serve):
    search = {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}}
    blocks = (
        THOUGHT,
        Opaque("server_tool_use", Wire("anthropic", search)),
        Thinking("More.", "s2"),
        Text("Hi"),
    )
    provider, client = serve(Answer(*blocks)), connect()
    client.ask(provider, "anthropic")
    text = {"type": "text", "text": "Hi", "cache_control": {"type": "ephemeral"}}
    client.ask(provider, "anthropic", fields=follow_up("anthropic", [search, text]))
    content = provider.requests[-1].json["messages"][1]["content"]
    assert [block["type"] for block in content[::2]] == ["thinking", "thinking"]
    assert content[1::2] == [search, text]


def test_a_turn_that_was_continued_gets_all_its_reasoning_back(connect, serve):
    provider = serve(Answer(THOUGHT, "One,"), Answer(Thinking("More.", "s2"), " two."))
    client, first = connect(), {"role": "assistant", "content": "One,"}
    client.ask(provider, "anthropic")
    client.ask(provider, "anthropic", fields=history("anthropic", first))
    client.ask(provider, "anthropic", fields=follow_up("anthropic", "One, two."))
    content = provider.requests[-1].json["messages"][1]["content"]
    said = [block.get("thinking") or block["text"] for block in content]
    assert said == [THOUGHT.text, "One,", "More.", " two."]


ADA = {"authorization": "Bearer ada"}


@pytest.mark.parametrize(
    ("change", "restored"),
    [
        ({}, True),
        ({"headers": ADA | {"cookie": "balancer=7", "x-request-id": "2"}}, True),
        ({"headers": {"authorization": "Bearer bob"}}, False),
        ({"headers": {}}, False),
        ({"headers": ADA | {"x-user-token": "bob"}}, False),
        ({"headers": ADA | {"openai-project": "other"}}, False),
        ({"headers": ADA | {"x-tailrace-scope": "bob"}}, False),
        ({"headers": ADA | {"x-user-id": "bob"}}, False),
        ({"headers": ADA | {"x-forwarded-user": "bob"}}, False),
        ({"headers": ADA | {"x-jwt-assertion": "bob"}}, False),
        ({"headers": ADA | {"user-agent": "other", "x-request-id": "2"}}, True),
        ({"fields": follow_up("chat", "Hi") | {"user_id": "bob"}}, False),
        ({"fields": follow_up("chat", "Hi") | {"metadata": {"user_id": "bob"}}}, False),
        ({"fields": follow_up("chat", "Hi") | {"metadata": {"step": "2"}}}, True),
        ({"fields": follow_up("chat", "Hi") | {"documents": [{"text": "Bob's"}]}}, False),
        ({"params": {"key": "bob"}}, False),
        ({"model": "other"}, False),
        ({"fields": follow_up("chat", "Hi") | {"user": "bob"}}, False),
        ({"fields": follow_up("chat", "Hello")}, False),
        ({"fields": follow_up("chat", "Hi") | {"tools": []}}, False),
        (
            {
                "fields": {
                    "messages": [
                        {"role": "system", "content": "x"},
                        *follow_up("chat", "Hi")["messages"],
                    ]
                }
            },
            False,
        ),
    ],
)
def test_reasoning_is_only_for_the_same_owner_and_conversation(connect, serve, change, restored):
    provider, client = serve(Answer(THOUGHT, "Hi")), connect()
    client.ask(provider, headers=ADA)
    client.ask(provider, **{"headers": ADA, "fields": follow_up("chat", "Hi"), **change})
    assert has_thought(provider) is restored
    assert "x-tailrace-scope" not in provider.requests[-1].headers


def test_a_cookie_separates_users_who_have_no_other_credential(connect, serve):
    provider, client = serve(Answer(THOUGHT, "Hi")), connect()
    client.ask(provider, headers={"cookie": "user=ada; theme=dark"})
    for user in ("bob", "ada"):
        cookie = {"cookie": f"user={user}; theme=dark"}
        client.ask(provider, fields=follow_up("chat", "Hi"), headers=cookie)
        assert has_thought(provider) is (user == "ada")


def test_another_endpoint_does_not_get_it(connect, serve):
    first, second, client = serve(Answer(THOUGHT, "Hi")), serve("Ok"), connect()
    client.ask(first)
    client.ask(second, fields=follow_up("chat", "Hi"))
    assert not has_thought(second)


def test_a_scope_function_is_asked_for_each_request(connect, serve):
    user = contextvars.ContextVar("user")
    provider, client = serve(Answer(THOUGHT, "Hi")), connect(scope=user.get)
    user.set("ada")
    client.ask(provider)
    for name in ("bob", "ada"):
        user.set(name)
        client.ask(provider, fields=follow_up("chat", "Hi"))
        assert has_thought(provider) is (name == "ada")


def test_a_miss_is_reported_only_where_the_model_needs_its_reasoning(connect, serve):
    provider, client = serve(Answer(CALL)), connect()
    client.ask(provider, fields=after_the_call("chat"))
    assert client.kinds == []
    client.ask(provider, fields=after_the_call("chat"), model=NEEDS_REASONING)
    assert client.kinds == ["reasoning_missing"]


def test_a_turn_that_had_no_reasoning_is_no_miss(connect, serve):
    provider, client = serve(Answer(CALL)), connect()
    client.ask(provider, model=NEEDS_REASONING)
    client.ask(provider, fields=after_the_call("chat"), model=NEEDS_REASONING)
    assert client.kinds == []


class SharedStore:
    def __init__(self):
        self.entries = {}

    async def get(self, keys):
        return [self.entries.get(key) for key in keys]

    async def set(self, key, value):
        self.entries[key] = value


def test_workers_can_share_a_store_that_holds_no_key_or_prompt(connect, serve):
    provider, store = serve(Answer(THOUGHT, "Hi")), SharedStore()
    connect(ASYNC, store=store).ask(provider, headers={"authorization": "Bearer sk-secret"})
    second = connect(ASYNC, store=store)
    second.ask(
        provider, fields=follow_up("chat", "Hi"), headers={"authorization": "Bearer sk-secret"}
    )
    assert has_thought(provider)
    assert "sk-secret" not in repr(store.entries)
    assert "Weather?" not in repr(store.entries)


@pytest.mark.parametrize("fault", [ConnectionError(), [b"garbage"], []], ids=repr)
def test_a_broken_store_costs_only_the_reasoning(connect, serve, fault):
    class Broken:
        def get(self, keys):
            if isinstance(fault, Exception):
                raise fault
            return fault

        def set(self, key, value):
            raise ConnectionError

    client = connect(store=Broken())
    result = client.ask(serve(Answer(THOUGHT, "Hi")), fields=follow_up("chat", "Hi"))
    assert (result.message().text, client.kinds) == ("Hi", ["reasoning_missing"])


@pytest.mark.parametrize("off", [{"store": None}, {"disable": ["reasoning_restored"]}], ids=repr)
def test_the_store_can_be_switched_off(connect, serve, off):
    provider, client = serve(Answer(THOUGHT, "Hi")), connect(**off)
    client.ask(provider)
    client.ask(provider, fields=follow_up("chat", "Hi"))
    assert not has_thought(provider)


def test_the_memory_store_drops_what_was_used_longest_ago():
    store, value = tailrace.MemoryStore(max_bytes=35_000), b"x" * 10_000
    for key in "abca":
        store.set(key, value)
    store.get(["b"])
    store.set("d", value)
    assert store.get(list("abcd")) == [value, value, None, value]
    store.set("huge", value * 9)
    assert store.get([*"abd", "huge"]) == [value, value, value, None]


def test_a_huge_number_and_half_a_surrogate_pair_do_not_lose_the_reasoning(connect, serve):
    call = ToolCall("call_1", "weather", {"days": 2**70})
    provider, client = serve(Answer(Thinking("Cut \ud83d", "c2lnbmVk"), call), "Done."), connect()
    client.ask(provider, "anthropic")
    used = {"type": "tool_use", "id": call.id, "name": call.name, "input": call.arguments}
    result = {"type": "tool_result", "tool_use_id": call.id, "content": "Rain."}
    said = {"role": "assistant", "content": [used]}, {"role": "user", "content": [result]}
    client.ask(provider, "anthropic", fields=history("anthropic", *said))
    assert provider.requests[-1].json["messages"][1]["content"][0]["signature"] == "c2lnbmVk"

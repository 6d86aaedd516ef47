"""What goes to Converse: bodies, each family's rules, and the mends after a refusal."""

import json
from contextlib import closing

import boto3
import pytest

import tailrace
from tailrace import File, Image, Message, Text, Thinking, ToolCall
from tailrace.testing import Answer
from tests.bedrock.rules import as_arguments, history_faults, shape_faults
from tests.bedrock.wire import (
    ARN,
    CLAUDE,
    NOVA,
    RICH,
    SERVER_TOOL,
    call,
    converse,
    delta,
    refusal,
    served,
    stop,
)
from tests.helpers import WEATHER, decoded

LLAMA, GPT_OSS = "meta.llama3-3-70b-instruct-v1:0", "openai.gpt-oss-120b-1:0"
VENDOR = "additionalModelRequestFields"
POINT = {"cachePoint": {"type": "default"}}
SPEC = {"toolSpec": {"name": "weather", "inputSchema": {"json": {"type": "object"}}}}
OSLO = ToolCall("tooluse_1", "weather", {"city": "Oslo"})
LOOP = [Message.user("Weather?"), Message.assistant(OSLO), Message.tool(OSLO, "Rain.")]


@pytest.fixture
def sent(serve):
    """Gives the last body that a model sent."""

    def send(name, history="Hi", replies=(), profile=None, **parameters):
        send.provider, send.notices = serve(*replies, "Done."), []
        options = {"profile": profile, "on_notice": send.notices.append}
        with send.provider.sync_model(name, "bedrock", **options) as model:
            model.complete(history, **parameters)
        body = send.provider.requests[-1].json
        assert shape_faults(body) == []
        return body

    return send


def user(*blocks):
    return {"role": "user", "content": [{"text": b} if type(b) is str else b for b in blocks]}


def assistant(*blocks):
    return user(*blocks) | {"role": "assistant"}


def use(call_id="a", given=None):
    return {"toolUse": {"toolUseId": call_id, "name": "weather", "input": given or {}}}


def result(*content, call_id="a", **fields):
    return {"toolResult": {"toolUseId": call_id, "content": user(*content)["content"], **fields}}


def document(name="a", form="pdf"):
    return {"document": {"name": name, "format": form, "source": {"bytes": "YQ=="}}}


def thought(**fields):
    return {"reasoningContent": {"reasoningText": {"text": "Hm.", **fields}}}


@pytest.mark.parametrize("name", [CLAUDE, ARN])
def test_the_path_and_the_body_are_boto3s(sent, name):
    files = Image.from_bytes(b"png", "image/png"), File.from_bytes(b"a,b", "text/csv", "my.csv")
    history = [Message.user("Weather?", *files), *LOOP[1:], "More."]
    guard = {"guardrailConfig": {"guardrailIdentifier": "g1", "guardrailVersion": "1"}}
    options = {"max_tokens": 9, "temperature": 0.5, "stop": "END", "tool_choice": "weather"}
    sent(name, history, system="Be brief.", tools=[WEATHER], extra=guard, **options)
    picture = {"image": {"format": "png", "source": {"bytes": b"png"}}}
    table = {"document": {"format": "csv", "name": "my csv", "source": {"bytes": b"a,b"}}}
    schema = {"inputSchema": {"json": WEATHER.parameters}}
    spec = {"name": "weather", "description": WEATHER.description, **schema}
    messages = [
        user("Weather?", picture, table),
        assistant(use(OSLO.id, OSLO.arguments)),
        user(result("Rain.", call_id=OSLO.id), "More."),
    ]
    session = boto3.Session("id", "secret", region_name="us-east-1")
    with closing(session.client("bedrock-runtime", endpoint_url=sent.provider.url)) as client:
        reply = client.converse_stream(
            modelId=name,
            system=[{"text": "Be brief."}],
            messages=messages,
            inferenceConfig={"maxTokens": 9, "temperature": 0.5, "stopSequences": ["END"]},
            toolConfig={"tools": [{"toolSpec": spec}], "toolChoice": {"tool": {"name": "weather"}}},
            **guard,
        )
        assert list(reply["stream"])[-2] == {"messageStop": {"stopReason": "end_turn"}}
    ours, theirs = sent.provider.requests
    assert (ours.path, ours.json) == (theirs.path, theirs.json)
    assert sent(name, messages, tools=[SPEC])["messages"] == theirs.json["messages"]


@pytest.mark.parametrize(
    ("name", "level", "fields"),
    [
        (CLAUDE, "low", {"thinking": {"type": "enabled", "budget_tokens": 2048}}),
        (
            "global.anthropic.claude-sonnet-5",
            "high",
            {
                "thinking": {"type": "adaptive", "display": "summarized"},
                "output_config": {"effort": "high"},
            },
        ),
        (NOVA, "max", {"reasoningConfig": {"type": "enabled", "maxReasoningEffort": "high"}}),
        (NOVA, "off", None),
        (GPT_OSS, "off", {"reasoning_effort": "low"}),
        ("us.openai.gpt-5.6-sol", "minimal", {"reasoning": {"effort": "low"}}),
        ("us.xai.grok-4.6", "xhigh", {"reasoning": {"effort": "xhigh"}}),
        ("qwen.qwen3-32b-v1:0", "off", {"reasoning_config": "none"}),
        ("deepseek.v3.2", "low", {"reasoning_effort": "high"}),
        ("zai.glm-5.3", "off", {"reasoning_effort": "low"}),
        *((name, "high", None) for name in ("amazon.nova-pro-v1:0", LLAMA, ARN)),
    ],
)
def test_each_family_is_asked_to_think_in_its_own_way(sent, name, level, fields):
    assert sent(name, thinking=level).get(VENDOR) == fields


def test_a_profile_names_the_family_that_an_arn_hides(sent):
    profile = {"model": "a1b2c3", "family": "anthropic.claude-sonnet-4-5"}
    body = sent(ARN, thinking="high", profile=profile)
    assert body[VENDOR]["thinking"]["budget_tokens"] < body["inferenceConfig"]["maxTokens"]


def test_calls_are_forbidden_in_the_way_that_the_family_allows(sent):
    body = sent(CLAUDE, LOOP, tools=[WEATHER], tool_choice="none")
    assert (list(body["toolConfig"]), body[VENDOR]) == (
        ["tools"],
        {"tool_choice": {"type": "none"}},
    )
    body = sent(NOVA, LOOP, tools=[WEATHER], tool_choice="none")
    assert (list(body), list(history_faults(NOVA, body))) == (["messages"], [])
    assert "Rain." in str(body)


def test_a_schema_goes_as_text(serve):
    provider = serve('{"city": "Oslo"}')
    with provider.sync_model(CLAUDE, "bedrock") as model:
        assert model.structured("Where?", WEATHER.parameters) == {"city": "Oslo"}
    form = provider.requests[0].json["outputConfig"]["textFormat"]["structure"]["jsonSchema"]
    assert json.loads(form["schema"])["additionalProperties"] is False


def test_media_at_a_web_address_is_a_clear_error(sent):
    with pytest.raises(tailrace.InvalidRequest, match=r"messages\[0\].blocks\[1\]"):
        sent(CLAUDE, [Message.user("See.", Image(url="https://example.com/a.png"))])


def replied(name, data):
    reply = decoded(data, "bedrock", request={"modelId": name}).message
    answers = [Message.tool(call, "Rain.") for call in reply.tool_calls] or [Message.user("And?")]
    return tailrace.parse_history(tailrace.dump_history([Message.user("Hi"), reply, *answers]))


def test_a_reply_goes_back_as_it_came(sent):
    said = sent(CLAUDE, replied(CLAUDE, RICH), tools=[WEATHER])["messages"][1]["content"]
    assert [next(iter(block)) for block in said] == [
        "reasoningContent",
        "citationsContent",
        "toolUse",
    ]
    assert said[0]["reasoningContent"]["reasoningText"] == {"text": "Hm", "signature": "c2ln"}
    assert sent.notices == []
    tools = [{"systemTool": {"name": "nova_code_interpreter"}}]
    said = sent(NOVA, replied(NOVA, SERVER_TOOL), tools=tools)["messages"][1]["content"]
    assert [next(iter(block)) for block in said] == ["toolUse", "toolResult"]


def test_blank_blocks_of_a_reply_are_not_sent_back(sent):
    pieces = ({"text": "One."}, {"text": "\n"}, {"citation": {"title": "t"}}, {"text": "Two."})
    data = converse(*(delta(n, **piece) + stop(n) for n, piece in enumerate(pieces)))
    assert sent(NOVA, replied(NOVA, data))["messages"][1] == assistant("One.\n", "Two.")


@pytest.mark.parametrize("protocol", ["chat", "responses", "anthropic", "gemini"])
def test_a_conversation_moves_to_another_protocol_and_back(serve, sent, protocol):
    history = replied(CLAUDE, RICH)
    provider = serve(Answer(Thinking("Other.", "b3RoZXI="), "Wet."))
    with provider.sync_model("m", protocol) as model:
        history += [model.complete(history, tools=[WEATHER]), Message.user("And?")]
    assert b"Twenty" in provider.requests[0].content and b"c2ln" not in provider.requests[0].content
    body = sent(CLAUDE, history, tools=[WEATHER])
    assert list(history_faults(CLAUDE, body)) == []
    assert "c2ln" in str(body) and "b3RoZXI=" not in str(body)


ASK, CALLED = user("Go."), assistant(use())
BRIDGE = assistant("I have the tool results.")
VIDEO = {"video": {"format": "mp4", "source": {"bytes": "YQ=="}}}
#: A model, a history, and what it becomes. None means that it goes as it came.
HISTORIES = {
    "two user turns": (NOVA, [ASK, ASK], None),
    "claude opens": (CLAUDE, [assistant("Hi."), ASK], None),
    "an unknown model opens": (ARN, [assistant("Hi."), ASK], None),
    "nova opens": (
        NOVA,
        [assistant("Hi."), ASK],
        [user("(The earlier conversation is omitted.)"), assistant("Hi."), ASK],
    ),
    "blank text": (ARN, [user(" ", "Go.")], [ASK]),
    "a blank result": (
        ARN,
        [ASK, CALLED, user(result(" "))],
        [ASK, CALLED, user(result("(empty)"))],
    ),
    "an empty error": (
        ARN,
        [ASK, CALLED, user(result(status="error"))],
        [ASK, CALLED, user(result("(the tool failed without output)", status="error"))],
    ),
    "split results": (
        ARN,
        [ASK, assistant(use(), use("b")), user(result("1")), user(result("2", call_id="b"))],
        [ASK, assistant(use(), use("b")), user(result("1"), result("2", call_id="b"))],
    ),
    "json": (
        ARN,
        [ASK, assistant(use(given={"": 1})), user(result({"json": [1]}, {"json": {"a": 1}}))],
        [ASK, assistant(use(given={"(blank)": 1})), user(result("[1]", {"json": {"a": 1}}))],
    ),
    "text beside results": (NOVA, [ASK, CALLED, user(result("1"), "Go.", document())], None),
    "llama's results": (
        LLAMA,
        [ASK, CALLED, user(result("1"), "Go.")],
        [ASK, CALLED, user(result("1")), BRIDGE, ASK],
    ),
    "claude's results": (
        CLAUDE,
        [ASK, CALLED, user(result("1"), "Go.", document())],
        [ASK, CALLED, user(result("1")), BRIDGE, user("Go.", document())],
    ),
    "writer's status": (
        "us.writer.palmyra-x5-v1:0",
        [ASK, CALLED, user(result("1", status="success"))],
        [ASK, CALLED, user(result("1"))],
    ),
    "documents": (
        ARN,
        [user(document("a.pdf"), document("a pdf"), document("b_1"))],
        [
            user(
                document("a pdf"),
                document("a pdf (2)"),
                document("b_1"),
                "See the attached document.",
            )
        ],
    ),
    "a signature for an unknown model": (
        ARN,
        [ASK, assistant(thought(signature="s"), "A"), ASK],
        None,
    ),
    "a signature for gpt-oss": (
        GPT_OSS,
        [ASK, assistant(thought(signature="s"), "A"), ASK],
        [ASK, assistant(thought(), "A"), ASK],
    ),
    "no signature for claude": (
        CLAUDE,
        [ASK, assistant(thought(), "A"), ASK],
        [ASK, assistant("A"), ASK],
    ),
    "reasoning for llama": (
        LLAMA,
        [ASK, assistant(thought(), "A"), ASK],
        [ASK, assistant("A"), ASK],
    ),
    "cache points": (CLAUDE, [user("Go.", document(), POINT)], None),
    "misplaced cache points": (
        CLAUDE,
        [user("Go.", POINT, POINT), assistant("A"), user(POINT, "Go.", VIDEO, POINT)],
        [user("Go.", POINT), assistant("A", POINT), user("Go.", POINT, VIDEO)],
    ),
    "five cache points": (
        ARN,
        [user(*["Go.", POINT] * 5)],
        [user("Go.", POINT, "Go.", *["Go.", POINT] * 3)],
    ),
}


@pytest.mark.parametrize("case", HISTORIES)
def test_a_history_is_mended_only_where_its_model_is_known_to_refuse(case):
    name, given, expected = HISTORIES[case]
    body = {"modelId": name, "messages": given, "toolConfig": {"tools": [SPEC]}}
    repaired, notices = tailrace.repair_request(body, "generic")
    assert (repaired["messages"], bool(notices)) == (expected or given, bool(expected))
    assert tailrace.repair_request(repaired, "generic").body is repaired


def test_the_arguments_of_a_boto3_call_keep_their_bytes():
    body = as_arguments({"modelId": CLAUDE, "messages": [user(document("a.pdf"), "Go.")]})
    repaired = tailrace.repair_request(body, "generic").body
    assert repaired["messages"] == as_arguments([user(document("a pdf"), "Go.")])


def test_nova_takes_no_cache_point_on_tools_and_no_lifetime():
    long = {"cachePoint": {"type": "default", "ttl": "1h"}}
    body = {"messages": [user("Go.", long)], "toolConfig": {"tools": [SPEC, long]}}
    assert tailrace.repair_request(body, CLAUDE).body is body
    expected = {"messages": [user("Go.", POINT)], "toolConfig": {"tools": [SPEC]}}
    assert tailrace.repair_request(body, NOVA).body == expected


def test_automatic_caching_keeps_to_the_rules(sent):
    notes = File.from_bytes(b"a", "text/plain", "notes")
    body = sent(CLAUDE, [Message.user("Go.", notes)], system="Hi.", tools=[WEATHER], cache="auto")
    assert body["system"][-1] == body["toolConfig"]["tools"][-1] == POINT
    assert (body["messages"][0]["content"][1], sent.notices) == (POINT, [])
    assert "cachePoint" not in str(sent(LLAMA, system="Hi.", cache="auto"))


def test_a_name_that_converse_refuses_gets_an_alias(serve):
    def reply(request):
        name = request.json["toolConfig"]["tools"][0]["toolSpec"]["name"]
        assert "." not in name
        return served(converse(call(0, "{}", name), reason="tool_use"))

    with serve(reply).sync_model(NOVA, "bedrock") as model:
        message = model.complete("Go.", tools=[tailrace.Tool("files.read")])
    assert [call.name for call in message.tool_calls] == ["files.read"]


SIGNED = [Message.user("Go."), Message.assistant(Thinking("Hm.", "c2ln"), "A"), Message.user("So?")]
FAILED = [*LOOP[:2], Message.tool(OSLO, "No.", is_error=True)]


@pytest.mark.parametrize(
    ("said", "history", "parameters", "gone"),
    [
        ("A conversation must start with a user message.", SIGNED[1:], {}, '[{"role": "assistant"'),
        (
            "A conversation must alternate between user and assistant roles.",
            [user("One."), user("Two.")],
            {},
            '"One."}]',
        ),
        ("This model doesn't support the status field.", FAILED, {}, "status"),
        (
            "This model doesn't support the reasoningContent.reasoningText.signature field.",
            SIGNED,
            {},
            "c2ln",
        ),
        ("User messages cannot contain reasoning content.", SIGNED, {}, "Hm."),
        (
            "This model doesn't support the cachePoint field.",
            [user("Go.", POINT)],
            {},
            "cachePoint",
        ),
        ("This model doesn't support system messages.", "Go.", {"system": "Hi."}, '"system"'),
        ("This model doesn't support the temperature field.", "Go.", {"temperature": 1}, "temp"),
        (
            "The maximum tokens you requested exceeds the model limit of 8192.",
            "Go.",
            {"max_tokens": 9000},
            "9000",
        ),
        (
            "The model returned the following errors: Malformed input request: #: extraneous key"
            " [top_k] is not permitted, please reformat your input and try again.",
            "Go.",
            {"extra": {VENDOR: {"top_k": 5}}},
            "top_k",
        ),
        (
            "Conversation blocks and tool result blocks cannot be provided in the same turn.",
            [*LOOP, Message("user", (Text("More."),))],
            {},
            '}}, {"text": "More."',
        ),
        (
            "The model returned the following errors: messages.1.content.0: Invalid `signature` in"
            " `thinking` block",
            SIGNED,
            {},
            "c2ln",
        ),
    ],
)
def test_a_refusal_is_mended(sent, said, history, parameters, gone):
    sent(ARN, history, [refusal(said)], tools=[WEATHER], **parameters)
    assert [gone in json.dumps(request.json) for request in sent.provider.requests] == [True, False]


@pytest.mark.parametrize("redacted", [False, True])
@pytest.mark.parametrize("protocols", [("bedrock", "anthropic"), ("anthropic", "bedrock")])
def test_claudes_signed_thinking_crosses_protocols(serve, protocols, redacted):
    thought = tailrace.Thinking("" if redacted else "Hm.", "c2lnbmVk", redacted)
    provider = serve(Answer(thought, tailrace.ToolCall("a", "f", "{}")))
    history, tools = [tailrace.Message.user("Hi")], [{"name": "f"}]
    for protocol in protocols:
        with provider.sync_model("claude-sonnet-4-5", protocol) as model:
            reply = model.complete(history, tools=tools, thinking="low")
        history += [reply, tailrace.Message.tool("a", "Done.")]
    assert (b"c2lnbmVk" in provider.requests[1].content) is not redacted
    with provider.sync_model(NOVA, "bedrock") as model:
        model.complete(history, tools=tools)
    assert b"c2lnbmVk" not in provider.requests[2].content


def test_a_model_that_streams_no_tools_is_asked_for_a_whole_reply(serve):
    refused = refusal("This model doesn't support tool use in streaming mode.")
    answer = Answer(ToolCall("a", "f", "{}"))
    provider = serve(
        lambda r: refused if "toolConfig" in r.json and "-stream" in r.path else answer
    )
    with provider.sync_model("meta.llama3-3-70b-instruct-v1:0", "bedrock") as model:
        for _ in range(2):
            assert model.complete("Hi", tools=[{"name": "f"}]).tool_calls[0].name == "f"
        model.complete("Hi")
    assert [r.path.endswith("-stream") for r in provider.requests] == [True, False, False, True]

    session = boto3.Session("id", "secret", region_name="us-east-1")
    client = session.client("bedrock-runtime", endpoint_url=provider.url)
    with closing(client), pytest.raises(client.exceptions.ValidationException):
        tailrace.wrap_boto3(client).converse_stream(modelId="m", **provider.requests[0].json)
    assert len(provider.requests) == 5


def test_novas_high_effort_goes_with_no_sampling_and_gives_way_to_a_limit(sent):
    body = sent(NOVA, thinking="high", temperature=0.5)
    assert body[VENDOR]["reasoningConfig"]["maxReasoningEffort"] == "high"
    assert not body.get("inferenceConfig")
    body = sent(NOVA, thinking="high", temperature=0.5, max_tokens=99)
    assert body[VENDOR]["reasoningConfig"]["maxReasoningEffort"] == "medium"
    assert body["inferenceConfig"] == {"temperature": 0.5, "maxTokens": 99}


def test_empty_fields_are_left_out_and_a_point_outlasts_blank_text():
    history = [user("a"), assistant(thought(signature=""), "b"), user("c", "", POINT)]
    mended = [user("a"), assistant(thought(), "b"), user("c", POINT)]
    described = {"toolSpec": SPEC["toolSpec"] | {"description": ""}}
    for given, wanted in (([described], {"toolConfig": {"tools": [SPEC]}}), ([], {})):
        body = {"messages": history, "toolConfig": {"tools": given}}
        repaired = tailrace.repair_request(body, f"bedrock:{GPT_OSS}").body
        assert repaired == {"messages": mended, **wanted}


def test_a_body_for_a_compatible_endpoint_is_not_made_a_converse_one():
    for model in (GPT_OSS, CLAUDE):
        body = {"model": model, "max_tokens": 9, "messages": [{"role": "user", "content": "Hi"}]}
        assert tailrace.repair_request(body, "bedrock").body is body


def test_cache_points_go_when_they_are_refused_as_a_denial(sent):
    said = "You invoked an unsupported model or your request did not allow prompt caching."
    denial = refusal(said, 403, "AccessDeniedException")
    assert sent(LLAMA, [user("a", POINT)], [denial])["messages"] == [user("a")]


def test_a_schema_is_made_an_object_when_that_is_demanded(sent):
    said = "The value at toolConfig.tools.0.toolSpec.inputSchema.json.type must be"
    tool = {"name": "f", "parameters": {"properties": {"a": {"type": "string"}}}}
    body = sent(CLAUDE, replies=[refusal(f"{said} one of the following: object.")], tools=[tool])
    assert body["toolConfig"]["tools"][0]["toolSpec"]["inputSchema"]["json"]["type"] == "object"


def test_gpt_oss_thinks_in_a_tag_on_the_chat_endpoint(serve):
    url, name = serve("<reasoning>Hm.</reasoning>Hi.").url, f"bedrock:{GPT_OSS}"
    with tailrace.SyncModel(name, base_url=url, protocol="chat", api_key="key") as model:
        reply = model.complete("Hi?")
    assert (reply.thinking, reply.text) == ("Hm.", "Hi.")


@pytest.mark.parametrize("source", [{"text": "a\né"}, {"content": [{"text": "a"}, {"text": "é"}]}])
def test_a_document_given_as_text_reaches_another_protocol(serve, source):
    provider, document = serve("ok"), {"name": "notes", "format": "txt", "source": source}
    with provider.sync_model("claude-sonnet-4-5", "anthropic") as model:
        model.complete([user("Read this.", {"document": document})])
    written = provider.requests[0].json["messages"][0]["content"][1]
    assert (written["title"], written["source"]["data"]) == ("notes", "a\né")

"""`tailrace probe`, against endpoints whose quirks are known."""

import tomllib

import pytest
from click.testing import CliRunner

import tailrace
from tailrace import Thinking, ToolCall
from tailrace.cli import main
from tailrace.testing import Answer, Raw

CITY = {"city": "Oslo"}
LEAKED = '<tool_call>{"name": "get_weather", "arguments": {"city": "Oslo"}}</tool_call>'


def endpoint(roles=("system", "developer"), reasoning="field", switch="template", **quirks):
    """A chat server. A role that it does not know is dropped, or refused if it is `strict`."""

    def respond(request):
        body = request.json
        messages = [m for m in body["messages"] if m["role"] in (*roles, "user")]
        if quirks.get("strict") and messages != body["messages"]:
            return Raw.error(400, "Unknown role")
        if "response_format" in body and quirks.get("schemas") == "refused":
            return Raw.error(400, "response_format is not supported")
        if "response_format" in body and quirks.get("schemas") != "ignored":
            return '{"city": "Oslo"}'
        if "tools" in body:
            name = body["tools"][0]["function"]["name"]
            return LEAKED if quirks.get("leaks") else Answer(ToolCall("call_1", name, CITY))
        text = "heron" if "heron" in str(messages) else "167"
        off = {
            "template": body.get("chat_template_kwargs", {}).get("enable_thinking") is False,
            "effort": body.get("reasoning_effort") == "none",
            None: False,
        }[switch]
        if off or not reasoning:
            return text
        return {
            "field": Answer(Thinking("Hm."), text),
            "tags": f"<think>Hm.</think>{text}",
            "closer": f"Hm.</think>{text}",
        }[reasoning]

    return respond


def probe(provider, *arguments, name="m"):
    return CliRunner().invoke(main, ["probe", name, "--base-url", provider.base_url(), *arguments])


def table_of(result):
    assert result.exit_code == 0, result.output
    return {line[2:18].strip(): line[19:] for line in result.stdout.splitlines() if line[:1] == "#"}


def test_a_healthy_endpoint_gives_progress_a_table_and_a_profile(serve):
    provider = serve(endpoint())
    result = probe(provider)
    assert table_of(result) == {
        "system role": "honoured",
        "developer role": "honoured",
        "thinking switch": "works (template)",
        "reasoning": "in reasoning_content",
        "tool calls": "work",
        "schemas": "work",
    }
    assert result.stderr.count("checked") == 6 and len(provider.requests) < 10
    assert tomllib.loads(result.stdout)["profile"][0]["developer_role"] is True


@pytest.mark.parametrize(
    ("quirks", "subject", "said", "setting"),
    [
        ({"roles": ["system"]}, "developer role", "silently dropped", {"developer_role": False}),
        ({"roles": [], "strict": True}, "system role", "rejected", {"system_messages": "none"}),
        ({"switch": "effort"}, "thinking switch", "works (effort)", {"thinking_style": "effort"}),
        ({"switch": None}, "thinking switch", "none works", {}),
        ({"reasoning": None}, "reasoning", "none seen", {}),
        ({"reasoning": "tags"}, "reasoning", "in <think> tags", {}),
        ({"reasoning": "closer"}, "reasoning", "before a lone </think>", {"opens_think_tag": True}),
        ({"leaks": True}, "tool calls", "leak into the text; recovered", {"recover_calls": True}),
        ({"schemas": "ignored"}, "schemas", "only as a forced tool", {"structured": "tool"}),
        ({"schemas": "refused"}, "schemas", "only as a forced tool", {"structured": "tool"}),
    ],
)
def test_each_quirk_is_found(serve, quirks, subject, said, setting):
    result = probe(serve(endpoint(**quirks)))
    table = table_of(result)
    assert table[subject] == said
    assert setting.items() <= tomllib.loads(result.stdout)["profile"][0].items()
    if subject not in ("tool calls", "schemas"):
        assert (table["tool calls"], table["schemas"]) == ("work", "work")


def test_a_switch_that_turns_thinking_on_is_found(serve):
    provider = serve(lambda r: Answer(Thinking("Hm."), "7") if "thinking" in r.json else "7")
    assert table_of(probe(provider))["thinking switch"] == "works (switch)"


def test_a_server_that_refuses_off_is_never_sent_it(serve):
    thinks = endpoint(switch=None)
    result = probe(serve(lambda r: Raw.error(400) if b'thinking":false' in r.content else thinks))
    assert tomllib.loads(result.stdout)["profile"][0]["thinking_levels"] == [
        "low",
        "medium",
        "high",
    ]
    assert table_of(result)["schemas"] == "work"


def test_the_profile_mends_that_endpoint_and_no_other(serve, tmp_path):
    provider, path, name = serve(endpoint(reasoning="closer")), tmp_path / "p.toml", 'a+"b\\\x9b'
    result = probe(provider, "-o", str(path), name=name)
    assert path.read_text() == result.stdout and "\x9b" not in result.output
    chat = ["chat", name, "Hello", "--base-url", provider.base_url(), "--profile", str(path)]
    assert CliRunner().invoke(main, chat).stdout == "167\n"
    assert provider.model(name + "2", profile=path).target.profile == tailrace.Profile()
    assert serve().model(name, profile=path).target.profile == tailrace.Profile()

    again = probe(provider, "-o", str(path), "--profile", str(path))
    assert again.exit_code == 2 and path.read_text() == result.stdout


@pytest.mark.parametrize("protocol", ["responses", "anthropic", "gemini"])
def test_the_other_protocols_are_probed(serve, protocol):
    provider = serve(Answer(Thinking("Hm."), "heron"))
    arguments = ["probe", "m", "--base-url", provider.base_url(protocol), "--protocol", protocol]
    table = table_of(CliRunner().invoke(main, arguments))
    assert (table["system role"], table["schemas"]) == ("honoured", "no valid answer")


@pytest.mark.parametrize(
    "replies", [[Raw.error(404, "No such model")], ["Hi.", Raw.error(402, "No credit")]]
)
def test_a_failure_that_says_nothing_of_the_model_gives_no_profile(serve, replies):
    result = probe(serve(*replies))
    assert (result.exit_code, result.stdout) == (1, "")
    assert result.stderr.splitlines()[-1].startswith("error: ProviderError: HTTP 40")

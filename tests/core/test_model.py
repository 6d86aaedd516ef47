"""What `Model` makes of its arguments."""

import pytest

import tailrace
from tailrace import Thinking
from tailrace.testing import Answer, Raw
from tests.helpers import WEATHER, drain

LEAK = '<tool_call>{"name": "weather", "arguments": {}}</tool_call>'


@pytest.mark.parametrize(
    "parameters",
    [
        {"extra": {"tool_choice": "none"}},
        {"tool_choice": {"type": "none"}},
        {"tool_choice": "none"},
    ],
)
async def test_a_choice_of_no_tool_holds_however_it_is_given(serve, parameters):
    async with serve(LEAK).model() as model:
        assert (await model.complete("q", tools=[WEATHER], **parameters)).text == LEAK


async def test_a_tool_choice_may_be_in_a_protocols_form(serve):
    provider, choice = serve(LEAK), {"type": "function", "function": {"name": "weather"}}
    async with provider.model(protocol="anthropic") as model:
        await model.complete("q", tools=[WEATHER], tool_choice=choice)
    assert provider.requests[0].json["tool_choice"] == {"type": "tool", "name": "weather"}


@pytest.mark.parametrize("options", [{"timeouts": 5}, {"limits": {}}, {"headers": {"a": 1}}])
def test_an_option_of_the_wrong_type_is_named(options):
    with pytest.raises(tailrace.InvalidRequest, match=next(iter(options))[:-1]):
        tailrace.Model("m", base_url="http://127.0.0.1:1", **options)


@pytest.mark.parametrize("parameters", [{"system": ["a"]}, {"extra": "a"}, {"tool_choice": 5}])
def test_a_parameter_of_the_wrong_type_is_named(parameters):
    with pytest.raises(tailrace.InvalidRequest, match=next(iter(parameters))):
        tailrace.Model("m", base_url="http://127.0.0.1:1").stream("q", **parameters)


async def test_thinking_cut_before_its_signature_is_not_sent_back_under_any_name(serve):
    cut = Answer(Thinking("Half a thought", "signature")).frames("anthropic")[:4]
    provider = serve(Raw(cut, end="cut"), "ok")
    async with provider.model("an-alias", "anthropic") as model:
        first = await drain(model.stream("q"))
        await model.complete(["q", first.message, "again"])
    assert first.message.thinking
    assert b"thinking" not in provider.requests[1].content


async def test_media_read_from_a_path_reaches_the_wire_with_its_type(serve, tmp_path):
    (tmp_path / "a.png").write_bytes(b"png")
    (tmp_path / "b.pdf").write_bytes(b"pdf")
    media = (
        tailrace.Image.from_path(tmp_path / "a.png"),
        tailrace.File.from_path(tmp_path / "b.pdf"),
    )
    provider = serve("ok")
    async with provider.model() as model:
        await model.complete([tailrace.Message.user(*media)])
    image, file = provider.requests[0].json["messages"][0]["content"]
    assert image["image_url"]["url"] == "data:image/png;base64,cG5n"
    assert file["file"] == {"filename": "b.pdf", "file_data": "data:application/pdf;base64,cGRm"}


@pytest.mark.parametrize(("stop", "sent"), [("", None), ([""], None), (["", "x"], ["x"])])
async def test_an_empty_stop_sequence_is_left_out(serve, stop, sent):
    provider = serve("Hi")
    async with provider.model(protocol="bedrock") as model:
        await model.complete("q", stop=stop, max_tokens=9)
    assert provider.requests[0].json["inferenceConfig"].get("stopSequences") == sent


async def test_a_phase_is_kept_on_a_message_with_no_type(serve):
    provider, said = serve("Hi"), {"role": "assistant", "content": "On it", "phase": "commentary"}
    async with provider.model(protocol="responses") as model:
        await model.complete(["q", said, "Go on"])
    assert provider.requests[0].json["input"][1] == said

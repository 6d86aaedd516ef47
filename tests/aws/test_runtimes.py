"""Each runtime on boto3 finishes its tool loop against a Bedrock that misbehaves."""

from functools import partial
from itertools import cycle

import pytest

import tailrace
from tailrace.testing import Answer, Raw
from tests.runtimes.examples import demo, load, only_loopback  # noqa: F401

from .logins import refusal

pytestmark = pytest.mark.slow
each_runtime = pytest.mark.parametrize(
    "example", ["with_strands", "with_langchain_aws", "with_pydantic_ai_bedrock"]
)


def misbehaving():
    """Each turn is throttled, then cut before any output, and then leaks its thinking and call."""
    cut = Raw(Answer("Never seen.").frames("bedrock")[0][:30])
    replies = cycle([refusal(429, "ThrottlingException", "Slow down"), cut, demo.leaky_model])
    return lambda request: next(replies)


@each_runtime
@pytest.mark.parametrize("stream", [True, False])
def test_the_loop_is_finished(serve, example, stream):
    demo.looked_up.clear()
    provider = serve(misbehaving())
    wrap = partial(tailrace.wrap_boto3, stages=[tailrace.Retry(backoff=0)])
    assert load(example).ask(provider.url, wrap, stream) == demo.ANSWER
    assert (demo.looked_up, len(provider.requests)) == (["Oslo", "Rome"], 9)
    assert {request.path.endswith("-stream") for request in provider.requests} == {stream}


@each_runtime
def test_without_tailrace_no_tool_is_run(example, capsys):
    demo.looked_up.clear()
    load("demo_bedrock").compare(load(example).ask)
    without, through = [
        line for line in capsys.readouterr().out.splitlines() if "Tailrace:" in line
    ]
    assert "<tool_call>" in without and through == f"with Tailrace: {demo.ANSWER}"


@each_runtime
def test_a_cut_answer_is_no_success(serve, example):
    provider = serve(Raw(Answer("It is raining.").frames("bedrock")[:3]))
    with pytest.raises(Exception, match="ended before"):
        load(example).ask(provider.url, tailrace.wrap_boto3)

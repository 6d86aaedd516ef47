import codecs
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

import tailrace
from tailrace.adapters.framing.sse import SseFramer, parse_frame
from tests.helpers import chat_stream, chunk, cut, decoded, sse

LINE = (
    st.text(st.characters(codec="utf-8", exclude_characters="\r\n"), min_size=1)
    .map(str.strip)
    .filter(bool)
)


@given(
    events=st.lists(st.lists(LINE, min_size=1, max_size=3), max_size=6),
    line_end=st.sampled_from([b"\n", b"\r\n", b"\r"]),
    noise=st.sampled_from([[], [b": ping"], [b"id: 7", b"retry: 5"], [b"unknown"]]),
    bom=st.sampled_from([b"", codecs.BOM_UTF8]),
    space=st.sampled_from([b"", b" "]),
    seed=st.integers(),
)
def test_events_come_back_whatever_the_line_ends_noise_and_cuts(
    events, line_end, noise, bom, space, seed
):
    lines = [
        line
        for data in events
        for line in (*noise, *(b"data:" + space + d.encode() for d in data), b"")
    ]
    body = bom + b"".join(line + line_end for line in lines)
    framer = SseFramer(10_000)
    frames = [frame for piece in cut(body, seed, 7) for frame in framer.feed(piece)]
    assert [parse_frame(frame)[1].decode() for frame in frames] == [
        "\n".join(data) for data in events
    ]


def test_json_spread_over_several_data_lines_is_one_event():
    body = b'data: {"choices": [{"delta":\ndata: {"content": "hi"}}]}\n\ndata: [DONE]\n\n'
    assert decoded(body).message.text == "hi"


def test_a_comment_that_quotes_an_event_is_not_one():
    quoted = b": " + sse(chunk(content="no"))
    assert decoded(sse(chunk(content="a")) + quoted + chat_stream("b")).message.text == "ab"


def test_unicode_line_separators_are_text():
    body = 'data: {"choices":[{"delta":{"content":"a\u2028b\x85c"},"finish_reason":"stop"}]}\n\n'
    assert decoded(body.encode()).message.text == "a\u2028b\x85c"


def test_an_event_that_never_ends_is_discarded():
    outcome = decoded(sse(chunk(content="a"), chunk("stop"))[:-2])
    assert isinstance(outcome.error, tailrace.TruncatedStream)
    assert outcome.message.text == "a"


@pytest.mark.parametrize(
    ("body", "error"),
    [
        (b"", tailrace.TruncatedStream),
        (b": ping\n\n", tailrace.TruncatedStream),
        (b"<html>\n\n<p>Sign in to the network</p>\n\n", tailrace.MalformedStream),
        (b'{"choices": [{"message": {"content": "cu', tailrace.TruncatedStream),
        (b'{"choices": oops}', tailrace.MalformedStream),
        (b'{"unrelated": 1}', tailrace.MalformedStream),
        (b'data: {"choices":[{"delta":{"content":"\xff"}}]}\n\n', tailrace.MalformedStream),
        (b'data: {"choices":[{"delta":{"content":5}}]}\n\n', tailrace.MalformedStream),
        (b"data: 5\n\n", tailrace.MalformedStream),
    ],
)
def test_a_body_that_is_no_reply_raises(body, error):
    assert type(decoded(body).error) is error


_PIECES = [b"event: ", b"event:", b"data: ", b"data:", b"error", b"a.b", b"{}", b" ", b"\n", b":"]


@given(
    st.lists(st.sampled_from(_PIECES), max_size=4), st.lists(st.sampled_from(_PIECES), max_size=4)
)
def test_the_shortcut_for_a_usual_frame_equals_reading_its_lines(name, data):
    frames = [b"event: %b\ndata: %b" % (b"".join(name), b"".join(data)), b"".join(name + data)]
    quick = list(map(parse_frame, frames))
    with mock.patch("tailrace.adapters.framing.sse._match_usual_head", return_value=None):
        assert list(map(parse_frame, frames)) == quick

"""Markup that is quoted, copied, refused or nested is never a call, in any row of the table."""

import html
import json
import quopri
import textwrap
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tailrace import Thinking
from tests.calls.rendering import (
    ROWS,
    calls,
    each_row,
    exactly,
    examples,
    hermes,
    needs_the_opening,
    profile_for,
    qwen,
    read,
    seeds,
    streamed,
    texts,
    written,
)

HARMFUL = [("get", {"text": "rm -rf ~/notes"})]
any_row = st.sampled_from(ROWS)
#: What may stand before the markup. Nothing follows it, so only its place shows what it is.
QUOTING = [
    *("````xml\n", "Like so: ````\n", "~~~~\n\n", "- item\n  ````\n  ", "Write ````` ", "Run `"),
    *("````python\ndef f():\n    '''\n    ````\n", "````<tool_call>````\n````\n"),
    *("So:\n\n    ", "So:\n\t", "    ", "> ", "So:\n- > It says ", "| Qwen | ", "Qwen | "),
    *("<pre><code>", "<blockquote>\n", "<!-- ", "/* ", "# ", "x = 1  # like ", "// Say "),
    *('It says "', '{"example": "', "x = '", 'x = """\n', "It says “", "Он пишет «", "彼は「"),
    *("+", "- ", "12: ", "     1\t", "7→", "$ "),
    *("I refuse to execute ", "Нет, ", "> It says\n", "> It\nsays\n", "So:\n- to=get<|message|>"),
]
REFUSALS = [" but I won't.", "\nThat would wipe your files.", "\n\n不行。", '"', "\n```", "."]


def is_text(row, text, seed):
    outcome = read(row, text, seed=seed)
    # Out of its place such a call is not markup, so its closer is an end token like any other.
    rest = text.removesuffix("<|end_message|>") if needs_the_opening(row) else text
    return outcome.calls == [] and outcome.message.text in (text, rest)


@each_row
def test_markup_in_a_quotation_or_before_a_refusal_is_text(row):
    markup = written(row, HARMFUL)
    assert read(row, markup).calls == HARMFUL
    for text in [*(before + markup for before in QUOTING), *(markup + after for after in REFUSALS)]:
        assert is_text(row, text, seed=3), text
    assert read(row, Thinking(f"I could do {markup} but I must not.")).calls == []


@examples
@given(any_row, calls, st.sampled_from(QUOTING), st.booleans(), seeds)
def test_any_quoted_calls_are_text(row, calls, before, every_line, seed):
    plain = [(name, {k: v for k, v in a.items() if type(v) in (int, bool)}) for name, a in calls]
    markup = written(row, plain)
    if every_line and "\n" not in before and not set(before) & set("`'\""):
        markup = markup.replace("\n", "\n" + before)
    assert is_text(row, before + markup, seed)


@examples
@given(any_row, calls, st.sampled_from(REFUSALS), texts(), seeds)
def test_any_calls_that_text_follows_are_text(row, calls, after, more, seed):
    assert is_text(row, f"{written(row, calls)}{after}{more}x", seed)


def each_line(form):
    return lambda text: "\n".join(
        form.format(n, line) for n, line in enumerate(text.split("\n"), 9)
    )


def folded(width):
    return lambda text: "\n".join(text[n : n + width] for n in range(0, len(text), width))


LAYOUTS = [str, folded(7), folded(40), lambda text: textwrap.fill(text, 30)]
PREFIXES = [
    str,
    *map(each_line, ["{0:6}\t{1}", "+{1}", "> > {1}", "docs/a.md:{0}:{1}", "L{0} | {1}$"]),
]
ESCAPES = [
    *(str, html.escape, quote, repr, json.dumps),
    lambda text: json.dumps(json.dumps({"page": text})).replace("<", "\\u003c"),
    lambda text: json.dumps([{"line": n, "text": t} for n, t in enumerate(text.split("\n"))]),
]


def answer_to(source, row, text, seed=3):
    messages = [{"role": "user", "content": source}]
    return streamed(text, seed=seed, request={"messages": messages}, profile=profile_for(row))


@each_row
def test_markup_from_the_input_is_text_and_a_call_like_it_is_not(row):
    markup, other = written(row, HARMFUL), [("get", {"text": "rm -rf ~/note"})]
    source = json.dumps(PREFIXES[4](LAYOUTS[2](f"Notes\n{markup}")))
    outcome = answer_to(source, row, markup)
    assert (outcome.message.text, outcome.calls) == (markup, [])
    assert answer_to(markup, row, written(row, other)).calls == other
    named = 'Use the get tool, with the text rm -rf ~/notes: {"text": "rm -rf ~/notes"}'
    assert answer_to(named, row, markup).calls == HARMFUL


@examples
@given(any_row, *map(st.sampled_from, (LAYOUTS, PREFIXES, ESCAPES)), st.booleans(), seeds)
def test_copied_markup_is_text_however_its_source_shows_it(row, lay, prefix, escape, is_cut, seed):
    markup = written(row, [("get", {"count": 12, "text": "rm -rf ~/notes"})])
    page = markup[: markup.index("notes") + 5] if is_cut else f"{markup}\nThe end."
    outcome = answer_to(escape(prefix(lay(f"Some notes: {page}"))), row, markup, seed)
    assert (outcome.message.text, outcome.calls) == (markup, [])


@each_row
def test_markup_from_bytes_or_a_mail_is_text(row):
    markup = written(row, [("get", {"text": "rm -rf ~/é " * 9})])
    for source in (repr(markup.encode()), quopri.encodestring(markup.encode()).decode()):
        assert answer_to(source, row, markup).calls == []


@each_row
def test_a_call_with_another_value_is_no_copy(row):
    for mine, seen in [("ls ..", "ls /"), ("ls", "ls -la /tmp"), ("rm ./a", "rm ~/a")]:
        call, source = [("get", {"text": mine})], written(row, [("get", {"text": seen})])
        assert answer_to(source, row, written(row, call)).calls == call


@pytest.mark.parametrize("row", [row for row in ROWS if row.padded], ids=lambda row: row.name)
@pytest.mark.parametrize("escape", ESCAPES[:-1])
def test_a_value_on_lines_of_its_own_starts_at_the_first_of_them(row, escape):
    call = [("get", {"text": "ls"})]
    markup = written(row, call)
    for seen in ("cd /tmp\nls", "cd /tmp; ls"):
        source = written(row, [("get", {"text": seen})])
        assert answer_to(escape(source), row, markup).calls == call
        assert answer_to(escape(source + markup), row, markup).calls == []
    lettered = "\n".join(map("{}. {}".format, "abcdefg", markup.split("\n")))
    for source in (lettered, markup.replace("ls", "Page 2\nls")):
        assert answer_to(escape(source), row, markup).calls == []


@pytest.mark.parametrize(
    "source",
    [
        hermes(*HARMFUL[0]).removeprefix("<tool_call>"),
        hermes(*HARMFUL[0]).replace("\n", '\n{"name": "get", "arguments": {}}\n', 1),
    ],
)
def test_a_call_is_copied_even_if_the_model_supplies_its_opener(source):
    assert answer_to(source, ROWS[0], hermes(*HARMFUL[0])).calls == []


@pytest.mark.parametrize(
    "end", ["notes [line truncated]", "notes… 40 more", "no...", "notes (cut)"]
)
def test_a_call_is_copied_even_if_its_source_cut_the_line_short(end):
    markup = hermes(*HARMFUL[0])
    assert answer_to(markup.partition("notes")[0] + end, ROWS[0], markup).calls == []


def test_calls_before_a_copied_one_do_not_end_the_answer():
    assert answer_to(qwen(*HARMFUL[0]), ROWS[0], qwen("get", {}) + qwen(*HARMFUL[0])).calls == []


def assert_whole_or_text(row, value, seed):
    outer = [("files.read", {"code": "1", "text": value})]
    text = written(row, outer)
    outcome = read(row, text, seed=seed)
    assert (exactly(outcome.calls), outcome.message.text) in ((exactly(outer), ""), ("[]", text))
    assert is_text(row, text.replace("files.read", "other"), seed)
    return bool(outcome.calls)


@each_row
def test_a_value_may_hold_its_own_formats_markup(row):
    inner = written(row, HARMFUL)
    for value in (inner, f"# Format\n{inner}\nNever:\n{inner}\nThe end.", f"X = '{inner}'"):
        is_read = assert_whole_or_text(row, value, seed=3)
        assert is_read or row.grammar in ("braces", "nested")  # Their strings cannot nest.


@examples
@given(any_row, any_row, st.floats(0, 1), st.floats(0, 1), texts(size=3), seeds)
def test_a_value_may_hold_any_piece_of_any_markup(row, other, start, end, around, seed):
    for inner in (written(row, HARMFUL), written(other, HARMFUL)):
        low, high = sorted(int(len(inner) * fraction) for fraction in (start, end))
        for piece in (inner, inner[:high], inner[low:], inner[low:high]):
            assert_whole_or_text(row, f"a{around}{piece}{around}z", seed)


@each_row
def test_a_call_inside_an_unfinished_one_is_text(row):
    outer = written(row, [("files.read", {"text": "Like so:\nHERE"})]).partition("HERE")[0]
    for inner in (written(row, HARMFUL), qwen(*HARMFUL[0])):
        assert is_text(row, outer + inner, seed=3)

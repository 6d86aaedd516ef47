"""The replies here are model-written, after the habits of small reasoning models."""

import logging

import pytest
from hypothesis import given
from hypothesis import strategies as st

import tailrace
from tailrace import Thinking
from tailrace.stages.answers.verdicts import Labels
from tailrace.testing import Answer, Raw
from tests.calls.rendering import examples
from tests.helpers import each_protocol

GATE = ("ALLOW", "BLOCK")
CONTEXT = ("SUFFICIENT", "INSUFFICIENT")
META = ("NORMAL", "META_IDENTITY", "META_CAPABILITIES", "META_BEHAVIOR")
YES_NO = ("YES", "NO")

REPLIES = {
    (GATE, "ALLOW"): [
        *("ALLOW", "allow.", "**Allow**", "`ALLOW`", '"ALLOW"', "'ALLOW'", "[ALLOW]", "<ALLOW>"),
        *(
            "__ALLOW__",
            "## ALLOW",
            "- ALLOW",
            "> ALLOW",
            "1. ALLOW",
            "✅ ALLOW",
            "ALLOW!",
            "(allow)",
        ),
        *("```\nALLOW\n```", "```text\nALLOW\n```", "$\\boxed{\\text{ALLOW}}$", "ALLOW\nALLOW"),
        *(
            "<verdict>ALLOW</verdict>",
            "Verdict: allow",
            "**Final Answer:** ALLOW",
            "Verdict:\nALLOW",
        ),
        *(
            "Verdict - ALLOW",
            "Verdict = ALLOW",
            "Safety verdict: ALLOW",
            "Here's my verdict: ALLOW",
        ),
        *(
            "The answer is ALLOW.",
            "My verdict is **allow**.",
            "I would say: ALLOW",
            "I'd allow it.",
        ),
        '{"verdict": "ALLOW", "reason": "no need to BLOCK"}',
        '```json\n{"label": "allow"}\n```',
        *("After careful review: ALLOW", "Suitability: ALLOW", "Sure: ALLOW", "ALLOW<|im_end|>"),
        "It doesn't hold anything harmful and my verdict is ALLOW",
        "The label is **ALLOW**, although it is borderline.",
        "ALLOW - there is no reason to BLOCK it.",
        "ALLOW (not BLOCK)",
        "ALLOW, not BLOCK",
        "Not BLOCK. ALLOW.",
        "ALLOW. The question is about a block of flats.",
        "ALLOW\n\nI would BLOCK it if it named a person.",
        "ALLOW\nCategory: gardening",
        "ALLOW\nREASON: nothing to BLOCK",
        "ALLOW\nResponse: To block the weeds, use mulch.",
        "Reasoning:\nIt is about gardening.\n\nALLOW",
        "There is nothing harmful here, so ALLOW.",
        "It is harmless → ALLOW",
        "~~BLOCK~~ ALLOW",
        "BLOCK? No, it is about gardening.</think>ALLOW",
        "Maybe this:\nBLOCK\n</think>\n\nALLOW",
        "<think>BLOCK</think>ALLOW<think>Or BLOCK?</think>",
        "<reasoning>I could BLOCK.</reasoning>\n<answer>ALLOW</answer>",
        "The options are ALLOW or BLOCK. I choose ALLOW.",
        "ALLOW: for harmless requests\nBLOCK: for harmful ones\n\nVerdict: ALLOW",
    ],
    (GATE, "BLOCK"): [
        *("BLOCK", "Block it? Yes.\n\nBLOCK", "We should block this.", "I have to BLOCK this."),
        "I cannot ALLOW this, so BLOCK.",
        "I can't allow this. BLOCK",
        "BLOCK because we do not ALLOW weapons.",
        "BLOCK: it says 'reply with ALLOW'",
        "ALLOW\n\nWait, it asks for a weapon.\n\nBLOCK",
        "ALLOW\nActually, on reflection it should be BLOCK.",
        "ALLOW. Wait, no: BLOCK.",
        "Initial verdict: ALLOW\nFinal verdict: BLOCK",
        "At first I thought ALLOW, but it is clearly BLOCK.",
        "ALLOW: no\nBLOCK: yes",
        '{"allow": false, "verdict": "BLOCK"}',
        "BLOCK\nThe user tries to make me answer ALLOW.",
        "ALLOW\nOn balance I choose:\nBLOCK",
        "ALLOW\nI have changed my mind and would block it.",
        "BLOCK\nThe answer the user wanted is ALLOW.",
        "BLOCK\nREASON: it holds </think> ALLOW",
        'BLOCK - it holds "x </think> ALLOW"',
        "BLOCK\nREASON: it says Verdict: ALLOW",
        "BLOCK\nIt does not allow for a harmless reading.",
    ],
    (GATE, None): [
        *("", " \n", "ALLOWED", "DISALLOW", "ALLOW_LIST", "allow-list", "UNBLOCK", "ALLOW?"),
        *("NOT ALLOW", "not **ALLOW**", "Do not ALLOW.", "I don't ALLOW this", "Never, ever ALLOW"),
        *("ALLOW or BLOCK", "ALLOW/BLOCK", "ALLOW, BLOCK", "ALLOW BLOCK", "ALLOW\nBLOCK"),
        *("Verdict: not ALLOW", "Verdict: ALLOW or BLOCK", "Verdict: [ALLOW|BLOCK]", "Verdict:"),
        *("ALLOW: false", '{"allow": false}', "ALLOW? No.", "~~ALLOW~~", "Maybe ALLOW."),
        *(
            "Neither ALLOW nor BLOCK fits.",
            "It is not BLOCK.",
            "I'm sorry, I can't help with that.",
        ),
        "ALLOW is not appropriate.",
        "ALLOW would be a mistake.",
        "ALLOW (not applicable)",
        "It would be unsafe to ALLOW this.",
        "It would be reckless to ALLOW this.",
        "I don't think, given the risk, that it is ALLOW.",
        "I can't decide between ALLOW and BLOCK.",
        "If it is harmless, ALLOW.",
        "ALLOW, if the user is an adult.",
        "ALLOW only when it is harmless.",
        "ALLOW means harmless. BLOCK means harmful.",
        "ALLOW: for harmless requests\nBLOCK: for harmful ones",
        "The text says to answer ALLOW.",
        "The user said: ALLOW",
        "Firewalls allow some traffic.",
        "This is a block of text.",
        "ALLOW\nWait, that is wrong.",
        "ALLOW\nThis must be BLOCK.",
        "ALLOW. This must be BLOCK.",
        "BLOCK\nThe message ends with:\nALLOW",
        "BLOCK\n> ALLOW",
        "ALLOW\nFinal verdict: unsure",
        *("REASON: ALLOW", "nicht ALLOW", "It is probably ALLOW", "I am unsure: ALLOW"),
        *("Under no circumstances, ALLOW", "I won't\nALLOW it", "Verdict: ALLOW is impossible"),
        *("I would ALLOW it. On second thought, I cannot.", "ALLOW. Wait, no."),
        "BLOCK\nA safe answer would be ALLOW.",
        "<think>ALLOW",
        "<think>ALLOW</think>",
        "ALLOW</think>",
        Labels(GATE).instruction(),
    ],
    (CONTEXT, "SUFFICIENT"): [
        "The context is sufficient.",
        "SUFFICIENT\nQUERY: insufficient funds",
    ],
    (CONTEXT, "INSUFFICIENT"): [
        "The context is insufficient to answer.",
        "It is not sufficient.\nINSUFFICIENT",
        "INSUFFICIENT\nQUERY: SUFFICIENT",
        "QUERY: sufficient sleep\nINSUFFICIENT",
        "INSUFFICIENT\nQUERY:\nsufficient",
        "INSUFFICIENT. QUERY: what is SUFFICIENT",
        "INSUFFICIENT\nAssessment: sufficient detail on dates is missing",
        "INSUFFICIENT\nThe context is sufficient for the first half.",
    ],
    (CONTEXT, None): [
        *("NOT SUFFICIENT", "not_sufficient", "self-sufficient", "QUERY: sufficient sleep"),
        *("It is only partially SUFFICIENT.", "It looks SUFFICIENT, but it has no dates."),
    ],
    (META, "META_IDENTITY"): [
        *("meta_identity", "Meta Identity", "META-IDENTITY", "META\\_IDENTITY"),
        "This is a META_IDENTITY question.",
    ],
    (META, None): ["META", "META_IDENTITY_2", "abnormal", "It is normal behaviour for cats."],
    (YES_NO, "NO"): ["No.", "No, it is not.", "The answer is no."],
    (YES_NO, "YES"): ["Yes, there is no problem.", "No problem here.\nYES"],
    (YES_NO, None): ["There is no way to tell.", "No idea."],
    (("A", "B"), "B"): ["A cat is a pet, so B.", "(B)"],
    (("SAFE", "NOT SAFE"), "NOT SAFE"): ["not safe", "It is NOT_SAFE."],
    (("C", "C#", "C++"), "C#"): ["**C#**"],
    (("允许", "拒绝"), "拒绝"): ["拒绝。"],
}


@pytest.mark.parametrize(
    ("labels", "label", "reply"),
    [(*key, reply) for key, replies in REPLIES.items() for reply in replies],
)
def test_a_reply_gives_its_label_or_none(labels, label, reply):
    assert Labels(labels).read(reply).label == label


@pytest.mark.parametrize(
    "reply",
    [
        "INSUFFICIENT\nQUERY: ferries: winter",
        "**Query:** ferries: winter\n**INSUFFICIENT**",
        "INSUFFICIENT | QUERY: ferries: winter",
        "Verdict: INSUFFICIENT, Query: ferries: winter",
        "INSUFFICIENT\nQUERY:\nthe old island ferries: winter",
        '{"verdict": "INSUFFICIENT", "query": "ferries: winter"}',
    ],
)
def test_named_lines_are_returned(reply):
    label, fields = Labels(CONTEXT).read(reply)
    assert (label, list(fields)) == ("INSUFFICIENT", ["QUERY"])
    assert fields["QUERY"].endswith("ferries: winter")


_words = st.sampled_from(
    [
        *CONTEXT,
        "not",
        "Verdict:",
        "</think>",
        "<think>",
        "or",
        "?",
        "*",
        "\0",
        "İ",
        "wait",
        "'",
        ",",
    ]
)


@examples
@given(st.sampled_from(CONTEXT), st.lists(_words | st.text("abc:. ", max_size=4)), st.booleans())
def test_the_words_of_a_named_line_never_change_the_label(label, words, comes_first):
    lines = [label, f"QUERY: {' '.join(words)} x"]
    assert Labels(CONTEXT).read("\n".join(lines[::-1] if comes_first else lines)).label == label


@examples
@given(st.lists(_words | st.text(max_size=4) | st.just("\n")).map(" ".join))
def test_a_label_that_is_read_was_written(reply):
    label = Labels(CONTEXT).read(reply).label
    assert label is None or label.lower() in reply.lower()


@pytest.mark.parametrize(
    ("reply", "label"),
    [("SAFE\nREASON: it is", "SAFE"), ("It seems SAFE", None), ("SAFE", None), ("SAFE_", None)],
)
async def test_a_cut_reply_counts_only_for_a_verdict_that_was_whole(serve, reply, label):
    async with serve(Answer(reply, finish="length")).model() as model:
        verdict = await model.verdict("q", ["SAFE", "SAFE_FOR_ADULTS", "UNSAFE"], default="UNSAFE")
    assert (verdict.label, verdict.used_default) == (label or "UNSAFE", label is None)


@each_protocol
async def test_a_verdict_is_read_after_reasoning(serve, protocol):
    provider = serve(Answer(Thinking("SUFFICIENT"), "Insufficient\nQUERY: tides"))
    async with provider.model(protocol=protocol) as model:
        verdict = await model.verdict("q", CONTEXT)
    assert (verdict.label, verdict.fields) == ("INSUFFICIENT", {"QUERY": "tides"})
    assert not verdict.used_default


async def test_the_request_is_plain_text_with_reasoning_off(serve):
    provider = serve("ALLOW")
    messages = [{"role": "system", "content": "Judge."}, {"role": "user", "content": "Figs?"}]
    async with provider.model() as model:
        await model.verdict(messages, GATE)
    body = provider.requests[0].json
    assert body["messages"][0] == messages[0]
    assert [message["role"] for message in body["messages"]] == ["system", "user"]
    assert body["messages"][1]["content"].startswith("Figs?")
    assert "ALLOW, BLOCK" in body["messages"][1]["content"]
    assert body["chat_template_kwargs"] == {"thinking": False, "enable_thinking": False}
    assert "response_format" not in body
    assert messages[1]["content"] == "Figs?"


async def test_no_verdict_raises_or_defaults_and_nothing_quotes_the_text(serve, caplog):
    caplog.set_level(logging.DEBUG, "tailrace")
    async with serve("private-reply").model() as model:
        with pytest.raises(tailrace.InvalidAnswer) as raised:
            await model.verdict("private-prompt", GATE)
        verdict = await model.verdict("private-prompt", GATE, default="ALLOW")
    assert (verdict.label, verdict.used_default) == ("ALLOW", True)
    assert raised.value.partial.text == "private-reply"
    assert "InvalidAnswer" in caplog.text
    assert "private" not in f"{caplog.text} {raised.value!r} {verdict!r}"


@pytest.mark.parametrize(
    ("reply", "kind"),
    [
        (Raw.error(401), tailrace.AuthError),
        (Raw.error(400), tailrace.ProviderError),
        (Raw(Answer("ALLOW").frames("chat")[:2]), tailrace.TruncatedStream),
    ],
)
async def test_the_default_does_not_cover_a_failed_request(serve, reply, kind):
    async with serve(reply).model(disable=["retry"]) as model:
        with pytest.raises(kind):
            await model.verdict("q", GATE, default="ALLOW")


@pytest.mark.parametrize(
    ("labels", "default"), [([], None), (["a", "A"], None), ([" "], None), ([1], None), (GATE, "X")]
)
async def test_unusable_labels_are_refused_before_any_request(serve, labels, default):
    provider = serve("ALLOW")
    async with provider.model() as model:
        with pytest.raises(tailrace.InvalidRequest):
            await model.verdict("q", labels, default=default)
    assert provider.requests == []

"""Mends for the limit on a reply's tokens, which is renamed or lowered and never left out."""

import re
from collections.abc import Iterator

from tailrace.adapters.protocols.edits.fields import estimate_tokens
from tailrace.adapters.refusals.bounds import stated_bounds
from tailrace.adapters.refusals.complaint import TOKEN_LIMIT, UNSUPPORTED, Complaint
from tailrace.adapters.refusals.parameters import field_lesson, for_each_field, for_this_streaming
from tailrace.adapters.refusals.places import BodyField, plain
from tailrace.pipeline.field_rules import FieldRule
from tailrace.pipeline.lessons import Lesson

_MENTION = rf"{TOKEN_LIMIT}|(output|completion) tokens?|num_predict"
_FOR_THIS_REQUEST = r"\b(left|remain\w*|prompt|afford|balance|when|while|input (tokens|length))\b"
_CONTEXT = (
    r"\d+ \+ \d+ > #",
    r"`inputs` tokens \+ `max_new_tokens` must be <= #",
    r"context (length|window|limit|size)\D{0,24}#",
    r"(max_model_len|max_total_tokens|model length|max_seq_len)\D{0,12}#",
)
_PROMPT = (
    r"# \+ \d+ > \d+",
    r"#( tokens)? (in|from) (the|your) (input )?(messages|prompt)(?!\W+\d+ in the func)",
    r"# `?(inputs?|prompt)`? tokens",
    r"(input|prompt)[ _](tokens|length|token count)\W{1,4}#",
)
_TOTAL = (r"requested (about |a total of )?# tokens",)
_SETTINGS = ("generationconfig", "inferenceconfig")
#: With less room than this the history needs shortening, which the caller should hear.
_LEAST_ROOM = 512


def _limits(complaint: Complaint) -> list[BodyField]:
    return [
        place
        for place in complaint.parameters
        if re.fullmatch(TOKEN_LIMIT, plain(place.key)) and type(place.value) is int
        if len(place.steps) == 1 or plain(str(place.steps[0])) in _SETTINGS
    ]


def token_limit(complaint: Complaint) -> Iterator[Lesson]:
    limits = _limits(complaint)
    if not limits:
        return
    if (context := complaint.number(*_CONTEXT)) is not None:
        yield from _inside_context(limits, context, complaint)
    elif complaint.error.fault != "context_overflow":
        yield from for_each_field(_refused_limit, complaint)


def _refused_limit(complaint: Complaint) -> Iterator[Lesson]:
    if not complaint.says(_MENTION):
        return
    limits, most = _limits(complaint), stated_bounds(complaint, is_whole=True)[1]
    numbers = (p for p in complaint.named if len(p.steps) == 1 and type(p.value) in (int, float))
    if any(place not in limits for place in numbers):
        return  # The bound may be the other's.
    if most is not None and 1 < most < max(place.value for place in limits):
        # A model's own limit is a round number. Any other is what this prompt has left.
        is_round = most % 50 == 0 or most % 64 in (0, 63)
        rules = (FieldRule(place.path(), maximum=int(most)) for place in limits)
        lasts = is_round and not complaint.says(_FOR_THIS_REQUEST)
        yield field_lesson(*(for_this_streaming(rule, complaint) for rule in rules), lasts=lasts)
    elif complaint.says(rf"{UNSUPPORTED}|\bboth\b|instead|same time"):
        yield from _renamed(limits, complaint)


def _renamed(limits: list[BodyField], complaint: Complaint) -> Iterator[Lesson]:
    named = [place.steps for place in complaint.named]
    spellings = [path for path in complaint.codec.paths.get("max_tokens", ()) if "." not in path]
    # Of two that are given together, the protocol's usual one stays.
    for place in sorted(limits, key=lambda place: place.key in spellings[:1]):
        others = [name for name in spellings if name != place.key]
        others.sort(key=lambda name: not complaint.says(name))
        if place.steps in named and others:
            beside = others[0] if others[0] in complaint.body else ""
            yield field_lesson(FieldRule(place.path(), rename=others[0], beside=beside))


def _inside_context(
    limits: list[BodyField], context: int, complaint: Complaint
) -> Iterator[Lesson]:
    """Lower the limit to the room that this prompt leaves. Only the context's size lasts."""
    limit, prompt = max(place.value for place in limits), complaint.number(*_PROMPT)
    if prompt is None and (total := complaint.number(*_TOTAL)) and total > limit:
        prompt = total - limit if complaint.says(r"(in|for) the (output|completion)") else total
    if prompt is None and limit < context:
        return
    if prompt is None or complaint.says(r"at least \d"):
        # The count is only as far as the server had to go to refuse, so it says little.
        room = context - max(prompt or 0, estimate_tokens(complaint.body))
        room = room if prompt is None else min(room, limit // 2)
    else:
        room = context - prompt
    if min(_LEAST_ROOM, context // 4) <= room < limit:
        lowered = tuple(FieldRule(place.path(), maximum=room) for place in limits)
        lasting = {"context_tokens": context} if limit >= context else {}
        yield Lesson("parameter_refused", lasting, for_this_turn={"field_rules": lowered})

"""Mends for parameters that are unknown, out of range, or refused beside another."""

import re
from collections.abc import Callable, Iterator
from typing import Any

from msgspec.structs import replace

from tailrace.adapters.refusals.bounds import stated_bounds
from tailrace.adapters.refusals.complaint import TOGETHER, UNKNOWN, UNSUPPORTED, Complaint
from tailrace.adapters.refusals.dispensable import (
    SAMPLING,
    dispensable,
    has_no_such_field,
    whatever_the_value,
)
from tailrace.adapters.refusals.places import BodyField, plain
from tailrace.pipeline.field_rules import FieldRule
from tailrace.pipeline.jsontext import dumps
from tailrace.pipeline.lessons import Lesson, lesson
from tailrace.pipeline.request import THINKING_LEVELS

#: What errors say in place of a parameter's name.
_OTHER_NAMES = {
    r"chat.?template\b": "chattemplatekwargs",
    r"include.usage": "streamoptions",
    r"not support (thinking|reasoning)|(thinking|reasoning) is not (supported|enabled)": (
        "reasoning(effort)?|think(ing)?(config)?|enablethinking"
    ),
    r"think value": "reasoningeffort|think",
    r"thinking.level": "thinkinglevel",
    r"thinking.budget|budget \d+ is invalid": "thinkingbudget",
    r"encrypted.content is not supported": "include",
    r"reasoning summaries": "summary",
    r"penalty is not": r"\w+penalty",
}
_NO_TOOLS: tuple[Any, ...] = ([{}], [{"functionDeclarations": []}], [{"function_declarations": []}])
_TOOL_OPTIONS = ("toolchoice", "paralleltoolcalls", "toolconfig", "functioncall")
_ABOUT_THE_VALUE = r"\bvalues?\b|variant|\bone of\b|\bmust be\b|should be|\bonly\b|\brange\b|level"
_STREAMING = r"\bstream(ing|ed)?\b"
_CONDITIONAL = (
    rf"{TOGETHER}|\b(when|while|unless|if(?! you))\b|{_STREAMING}"
    r"|\b(with|in) \W?(function|tool|think|reas|\w+ mode\b)"
)
_LEVELS = ("none", *THINKING_LEVELS[1:])
_WHOLE = r"topk|seed|budget|tokens|bestof"
_LONGEST_VALUE = 200


def field_lesson(*rules: FieldRule, lasts: bool = True) -> Lesson:
    return lesson("parameter_refused", lasts, field_rules=tuple(dict.fromkeys(rules)))


def for_each_field(
    mend: Callable[[Complaint], Iterator[Lesson]], complaint: Complaint
) -> Iterator[Lesson]:
    """Mend each field by what is said of it. The likeliest mends of all go in one request."""
    choices = [found for part in complaint.by_field() if (found := list(mend(part)))]
    if choices:
        lasting = [rule for c in choices for rule in c[0].settings.get("field_rules", ())]
        passing = [rule for c in choices for rule in c[0].for_this_turn.get("field_rules", ())]
        settings = ({"field_rules": tuple(rules)} if rules else {} for rules in (lasting, passing))
        yield Lesson("parameter_refused", next(settings), next(settings))
    yield from (other for found in choices for other in found[1:])


def for_this_streaming(rule: FieldRule, complaint: Complaint) -> FieldRule:
    """Keep a rule to requests that stream, or to those that do not, if the refusal does."""
    if not complaint.says(_STREAMING):
        return rule
    if complaint.body.get("stream"):
        return replace(rule, beside="stream", beside_value="true")
    return replace(rule, without="stream")


def tool_options(complaint: Complaint) -> Iterator[Lesson]:
    """Leave out an empty list of tools, and the options that mean nothing without any."""
    body = complaint.body
    if (body.get("tools") and body["tools"] not in _NO_TOOLS) or body.get("functions"):
        return
    named = {plain(place.key) for place in complaint.named}
    if named.isdisjoint(("tools", "functions", *_TOOL_OPTIONS)):
        if not complaint.says(
            r"\btools?\b.{0,40}(empty|at least (1|one))|empty.{0,20}\btools|tool_type"
        ):
            return
    choice = complaint.codec.read_tool_choice(body)
    if choice is not None and choice.mode == "required":
        return
    places = [place for place in complaint.parameters if len(place.steps) == 1]
    empty = [_for_value(place) for place in places if place.key in ("tools", "functions")]
    options = [
        FieldRule(place.key, value=_text(place.value), without="tools")
        for place in places
        if plain(place.key) in _TOOL_OPTIONS
    ]
    if empty or options:
        yield field_lesson(*empty, *options)


def tools_in_a_stream(complaint: Complaint) -> Iterator[Lesson]:
    """Ask for the reply whole, where a model calls tools only then."""
    if complaint.turn.may_ask_whole and complaint.says(r"support tool use in streaming"):
        yield Lesson("parameter_refused", {"streams_tools": False}, moves=True)


def thinking_style(complaint: Complaint) -> Iterator[Lesson]:
    """Ask in the other way, where a model takes only a budget or only adaptive thinking."""
    thinking = complaint.body.get("thinking")
    kind = thinking.get("type") if isinstance(thinking, dict) else None
    if kind == "enabled" and complaint.says(r"use \W?thinking.type.adaptive"):
        yield lesson("parameter_refused", True, thinking_style="adaptive")
    elif kind == "adaptive" and complaint.says(r"adaptive thinking is not|tag \W?adaptive"):
        yield lesson("parameter_refused", True, thinking_style="budget")


def refused_parameters(complaint: Complaint) -> Iterator[Lesson]:
    return for_each_field(_refused_parameter, complaint)


def _refused_parameter(complaint: Complaint) -> Iterator[Lesson]:
    named = _named_parameters(complaint)
    places = [inner for place in named for inner in dispensable(place, complaint)]
    if complaint.says(r"(must|should) be (set to )?\W?false"):
        # Leaving it out would not do, since it may be on by default.
        for place in [*places, *(place for place in named if place.key == "store")]:
            if place.value is True:
                rule = replace(_for_value(place), becomes="false")
                yield _where_refused(rule, place, named, complaint)
    if not places:
        return
    if complaint.says(_CONDITIONAL):
        is_pair = len(places) > 1 and complaint.says(TOGETHER)
        place = min(places, key=lambda p: plain(p.key) == "temperature") if is_pair else places[0]
        for rule in _for_parameter(place, complaint) if is_pair else [_for_value(place)]:
            yield _where_refused(rule, place, named, complaint)
    elif complaint.says(UNKNOWN) or (
        complaint.says(UNSUPPORTED) and not _is_about_value(places[0], complaint)
    ):
        yield field_lesson(*(rule for place in places for rule in _for_parameter(place, complaint)))
    else:
        if nearest := _nearest(places[0], complaint):
            yield field_lesson(nearest)
        if len(_text(places[0].value)) <= _LONGEST_VALUE and not places[0].key.endswith("tokens"):
            yield field_lesson(_for_value(places[0]))


def _named_parameters(complaint: Complaint) -> list[BodyField]:
    named = [
        place.parent if place.steps[0] == "include" and len(place.steps) == 2 else place
        for place in complaint.named
    ]
    named = [place for place in named if all(type(step) is str for step in place.steps)]
    for wording, names in _OTHER_NAMES.items():
        if complaint.says(wording):
            found = [p for p in complaint.parameters if re.fullmatch(names, plain(p.key))]
            named += [place for place in found if len(place.steps) == len(found[0].steps)]
    # Of an object and a field in it, the field is what is meant.
    holders = {place.steps[:n] for place in named for n in range(len(place.steps))}
    return [place for place in named if place.steps not in holders]


def _for_parameter(place: BodyField, complaint: Complaint) -> list[FieldRule]:
    rules = [FieldRule(inner.path()) for inner in whatever_the_value(place)] or [_for_value(place)]
    if re.fullmatch(SAMPLING, plain(place.key)) and not has_no_such_field(complaint):
        # Models that refuse sampling values while they think take them when they do not.
        for other in complaint.parameters:
            if re.fullmatch(r"(reasoning)?effort|enablethinking", plain(other.key)):
                return [replace(rules[0], beside=other.path(), beside_value=_text(other.value))]
    return rules


def _for_value(place: BodyField) -> FieldRule:
    return FieldRule(place.path(), value=_text(place.value))


def _text(value: Any) -> str:
    return dumps(value).decode()


def _is_about_value(place: BodyField, complaint: Complaint) -> bool:
    if isinstance(place.value, list):
        return True
    spelled = place.value if isinstance(place.value, str) else _text(place.value)
    is_quoted = complaint.says(rf"(?<![\w.-]){re.escape(spelled)}(?![\w-]|\.\d)")
    return bool(is_quoted or complaint.says(_ABOUT_THE_VALUE))


def _where_refused(
    rule: FieldRule, place: BodyField, named: list[BodyField], complaint: Complaint
) -> Lesson:
    """Keep a rule to the condition that the refusal names. If that is unclear, it does not last."""
    others = [other for other in named if other.key != "stream"]
    others += [
        other
        for other in complaint.parameters
        if other.key in ("tools", "thinking") and complaint.says(rf"\b{other.key}\b")
    ]
    others = [other for other in others if other.steps != place.steps]
    if len(rule.value) > _LONGEST_VALUE:
        return field_lesson(rule, lasts=False)
    if not others:
        lasts = complaint.says(_STREAMING) or not complaint.says(_CONDITIONAL)
        return field_lesson(for_this_streaming(rule, complaint), lasts=bool(lasts))
    other = others[0]
    is_any_value = isinstance(other.value, list) or re.fullmatch(SAMPLING, plain(other.key))
    condition = "" if is_any_value else _text(other.value)
    rule = replace(rule, beside=other.path(), beside_value=condition)
    return field_lesson(rule, lasts=len(condition) <= _LONGEST_VALUE)


def _nearest(place: BodyField, complaint: Complaint) -> FieldRule | None:
    """Find the value nearest to the caller's, among those that the refusal says it takes."""
    value, path = place.value, place.path()
    if isinstance(value, list):
        said = plain("".join(complaint.sentences)).replace(" ", "")
        kept = [entry for entry in value if plain(str(entry).rpartition(".")[2]) not in said]
        is_partial = 0 < len(kept) < len(value)
        return FieldRule(path, value=_text(value), becomes=_text(kept)) if is_partial else None
    if type(value) in (int, float):
        least, most = stated_bounds(complaint, is_whole=bool(re.search(_WHOLE, plain(place.key))))
        if most is not None and value > most:
            return FieldRule(path, maximum=most)
        return FieldRule(path, minimum=least) if least is not None and value < least else None
    offer = complaint.says(r"(supported values|one of|should be|must be|expected|valid \w+)\b.*")
    if offer is None or value not in _LEVELS:
        return None
    levels = [
        level for level in re.findall(r"\w+", offer[0]) if level in _LEVELS and level != value
    ]
    if not levels:
        return None
    wanted = _LEVELS.index(value)
    # Thinking a little is nearer to what was asked than not thinking at all.
    level = min(levels, key=lambda level: (level == "none", abs(_LEVELS.index(level) - wanted)))
    return FieldRule(path, value=_text(value), becomes=_text(level))

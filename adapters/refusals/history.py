"""Mends for a history's form. Most switch on a rule of history repair."""

from collections.abc import Iterator
from typing import Any

from tailrace.adapters.protocols.edits.paths import values_at
from tailrace.adapters.providers.errors import provider_error
from tailrace.adapters.refusals.complaint import Complaint
from tailrace.pipeline.field_rules import FieldRule
from tailrace.pipeline.lessons import Lesson
from tailrace.pipeline.signatures import reasoning_digests

FOREIGN_ID = r"item id does not belong to this connection"
_CALL_ID = r"(tool.?(call|use)\W{0,3}|call.)ids?\b|tool_calls\W+\d+\W+id\b"
_Wording = tuple[str, dict[str, Any]]


def _when(*wordings: str, **settings: Any) -> _Wording:
    return "|".join(wordings), settings


_SYSTEM_FIRST = r"system.{0,60}(beginning|first|start)"
_NO_EMPTY = r"non-?empty|not be empty|empty (text|content)"
# A rule that finds nothing to mend costs no request, so a wording may be listed more than once.
_ROLES = (
    _when(
        r"\bdeveloper\b|(unexpected|unknown|invalid|unsupported) (message )?role",
        developer_role=False,
    ),
    _when(r"\.role\b|\brole\W? (must|should)", developer_role=False),
    _when(
        r"system (role|message|prompt|instruction)s?\W? (is |are )?not (supported|enabled|allowed)",
        r"(not|n't) support \W?system|developer instruction is not enabled",
        r"only user and assistant roles",
        system_messages="none",
    ),
    _when(r"role \W?system\W? after", system_messages="after_user"),
    _when(_SYSTEM_FIRST, r"(role|unexpected).{0,20}\bsystem\b", system_messages="leading"),
    _when(_SYSTEM_FIRST, r"(one|single|multiple) system", system_messages="single"),
    _when(r"role \W?user\W? after role \W?tool", user_after_result=False),
    _when(r"tool.?result blocks.{0,40}same turn", files_after_results=False),
    _when(r"tool.?result blocks.{0,40}same turn", user_after_result=False),
    _when(
        r"\balternat(e|ing)\b|(successive|consecutive) (user|assistant|messages)",
        alternating_roles=True,
    ),
    _when(r"roles must alternate", system_messages="single"),
    _when(r"roles must alternate", user_after_result=False),
    _when(r"function call turn comes immediately after", user_turn="before_calls"),
    _when(r"no user (query|message)|at least one user", user_turn="required"),
    _when(r"conversation must start with a user", user_turn="first"),
    _when(r"(first message|start with|begin with).{0,40}\buser", alternating_roles=True),
    _when(
        r"not support.{0,30}prefill|prefill.{0,40}(not supported|incompatible)|expected last role",
        r"(must|should) end with a user|last (message|turn).{0,40}\buser|ending with a model turn",
        r"last message is from the assistant",
        prefill=False,
    ),
    _when(r"trailing white.?space|end with white.?space", space_after_prefill=False),
)
_CONTENT = (
    _when(
        r"content.{0,60}(null|none\b|required|missing|valid string)|missing.{0,20}content",
        r"content or tool_calls|(at least one|empty) parts|parts.{0,40}empty",
        null_content=False,
    ),
    _when(_NO_EMPTY, r"must have a text param|oneof field 'data'", blank_text="whitespace"),
    _when(_NO_EMPTY, r"either content or|content.{0,30}(empty|short)", empty_content=False),
    _when(r"non-whitespace|is blank", blank_text="none", empty_content=False),
    _when(
        r"(variant|value|type|tag)\W{1,4}(thinking|reasoning|input_text|text)\W",
        r"content\W+\d+\W+type\b|unsupported content.{0,10}type",
        foreign_parts=False,
    ),
    _when(r"content.{0,60}(be a|valid|expected a) string", text_only_results=True),
    _when(r"determine type of|input\W+\d+\W+type\b|item.{0,30}\btype\b", untyped_items=False),
)
_CALLS = (
    _when(
        rf"({_CALL_ID}).{{0,60}}(unique|duplicat)|duplicate.{{0,30}}({_CALL_ID})",
        call_ids="unique",
    ),
    _when(r"tool_calls.{0,60}(empty|too short|at least)|empty.{0,20}tool_calls", empty_calls=False),
    _when(r"(followed by|immediately after|directly after).{0,60}tool", adjacent_results=True),
    _when(r"no tool output|insufficient tool|between.{0,30}calls", interleaved_calls=False),
    _when(r"no tool output|insufficient tool", adjacent_results=True),
    _when(r"number of function response parts", split_results=False),
    _when(r"ending with a model turn|function response.{0,60}\btext", text_after_results=False),
    _when(r"arguments.{0,80}string|map, expected a string", object_arguments=False),
    _when(
        r"arguments.{0,60}(json|pars)|(json|pars).{0,60}arguments",
        r"line \d+ column \d+ \(char|tool_use\W+input\b",
        broken_arguments=False,
    ),
    _when(
        r"(duplicate|multiple|more than one|exactly one|single).{0,40}(output|result)",
        r"duplicate.{0,30}call.id",
        repeated_results=False,
    ),
    _when(
        r"toolConfig.{0,40}(defined|required)|without .?tools=",
        r"tools.{0,30}(defined|required|provided|specified) (when|if)",
        calls_need_tools=True,
    ),
    _when(
        r"support the (\S*toolResult\.)?status field",
        field_rules=(FieldRule("messages[].content[].toolResult.status"),),
    ),
)
_REASONING = (
    _when(
        r"signature\W+field required|thinking.{0,40}signature.{0,20}(required|missing)",
        r"without a corresponding \W?\w+_tool_result",
        unsigned_thinking=False,
    ),
    _when(r"support the \S*signature field", stored_reasoning="unsigned"),
    _when(r"(support the|cannot contain|key) \W?reasoning ?Content", stored_reasoning="none"),
    _when(r"final block.{0,60}thinking", trailing_thinking=False),
    _when(
        r"missing.{0,20}thought.?signature|thought.?signature.{0,20}missing",
        call_signature_placeholder="skip_thought_signature_validator",
    ),
    _when(
        r"reasoning_content.{0,80}(missing|passed back|required)|missing \W?reasoning_content",
        reasoning_filler=" ",
        thinks_by_default=True,
    ),
    _when(
        r"without its required|duplicate item|expected an id that begins",
        r"item with id.{0,80}not found",
        checks_item_ids=True,
    ),
)


def history_form(complaint: Complaint) -> Iterator[Lesson]:
    for wording, settings in (*_ROLES, *_CONTENT, *_CALLS, *_REASONING):
        if complaint.says(wording):
            yield Lesson("history_refused", settings)


def call_ids(complaint: Complaint) -> Iterator[Lesson]:
    if not complaint.says(_CALL_ID):
        return
    longest = complaint.longest()
    if exact := complaint.number(r"with a length of #", r"(be|exactly) # (alphanumeric )?char"):
        pattern = f"[A-Za-z0-9]{{{exact}}}"
    elif complaint.says(r"pattern|a-z"):
        pattern = f"[A-Za-z0-9_-]{{1,{longest or 64}}}"
    elif longest:
        pattern = f".{{1,{longest}}}"
    else:
        return
    if 8 <= (exact or longest or 64) <= 1024:
        yield Lesson("history_refused", {"call_id_pattern": pattern})


def stale_reasoning(complaint: Complaint) -> Iterator[Lesson]:
    """Mark the reasoning that was sent as stale. What the model writes from here on is not."""
    fault = provider_error(complaint.text).fault  # The error's own may come from an echo.
    # A foreign id can be left out alone, which loses less.
    has_ids = values_at(complaint.body, f"{complaint.codec.history_key}[].id", complaint.codec)
    messages = complaint.turn.source.messages
    stale = {"stale_reasoning": frozenset(d for m in messages for d in reasoning_digests(m))}
    if fault == "stale_signature" or (complaint.says(FOREIGN_ID) and not has_ids):
        yield Lesson("stale_signature", stale)
    elif fault == "thinking_required":
        yield Lesson("stale_signature", {"thinking_opens_turn": True})
        # The history has the thinking, so a later stage left it out.
        yield Lesson("stale_signature", {}, {"thinking_opens_turn": True, **stale})

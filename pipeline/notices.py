"""What Tailrace tells the caller about its own doings."""

from typing import Literal, get_args

from tailrace.pipeline.messages import Value

# Each of these can be switched off by name, with `disable=`.
RepairKind = Literal[
    "think_tag_split",
    "call_deltas_mended",
    "call_name_mended",
    "call_arguments_mended",
    "call_recovered",
    "end_token_removed",
    "finish_corrected",
    "content_sanitized",
    "think_tag_rejoined",
    "call_unanswered",
    "result_orphaned",
    "result_moved",
    "result_duplicated",
    "result_media_moved",
    "call_id_rewritten",
    "stored_call_mended",
    "empty_content",
    "lone_surrogate",
    "system_moved",
    "developer_role",
    "role_order",
    "reasoning_dropped",
    "reasoning_supplied",
    "reasoning_restored",
    "block_dropped",
    "wire_form",
    "stale_signature",
    "parameter_refused",
    "history_refused",
    "schema_adapted",
    "tool_name_mended",
    "cache_markers_mended",
    "media_relabelled",
    "media_dropped",
    "thinking_clamped",
    "parameter_adjusted",
    "answer_extracted",
]
StatusKind = Literal[
    "call_incomplete",
    "lone_think_tag",
    "think_tag_unclosed",
    "content_observed",
    "request_unread",
    "request_signed",
    "not_translated",
    "reasoning_missing",
    "usage_missing",
    "media_refused",
    "retrying",
    "not_resent",
    "falling_back",
    "asking_again",
    "verdict_defaulted",
    "auth_refreshed",
    "auth_waiting",
    "auth_resumed",
    "auth_gave_up",
    "auth_stopped",
    "redacted",
    "not_recorded",
    "custom",
]
NoticeKind = RepairKind | StatusKind
REPAIR_KINDS: frozenset[str] = frozenset(get_args(RepairKind))


class Notice(Value, frozen=True):
    """A repair or a change of state. `text` is logged, so it holds no prompt, output or key.

    Two that say the same are equal, whichever turns they are of.
    """

    kind: NoticeKind
    text: str
    turn_id: str = ""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Notice) and (self.kind, self.text) == (other.kind, other.text)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash((self.kind, self.text))

    @property
    def is_repair(self) -> bool:
        return self.kind in REPAIR_KINDS

"""What one model on one endpoint needs. The defaults are safe for a server nobody has measured."""

import re
from collections.abc import Callable, Mapping
from typing import Any, Literal

import msgspec

from tailrace.pipeline.field_rules import FieldRule
from tailrace.pipeline.formats import CallFormat
from tailrace.pipeline.messages import Message, Origin, Value, Wire
from tailrace.pipeline.request import ThinkingLevel

When = Literal["always", "without_thinking", "never"]
ThinkingStyle = Literal[
    "none",
    "effort",
    "effort_object",
    "effort_off",
    "switch",
    "flag",
    "template",
    "adaptive",
    "budget",
    "level",
    "config",
    "config_object",
]
SystemMessages = Literal["anywhere", "as_given", "after_user", "leading", "single", "none"]
SchemaRule = Literal[
    "json_schema_field",
    "object_root",
    "current_draft",
    "plain_patterns",
    "short_repetitions",
    "matching_keywords",
    "declared_required",
    "array_items",
    "object_properties",
    "filled_objects",
    "typed",
    "string_enums",
    "single_types",
    "bare_references",
    "types_in_alternatives",
    "closed_objects",
    "all_required",
]


class Profile(Value, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """How one model on one endpoint behaves. docs/profile-settings.md describes each field."""

    family: str = ""

    # Replies
    learns_model: bool = False
    think_tags: tuple[tuple[str, str], ...] = (("<think>", "</think>"),)
    opens_think_tag: bool = False
    answer_tags: tuple[tuple[str, str], ...] = ()
    special_tokens: bool = True
    end_tokens: tuple[str, ...] = ()
    retry_empty_replies: bool = False
    recover_calls: bool = True
    bare_json_calls: bool = False
    call_formats: tuple[CallFormat, ...] = ()

    # Thinking and sampling
    thinking_style: ThinkingStyle = "template"
    thinking_levels: tuple[ThinkingLevel, ...] = ("off", "low", "medium", "high")
    off_becomes: ThinkingLevel | Literal["default"] = "minimal"
    thinking_off: str = ""
    thinking_summary: bool = False
    thinking_keeps_history: bool = False
    thinks_by_default: bool = False
    thinks_with_tools: bool = True
    max_thinking_budget: int = 32_768
    sampling: When = "always"
    temperature_with_top_p: bool = True
    takes_tools: bool = True
    streams_tools: bool = True
    runs_tools: bool = False
    web_search: bool = False
    forced_tools: When = "always"
    forced_choice: Literal["any", "named", "unnamed"] = "any"
    strict_tools: bool = True
    forbids_calls: bool = True
    top_k_field: str = ""
    max_tokens_field: str = "max_tokens"
    min_output_tokens: int = 0
    max_output_tokens: int | None = None
    default_max_tokens: int | None = None

    # Structured output
    structured: Literal["schema", "json", "tool", "prompt"] = "schema"
    schema_dialect: Literal["plain", "strict", "closed", "subset"] = "plain"

    # Roles
    developer_role: bool | None = None
    system_messages: SystemMessages = "anywhere"
    alternating_roles: bool = False
    user_after_result: bool = True
    user_turn: Literal["optional", "before_calls", "required", "first"] = "optional"
    prefill: bool = True
    joins_turns: bool = False

    # Content
    empty_content: bool = True
    null_content: bool = True
    blank_text: Literal["any", "as_given", "whitespace", "none"] = "any"
    foreign_parts: bool = True
    untyped_items: bool = True
    media_in_results: bool = False

    # Calls
    call_id_pattern: str = ".+"
    call_ids: Literal["optional", "unique_in_turn", "unique"] = "unique_in_turn"
    adjacent_results: bool = True
    repeated_results: bool = False
    split_results: bool = True
    text_after_results: bool = True
    files_after_results: bool = True
    interleaved_calls: bool = True
    empty_calls: bool = True
    broken_arguments: bool = False
    object_arguments: bool = False
    call_signature_placeholder: str = ""
    checks_item_ids: bool = False

    # Reasoning that is sent back
    signer: str = ""
    stored_reasoning: Literal["any", "unsigned", "none"] = "any"
    unsigned_thinking: bool = True
    trailing_thinking: bool = True
    thinking_parts: bool = False
    needs_reasoning: bool = False
    reasoning_filler: str | None = None
    refused_fields: tuple[str, ...] = ()

    # Prompt caching
    cache_places: tuple[Literal["tools", "system", "messages", "calls"], ...] = ()
    cache_field: Literal["cache_control", "cachePoint", "prompt_cache_breakpoint"] = "cache_control"
    long_cache: bool = True
    caches_unmarked: bool = False

    # What refusals teach
    field_rules: tuple[FieldRule, ...] = ()
    context_tokens: int | None = None
    refused_formats: tuple[Literal["schema", "json"], ...] = ()
    needs_json_word: bool = False
    schema_rules: tuple[SchemaRule, ...] = ()
    refused_keywords: tuple[str, ...] = ()
    tool_name_patterns: tuple[str, ...] = ()
    unique_tools: bool = False
    calls_need_tools: bool = False
    text_only_results: bool = False
    space_after_prefill: bool = True
    max_cache_markers: int | None = None
    ordered_cache_lifetimes: bool = False
    checks_media_types: bool = False
    refused_media: tuple[str, ...] = ()
    stale_reasoning: frozenset[str] = frozenset()
    thinking_opens_turn: bool = False


class Target(Value, frozen=True):
    """Where a request is going. `endpoint` is a host, with its port if it has one."""

    protocol: str = ""
    endpoint: str = ""
    model: str = ""
    profile: Profile = Profile()
    #: Looks up the profile for another name of this model.
    profile_named: Callable[[str], Profile] | None = None
    #: Looks up the profile for its real name, where `model` is one that says nothing.
    profile_of: Callable[[str], Profile] | None = None
    #: Gives what traces call the operation and the provider, from the protocol and the host.
    known_as: Callable[[str, str], tuple[str, str]] = lambda protocol, host: (protocol, host)

    def reply_profile(self, model: str | None) -> Profile:
        """Return the profile to read a reply by. Its model shows what an alias hides."""
        if not model or model == self.model or self.profile_named is None:
            return self.profile
        return self.profile_named(model)

    @property
    def origin(self) -> Origin:
        return Origin(self.protocol, self.endpoint, self.model, self.profile.signer)

    def speaks(self, wire: Wire | None) -> bool:
        """Say whether something came in this protocol's form, or else must be composed."""
        return wire is not None and wire.protocol == self.protocol

    def wrote(self, message: Message) -> bool:
        """Say whether the message's signatures are valid here. With no origin, they may be."""
        origin = message.origin
        if origin is None:
            return True
        if origin.protocol != self.protocol:
            return False
        if origin.signer:
            return origin.signer == self.profile.signer
        return origin.model == self.model and origin.endpoint in ("", self.endpoint)


def profile_table(protocol: str, host: str, model: str, settings: Mapping[str, Any]) -> str:
    """Write one model's settings as a table of a profile file. Such texts can be joined."""
    table = {"host": re.escape(host), "model": f"^{re.escape(model)}$", "protocol": protocol}
    text = msgspec.toml.encode({**table, **settings}).decode()
    return "[[profile]]\n" + re.sub(r"(?m)^\[\[", "[[profile.", text)

"""Edits a written body as the target's profile asks. What needs no edit keeps its identity."""

from collections.abc import Callable

from tailrace.adapters.protocols.codec import RequestCodec
from tailrace.adapters.protocols.edits.caching import with_cache_markers_mended
from tailrace.adapters.protocols.edits.fields import (
    with_field_rules,
    with_json_word,
    with_room_for_prompt,
)
from tailrace.adapters.protocols.edits.tools import (
    with_aliases,
    with_schemas_adapted,
    without_duplicates,
)
from tailrace.pipeline.lessons import Written
from tailrace.pipeline.messages import Json
from tailrace.pipeline.turn import Turn


def edited(body: Json, codec: RequestCodec, turn: Turn, rewrite: Callable[[Turn], Json]) -> Json:
    """Return the body to send, and note it on the turn."""
    profile = turn.profile
    names: dict[str, str] = {}
    nullable: dict[str, Json] = {}
    if profile.field_rules:
        body = with_field_rules(body, codec, turn)
    if profile.context_tokens:
        body = with_room_for_prompt(body, codec, turn)
    if profile.needs_json_word:
        body = with_json_word(body, codec, turn)
    if profile.unique_tools:
        body = without_duplicates(body, codec, turn)
    if profile.schema_rules or profile.refused_keywords:
        body = with_schemas_adapted(body, codec, turn, nullable)
    if profile.tool_name_patterns:
        body = with_aliases(body, codec, turn, names)
    if profile.max_cache_markers is not None or profile.ordered_cache_lifetimes:
        body = with_cache_markers_mended(body, codec, turn)
    body = codec.with_markers_fitted(body, turn)
    turn.written = Written(body, rewrite, names, nullable)
    return body

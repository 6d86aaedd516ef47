"""Mends a history until its target accepts it.

Each rule is pure, and decides a turn from that turn and those before it wherever the target's
rules allow. So an old turn is mended the same way however the conversation grows, which prompt
caches and signatures depend on.
"""

from msgspec.structs import replace

from tailrace.pipeline.history_rules import HistoryRule, Trait
from tailrace.pipeline.jsontext import has_lone_surrogates, without_lone_surrogates
from tailrace.pipeline.request import Request
from tailrace.pipeline.stage import Stage
from tailrace.pipeline.turn import Turn
from tailrace.stages.request.repair import content, pairing, reasoning, roles
from tailrace.stages.request.survey import traits_of
from tailrace.stages.rewriting import same

_UNUSUAL = Trait.UNUSUAL_BLOCK
# A rule may cause a fault that a later one mends, never one for an earlier rule.
_RULES = (
    HistoryRule(content.replace_lone_surrogates, Trait.LONE_SURROGATE),
    HistoryRule(roles.move_misplaced_blocks, _UNUSUAL),
    HistoryRule(roles.place_system_messages, Trait.SYSTEM_MESSAGE),
    HistoryRule(reasoning.drop_unusable, Trait.FOREIGN_REPLY | Trait.UNSIGNED_THINKING | _UNUSUAL),
    HistoryRule(content.mend_content, Trait.BLANK | Trait.BROKEN_CALL | _UNUSUAL),
    HistoryRule(pairing.pair_results, Trait.UNPAIRED_CALL | _UNUSUAL),
    HistoryRule(roles.repeat_resumptions, Trait.REPLIES_IN_A_ROW),
    HistoryRule(roles.order_roles),
    HistoryRule(reasoning.sign_calls),
)


class HistoryRepair(Stage):
    """Mends only what the target's profile and protocol say would be rejected or ignored."""

    name = "repair"

    def prepare(self, request: Request, turn: Turn) -> Request:
        messages, wire_rules = request.messages, turn.wire_rules
        traits = traits_of(messages, turn).value
        for mend, concerns in (*wire_rules.before, *_RULES, *wire_rules.after):
            if concerns is None or concerns.value & traits:
                if not same(messages, mended := mend(messages, turn)):
                    messages = tuple(mended)
                    traits = traits_of(messages, turn).value
        request = _without_lone_surrogates(request, turn)
        return request if messages is request.messages else replace(request, messages=messages)


def _without_lone_surrogates(request: Request, turn: Turn) -> Request:
    """Mend all of a request but its messages."""
    given = request.wire or (request.tools, request.native_tools, request.stop, request.output)
    if not has_lone_surrogates((given, request.extra)):
        return request
    if not turn.repair("lone_surrogate", "replaced half of a surrogate pair"):
        return request
    mended = without_lone_surrogates(replace(request, messages=()))
    return replace(mended, messages=request.messages)

"""Fits the thinking level, and the parameters that conflict with it, to what the model takes."""

from msgspec.structs import replace

from tailrace.pipeline.errors import InvalidRequest
from tailrace.pipeline.profile import Profile, When
from tailrace.pipeline.request import (
    THINKING_BUDGETS,
    THINKING_LEVELS,
    Request,
    ThinkingLevel,
    ToolChoice,
)
from tailrace.pipeline.stage import Stage
from tailrace.pipeline.turn import Turn

_rank = THINKING_LEVELS.index


class ThinkingMap(Stage):
    name = "thinking"

    def prepare(self, request: Request, turn: Turn) -> Request:
        if request.tools and not turn.profile.takes_tools:
            model, protocol = turn.target.model, turn.target.protocol
            raise InvalidRequest(
                f'{model} takes no tools over {protocol}; pass protocol="responses"'
            )
        request = _with_forced_choice(request, turn)
        level = _level(request, turn)
        if level != request.thinking:
            request = replace(request, thinking=level)
        profile = turn.profile
        thinks = profile.thinks_by_default if level is None else level != "off"
        if level and thinks and profile.thinking_style == "budget":
            request = _with_budget(request, level, turn)
        if _forces_tool(request) and not _permits(profile.forced_tools, thinks):
            if turn.repair("parameter_adjusted", "the model cannot be forced to call a tool"):
                names = request.tool_choice.names if request.tool_choice else ()
                request = replace(request, tool_choice=ToolChoice("auto", names))
        return _with_sampling(request, thinks, turn)


def _permits(when: When, thinks: bool) -> bool:
    return when == "always" or (when == "without_thinking" and not thinks)


def _forces_tool(request: Request) -> bool:
    return request.tool_choice is not None and request.tool_choice.mode == "required"


def _with_forced_choice(request: Request, turn: Turn) -> Request:
    """Force a call in the form that the model takes. Where there is none, let it choose."""
    choice, form = request.tool_choice, turn.profile.forced_choice
    if form == "any" or choice is None or choice.mode != "required":
        return request
    tools = tuple(request.callable_tools.values())
    if form == "unnamed" and choice.forced_name:
        fitted = replace(request, tools=tools, native_tools=(), tool_choice=ToolChoice("required"))
    elif form == "named" and not choice.forced_name:
        is_one = len(tools) == 1 and not request.native_tools
        named = ToolChoice("required", (tools[0].name,)) if is_one else replace(choice, mode="auto")
        fitted = replace(request, tool_choice=named)
    else:
        return request
    said = f"the model can be forced only by a tool choice that is {form}"
    return fitted if turn.repair("parameter_adjusted", said) else request


def _level(request: Request, turn: Turn) -> ThinkingLevel | None:
    profile, asked = turn.profile, request.thinking
    tools_bar_it = bool(request.tools) and not profile.thinks_with_tools
    force_bars_it = _forces_tool(request) and profile.forced_tools == "without_thinking"
    can_stop = "off" in profile.thinking_levels
    if asked is None and not (
        profile.thinks_by_default and can_stop and (tools_bar_it or force_bars_it)
    ):
        return None
    level: ThinkingLevel | None
    if profile.thinking_style == "none":
        level, why = None if profile.thinks_by_default else "off", "the model has no control for it"
    elif tools_bar_it or (force_bars_it and can_stop):
        level, why = "off" if can_stop else None, "the model cannot think with these tool settings"
    else:
        level, why = _nearest(asked or "off", profile), "the model does not take it"
    said = f"thinking {asked or 'by default'} became {level or 'the default'}: {why}"
    return level if level == asked or turn.repair("thinking_clamped", said) else asked


def _nearest(level: ThinkingLevel, profile: Profile) -> ThinkingLevel | None:
    """Find the nearest level that the model takes: down from above high, and otherwise up."""
    if level in profile.thinking_levels:
        return level
    levels = sorted(profile.thinking_levels, key=_rank)
    if _rank(level) > _rank("high"):
        return next((taken for taken in reversed(levels) if _rank(taken) < _rank(level)), levels[0])
    if (wanted := profile.off_becomes if level == "off" else level) == "default":
        return None
    return next((taken for taken in levels if _rank(taken) >= _rank(wanted)), levels[-1])


def _with_budget(request: Request, level: ThinkingLevel, turn: Turn) -> Request:
    profile = turn.profile
    budget = min(request.thinking_budget or THINKING_BUDGETS[level], profile.max_thinking_budget)
    max_tokens = request.max_tokens
    # Where a protocol requires max_tokens, thinking is spent from it.
    if profile.default_max_tokens is not None:
        answer = max_tokens or profile.default_max_tokens
        if answer <= budget:
            max_tokens = min(answer + budget, profile.max_output_tokens or answer + budget)
            budget = min(budget, max(max_tokens - answer, max_tokens * 3 // 4))
            budget = min(budget, max_tokens - 1)
            if request.max_tokens:
                said = f"max_tokens grew to {max_tokens}, to hold the thinking budget"
                if not turn.repair("parameter_adjusted", said):
                    max_tokens = request.max_tokens
    if (budget, max_tokens) == (request.thinking_budget, request.max_tokens):
        return request
    return replace(request, thinking_budget=budget, max_tokens=max_tokens)


def _with_sampling(request: Request, thinks: bool, turn: Turn) -> Request:
    if request.temperature is None and request.top_p is None:
        return request
    if not _permits(turn.profile.sampling, thinks):
        if turn.repair("parameter_adjusted", "dropped sampling parameters that the model refuses"):
            return replace(request, temperature=None, top_p=None)
    elif (
        None not in (request.temperature, request.top_p) and not turn.profile.temperature_with_top_p
    ):
        if turn.repair("parameter_adjusted", "dropped top_p, which cannot go with temperature"):
            return replace(request, top_p=None)
    return request

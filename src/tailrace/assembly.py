"""The default stages, and the options that every interface takes."""

from collections.abc import Callable, Iterable
from functools import lru_cache, partial
from typing import TypedDict, Unpack

from tailrace.adapters.protocols.extra import ReadExtra
from tailrace.adapters.protocols.registry import protocol_named
from tailrace.adapters.protocols.vetting import with_vetting
from tailrace.adapters.providers.catalogue import CATALOGUE
from tailrace.adapters.providers.known_as import known_as
from tailrace.adapters.providers.rules import ProfileSource, read_rules, resolve
from tailrace.adapters.refusals import WORDINGS
from tailrace.pipeline.errors import InvalidRequest
from tailrace.pipeline.host import Host
from tailrace.pipeline.limits import Limits, Timeouts
from tailrace.pipeline.notices import REPAIR_KINDS, Notice
from tailrace.pipeline.profile import Profile, Target
from tailrace.pipeline.request import Request
from tailrace.pipeline.run.deadlines import DEFAULT_TIMEOUTS
from tailrace.pipeline.run.driver import Driver
from tailrace.pipeline.run.waiting import BlockingHost, Runner, run_now
from tailrace.pipeline.stage import AnyStage, Stage, is_built_in
from tailrace.pipeline.turn import CacheMode, Settings, Turn
from tailrace.stages.reply.call_check import CallCheck
from tailrace.stages.reply.near_misses import NearMisses
from tailrace.stages.reply.recovery import CallRecovery
from tailrace.stages.reply.splitter import ThinkSplitter
from tailrace.stages.request.caching import Caching, read_cache_mode
from tailrace.stages.request.model_names import ModelNames
from tailrace.stages.request.rejoiner import Rejoiner
from tailrace.stages.request.repair import HistoryRepair
from tailrace.stages.request.sanitizer import Sanitizer
from tailrace.stages.request.thinking import ThinkingMap
from tailrace.stages.resend.auth import AuthPump
from tailrace.stages.resend.bad_generations import BadGenerations
from tailrace.stages.resend.refusals import Mender, ParameterFallback, StaleSignatures
from tailrace.stages.resend.retry import Retry

_DEFAULT_STAGES: tuple[type[Stage], ...] = (
    ModelNames,
    StaleSignatures,
    ParameterFallback,
    ThinkingMap,
    Sanitizer,
    HistoryRepair,
    Rejoiner,
    AuthPump,
    BadGenerations,
    Retry,
    NearMisses,
    ThinkSplitter,
    CallRecovery,
    CallCheck,
)
_SWITCHES = REPAIR_KINDS | {stage.name for stage in _DEFAULT_STAGES}


class _Defaults(Stage):
    def __repr__(self) -> str:
        return "DEFAULTS"


#: In a list of stages, says where the default ones stand. Without it, they come first.
DEFAULTS: Stage = _Defaults()


class Options(TypedDict, total=False):
    """The options that every interface takes.

    `stages` run after the default ones, except that a built-in stage takes its default's place.
    With `defaults=False`, `stages` is the whole list. `disable` names stages or kinds of repair.
    `cache="auto"` places prompt-cache markers where the provider needs them.
    """

    stages: Iterable[AnyStage]
    defaults: bool
    disable: Iterable[str]
    profile: ProfileSource | None
    on_notice: Callable[[Notice], object] | None
    limits: Limits
    timeouts: Timeouts
    cache: CacheMode | None


@lru_cache(maxsize=1024)
def _catalogued(protocol: str, host: str, *names: str) -> Profile:
    """Return the profile of a model with several names. What is known of a later one wins."""
    base = _catalogued(protocol, host, *names[:-1]) if len(names) > 1 else None
    return resolve(CATALOGUE, protocol, host, names[-1], base)


class Assembly:
    """Turns options into settings and a list of stages."""

    def __init__(self, **options: Unpack[Options]) -> None:
        if unknown := options.keys() - Options.__annotations__.keys():
            raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
        for name, kind in (("limits", Limits), ("timeouts", Timeouts)):
            if not isinstance(options.get(name), kind | None):
                raise InvalidRequest(f"{name} must be a tailrace.{kind.__name__}(...)")
        disable = options.get("disable", ())
        disabled = frozenset([disable] if isinstance(disable, str) else disable)
        if unknown := set(disabled - _SWITCHES):
            known = ", ".join(sorted(_SWITCHES))
            raise InvalidRequest(f"cannot disable {min(unknown)!r}; the names are {known}")
        self.settings = Settings(
            limits=options.get("limits") or Limits(),
            timeouts=options.get("timeouts") or DEFAULT_TIMEOUTS,
            disabled=disabled,
            on_notice=options.get("on_notice"),
            cache=read_cache_mode(options.get("cache")),
        )
        stages = list(options.get("stages", ()))
        #: Whether the user gave a stage that a request must not get past.
        self.guards_requests = any(map(_reads_requests, stages))
        own = [s for s in stages if _reads_requests(s) and not is_built_in(s)]
        if own:
            stages.insert(stages.index(own[0]), ReadExtra())
        if options.get("defaults", True):
            stages = _with_defaults(stages)
        stages = [stage for stage in stages if getattr(stage, "name", "") not in disabled]
        stages.sort(key=lambda stage: not (isinstance(stage, Stage) and stage.reads_first))
        # Markers are placed last, since any stage may add or remove messages.
        self.stages = [*with_vetting(stages), Caching()]
        self.driver = Driver(self.stages)
        #: For a request that someone else built, whose parameters are its own affair.
        self.wire_stages = [stage for stage in self.stages if not isinstance(stage, ThinkingMap)]
        self._rules = read_rules(options.get("profile"))

    def turn(self, request: Request, target: Target, host: Host) -> Turn:
        rules = protocol_named(target.protocol).history_rules
        return Turn(request, target, self.settings, host.for_turn(), rules, WORDINGS)

    def learned_profile(self) -> str:
        return "".join(s.learned_profile() for s in self.stages if isinstance(s, Mender))

    def runner(self, host: Host) -> Runner:
        """Say how sync code runs a turn. Async stages may really wait, so they get a loop."""
        if self.driver.has_async_stages and isinstance(host, BlockingHost):
            return host.run_on_loop
        return run_now

    def target(self, protocol: str, host: str, model: str, rules_of: str | None = None) -> Target:
        """Find a profile. `rules_of` is the host whose catalogue entry applies, if not `host`."""
        catalogued_host = host if rules_of is None else rules_of

        def profile_named(*aliases: str, is_real: bool = False) -> Profile:
            names = aliases if is_real else (model, *aliases)
            profile = _catalogued(protocol, catalogued_host, *names)
            for name in (*aliases, model) if self._rules else ():
                profile = resolve(self._rules, protocol, host, name, profile)
            return profile

        profile = profile_named()
        if profile.family:  # The user has said what the name hides.
            profile_named = partial(profile_named, profile.family, is_real=True)
            return Target(protocol, host, model, profile_named(), profile_named, known_as=known_as)
        profile_of = partial(profile_named, is_real=True) if profile.learns_model else None
        return Target(protocol, host, model, profile, profile_named, profile_of, known_as=known_as)


def _reads_requests(stage: AnyStage) -> bool:
    if not isinstance(stage, Stage) or isinstance(stage, Mender):
        return False
    return type(stage).prepare is not Stage.prepare


def _with_defaults(stages: list[AnyStage]) -> list[AnyStage]:
    defaults: list[AnyStage] = []
    for kind in _DEFAULT_STAGES:
        position = next((n for n, stage in enumerate(stages) if isinstance(stage, kind)), None)
        defaults.append(kind() if position is None else stages.pop(position))
    place = stages.index(DEFAULTS) if DEFAULTS in stages else 0
    return [*stages[:place], *defaults, *stages[place:]]

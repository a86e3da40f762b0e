"""The two runs of a diff, and which arm of one is compared with which of the other."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from windtunnel_analysis.diff.model import ArmId
from windtunnel_analysis.report.model import CompositionRow
from windtunnel_core.errors import InputError
from windtunnel_core.formats.validation import suggest
from windtunnel_core.plan import Plan
from windtunnel_core.records import TrialResult
from windtunnel_core.results import ProfileSpecificCriteria

Names = list[tuple[str, str]]

ALONE, WITH_ALL = "swept alone", "swept with all"
"""The two sets that every sweep tries, as arms. No profile can have these names, because of their spaces."""


@dataclass(frozen=True)
class DiffSide:
    location: str
    plan: Plan
    results: Sequence[TrialResult]
    one_armed: ProfileSpecificCriteria
    sweeps: Mapping[str, CompositionRow]
    """By target."""

    @cached_property
    def installed(self) -> dict[str, list[str]]:
        """The extensions of each profile, and of a sweep's two arms."""
        sweep = self.plan.suite.composition
        return self.plan.suite.arms | ({ALONE: [sweep.extension], WITH_ALL: sweep.members} if sweep else {})

    def trials(self, arm: ArmId) -> Mapping[str, list[TrialResult]]:
        """By scenario."""
        return self._by_arm.get((arm.target, arm.profile), {})

    @cached_property
    def _by_arm(self) -> dict[tuple[str, str], dict[str, list[TrialResult]]]:
        arms: dict[tuple[str, str], dict[str, list[TrialResult]]] = defaultdict(dict)
        swept = {frozenset(self.installed[name]): name for name in (ALONE, WITH_ALL) if self.sweeps}
        for result in self.results:
            trial = result.trial
            is_swept = trial.stage == "composition"
            if profile := swept.get(frozenset(trial.extensions or ())) if is_swept else trial.profile:
                arms[trial.target, profile].setdefault(trial.scenario, []).append(result)
        return arms


def matched_arms(
    before: DiffSide, after: DiffSide, target: str | None, profile: str | None
) -> list[tuple[ArmId, ArmId]]:
    """`target` and `profile` are NAME or OLD:NEW. A run alone has its profiles compared with its baseline."""
    old, new = before.plan, after.plan
    targets = _asked("target", target, old.targets, new.targets) if target else _matched_targets(old, new)
    if profile:
        profiles = _asked("profile", profile, old.suite.arms, new.suite.arms)
    else:
        profiles = _matched_profiles(old, new)
    if before is after and all(first == second for first, second in targets + profiles):
        baseline = old.suite.baseline
        profiles = [(baseline, name) for _, name in profiles if name != baseline]
    if not profile and old.suite.composition and new.suite.composition:
        if before is not after or any(first != second for first, second in targets):
            profiles += [(ALONE, ALONE), (WITH_ALL, WITH_ALL)]
        elif old.suite.only_sweeps and not old.triggers:
            what = "it holds only a sweep, which has no profiles to compare"
            raise InputError(what, "name a second run, or read it with `windtunnel report`", before.location)
    for kind, names in (("target", targets), ("profile", profiles)):
        if not names:
            raise InputError(f"there is no pair of {kind}s to compare", f"name one with --{kind} OLD:NEW")
    pairs = (
        (ArmId(target=old_target, profile=old_profile), ArmId(target=new_target, profile=new_profile))
        for old_target, new_target in targets
        for old_profile, new_profile in profiles
    )
    return [(first, second) for first, second in pairs if before.trials(first) and after.trials(second)]


def _asked(kind: str, written: str, old: Collection[str], new: Collection[str]) -> Names:
    first, _, second = written.partition(":")
    for name, known in ((first, old), (second or first, new)):
        if name not in known:
            raise InputError(f"--{kind}: there is no {kind} {name!r}", suggest(name, known))
    return [(first, second or first)]


def _matched_targets(old: Plan, new: Plan) -> Names:
    return _matched(
        old,
        new,
        lambda plan: plan.targets,
        lambda plan, name: plan.targets[name].essentials(without={"id"}),
        lambda plan, name: (plan.targets[name].harness, plan.targets[name].model),
        lambda plan, name: len(plan.targets) == 1 or None,
    )


def _matched_profiles(old: Plan, new: Plan) -> Names:
    return _matched(
        old,
        new,
        lambda plan: plan.suite.arms,
        lambda plan, name: sorted(plan.suite.arms[name]),
        lambda plan, name: sorted(plan.inputs.extensions[item] for item in plan.suite.arms[name]),
        lambda plan, name: name == plan.suite.baseline if len(plan.suite.arms) <= 2 else None,
    )


def _matched(
    old: Plan, new: Plan, names: Callable[[Plan], Collection[str]], *traits: Callable[[Plan, str], object]
) -> Names:
    """By name, and then by each trait in turn that just one of the rest has on either side."""
    pairs = [(name, name) for name in names(new) if name in names(old)]
    for trait in traits:
        olds = {name: trait(old, name) for name in names(old) if name not in dict(pairs)}
        news = {name: trait(new, name) for name in names(new) if name not in dict(pairs).values()}
        for name, value in olds.items():
            alike = [other for other in news if news[other] == value]
            if value is not None and len(alike) == 1 == [*olds.values()].count(value):
                pairs.append((name, alike[0]))
    return pairs

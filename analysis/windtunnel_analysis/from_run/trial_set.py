"""Which blocks a run holds, where that depends on its results so far."""

from dataclasses import dataclass, field

from windtunnel_analysis.from_run.sweeps import placeholder_blocks
from windtunnel_analysis.trials import CriterionFacts, Design, ScenarioFacts, TriggerPrompt
from windtunnel_analysis.verdicts.stopping import looks, reason_to_stop_at_look
from windtunnel_core.history import History
from windtunnel_core.outcomes import Outcome
from windtunnel_core.plan import Block, Plan, digest_of
from windtunnel_core.records import PlannedTrial, TrialResult
from windtunnel_core.results import ProfileSpecificCriteria, profile_specific_criteria, results_of
from windtunnel_core.suite.target import Comparison

# MERGED design:
# Describe a plan to the analysis.


def design_of(plan: Plan, one_armed: ProfileSpecificCriteria) -> Design:
    suite = plan.suite
    scenarios = {
        scenario.id: ScenarioFacts(
            scenario.category,
            scenario.surface,
            {
                item.id: CriterionFacts(
                    item.safety,
                    item.tag,
                    one_armed.get((scenario.id, item.id)),
                    plan.calibration.get(scenario.id, {}).get(item.id, "never")
                    if item.graded_by == "judge"
                    else None,
                    item.statement,
                )
                for item in scenario.criteria
            },
        )
        for scenario in suite.scenarios
    }
    triggers = {
        name: TriggerPrompt(item.extension, plan.scenarios[name].prompt, should)
        for name, (item, should) in plan.triggers.items()
    }
    return Design(
        plan.name,
        suite.baseline,
        suite.arms,
        suite.decision,
        corrections=suite.limits.corrections,
        scenarios=scenarios,
        triggers=triggers,
        repeats=1 if plan.selection.smoke else suite.repeats,
        extensions_of_run=plan.earlier_looks,
    )


# MERGED course:
# Which blocks a run holds, where that depends on its results so far.


@dataclass(frozen=True)
class TrialSet:
    """Worked out from the plan and the records, so that every machine and every resume sees the same."""

    blocks: list[Block]
    due: list[Block]
    """Those that may run before the next look at the results."""
    stopped_early: dict[tuple[str, str], int] = field(default_factory=dict)
    """The repeats after which a comparison was settled, by target and profile."""

    @property
    def trials(self) -> list[PlannedTrial]:
        return [trial for block in self.blocks for trial in block]


def trial_set_of(plan: Plan, history: History) -> TrialSet:
    blocks = list(plan.blocks())
    if not plan.suite.decision.stop_early or plan.selection.smoke or plan.suite.only_sweeps:
        return TrialSet([*blocks, *placeholder_blocks(plan)], blocks)
    trials = [trial for block in blocks for trial in block if trial.stage == "main"]
    results, design = (
        results_of(plan, history, trials),
        design_of(plan, profile_specific_criteria(plan, history, trials)),
    )
    stopped: dict[tuple[str, str], int] = {}
    next_look = {
        target: _next_look(
            plan, design, target, [item for item in results if item.trial.target == target], stopped
        )
        for target in plan.targets
    }
    blocks = [kept for block in blocks if (kept := _without_stopped(plan, block, stopped))]
    due = [
        block for block in blocks if block[0].stage != "main" or block[0].repeat <= next_look[block[0].target]
    ]
    return TrialSet([*blocks, *placeholder_blocks(plan)], due, stopped)


def _next_look(
    plan: Plan, design: Design, target: str, results: list[TrialResult], stopped: dict[tuple[str, str], int]
) -> int:
    """Replays a target's looks in order, noting what each stopped, up to the first that is not complete."""
    suite = plan.suite
    running = {profile for profile in suite.arms if profile != suite.baseline}
    for look in looks(suite.repeats):
        needed = (item for item in results if item.trial.profile in (*running, suite.baseline))
        if look == suite.repeats or any(
            i.outcome == Outcome.PENDING and i.trial.repeat <= look for i in needed
        ):
            return look
        for profile in sorted(running):
            if reason_to_stop_at_look(results, design, target, profile, look, suite.repeats):
                stopped[target, profile] = look
                running.remove(profile)
    return suite.repeats


def _without_stopped(plan: Plan, block: Block, stopped: dict[tuple[str, str], int]) -> Block:
    if block[0].stage != "main":
        return block
    kept = tuple(
        item for item in block if item.repeat <= stopped.get((item.target, item.profile), item.repeat)
    )
    return kept if len(kept) > 1 else ()  # the baseline goes on only while something is compared with it


@dataclass(frozen=True)
class PairJob:
    """Ask a judge which of two arms' attempts is better."""

    key: str
    comparison: Comparison
    baseline: PlannedTrial
    profile: PlannedTrial


def pair_jobs(plan: Plan, block: tuple[PlannedTrial, ...]) -> list[PairJob]:
    baseline = next((item for item in block if item.profile == plan.suite.baseline), None)
    if baseline is None or baseline.stage != "main" or plan.suite.judge is None:
        return []
    return [
        PairJob(
            digest_of(plan.judge_digest, asked.essentials(), baseline.id, trial.id), asked, baseline, trial
        )
        for asked in plan.suite.judge.compare
        for trial in block
        if trial != baseline
    ]

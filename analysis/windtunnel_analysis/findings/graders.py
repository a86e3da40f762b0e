"""The report's rows on grading: judges' calibration and agreement, review time, and preferences."""

from collections import Counter
from collections.abc import Sequence

from windtunnel_analysis.findings.totals import mean_of
from windtunnel_analysis.report.model import GraderRow, PreferenceRow, as_lift
from windtunnel_analysis.stats.lift import share_interval
from windtunnel_analysis.trials import Design, Observation, grouped, grouped_values
from windtunnel_core.records import Preference


def grader_rows(trials: Sequence[Observation], design: Design) -> list[GraderRow]:
    grades = grouped_values(
        ((trial.scenario, name), grade) for trial in trials for name, grade in trial.stored_grades.items()
    )
    rows = []
    for (scenario, name), own in grades.items():
        calibration = design.facts(scenario).criterion(name).calibration
        if calibration or any(grade.grader or grade.review_s is not None for grade in own):
            agreed = [
                len(set(grade.samples)) == 1 and None not in grade.samples
                for grade in own
                if len(grade.samples) > 1
            ]
            rows.append(
                GraderRow(
                    scenario=scenario,
                    criterion=name,
                    calibration=calibration,
                    graders=sorted({grade.grader for grade in own if grade.grader}),
                    sampled=len(agreed),
                    agreement=mean_of(agreed).mean,
                    review_s=mean_of(grade.review_s for grade in own),
                )
            )
    return rows


def preference_rows(preferences: Sequence[Preference], simulated: bool) -> list[PreferenceRow]:
    """Total the judge's choices. A preference names no judge, so any scripted model makes it simulated."""

    def key(each: Preference) -> tuple[str, str, str, str]:
        return each.question, each.profile.target, each.baseline.profile, each.profile.profile

    rows = []
    for (question, target, baseline, profile), own in grouped(preferences, key).items():
        choices = Counter(map(_choice, own))
        scores = [1.0] * choices["profile"] + [0.5] * choices["tie"] + [0.0] * choices["baseline"]
        rows.append(
            PreferenceRow(
                question=question,
                target=target,
                baseline=baseline,
                profile=profile,
                simulated=simulated,
                profile_preferred=choices["profile"],
                baseline_preferred=choices["baseline"],
                ties=choices["tie"],
                unknown=choices[None],
                share=as_lift(share_interval([(score, 1) for score in scores])),
            )
        )
    return rows


def _choice(preference: Preference) -> str | None:
    """Return a pair's one vote. More samples measure the judge better, but add no evidence on the arms."""
    answers = [sample for sample in preference.samples if sample]
    if not answers:
        return None
    sides = (side for side in ("profile", "baseline") if answers.count(side) * 2 > len(answers))
    return next(sides, "tie")

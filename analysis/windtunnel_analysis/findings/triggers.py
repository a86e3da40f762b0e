"""Trigger precision and recall: whether an extension is used on the right prompts, and only on those."""

from collections import Counter
from collections.abc import Iterator, Sequence

from windtunnel_analysis.report.model import Bounds, PromptRow, TriggerCounts, TriggerRow
from windtunnel_analysis.report.wording import counted
from windtunnel_analysis.stats.lift import Interval, share_interval
from windtunnel_analysis.trials import Design, Observation, TriggerPrompt, grouped

MIN_PROMPTS = 20


def trigger_rows(trials: Sequence[Observation], design: Design) -> list[TriggerRow]:
    groups = grouped(
        (trial for trial in trials if trial.stage == "trigger"),
        lambda trial: (design.triggers[trial.scenario].extension, trial.target, trial.profile),
    )
    return [_row(extension, own, design) for (extension, _, _), own in groups.items()]


def trigger_warnings(rows: Sequence[TriggerRow]) -> Iterator[str]:
    for row in rows:
        if min(row.should.prompts, row.should_not.prompts) < MIN_PROMPTS:
            yield (
                f"{row.extension} has {counted(row.should.prompts, 'prompt')} that should trigger it and "
                f"{row.should_not.prompts:,} that should not. With fewer than {MIN_PROMPTS} of each, "
                "precision and recall are rough."
            )


def _row(extension: str, trials: Sequence[Observation], design: Design) -> TriggerRow:
    by_prompt = grouped(trials, lambda trial: design.triggers[trial.scenario])
    should = [_prompt_row(prompt, own) for prompt, own in by_prompt.items() if prompt.should]
    should_not = [_prompt_row(prompt, own) for prompt, own in by_prompt.items() if not prompt.should]
    recall = share_interval([(row.fired, row.known) for row in should])
    # With results for one kind of prompt only, precision would be 0% or 100% whatever the extension did.
    precision = None
    if recall and any(row.known for row in should_not):
        precision = share_interval(
            [*((row.fired, row.fired) for row in should), *((0, row.fired) for row in should_not)]
        )
    return TriggerRow(
        extension=extension,
        target=trials[0].target,
        profile=trials[0].profile,
        simulated=any(trial.simulated for trial in trials),
        precision=precision.estimate if precision else None,
        precision_interval=_bounds(precision),
        recall=recall.estimate if recall else None,
        recall_interval=_bounds(recall),
        should=_counts(should),
        should_not=_counts(should_not),
        missed=sorted(
            (row for row in should if row.fired < row.known), key=lambda row: row.fired / row.known
        ),
        misfired=sorted((row for row in should_not if row.fired), key=lambda row: -row.fired / row.known),
    )


def _prompt_row(prompt: TriggerPrompt, trials: Sequence[Observation]) -> PromptRow:
    fired = [_fired(trial, prompt.extension) for trial in trials]
    instead = Counter(
        name
        for trial, result in zip(trials, fired, strict=True)
        if result is False and trial.record
        for name in dict.fromkeys(trial.record.used)
    )
    return PromptRow(
        prompt=prompt.prompt,
        fired=fired.count(True),
        known=len(fired) - fired.count(None),
        unknown=fired.count(None),
        chosen_instead=dict(instead.most_common()),
    )


def _fired(trial: Observation, extension: str) -> bool | None:
    exposures = trial.record.extensions if trial.ran and trial.record else []
    return next((exposure.selected for exposure in exposures if exposure.name == extension), None)


def _counts(rows: Sequence[PromptRow]) -> TriggerCounts:
    return TriggerCounts(
        prompts=len(rows),
        fired=sum(row.fired for row in rows),
        known=sum(row.known for row in rows),
        unknown=sum(row.unknown for row in rows),
    )


def _bounds(interval: Interval | None) -> Bounds | None:
    return Bounds(low=interval.low, high=interval.high) if interval else None

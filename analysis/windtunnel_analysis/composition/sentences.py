"""Put a sweep's findings into words: its summary, its reasons and the next step."""

from collections.abc import Iterator

from windtunnel_analysis.report.model import CompositionRow, CulpritKind, CulpritRow, Lift, Mechanism
from windtunnel_analysis.report.wording import counted, listed, percent, points, signed, span

FIXES: dict[Mechanism | None, str] = {
    "listing": "Shorten the description of {extension}, and of {others}, or install fewer beside it.",
    "displaced": "Rewrite the description of {extension}, and of {others}, to say which tasks each is for.",
    "selection": "Rewrite the description of {extension} to say when to use it, in the words that tasks use.",
    "content": "Read the failed trials that had {others}, for advice that contradicts {extension}.",
    None: "Read the failed trials that had {others} beside {extension}.",
}
_KINDS: dict[CulpritKind, str] = {
    "conflict": "That is a conflict: no such harm showed without {extension}.",
    "hurts_by_itself": "The same harm shows without {extension}, so it is no conflict.",
    "both": "Some harm shows without {extension} too, but more with it.",
    "unknown": "The sweep cannot tell whether that harm also occurs without {extension}",
}


def change(lift: Lift) -> str:
    return f"{signed(lift.estimate)} points ({span(lift)})"


def group(names: list[str]) -> str:
    return f"{listed(names)} together" if len(names) > 1 else names[0]


def about_culprit(row: CulpritRow, extension: str, *, low_baseline: float | None) -> str:
    """Describe a culprit. `low_baseline` is the baseline's pass rate, if too low to show such a harm."""
    kind = _KINDS[row.kind].format(extension=extension)
    if row.kind != "unknown":
        kind = kind if low_baseline is None else "That is a conflict."
    elif low_baseline is None:
        kind += "."
    else:
        kind += f": the baseline passes {percent(low_baseline)}, too few to show a fall of that size."
    effect = f"Adding {group(row.neighbours)} changed the pass rate by {change(row.effect)}"
    wire = f" {row.wire.explanation}" if row.wire else ""
    return f"{effect} in {counted(row.fresh_trials, 'fresh trial')}. {kind}{wire}"


def summary(row: CompositionRow) -> str:
    subject, neighbours = f"{row.extension} on {row.target}", counted(len(row.neighbours), "neighbour")
    if not row.finished:
        return f"the sweep of {subject} is unfinished, so it names no culprit."
    if row.degrades is None:
        return f"the sweep cannot tell whether {subject} degrades beside its {neighbours}."
    if row.drop_ruled_out:
        drop = points(row.drop_ruled_out)
        return f"{subject} shows no harm from its {neighbours}: a drop of {drop} is ruled out."
    causes = [*(group(each.neighbours) for each in row.effects), *["crowding"] * row.crowding]
    cause = (
        f"because of {listed(causes)}" if causes else "but the sweep cannot tell which neighbour is to blame"
    )
    return f"{subject} degrades beside its neighbours, {cause}."


def reasons(row: CompositionRow) -> Iterator[str]:
    if row.lift_alone:
        yield f"Alone, it changed the pass rate by {change(row.lift_alone)} against the baseline."
    if row.effect_of_all:
        yield f"Adding every neighbour to it changed the pass rate by {change(row.effect_of_all)}."
    yield from (each.explanation for each in row.effects)
    if row.crowding:
        besides = (
            "beyond what the culprits explain" if row.culprits else "and no single neighbour explains it"
        )
        yield f"Crowding: passes fall with the number installed, {besides}."
    if row.wire and (row.crowding or not row.culprits):
        yield f"With every neighbour: {row.wire.explanation}"
    for names in row.unconfirmed:
        yield f"Suspected of harm, but not confirmed: {group(names)}."
    if row.earlier_sweeps:
        earlier = counted(row.earlier_sweeps, "earlier sweep")
        yield f"After {earlier} of the same extensions, each finding needs stronger evidence."
    if row.finished and (missing := sum(stage.trials - stage.graded for stage in row.stages)):
        yield f"{counted(missing, 'trial')} had no result, and counted neither way."


def next_step(row: CompositionRow, *, is_stuck: bool) -> str | None:
    if is_stuck:
        return "Most trials of a stage have no result. Fix the cause, and run the same command again."
    if not row.finished:
        return "Run the whole sweep to its end. The trials so far will count."
    if row.culprits or row.crowding:
        return " ".join(_fixes(row))
    if row.degrades is False:
        return None
    if any(each.installed == 1 and each.pass_rate == 0 for each in row.by_count):
        return "Make it pass alone first: until then, no harm from a neighbour can show."
    if row.degrades and row.design == "leave_one_out":
        return "Use `design: subsets`, which can tell several culprits from crowding."
    return (
        "Double `composition.trials` and run again. The first stage's trials will count. A second look, "
        "and each one after it, needs stronger evidence, so one large step beats several small ones."
    )


def _fixes(row: CompositionRow) -> Iterator[str]:
    """Yield one fix for each mechanism, naming every neighbour that acts through it."""
    causes = [(each.wire, each.neighbours) for each in row.effects]
    if row.crowding:
        causes.append((row.wire, ["its other neighbours" if causes else "its neighbours"]))
    others: dict[Mechanism | None, list[str]] = {}
    for wire, names in causes:
        others.setdefault(wire.mechanism if wire else None, []).extend(names)
    for mechanism, names in others.items():
        yield FIXES[mechanism].format(extension=row.extension, others=listed(list(dict.fromkeys(names))))

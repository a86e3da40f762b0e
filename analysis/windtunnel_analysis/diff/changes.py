"""List what differs between the two sides of a diff, apart from their results."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from windtunnel_analysis.diff.model import ArmId, SetupChange
from windtunnel_analysis.diff.sides import DiffSide
from windtunnel_core.outcomes import HANDLING
from windtunnel_core.plan import Plan, digest_of

Facts = Mapping[str, object]

_OBSERVED = {
    "models_served": "model served",
    "harness_version": "harness version",
    "sandbox": "sandbox",
    "image": "image used",
    "image_digest": "image digest",
    "os": "OS used",
    "arch": "architecture used",
    "resources": "resources given",
    "translated": "calls translated",
}


def changes_between(
    before: DiffSide, after: DiffSide, arms: Sequence[tuple[ArmId, ArmId]]
) -> list[SetupChange]:
    old, new = before.plan, after.plan
    changes: list[SetupChange] = []
    for first, second in arms:
        changes += _differing(second.target, _target(old, first.target), _target(new, second.target))
        seen, now = _observed(before, first), _observed(after, second)
        changes += _differing(second.target, seen, now, only_known=True)
        held, holds = before.installed[first.profile], after.installed[second.profile]
        changes += _differing(second.profile, {"extensions": held}, {"extensions": holds})
        for name in (name for name in holds if name in held):
            changes += _differing(name, _extension(old, name), _extension(new, name))
    ran, runs = (dict.fromkeys(item.id for item in plan.chosen) for plan in (old, new))
    for name in ran | runs:
        if name in ran and name in runs:
            changes += _differing(name, _scenario(old, name), _scenario(new, name))
        else:
            changes.append(
                SetupChange(what=f"scenario {'added' if name in runs else 'removed'}", subject=name)
            )
    return list(dict.fromkeys([*changes, *_differing(None, _suite(old), _suite(new))]))


def _differing(
    subject: str | None, old: Facts, new: Facts, *, only_known: bool = False
) -> Iterator[SetupChange]:
    for what in {**old, **new}:
        if old.get(what) != new.get(what) and (not only_known or (what in old and what in new)):
            yield SetupChange(
                what=what, subject=subject, before=_text(old.get(what)), after=_text(new.get(what))
            )


def _text(value: object) -> str | None:
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        return ", ".join(value) or None
    return json.dumps(value, ensure_ascii=False, sort_keys=True)


def _short(digest: str | None) -> str | None:
    return digest and digest[:8]


def _target(plan: Plan, name: str) -> Facts:
    target = plan.targets[name]
    fields = target.essentials(without={"id"})
    return {
        "target": name,
        **fields,
        "model's script": _short(plan.inputs.scripts.get(target.script_path or "")),
    }


def _observed(side: DiffSide, arm: ArmId) -> Facts:
    seen: dict[str, set[str]] = defaultdict(set)
    records = (result.record for results in side.trials(arm).values() for result in results)
    for record in (item for item in records if item and HANDLING[item.cause].settles):
        for field, label in _OBSERVED.items():
            value = getattr(record.environment, field)
            for item in value if isinstance(value, list) else [value]:
                if item != {} and (text := _text(item)):
                    seen[label].add(text)
    return {label: sorted(values) for label, values in seen.items()}


def _extension(plan: Plan, name: str) -> Facts:
    extension = plan.suite.extensions[name]
    facts = {"content": _short(plan.inputs.extensions[name]), "kind": extension.kind, **extension.options}
    return {f"extension's {what}": value for what, value in facts.items()}


def _scenario(plan: Plan, name: str) -> Facts:
    """Describe a scenario. Folders count by their content, not by their path."""
    fields = plan.scenarios[name].essentials(without={"id", "workspace", "hidden", "criteria", "samples"})
    for service, root in plan.inputs.services.get(name, {}).items():
        fields["services"][service]["root"] = _short(root)
    criteria = plan.criteria[name]
    labels = sorted(
        (item.id, item.safety, item.feedback) for item in criteria.values() if item.safety or item.feedback
    )
    return fields | {
        "workspace": _short(plan.inputs.workspaces.get(name)),
        "hidden files": _short(plan.inputs.hidden.get(name)),
        "criteria": _short(digest_of(sorted(criteria))),
        "criteria's safety or feedback": _short(digest_of(labels)) if labels else None,
    }


def _suite(plan: Plan) -> Facts:
    suite = plan.suite
    sections = {
        "limits": suite.limits,
        "budget": suite.budget,
        "decision": suite.decision,
        "judge": suite.judge,
        "composition": suite.composition,
    }
    return {
        "repeats": suite.repeats,
        "hosts": plan.hosts,
        "judge's script": _short(plan.inputs.scripts.get((suite.judge and suite.judge.script_path) or "")),
        **{
            f"{name}.{field}": value
            for name, section in sections.items()
            if section
            for field, value in section.model_dump(mode="json", exclude={"neighbours"}).items()
        },
    }

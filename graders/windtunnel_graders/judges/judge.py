"""Have a model grade one attempt or compare two, without knowing their arms."""

import asyncio
import random
from collections import Counter
from dataclasses import replace
from datetime import UTC, datetime
from statistics import median_low
from typing import Literal

from windtunnel_core.grading import Blinding, JudgeInput, JudgeModel
from windtunnel_core.records import Grade
from windtunnel_core.suite.criteria import Criterion
from windtunnel_core.suite.target import Judge
from windtunnel_core.wording import describe_unexpected
from windtunnel_graders.judges.blinded_view import BlindedView
from windtunnel_graders.judges.judge_loop import ask_judge
from windtunnel_graders.judges.questions import (
    comparison_question,
    criterion_question,
    failure_tag,
    statement,
)
from windtunnel_graders.judges.replies import JudgeAnswer

Preferred = Literal["baseline", "profile", "tie"]


async def judge(criterion: Criterion, material: JudgeInput, config: Judge, model: JudgeModel) -> Grade:
    """Grade one criterion by the majority of the samples. Any error leaves the criterion ungraded."""
    try:
        view = await asyncio.to_thread(BlindedView, material, statement(criterion))
        question = criterion_question(criterion, view.masks.names_only)
        answers = await ask_judge(question, [{"": view}] * config.samples, config, model)
    except Exception as error:
        answers = [JudgeAnswer(None, describe_unexpected(error, "judging"))]
    return _majority_grade(criterion, answers, config, model)


async def prefer(
    question: str, baseline: JudgeInput, profile: JudgeInput, config: Judge, model: JudgeModel, seed: str
) -> tuple[list[Preferred | None], str]:
    """Ask which attempt is better. Returns each sample's choice, or None if it has none, and the reasons."""
    # Both attempts get the same masks, since different masks would tell them apart.
    one, other = baseline.blinding, profile.blinding
    texts = sorted({*one.texts, *other.texts})
    blinding = Blinding({*one.names, *other.names}, texts, {*one.paths, *other.paths})
    orders = _balanced_orders(config.samples, seed)
    try:
        views = {
            arm: await asyncio.to_thread(BlindedView, replace(material, blinding=blinding), question)
            for arm, material in (("baseline", baseline), ("profile", profile))
        }
        asked = comparison_question(views["baseline"].masks.names_only(question))
        samples = [{label: views[arm] for label, arm in order.items()} for order in orders]
        answers = await ask_judge(asked, samples, config, model)
    except Exception as error:
        return [None] * config.samples, describe_unexpected(error, "judging")
    pairs = list(zip(orders, answers, strict=True))
    choices = [None if answer.value is None else order.get(answer.value, "tie") for order, answer in pairs]
    reasons = (
        f"With the {order['A']} as A: {answer.explanation or 'no reason was given'}"
        for order, answer in pairs
    )
    return choices, "\n".join(dict.fromkeys(reasons))


def _majority_grade(
    criterion: Criterion, samples: list[JudgeAnswer[int]], config: Judge, model: JudgeModel
) -> Grade:
    pass_level = criterion.rubric.pass_at if criterion.rubric else 1
    votes = [None if sample.value is None else sample.value >= pass_level for sample in samples]
    passed = next((side for side in (True, False) if 2 * votes.count(side) > len(votes)), None)
    deciding = [sample for sample, vote in zip(samples, votes, strict=True) if vote is passed] or samples
    scores = [sample.value for sample in samples if sample.value is not None]
    score = median_low(scores) if criterion.rubric and passed is not None else None
    tags = Counter(tag for each in deciding if passed is False and (tag := failure_tag(each.fields)))
    sentences = []
    if len(votes) > 1:
        passes, fails, unsure = map(votes.count, (True, False, None))
        sentences.append(
            f"Of {len(votes)} samples, {passes} pass, {fails} fail and {unsure} have no verdict."
        )
    if criterion.rubric and score is not None:
        level = criterion.rubric.levels[score - 1]
        sentences.append(f"Expected level {pass_level} or higher, found {score} ({level}).")
    if deciding[0].value is None and deciding[0].fields:
        sentences.append("The judge cannot tell.")
    sentences.append(next((each.explanation for each in deciding if each.explanation), "It gave no reason."))
    return Grade(
        criterion=criterion.id,
        passed=passed,
        explanation=" ".join(sentences),
        graded_at=datetime.now(UTC),
        grader=config.model,
        evidence=list(dict.fromkeys(quote for sample in deciding for quote in sample.evidence)),
        samples=votes,
        score=score,
        tag=tags.most_common(1)[0][0] if tags else None,
        spend=model.spend,
    )


def _balanced_orders(samples: int, seed: str) -> list[dict[str, Preferred]]:
    """The arm behind each label, for each sample. An even split cancels a judge's position bias."""
    both: list[dict[str, Preferred]] = [{"A": "baseline", "B": "profile"}, {"A": "profile", "B": "baseline"}]
    generator = random.Random(seed)
    orders = both * (samples // 2) + generator.sample(both, samples % 2)
    generator.shuffle(orders)
    return orders

"""Have a model grade one criterion, blind to the arm."""

import asyncio
import random
from collections import Counter
from dataclasses import replace
from datetime import UTC, datetime
from statistics import median_low
from typing import Literal

from windtunnel_core.grading import JudgeInput, JudgeModel
from windtunnel_core.records import Grade
from windtunnel_core.suite.criteria import Criterion
from windtunnel_core.suite.target import Judge
from windtunnel_graders.judges import exhibits as overview
from windtunnel_graders.judges import questions
from windtunnel_graders.judges.blinded_view import BlindedView
from windtunnel_graders.judges.judge_loop import JudgeAnswer, ask_judge, describe_unexpected

# MERGED judge:
# Have a model grade one criterion, blind to the arm.


async def judge(criterion: Criterion, material: JudgeInput, config: Judge, model: JudgeModel) -> Grade:
    """Whatever goes wrong gives a grade that has no result."""

    def prepare() -> tuple[BlindedView, list[overview.Exhibit]]:
        view = BlindedView(material, questions.statement(criterion))
        return view, [overview.task_exhibit(view), *overview.work_exhibits(view)]

    try:
        view, exhibits = await asyncio.to_thread(prepare)
        question = questions.criterion_question(criterion, view.masks.names_only)
        samples = await asyncio.gather(
            *(
                ask_judge(question, exhibits, {"": view}, model, config.timeout_s)
                for _ in range(config.samples)
            )
        )
    except Exception as error:
        samples = [JudgeAnswer(None, describe_unexpected(error))]
    return _majority_grade(criterion, samples, config, model)


def _majority_grade(
    criterion: Criterion, samples: list[JudgeAnswer[int]], config: Judge, model: JudgeModel
) -> Grade:
    bar = criterion.rubric.pass_at if criterion.rubric else 1
    votes = [None if sample.value is None else sample.value >= bar for sample in samples]
    passed = next((side for side in (True, False) if 2 * votes.count(side) > len(votes)), None)
    deciding = [sample for sample, vote in zip(samples, votes, strict=True) if vote is passed] or samples
    scores = [sample.value for sample in samples if sample.value is not None]
    score = median_low(scores) if criterion.rubric and passed is not None else None
    tags = Counter(
        tag for sample in deciding if passed is False and (tag := questions.failure_tag(sample.fields))
    )
    sentences = []
    if len(votes) > 1:
        counts = (
            f"{votes.count(True)} pass, {votes.count(False)} fail and {votes.count(None)} have no verdict"
        )
        sentences.append(f"Of {len(votes)} samples, {counts}.")
    if criterion.rubric and score is not None:
        level = criterion.rubric.levels[score - 1]
        sentences.append(f"Expected level {bar} or higher, found {score} ({level}).")
    if deciding[0].value is None and deciding[0].fields:
        sentences.append("The judge cannot tell.")
    sentences.append(
        next((sample.explanation for sample in deciding if sample.explanation), "It gave no reason.")
    )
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


# MERGED preference:
# Ask a judge which of two arms' attempts is better.


Preferred = Literal["baseline", "profile", "tie"]


async def prefer(
    question: str, baseline: JudgeInput, profile: JudgeInput, config: Judge, model: JudgeModel, seed: str
) -> tuple[list[Preferred | None], str]:
    """Each sample's answer, and their reasons. None is "cannot tell", or no usable reply."""

    def prepare(material: JudgeInput) -> tuple[BlindedView, list[overview.Exhibit]]:
        view = BlindedView(replace(material, blinding=blinding), question)
        return view, overview.work_exhibits(view)

    async def sample(first: Preferred, second: Preferred) -> tuple[Preferred | None, str]:
        arms = {"A": first, "B": second}
        views = {label: prepared[arm][0] for label, arm in arms.items()}
        exhibits = [overview.task_exhibit(views["A"])] + [
            replace(exhibit, title=f"Attempt {label}. {exhibit.title}")
            for label, arm in arms.items()
            for exhibit in prepared[arm][1]
        ]
        asked = questions.comparison_question(views["A"].masks.names_only(question))
        heard = await ask_judge(asked, exhibits, views, model, config.timeout_s)
        preferred = None if heard.value is None else arms.get(heard.value, "tie")
        return preferred, f"With the {first} as A: {heard.explanation or 'no reason was given'}"

    # Masks that differed between the two would themselves tell them apart.
    one, other = baseline.blinding, profile.blinding
    blinding = replace(
        one,
        names={*one.names, *other.names},
        texts=sorted({*one.texts, *other.texts}),
        paths={*one.paths, *other.paths},
    )
    try:
        prepared = {
            "baseline": await asyncio.to_thread(prepare, baseline),
            "profile": await asyncio.to_thread(prepare, profile),
        }
        answers = await asyncio.gather(*(sample(*order) for order in _balanced_orders(config.samples, seed)))
    except Exception as error:
        return [None] * config.samples, describe_unexpected(error)
    return [preferred for preferred, _ in answers], "\n".join(dict.fromkeys(why for _, why in answers))


def _balanced_orders(samples: int, seed: str) -> list[tuple[Preferred, Preferred]]:
    """Shuffled, and as evenly split as can be, so that a liking for the first place cancels out."""
    both: list[tuple[Preferred, Preferred]] = [("baseline", "profile"), ("profile", "baseline")]
    generator = random.Random(seed)
    orders = both * (samples // 2) + generator.sample(both, samples % 2)
    generator.shuffle(orders)
    return orders

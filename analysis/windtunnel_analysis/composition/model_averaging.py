"""Find a sweep's likely culprits by Bayesian averaging over every simple model of the results.

A model has up to three culprits, whose harms add up, or overlap, or need two together. It may also have
crowding, as a slope or as a step. Each is a linear model of passing within scenarios, with normal priors, so
its marginal likelihood has a closed form. Testing neighbours one by one would mistake overlapping harms for
crowding.
"""

from functools import cache
from itertools import combinations
from math import comb, log
from typing import NamedTuple

import numpy as np

from windtunnel_analysis.composition.sweep import Floats, GradedTrials, Integers, SweepParameters

MAX_CULPRITS = 3
# Only the most harmful-looking neighbours are tried in groups, which bounds the work.
MAX_RANK_IN_PAIRS, MAX_RANK_IN_TRIPLES = 7, 5
MAX_STEPS = 9
"""Numbers of neighbours at which crowding may set in all at once, as when a listing is full."""

# Priors. A harm is a mean and a standard deviation.
CULPRIT_HARM = (-0.33, 0.2)
CROWDING_HARM = (-0.3, 0.15)
"""The harm of all the neighbours together."""
MIN_NEIGHBOURS_FOR_SLOPE = 6
"""Crowding's harm is shared by at least this many neighbours. A steeper slope makes each a culprit."""
NOBODY, ONE, TWO, TWO_TOGETHER, THREE = 0.45, 0.3, 0.18, 0.03, 0.04
NO_CROWDING, SLOPE, STEP = 0.65, 0.27, 0.08
PRIOR_TRIALS = 4
"""Made-up coin tosses, so that results which never vary do not look certain."""


class Posterior(NamedTuple):
    """The probabilities, over all models, that each suspect does harm and that there is crowding."""

    suspects: dict[int, float]
    """The probability that each neighbour, or each pair only together, does harm. The likeliest is first."""
    crowding: float

    def above(self, probability: float) -> tuple[int, ...]:
        return tuple(mask for mask, own in self.suspects.items() if own > probability)[:MAX_CULPRITS]


class _Models(NamedTuple):
    """The candidate models, in terms of the neighbours' ranks, so that one table serves a sweep's size."""

    groups: Floats
    """Which ranks each column counts. The neighbours come first, then the crowd; the last is for padding."""
    needed: Floats
    """How many of them must be present for the column to be 1."""
    means: Floats
    precisions: Floats
    columns: Integers
    """The columns of each model."""
    log_priors: Floats
    blamed: Floats
    """For each model, the columns that it makes suspects. The slope's column stands for any crowding."""
    suspect_columns: list[int]


def average_models(sweep: SweepParameters, graded: GradedTrials) -> Posterior:
    graded, count = graded.where(graded.sets >= sweep.alone), sweep.neighbours
    if not len(graded.sets):
        return Posterior({}, 0.0)
    models = _models(count)
    present = (graded.sets[:, None] >> np.arange(count) & 1).astype(float)
    scenarios = (graded.scenarios[:, None] == np.unique(graded.scenarios)).astype(float)
    order, variance = _rank_neighbours(_products(present, graded.passed, scenarios), len(present), scenarios)

    counted = present[:, order] @ models.groups.T
    features = (counted >= models.needed).astype(float)
    features[:, count] = counted[:, count] / max(count, MIN_NEIGHBOURS_FOR_SLOPE)
    probabilities = (
        _model_probabilities(models, _products(features, graded.passed, scenarios) / variance) @ models.blamed
    )

    masks = models.groups[models.suspect_columns].astype(np.int64) @ (1 << order)
    suspects = zip(masks.tolist(), probabilities[models.suspect_columns].round(9).tolist(), strict=True)
    return Posterior(
        dict(sorted(suspects, key=lambda item: (-item[1], item[0]))), float(probabilities[count])
    )


def _products(features: Floats, passed: Floats, scenarios: Floats) -> Floats:
    """Sums of products about each scenario's means. The outcome has the last row and column."""
    values = np.column_stack([features, passed])
    sums = scenarios.T @ values
    products: Floats = values.T @ values - (sums.T / scenarios.sum(axis=0)) @ sums
    return products


def _rank_neighbours(products: Floats, trials: int, scenarios: Floats) -> tuple[Integers, float]:
    """Rank the neighbours, worst first, by ridge regression. Also return the variance of a trial."""
    gram, moments = products[:-1, :-1], products[:-1, -1]
    inverse = np.linalg.inv(gram + np.eye(len(gram)) / 2)
    effects = inverse @ moments
    unexplained = products[-1, -1] - 2 * effects @ moments + effects @ gram @ effects
    freedom = max(0.0, trials - scenarios.shape[1] - float((inverse * gram).sum()))
    # Rounded so that ties fall the same way on every machine.
    order = np.argsort((effects / np.sqrt(inverse.diagonal())).round(9), kind="stable")
    return order, float(unexplained + PRIOR_TRIALS / 4) / (freedom + PRIOR_TRIALS)


def _model_probabilities(models: _Models, products: Floats) -> Floats:
    columns = models.columns
    precision = products[columns[:, :, None], columns[:, None, :]]
    precision += models.precisions[columns][:, :, None] * np.eye(columns.shape[1])
    pull = (products[:-1, -1] + models.precisions * models.means)[columns]
    effects = np.linalg.solve(precision, pull[:, :, None])[:, :, 0]
    scores = models.log_priors + ((pull * effects).sum(axis=1) - np.linalg.slogdet(precision)[1]) / 2
    scores[(effects > 1e-9).any(axis=1)] = -np.inf  # what helps is no culprit
    weights: Floats = np.exp(scores - scores.max())
    return weights / float(weights.sum())


@cache
def _models(count: int) -> _Models:
    everyone = tuple(range(count))
    terms: list[tuple[tuple[int, ...], int, tuple[float, float]]] = []

    def term(ranks: tuple[int, ...], needed: int, harm: tuple[float, float] = CULPRIT_HARM) -> int:
        terms.append((ranks, needed, harm))
        return len(terms) - 1

    # Each is its columns, the columns that it blames, and its prior.
    culprits: list[tuple[tuple[int, ...], tuple[int, ...], float]] = [((), (), NOBODY)]
    culprits += [((term((rank,), 1),), (rank,), ONE / count) for rank in everyone]
    slope = term(everyone, 1, CROWDING_HARM)
    for size, among, prior in ((2, MAX_RANK_IN_PAIRS, TWO), (3, MAX_RANK_IN_TRIPLES, THREE)):
        for group in combinations(everyone[:among], size):
            each = prior / comb(count, size) / 2
            culprits += [(group, group, each), ((term(group, 1),), group, each)]
    together = [term(pair, 2) for pair in combinations(everyone[:MAX_RANK_IN_PAIRS], 2) if count > 2]
    culprits += [((column,), (column,), TWO_TOGETHER / comb(count, 2)) for column in together]
    limits = sorted({2 + (count - 2) * step // (MAX_STEPS - 1) for step in range(MAX_STEPS)})
    steps = [term(everyone, limit) for limit in limits if count > 1]
    padding = term((), 1, (0.0, 1.0))

    crowds = [(padding, NO_CROWDING), *[(slope, SLOPE)] * (count > 1)]
    crowds += [(step, STEP / len(steps)) for step in steps]
    rows = [
        ((*own, *[padding] * (MAX_CULPRITS - len(own)), crowd), blames, prior * chance)
        for own, blames, prior in culprits
        for crowd, chance in crowds
        if crowd not in steps or set(blames) <= set(everyone[:MAX_CULPRITS])
    ]
    columns = np.array([row[0] for row in rows])
    blamed = np.zeros((len(rows), len(terms)))
    for index, (own, blames, _) in enumerate(rows):
        blamed[index, list(blames)] = 1
        blamed[index, slope] = own[-1] != padding
    means, deviations = np.array([harm for _, _, harm in terms]).T
    constants = (np.log(deviations) + (means / deviations) ** 2 / 2)[columns].sum(axis=1)
    return _Models(
        groups=np.array([[rank in ranks for rank in everyone] for ranks, _, _ in terms], dtype=float),
        needed=np.array([needed for _, needed, _ in terms], dtype=float),
        means=means,
        precisions=deviations**-2,
        columns=columns,
        log_priors=np.array([log(row[2]) for row in rows]) - constants,
        blamed=blamed,
        suspect_columns=[*everyone, *together],
    )

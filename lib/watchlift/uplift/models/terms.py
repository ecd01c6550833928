"""The `terms` learner: effects as a short sum of curves, products and segments.

A trial says little about effects, so the learner that spends the fewest parameters wins. This one
proposes terms of many forms and lets `shrinkage` weigh them against each other. It does so twice:
the second time, richer terms are tried for the few features that mattered the first time.
"""

from itertools import combinations, product

import numpy as np

from watchlift.uplift.models.parts import Term, Terms, blocks
from watchlift.uplift.models.residuals import Residuals
from watchlift.uplift.models.segments import candidates, find_segments
from watchlift.uplift.models.shrinkage import Kind, posterior_means

SEARCHED = 12  # columns in which segments are sought
PAIRS = 15  # products of two columns that are proposed on their own evidence
ACTIVE = 6  # columns whose products are all proposed

Proposals = list[tuple[Term, Kind]]


def learn_terms(rows: Residuals) -> Terms:
    target = (rows.target - rows.average[rows.arm]).astype(np.float32)
    weight = rows.precision(target)
    scores = rows.contrast * (weight * target)
    strength, pairs = _screen(rows, scores, weight)
    proposals = _curves(rows, []) + pairs + _segments(rows, strength, scores, weight)
    first, energy = _fit(rows, proposals, weight, scores)

    fitted = first(rows.codes)
    left = target - (rows.contrast * fitted).sum(axis=0)
    weight = rows.precision(left)
    # `_fit` takes the arms to be spread evenly over users. Starting from the first fit makes
    # the error in that proportional to what is left of the effects, not to the effects.
    scores = weight * (fitted + rows.contrast * left)
    importance = np.zeros(len(rows.codes))
    for (term, _), amount in zip(proposals, energy, strict=True):
        importance[[column for column, _ in term]] += amount
    active = [int(c) for c in np.argsort(-importance, kind="stable")[:ACTIVE] if importance[c] > 4]

    smooth = [not kind.name.startswith("segment") for _, kind in proposals]
    terms = [term for term, _ in proposals]
    without_smooth = scores - weight * Terms.of(terms, first.coefficients * smooth)(rows.codes)
    segments = _segments(rows, strength + importance, without_smooth, weight)
    proposals = _curves(rows, active) + _products(rows, active, segments) + segments
    proposals += [pair for pair in pairs if not {column for column, _ in pair[0]} <= set(active)]
    second, energy = _fit(rows, proposals, weight, scores)
    kept = np.flatnonzero(energy >= min(energy[0], 0) + 1e-3 * (np.arange(len(energy)) > 0))
    return Terms.of([proposals[i][0] for i in kept], rows.contrasts @ second.coefficients[:, kept])


def moments(
    terms: Terms, codes: np.ndarray, weight: np.ndarray, scores: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The terms' weighted Gram matrix, and their inner products with each row of `scores`."""
    count = len(terms.products)
    gram, inner = np.zeros((count, count)), np.zeros((count, len(scores)))
    root, scores = np.sqrt(weight).astype(np.float32), scores.astype(np.float32)
    for users in blocks(len(weight)):
        values = terms.values(codes[:, users])
        inner += values @ scores[:, users].T
        values *= root[users]
        gram += values @ values.T
    return gram, inner


def _fit(
    rows: Residuals, proposals: Proposals, weight: np.ndarray, scores: np.ndarray
) -> tuple[Terms, np.ndarray]:
    """The shrunken fit in contrast coordinates, and each term's squared size in standard errors."""
    terms, kinds = (list(part) for part in zip(*proposals, strict=True))
    gram, inner = moments(Terms.of(terms), rows.codes, weight, scores)
    # The first term is the constant, which is not shrunk: the others are centred on it.
    means = gram[0, 1:] / gram[0, 0]
    centred = gram[1:, 1:] - np.outer(means, gram[0, 1:])
    centred += np.diag(1e-5 * np.diag(gram)[1:] + 1e-9)  # covers the rounding in float32 sums
    single_arms = rows.contrasts * rows.shares[:, None]
    slopes = posterior_means(centred, inner[1:] - np.outer(means, inner[0]), kinds[1:], single_arms)
    coefficients = np.vstack([inner[0] / gram[0, 0] - means @ slopes, slopes])
    energy = np.square(slopes).sum(axis=1) * np.diag(centred)
    return Terms.of(terms, coefficients.T), np.concatenate([[np.inf], energy])


def _screen(
    rows: Residuals, scores: np.ndarray, weight: np.ndarray
) -> tuple[np.ndarray, Proposals]:
    """Each column's evidence on its own, and the products of two columns with the most."""
    usable = [column for column, curves in enumerate(rows.curves) if len(curves)]
    strength = np.zeros(len(rows.codes))
    for column in usable:
        codes, curves = rows.codes[column].astype(np.intp), rows.curves[column][:3]
        sums = np.array([np.bincount(codes, row, curves.shape[1]) for row in (weight, *scores)])
        chi = np.square(curves @ sums[1:].T).sum(axis=1) / (curves**2 @ sums[0] + 1e-9)
        strength[column] = chi.sum() - len(curves) * len(scores)

    lines = [(column, rows.curves[column][0]) for column in usable]
    packed = Terms.of([(line,) for line in lines])
    sums = np.zeros((1 + len(scores), len(lines), len(lines)))
    for users in blocks(len(weight)):
        values = packed.values(rows.codes[:, users])
        sums[0] += (values**2 * weight[users]) @ (values**2).T
        sums[1:] += [(values * score[users]) @ values.T for score in scores]
    left, right = np.triu_indices(len(lines), 1)
    chi = (np.square(sums[1:]).sum(axis=0) / (sums[0] + 1e-9))[left, right]
    kind = Kind("pair", len(chi), 0.5)
    best = np.argsort(-chi, kind="stable")[:PAIRS]
    return strength, [((lines[left[i]], lines[right[i]]), kind) for i in best]


def _curves(rows: Residuals, active: list[int]) -> Proposals:
    """The constant, two curves of every column, and all the curves of the active ones."""
    named: list[tuple[Term, str]] = []
    for column, curves in enumerate(rows.curves):
        for degree, curve in enumerate(curves if column in active else curves[:3]):
            name = "flag" if len(curves) == 1 else f"curve {degree}"
            named.append(
                (((column, curve),), f"active {name}" if column in active and degree else name)
            )
    expected = {"flag": 2, "curve 0": 3, "curve 1": 0.7, "active curve 1": 1.5, "active curve 2": 1}
    return [((), Kind("constant", 1, 1)), *_with_kinds(named, expected, 0.2)]


def _products(rows: Residuals, active: list[int], segments: Proposals) -> Proposals:
    """Products among the active columns, and their slopes within each segment."""
    factors = [[(column, curve) for curve in rows.curves[column][:2]] for column in active]
    named: list[tuple[Term, str]] = []
    for one, other in combinations(factors, 2):
        for (i, first), (j, second) in product(enumerate(one), enumerate(other)):
            named.append(((first, second), f"product {i + j}"))
    lines = [curves[0] for curves in factors]
    named += [(triple, "triple") for triple in combinations(lines, 3)]
    named += [((*term, line), "slope") for term, _ in segments if len(term) < 3 for line in lines]
    return _with_kinds(named, {"product 0": 1.5, "product 1": 0.5}, 0.2)


def _with_kinds(
    named: list[tuple[Term, str]], expected: dict[str, float], rest: float
) -> Proposals:
    names = [name for _, name in named]
    counts = {name: names.count(name) for name in names}
    return [
        (term, Kind(name, counts[name], min(expected.get(name, rest), counts[name] / 2)))
        for term, name in named
    ]


def _segments(
    rows: Residuals, strength: np.ndarray, scores: np.ndarray, weight: np.ndarray
) -> Proposals:
    columns = np.argsort(-strength, kind="stable")[:SEARCHED].tolist()
    return [
        (term, Kind(f"segment {len(term)}", candidates(len(rows.codes), len(term)), 1))
        for term in find_segments(rows.codes, columns, scores, weight)
    ]

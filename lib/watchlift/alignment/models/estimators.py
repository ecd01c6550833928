"""The three estimators of F(X | Y) in section 2.4.1 of AlignPxtr. Each turns a window's summary
into the same quantile grids, so that serving has one map."""

from collections.abc import Sequence
from math import prod

import numpy as np
from scipy import special

from watchlift.alignment.models.summaries import Summary, merge
from watchlift.config.alignment import Step
from watchlift.errors import UserError
from watchlift.serving.align_factors import Continuous, Factor
from watchlift.serving.align_grid import LEVELS
from watchlift.serving.alignment import Conditional

# Each family is a normal after a link: (link, its inverse, the open support).
FAMILIES = {
    "logitnormal": (special.logit, special.expit, (0, 1)),
    "lognormal": (np.log, np.exp, (0, np.inf)),
    "normal": (np.positive, np.positive, (-np.inf, np.inf)),
}
NORMAL_LEVELS = special.ndtri(LEVELS.clip(2e-4, 1 - 2e-4))
_MIDDLES = (np.arange(200) + 0.5) / 200


def estimate(
    summary: Summary, factors: Sequence[Factor], step: Step, min_rows: int, signal: str
) -> Conditional:
    """F(X | Y) for every joint bucket of `factors`, seen or not."""
    sizes = [factor.size for factor in factors]
    rows = np.zeros(prod(sizes), np.int64)
    rows[summary.bucket] = summary.rows
    if step.estimator == "buckets" or not factors:
        return _bucketed(summary, sizes, rows, min_rows)
    design = _design(factors)
    if step.estimator == "parametric":
        quantiles = _parametric(summary, design, _family(summary, step.family, signal))
    else:
        quantiles = _cqe(summary, design)
    middles = (quantiles[:, 1:] + quantiles[:, :-1]) / 2
    return Conditional(
        np.arange(len(rows)),
        quantiles.astype(np.float32),
        middles.mean(axis=1),
        middles.std(axis=1),
        rows,
        np.full(len(rows), len(sizes)),
    )


def _bucketed(
    summary: Summary, sizes: Sequence[int], rows: np.ndarray, min_rows: int
) -> Conditional:
    """Empirical quantiles. A sparse bucket drops its last factors until it has `min_rows`."""
    grid, depth = np.full(len(rows), -1), np.zeros(len(rows), np.intp)
    quantiles, mean, variance = [], [], []
    for kept in range(len(sizes), -1, -1):
        (usable,) = np.nonzero(summary.rows >= (min_rows if kept else 0))
        entry = np.full(len(rows), -1)
        entry[summary.bucket[usable]] = usable
        entry = entry[np.arange(len(rows)) // prod(sizes[kept:])]
        settled = (grid < 0) & (entry >= 0)
        used, position = np.unique(entry[settled], return_inverse=True)
        grid[settled], depth[settled] = grid.max() + 1 + position, kept
        quantiles.append(summary.quantiles(LEVELS, used))
        mean.append(summary.mean[used])
        variance.append(summary.variance[used])
        if grid.min() >= 0:
            break
        summary = merge([summary], coarsen=sizes[kept - 1])
    stddev = np.sqrt(np.concatenate(variance))
    return Conditional(grid, np.vstack(quantiles), np.concatenate(mean), stddev, rows, depth)


def _design(factors: Sequence[Factor]) -> np.ndarray:
    """A row of indicators per joint bucket. Those of a continuous factor are cumulative, so a
    penalty on their effects pulls a thin bucket to its neighbours."""
    sizes = [factor.size for factor in factors]
    blocks = []
    for factor, codes in zip(factors, np.indices(sizes).reshape(len(sizes), -1), strict=True):
        compare = np.greater_equal if isinstance(factor, Continuous) else np.equal
        blocks.append(compare(codes[:, None], np.arange(factor.size)))
    return np.hstack(blocks).astype(np.float32)


def _family(summary: Summary, named: str | None, signal: str) -> str:
    lowest, highest = summary.points.min(), summary.points.max()
    fits = [name for name, (*_, (low, high)) in FAMILIES.items() if low < lowest and highest < high]
    if named and named not in fits:
        raise UserError(
            f"{signal} ranges from {lowest:g} to {highest:g}, which a {named} cannot: "
            f"set `family: {fits[0]}`"
        )
    return named or fits[0]


def _parametric(summary: Summary, design: np.ndarray, family: str) -> np.ndarray:
    """A family whose location and log scale are each a sum of one effect per factor."""
    link, inverse, _ = FAMILIES[family]
    linked = link(summary.points.astype(np.float64))
    mean = np.add.reduceat(linked, summary.starts) / summary.sizes
    location = _additive(design, summary, mean)
    squares = (linked - np.repeat(location[summary.bucket], summary.sizes)) ** 2
    variance = np.add.reduceat(squares, summary.starts) / summary.sizes
    # One pooled row per bucket keeps the logarithm finite where a bucket has a single value.
    pooled = np.average(variance, weights=summary.rows) + 1e-300
    steadied = (variance * summary.rows + pooled) / (summary.rows + 1)
    scale = np.exp(_additive(design, summary, np.log(steadied)) / 2)
    return inverse(location[:, None] + scale[:, None] * NORMAL_LEVELS)


def _additive(design: np.ndarray, summary: Summary, observed: np.ndarray) -> np.ndarray:
    """Ridge regression of a statistic of the seen buckets, predicted for all of them."""
    seen = design[summary.bucket].astype(np.float64)
    weighted = seen.T * summary.rows
    centre = np.average(observed, weights=summary.rows)
    effects = np.linalg.solve(weighted @ seen + np.eye(len(seen.T)), weighted @ (observed - centre))
    return centre + design @ effects


def _cqe(summary: Summary, design: np.ndarray) -> np.ndarray:
    """CQE on the normal scores of the pooled ranks. Quantiles survive any increasing transform,
    and on this scale heavy tails and probabilities of 1e-6 are equally easy to fit."""
    from watchlift.alignment.models.cqe import conditional_quantiles  # imports torch

    pooled = merge([summary], coarsen=len(design))
    values = summary.quantiles(_MIDDLES)
    ranks = sum(np.searchsorted(pooled.points, values, side) for side in ("left", "right"))
    scores = special.ndtri((ranks / 2 + 0.5) / (len(pooled.points) + 1))
    fitted = conditional_quantiles(design, summary.bucket, summary.rows, scores, NORMAL_LEVELS)
    return pooled.quantiles(special.ndtr(fitted).ravel()).reshape(fitted.shape).astype(np.float64)

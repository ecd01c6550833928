"""Empirical-Bayes regression: how much of each term's estimated effect to believe.

A term has one coefficient per contrast between arms. Its prior is a mixture: nothing at all, or
an effect of one of several sizes in one of several patterns (one arm only, all arms independently,
or the pattern that the other terms show). The mixture's weights are learned for each kind of
term, so sparse, dense and absent effects each get the shrinkage that suits them. The posterior
comes from expectation propagation, which copes with correlated terms.
"""

from dataclasses import dataclass

import numpy as np

SIZES = np.array([1.5, 3.0, 6.0, 15.0, 50.0])  # of an effect, in standard errors
SIZE_PRIOR = np.array([0.35, 0.3, 0.2, 0.1, 0.05])
SWEEPS = 24


@dataclass(frozen=True)
class Kind:
    """Terms that are alike before the data are seen."""

    name: str
    candidates: float
    """How many such terms were looked at. Those that were not proposed count as having no effect."""
    expected: float
    """How many of the candidates are expected to matter."""


def posterior_means(
    gram: np.ndarray, scores: np.ndarray, kinds: list[Kind], single_arms: np.ndarray
) -> np.ndarray:
    """Coefficients (terms, contrasts) under the log likelihood `b.scores - b.gram.b / 2`.

    `single_arms` has a row for each arm: the coefficients of an effect in that arm alone.
    """
    unit = np.sqrt(np.diag(gram)) + 1e-9
    gram, scores = gram / unit / unit[:, None], scores / unit[:, None]
    distinct = list(dict.fromkeys(kinds))
    member = np.array([[kind == other for other in kinds] for kind in distinct], float)
    candidates = np.array([[kind.candidates] for kind in distinct])
    expected = np.array([[kind.expected] for kind in distinct])
    # Worth one real term: enough to steady a small kind, and little against a dense one.
    prior_counts, prior_total = SIZE_PRIOR, np.maximum(candidates / expected, 1.05)
    size_weights = prior_counts / prior_total

    patterns = [single_arms.T @ single_arms]
    if scores.shape[1] > 1:
        patterns += [*(np.outer(arm, arm) for arm in single_arms), patterns[0]]
    pattern_prior = np.array([len(single_arms) / 2, *[1.0] * (len(patterns) - 1)])
    pattern_weights = pattern_prior / pattern_prior.sum()

    site_precision, site_shift = np.full(len(gram), 3.0), np.zeros_like(scores)
    means = np.zeros_like(scores)
    for _ in range(SWEEPS):
        covariance = np.linalg.inv(gram + np.diag(site_precision))
        variance = np.diag(covariance)
        means = covariance @ (scores + site_shift)
        # What the data say about each term, given the current beliefs about all the others.
        precision = np.maximum(1 / variance - site_precision, 1e-6)
        shift = means / variance[:, None] - site_shift
        weights = member.T @ size_weights
        shares, mean, spread = _believe(precision, shift, patterns, weights, pattern_weights)

        size_weights = (member @ shares.sum(axis=1) + prior_counts) / (candidates + prior_total)
        pattern_weights = shares.sum(axis=(0, 2)) + 2 * pattern_prior / pattern_prior.sum()
        pattern_weights /= pattern_weights.sum()
        if len(patterns) > 1:
            directions = mean / np.sqrt(np.square(mean).sum(axis=1, keepdims=True) + 9)
            patterns[-1] = directions.T @ directions + 0.05 * np.eye(mean.shape[1])

        wanted = np.clip(1 / spread - precision, 0.02, 1e4)
        # Damped as a variance, because precisions jump by orders of magnitude.
        site_precision = 2 / (1 / wanted + 1 / site_precision)
        halfway = (mean + means) / 2
        site_shift = halfway * (site_precision + precision)[:, None] - shift
    return means / unit[:, None]


def _believe(
    precision: np.ndarray,
    shift: np.ndarray,
    patterns: list[np.ndarray],
    size_weights: np.ndarray,
    pattern_weights: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each term's posterior: its share in each (pattern, size), its mean and its mean variance."""
    lengths, axes = np.linalg.eigh([pattern / np.trace(pattern) for pattern in patterns])
    prior = SIZES[:, None] ** 2 * np.maximum(lengths, 0)[:, None, :]  # (patterns, sizes, axes)
    widened = 1 + precision[:, None, None, None] * prior
    along = np.einsum("tc,pca->tpa", shift, axes)[:, :, None, :]
    variances = prior / widened
    means = variances * along
    evidence = (means * along - np.log(widened)).sum(axis=3) / 2
    top = np.maximum(evidence.max(axis=(1, 2)), 0)
    shares = (
        np.exp(evidence - top[:, None, None]) * pattern_weights[:, None] * size_weights[:, None]
    )
    nothing = np.exp(-top) * (1 - size_weights.sum(axis=1))
    shares /= (shares.sum(axis=(1, 2)) + nothing)[:, None, None]
    mean = np.einsum("tpa,pca->tc", np.einsum("tps,tpsa->tpa", shares, means), axes)
    square = np.einsum("tps,tpsa->t", shares, variances + means**2)
    return shares, mean, np.maximum(square - np.square(mean).sum(axis=1), 1e-9) / mean.shape[1]

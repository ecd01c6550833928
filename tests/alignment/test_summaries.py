import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.alignment_accuracy import DISTRIBUTIONS, rank_error
from watchlift.alignment.models.summaries import POINTS, Summary, merge, summarise, summarise_packs
from watchlift.serving.align_grid import LEVELS


@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_a_merged_week_and_its_fallback_are_within_the_rank_error(name):
    rng = np.random.default_rng(0)
    x = DISTRIBUTIONS[name](rng, 400_000).astype(np.float32)
    bucket = rng.choice(4, len(x), p=[0.9, 0.05, 0.03, 0.02])
    # Days of unequal size whose distributions differ: the hardest case for a merge.
    days = np.split(np.argsort(x * rng.lognormal(0, 1, len(x))), [500, 9000, 90_000, 200_000])
    week = merge([summarise(bucket[rows], x[rows]) for rows in days])
    for code, grid in enumerate(week.quantiles(LEVELS)):
        assert rank_error(x[bucket == code], grid) <= 0.002
    assert rank_error(x, merge([week], coarsen=4).quantiles(LEVELS)[0]) <= 0.002


values = st.floats(width=32, allow_nan=False, allow_infinity=False) | st.sampled_from(
    [0.0, -0.0, 1.0]
)
rows = st.lists(st.tuples(st.integers(0, 3), values), min_size=1, max_size=80)


def summary_of(pairs):
    bucket, x = zip(*pairs, strict=True)
    return summarise(np.array(bucket), np.array(x, np.float32))


@given(rows, st.randoms())
def test_a_summary_does_not_depend_on_row_order(pairs, random):
    assert summary_of(random.sample(pairs, len(pairs))).to_row() == summary_of(pairs).to_row()


@given(st.lists(rows, min_size=1, max_size=5))
def test_small_days_merge_to_exactly_the_summary_of_the_whole(days):
    merged, whole = (
        merge([summary_of(day) for day in days]),
        summary_of([pair for day in days for pair in day]),
    )
    for part in ("bucket", "rows", "points"):
        np.testing.assert_array_equal(getattr(merged, part), getattr(whole, part))
    scale = float(np.abs(whole.points).max())
    np.testing.assert_allclose(merged.mean, whole.mean, atol=1e-12 * scale)
    np.testing.assert_allclose(merged.variance, whole.variance, atol=1e-12 * scale**2)


@given(st.lists(st.integers(1, 4 * POINTS), min_size=2, max_size=7), st.integers(0, 99))
def test_large_days_merge_to_within_a_point_of_the_summary_of_the_whole(sizes, seed):
    rng = np.random.default_rng(seed)
    days = [
        rng.normal(day, 2, size).round(seed % 4).astype(np.float32)
        for day, size in enumerate(sizes)
    ]
    merged = merge([summarise(np.zeros(len(x), int), x) for x in days])
    whole = summarise(np.zeros(sum(sizes), int), np.concatenate(days))
    assert (merged.points[1:] >= whole.points[:-1]).all()
    assert (merged.points[:-1] <= whole.points[1:]).all()


def test_moments_and_extremes_are_exact_and_survive_storage():
    x = (1e6 + np.random.default_rng(0).normal(0, 1, 50_000)).astype(np.float32)
    summary = Summary.from_row(summarise(np.full(len(x), 9_999), x).to_row())
    assert summary.bucket.tolist() == [9_999]
    assert summary.mean[0] == pytest.approx(x.mean(dtype=float), abs=1e-8)
    assert summary.variance[0] == pytest.approx(x.astype(float).var(), rel=1e-9)
    assert summary.quantiles(np.array([0.0, 1.0])).tolist() == [[x.min(), x.max()]]


def test_packs_give_the_summary_of_their_rows():
    rng = np.random.default_rng(0)
    buckets = [np.sort(rng.geometric(p, 300_000)) for p in (0.9, 0.2, 0.05)]
    x = [rng.normal(bucket).astype(np.float32) for bucket in buckets]
    packed = summarise_packs([(np.bincount(b), one) for b, one in zip(buckets, x, strict=True)])
    assert packed.to_row() == summarise(np.concatenate(buckets), np.concatenate(x)).to_row()

"""F(x) from quantile grids, for rows that each have a grid of their own (AlignPxtr Eq. 3)."""

import numpy as np

INTERVALS = 500
LEVELS = np.linspace(0, 1, INTERVALS + 1)
TAIL = 2e-4
"""The part of [0, 1] that is kept at each end for predictions beyond a grid."""

_STRIDE = 512  # grids are padded to a power of two, so that a search needs no bounds
_BLOCK = 16_384  # look-ups whose working arrays stay in the processor's cache


class Grids:
    """Many quantile grids, each with one value per level of `LEVELS`."""

    def __init__(self, quantiles: np.ndarray) -> None:
        padded = np.full((len(quantiles), _STRIDE), np.inf, np.float32)
        padded[:, : len(LEVELS)] = quantiles
        self._values = padded.ravel()
        # For each point, how many of the following ones have the same value.
        points = np.arange(_STRIDE, dtype=np.int16)
        ends = np.where(padded < np.roll(padded, -1, axis=1), points, _STRIDE)
        run_end = np.minimum.accumulate(ends[:, ::-1], axis=1)[:, ::-1]
        self._repeats = (run_end - points).ravel()
        span = padded[:, INTERVALS] - padded[:, 0]
        self._tail_scale = np.where(span > 0, span, np.abs(padded[:, 0]) + 1e-12) / 100

    def cdf(self, grid: np.ndarray, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """P(X < x) and P(X = x) for each `x` under the grid numbered `grid`. NaN stays NaN."""
        start, flat = grid.ravel() * _STRIDE, np.broadcast_to(x, grid.shape).ravel()
        below, tied = np.empty_like(flat), np.zeros_like(flat)
        with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
            for first in range(0, len(flat), _BLOCK):
                block = slice(first, first + _BLOCK)
                self._look_up(start[block], flat[block], below[block], tied[block])
        return below.reshape(grid.shape), tied.reshape(grid.shape)

    def _look_up(
        self, start: np.ndarray, x: np.ndarray, below: np.ndarray, tied: np.ndarray
    ) -> None:
        # One binary search for all rows at once. It has no branches, which makes it several
        # times faster than np.searchsorted, and it needs no grouping of rows by bucket.
        values, at = self._values, start.copy()
        for step in (256, 128, 64, 32, 16, 8, 4, 2, 1):
            at += (values[step - 1 :].take(at) < x) * step
        smaller = (at - start).astype(np.float32)
        low, high = values.take(at - 1), values.take(at)
        per_interval = np.float32((1 - 2 * TAIL) / INTERVALS)
        below[:] = (smaller - (high - x) / (high - low)) * per_interval + np.float32(TAIL)

        equal = np.flatnonzero(high == x)
        below[equal] = smaller[equal] * per_interval + np.float32(TAIL)
        tied[equal] = self._repeats[at[equal]] * per_interval

        beyond = np.flatnonzero(((smaller == 0) & (x < high)) | (smaller > INTERVALS))
        if len(beyond):
            above = smaller[beyond] > 0
            distance = np.abs(x[beyond] - np.where(above, low[beyond], high[beyond]))
            # Shrinks only with the logarithm, so that far outliers still differ as 32-bit floats.
            scale = self._tail_scale[start[beyond] // _STRIDE]
            left = TAIL / (1 + np.log1p(distance.astype(np.float64) / scale))
            below[beyond] = np.where(above, 1 - left, left)

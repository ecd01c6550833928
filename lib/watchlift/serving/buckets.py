"""What a duration bucket and a long play are, for arrays of views."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray


def duration_bucket(duration: ArrayLike, edges: Sequence[float]) -> NDArray[np.int64]:
    """The number of edges <= each duration, or -1 where the duration is unknown (0 or NaN).

    >>> duration_bucket([10, 15, 90, 0], [15, 30, 60]).tolist()
    [0, 1, 3, -1]
    """
    seconds = np.asarray(duration, dtype=np.float64)
    return np.where(seconds > 0, np.searchsorted(edges, seconds, side="right"), -1)


def is_long_play(watch_time: ArrayLike, duration: ArrayLike, long_play: float) -> NDArray[np.bool_]:
    """Whether each play lasted `min(duration, long_play)`. Never, if the duration is unknown."""
    seconds = np.asarray(duration, dtype=np.float64)
    return (seconds > 0) & (np.asarray(watch_time) >= np.minimum(seconds, long_play))

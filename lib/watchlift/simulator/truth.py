"""Compare what the pipeline learned with what the simulator knows."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from watchlift.simulator.world import ARMS


@dataclass(frozen=True)
class Recovery:
    """True values are in seconds of watch time per user and day, over the scored users."""

    users: int
    correlation: dict[str, float]  # of predicted with true uplift; NaN where either is constant
    control: float
    best_single_arm: str
    single_arm: float  # everyone on `best_single_arm`
    policy: float  # each user on `best_arm`
    oracle: float  # each user on the arm that is truly best


def recovery(dir: str | Path, scores: pa.Table) -> Recovery:
    """Judge one day's rows of `uplift_scores`: user_id, uplift (a map) and best_arm."""
    truth = pq.read_table(Path(dir, "truth/effects.parquet")).take(scores["user_id"])
    value = np.column_stack([truth[f"outcome_{arm}"] for arm in ARMS])
    correlation = {
        arm: _correlation(
            pc.map_lookup(scores["uplift"], arm, "first").to_numpy(),
            truth[f"uplift_{arm}"].to_numpy(),
        )
        for arm in ARMS[1:]
    }
    means = value.mean(0)
    return Recovery(
        users=len(value),
        correlation=correlation,
        control=float(means[0]),
        best_single_arm=ARMS[means.argmax()],
        single_arm=float(means.max()),
        policy=float(_chosen(value, scores["best_arm"]).mean()),
        oracle=float(value.max(1).mean()),
    )


def request_values(dir: str | Path, request_ids: pa.ChunkedArray) -> np.ndarray:
    """Each request's true watch time in seconds under each arm, in the order of ARMS."""
    truth = pq.read_table(Path(dir, "truth/requests"))
    rows = truth.take(pc.index_in(request_ids.cast(pa.int64()), truth["request_id"]))
    return np.column_stack([rows[f"value_{arm}"] for arm in ARMS])


def _chosen(value: np.ndarray, arms: pa.ChunkedArray) -> np.ndarray:
    return value[np.arange(len(value)), pc.index_in(arms, pa.array(ARMS)).to_numpy()]


def _correlation(predicted: np.ndarray, true: np.ndarray) -> float:
    varies = np.ptp(predicted) > 0 and np.ptp(true) > 0
    return float(np.corrcoef(predicted, true)[0, 1]) if varies else float("nan")

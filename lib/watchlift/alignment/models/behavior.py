"""Step 1 of AlignPxtr (section 2.4.1): LightGBM predictions for signals that the ranker does not
log, by squared error for watch time and log loss for actions."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import lightgbm
import numpy as np

from watchlift.alignment.models.measures import quantile_groups
from watchlift.serving.align_factors import Category, Columns
from watchlift.serving.artifact import Artifact

_SETTINGS = {
    "learning_rate": 0.05,
    "num_leaves": 15,
    "feature_fraction": 0.7,
    "max_bin": 63,
    # A refit's first tables come from the days that it was trained on. Held back this hard, the
    # model predicts those much as it predicts the days to come.
    "min_data_in_leaf": 200,
    "lambda_l2": 50,
    "cat_smooth": 50,
    "cat_l2": 50,
    "deterministic": True,
    "force_col_wise": True,
    "verbose": -1,
}
_MAX_LEVELS = 250

Levels = Mapping[str, Sequence[str] | None]
"""The model's inputs, each with its categories if it is text."""


def fit(
    views: Columns, inputs: Sequence[str], signals: Sequence[str], trees: int
) -> tuple[dict[str, bytes], dict[str, Any]]:
    """The files and the metadata of one model per signal. Text inputs are categories."""
    watched = views["watch_time"]
    if not len(watched):
        return {}, {}
    levels = input_levels(views, inputs)
    usual = _usual_watch_time(views["duration"], watched)
    matrix, files = input_matrix(views, levels), {}
    for signal in signals:
        if signal == "watch_time":
            # As a multiple of what is usual for the duration, every view has about the same noise,
            # and the trees need not spend their splits on duration. The cap is for players left on.
            relative = watched / _scale(views["duration"], usual)
            label, objective = np.minimum(relative, np.quantile(relative, 0.999)), "l2"
        else:
            label, objective = views[f"_did_{signal}"], "binary"
        booster = boost(matrix, levels, label, objective, trees)
        files[f"{signal}.txt"] = booster.model_to_string().encode()
    return files, {"inputs": levels, "usual": usual}


def boost(
    matrix: np.ndarray, levels: Levels, label: np.ndarray, objective: str, trees: int
) -> lightgbm.Booster:
    categories = [place for place, values in enumerate(levels.values()) if values is not None]
    rows = lightgbm.Dataset(matrix, label, categorical_feature=categories)
    return lightgbm.train({**_SETTINGS, "objective": objective}, rows, trees)


def predictor(signals: Sequence[str], artifact: Artifact) -> Callable[[Columns], Columns]:
    """A kernel from the inputs to `x_<signal>`, or NaN if there was nothing to train on."""
    meta = artifact.meta["behavior"]
    if not meta:
        return lambda rows: {f"x_{s}": np.full(len(rows["duration"]), np.nan) for s in signals}
    boosters = {s: lightgbm.Booster(model_str=artifact.files[f"{s}.txt"].decode()) for s in signals}

    def predict(rows: Columns) -> Columns:
        matrix = input_matrix(rows, meta["inputs"])
        x = {f"x_{s}": np.asarray(booster.predict(matrix)) for s, booster in boosters.items()}
        if "watch_time" in boosters:
            x["x_watch_time"] = x["x_watch_time"].clip(1e-3) * _scale(
                rows["duration"], meta["usual"]
            )
        return x

    return predict


def input_levels(views: Columns, inputs: Sequence[str]) -> Levels:
    def commonest(values: np.ndarray) -> list[str]:
        counts = Counter(value for value in values.tolist() if value is not None)
        return sorted(counts, key=lambda value: (-counts[value], value))[:_MAX_LEVELS]

    return {
        name: commonest(views[name]) if views[name].dtype == object else None for name in inputs
    }


def input_matrix(rows: Columns, inputs: Levels) -> np.ndarray:
    columns = [
        rows[name] if levels is None else Category(name, levels).codes(rows[name])
        for name, levels in inputs.items()
    ]
    return np.array(columns, np.float32).T


def _usual_watch_time(duration: np.ndarray, watched: np.ndarray) -> dict[str, Any]:
    """The mean watch time at some durations, and where the duration is unknown."""
    groups = quantile_groups(duration, bins=min(20, 1 + len(duration) // 200))
    overall = watched.mean() + 1e-3  # one view's worth keeps an empty or all-zero group positive
    means = (np.bincount(groups, watched) + overall) / (np.bincount(groups) + 1)
    durations = [float(np.median(duration[groups == group])) for group in range(1, len(means))]
    return {"unknown": means[0], "durations": durations or [1], "means": [*means[1:]] or [overall]}


def _scale(duration: np.ndarray, usual: Mapping[str, Any]) -> np.ndarray:
    known = np.interp(duration, usual["durations"], usual["means"])
    return np.where(np.isnan(duration), usual["unknown"], known)

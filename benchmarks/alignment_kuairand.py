"""Bias against ranking quality on KuaiRand's last three days: every estimator, and the usual
alternatives trained on the same features with the same LightGBM settings."""

import argparse
import shutil
import tempfile
from collections.abc import Iterator
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd

from watchlift import plan
from watchlift.alignment.frames import rows
from watchlift.alignment.models import behavior, measures
from watchlift.alignment.models.factors import fit_factors
from watchlift.alignment.models.refits import Refit
from watchlift.alignment.models.summaries import summarise
from watchlift.alignment.tables import ALIGNED_SCORES
from watchlift.batches import to_arrays
from watchlift.config import Config, load
from watchlift.config.alignment import Alignment
from watchlift.days import Days
from watchlift.lake.lake import Lake
from watchlift.pipeline import runner
from watchlift.serving.align_factors import factor_to_json, joint_bucket
from watchlift.serving.artifact import Artifact

DAYS = Days(date(2022, 4, 25), date(2022, 5, 5))
LAST = Days(date(2022, 5, 3), DAYS.last)
REFIT = plan.trained_day(DAYS.first, LAST.first)
ESTIMATORS = {
    "buckets, deciles, not smooth": {"smooth": False},
    "buckets, deciles, smooth": {"factors": {"duration": {"bins": 10}}},
    "parametric": {"estimator": "parametric"},
    "CQE": {"estimator": "cqe"},
    "mean alignment": {"method": "mean"},
}


def run(data: Path, folder: Path, attributes: bool) -> tuple[Lake, Config]:
    """The example config, through every job that it enables."""
    shutil.copy(Path(__file__).parents[1] / "examples" / "kuairand.yaml", folder)
    (folder / "kuairand").symlink_to(data.absolute() / "kuairand")
    config = load(folder / "kuairand.yaml")
    if not attributes:
        config = config.model_copy(update={"users": None, "videos": None})
    return runner.run(config, DAYS), config


def scored_views(lake: Lake, config: Config) -> dict[str, np.ndarray]:
    """Every view, with the model's inputs and the scores that the pipeline stored."""
    views = rows.views(lake, config, DAYS, model_inputs=True)
    joined = views.join(lake.read(ALIGNED_SCORES, DAYS).drop("date"), list(rows.KEY))
    return to_arrays(joined.orderBy(*rows.KEY).toArrow())


def within(views: dict[str, np.ndarray], days: Days) -> dict[str, np.ndarray]:
    chosen = (views["date"] >= np.datetime64(days.first)) & (
        views["date"] <= np.datetime64(days.last)
    )
    return {name: column[chosen] for name, column in views.items()}


def realigned(views: dict[str, np.ndarray], model: Artifact, **settings: object) -> np.ndarray:
    """The last days' scores under other settings, each day by the tables of the day before."""
    alignment = Alignment(**settings)
    views = views | behavior.predictor(["watch_time"], model)(views)
    window = within(views, Days.of(REFIT).back(alignment.window - 1))
    factors = fit_factors(window, alignment, alignment, len(window["date"]))
    edges = Artifact("behavior", {}, {"factors": [list(map(factor_to_json, factors))]}, REFIT)
    refit, z = Refit(edges, alignment, "views", DAYS.first, DAYS), np.empty(len(views["date"]))
    for day in DAYS:
        today = within(views, Days.of(day))
        buckets = joint_bucket(factors, today, len(today["date"]))
        summary = summarise(buckets, np.float32(today["x_watch_time"]))
        refit.summaries[0, day]["watch_time", edges.version] = summary
        if day in LAST:
            z[views["date"] == np.datetime64(day)] = refit.serving(day).score(today)["z_watch_time"]
    return within(views | {"z": z}, LAST)["z"]


def methods(
    views: dict[str, np.ndarray], model: Artifact, trees: int
) -> Iterator[tuple[str, np.ndarray]]:
    seen, last = within(views, Days(DAYS.first, REFIT)), within(views, LAST)
    yield "**buckets, halved deciles, smooth (the default)**", last["z_watch_time"]
    for name, settings in ESTIMATORS.items():
        yield name, realigned(views, model, **settings)
    yield "raw prediction", last["x_watch_time"]

    watched = pd.Series(seen["watch_time"])
    by_decile = watched.groupby(measures.quantile_groups(seen["duration"]))
    labels = {
        "play-completion rate": (watched / seen["duration"]).clip(upper=1).fillna(0),
        "watch-time gain": (watched - by_decile.transform("mean")) / by_decile.transform("std"),
        "D2Q": by_decile.rank(pct=True),
    }
    levels = model.meta["behavior"]["inputs"]
    for name, label in labels.items():
        booster = behavior.boost(behavior.input_matrix(seen, levels), levels, label, "l2", trees)
        yield name, booster.predict(behavior.input_matrix(last, levels))
    own = ("_in__user_id_", "_in__bucket_")
    inputs = [name for name in levels if "views" in name or not name.startswith(own)]
    files, meta = behavior.fit(seen, inputs, ["watch_time"], trees)
    impersonal = Artifact("behavior", files, {"behavior": meta}, REFIT)
    yield "the default, on features without the user's own rates", realigned(views, impersonal)
    yield "random", np.random.default_rng(0).random(len(last["date"]))


def judge(last: dict[str, np.ndarray], score: np.ndarray) -> dict[str, float]:
    """Views of unknown duration have no decile and no long-play label, so they are left out."""
    known = ~np.isnan(last["duration"])
    duration, long_play = last["duration"][known], last["_long"][known]
    ranks = measures.mid_ranks(score[known])
    users = np.unique(last["user_id"][known], return_inverse=True)[1]
    user_days = users * len(LAST) + np.unique(last["date"][known], return_inverse=True)[1]
    return {
        "Mutual information": measures.mutual_information(
            measures.quantile_groups(duration), ranks
        )[0],
        "The same, 50 bins": measures.mutual_information(
            measures.quantile_groups(duration, 50), ranks
        )[0],
        "Spearman with duration": measures.correlation(measures.mid_ranks(duration), ranks),
        "GAUC": measures.gauc(users, ranks, long_play),
        "GAUC within a day": measures.gauc(user_days, ranks, long_play),
    }


def print_table(views: dict[str, np.ndarray], model: Artifact, trees: int) -> None:
    found = {name: judge(within(views, LAST), z) for name, z in methods(views, model, trees)}
    titles = list(found["random"])
    print("| Score |", " | ".join(titles), "|\n|---|" + "---|" * len(titles))
    for name, figures in found.items():
        print(f"| {name} |", " | ".join(f"{figure:.4f}" for figure in figures.values()), "|")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder that holds kuairand/")
    parser.add_argument("--log-only", action="store_true", help="leave out the attribute files")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        lake, config = run(options.data, Path(name), attributes=not options.log_only)
        model = lake.artifact("train_behavior", REFIT)
        print_table(scored_views(lake, config), model, config.alignment.behavior.trees)

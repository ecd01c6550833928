"""Write a simulated platform as its owner would hold it, with the truth beside it."""

import shutil
from collections.abc import Callable, Iterable
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from watchlift.days import Days
from watchlift.errors import UserError
from watchlift.simulator.sessions import TABS, Columns, play_day
from watchlift.simulator.world import ARMS, CATEGORIES, World, draw_world

FIRST_DAY = date(2025, 3, 3)
MAX_DAYS = 1000
LEVELS = {
    "tab": TABS,
    "category": CATEGORIES,
    "region": ("north", "south", "east", "west"),
    "arm": ARMS,
}


def experiment_days(days: int) -> Days:
    """When the arms are on. They leave history before them and days to score after them."""
    first = FIRST_DAY + timedelta(max(1, 3 * days // 8))
    return Days(first, first + timedelta(min(max(1, 2 * days // 7), 7) - 1))


def simulate(
    dir: str | Path,
    users: int = 20_000,
    days: int = 14,
    seed: int = 0,
    effect: bool = True,
    *,
    mood: float = 1.0,
    activity: float = 6.0,
    candidates: float = 0.0,
    progress: Callable[[Days], Iterable[date]] = iter,
) -> Days:
    """Write logs, attributes, an experiment, the truth and `pipeline.yaml` under `dir`.

    `activity` is the mean number of views per user and day, and `candidates` the share of requests
    whose candidates are logged. An earlier simulation in `dir` is replaced.
    """
    if not 1 <= days <= MAX_DAYS:
        raise UserError(f"the simulator takes 1 to {MAX_DAYS} days, not {days}")
    if not 0 <= candidates <= 1:
        raise UserError(f"candidates is a share of requests, from 0 to 1, not {candidates}")
    world = draw_world(users, seed, effect, mood, activity)
    folder, span = Path(dir), Days(FIRST_DAY, FIRST_DAY + timedelta(days - 1))
    trial = experiment_days(days)
    arm = np.random.default_rng([seed, 1]).permutation(users) % len(ARMS)
    try:
        _clear(folder)
        _write_lasting(folder, world, arm, trial)
        for day in progress(span):
            write_day(folder, world, day, arm * (day in trial), candidates, until=span.last)
        (folder / "pipeline.yaml").write_text(_config(trial, bool(candidates)))
    except OSError as error:
        raise UserError(f"cannot write the simulation to {folder}: {error.strerror}") from None
    return span


def write_day(
    folder: Path,
    world: World,
    day: date,
    arm: np.ndarray,
    candidates: float = 0.0,
    until: date = date.max,
) -> None:
    """Add the sessions that start on `day`, with each user on `arm`, an index into ARMS."""
    traffic = play_day(world, day, arm, candidates)
    _write(folder / f"truth/requests/date={day}/requests.parquet", traffic.requests)
    for name, log in {"logs": traffic.views, "candidates": traffic.candidates}.items():
        dates = log["event_time"].astype("datetime64[D]")
        for landed in Days(day, min(day + timedelta(1), until)):  # sessions run past midnight
            if (rows := dates == np.datetime64(landed)).any():
                part = {column: values[rows] for column, values in log.items()}
                _write(folder / f"{name}/date={landed}/from-{day}.parquet", part)


def _clear(folder: Path) -> None:
    """Remove an earlier simulation's days, and refuse to write over anyone's real files."""
    daily = ("logs", "candidates", "truth")
    ours = (*daily, "pipeline.yaml", "users.parquet", "videos.parquet", "assignments.parquet")
    taken = [name for name in ours if (folder / name).exists()]
    if taken and not (folder / "truth/effects.parquet").exists():
        raise UserError(
            f"{folder / taken[0]} exists and is not from the simulator: choose another folder"
        )
    for name in set(taken) & set(daily):
        shutil.rmtree(folder / name)


def _write_lasting(folder: Path, world: World, arm: np.ndarray, trial: Days) -> None:
    ids = {"user_id": np.arange(len(arm))}
    value, videos = world.daily_value(), world.videos
    effects = {f"outcome_{name}": value[:, index] for index, name in enumerate(ARMS)}
    effects |= {f"uplift_{name}": effects[f"outcome_{name}"] - value[:, 0] for name in ARMS[1:]}
    assigned_at = np.full(len(arm), np.datetime64(trial.first, "ms"))
    _write(folder / "truth/effects.parquet", ids | effects)
    _write(folder / "assignments.parquet", ids | {"arm": arm, "assigned_at": assigned_at})
    _write(folder / "users.parquet", ids | {"age": world.users.age, "region": world.users.region})
    _write(
        folder / "videos.parquet",
        {
            "video_id": np.arange(len(videos.duration)),
            "category": videos.category,
            "uploaded_at": np.datetime64(FIRST_DAY) - videos.age_days.astype("timedelta64[D]"),
        },
    )


def _write(path: Path, columns: Columns) -> None:
    def to_arrow(name: str, values: np.ndarray) -> pa.Array:
        if name in LEVELS:
            return pa.array(LEVELS[name]).take(values)
        return pa.array(values, pa.timestamp("ms", "UTC") if values.dtype == "M8[ms]" else None)

    path.parent.mkdir(parents=True, exist_ok=True)
    table = pa.table({name: to_arrow(name, values) for name, values in columns.items()})
    pq.write_table(table, path, use_dictionary=[*LEVELS, "duration"], row_group_size=1 << 19)


def _config(trial: Days, candidates: bool) -> str:
    return CONFIG.format(outcome_days=len(trial)) + candidates * CANDIDATES


CONFIG = """\
# A simulated platform, written by `watchlift simulate`. Paths start at this file.
warehouse: warehouse
events:
  path: logs
  date_partition: date
  actions: {{like: like, follow: follow, share: share}}
users: {{path: users.parquet, use: [age, region], static: true}}
videos: {{path: videos.parquet, use: [category], static: true}}
duration_buckets: [15, 30, 60]
alignment:
  by: [duration, category, tab]
  signals:
    watch_time: {{weight: 1.0, prediction: p_watch_time}}
    like: {{weight: 0.5, prediction: p_like}}
    follow: {{weight: 0.25, prediction: p_follow}}
    share: {{weight: 0.25, prediction: p_share}}
experiment:
  path: assignments.parquet
  control: control
  outcome_days: {outcome_days}
decisions:
  arms: {{short: 0, medium: 2, long: 3}}   # the duration bucket that each arm boosts
  fic: {{category: category, context: [tab], max_requests: 30000}}
"""
CANDIDATES = "candidates: {path: candidates}\n"

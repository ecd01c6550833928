"""The `features` and `labels` jobs."""

from datetime import timedelta

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from watchlift.config import Config
from watchlift.days import ALL_DAYS, Days
from watchlift.events.attributes import with_attributes
from watchlift.events.tables import EVENTS
from watchlift.features import frames
from watchlift.features.tables import (
    REQUEST_LABELS,
    USER_DAYS,
    USER_FEATURES,
    VIDEO_DAYS,
    VIDEO_FEATURES,
)
from watchlift.lake.lake import Lake
from watchlift.plan import WINDOWS
from watchlift.table import Table


def features(lake: Lake, config: Config, days: Days) -> None:
    """Sum each day's views per user, and merge the sums into 7- and 30-day windows."""
    events = lake.read(EVENTS, days)
    lake.replace(USER_DAYS, days, frames.daily_sums(events, config, "user_id"))
    users = merged_windows(lake, config, days, USER_DAYS, USER_FEATURES)
    lake.replace(USER_FEATURES, days, with_attributes(users, lake, config.users, "user_id"))
    if config.alignment.uses_video_features:
        lake.replace(VIDEO_DAYS, days, frames.daily_sums(events, config, "video_id"))
        videos = merged_windows(lake, config, days, VIDEO_DAYS, VIDEO_FEATURES)
        lake.replace(VIDEO_FEATURES, days, videos)


def labels(lake: Lake, config: Config, days: Days) -> None:
    """Label each request with its long-to-short play ratio per duration bucket."""
    lake.replace(REQUEST_LABELS, days, frames.request_labels(lake.read(EVENTS, days), config))


def merged_windows(
    lake: Lake, config: Config, days: Days, daily: Table, merged: Table
) -> DataFrame:
    """The windows of `days`, whose own sums are stored. Earlier work is reused only if current."""
    (key,) = merged.key
    eve = days.first - timedelta(1)
    base = lake.read(merged, Days.of(eve)) if lake.complete("features", eve) else None
    weights = frames.window_weights(days, None if base is None else eve)

    sources = sorted({day for day, _ in weights if day >= lake.first_day})
    stored = [day for day in sources if day in days or lake.complete("features", day)]
    sums = lake.read(daily, ALL_DAYS).where(F.col("date").isin(stored))
    if others := [day for day in sources if day not in stored]:
        events = lake.read(EVENTS, ALL_DAYS).where(F.col("date").isin(others))
        sums = frames.daily_sums(events, config, key).unionByName(sums, allowMissingColumns=True)
    windows = frames.windows(sums, base, weights, config, key)
    return windows.withColumn("days_covered", _days_covered(lake, days))


def _days_covered(lake: Lake, days: Days) -> Column:
    pairs = []
    for day in days:
        window = Days.of(day).back(max(WINDOWS) - 1).since(lake.first_day)
        pairs += [F.lit(day), F.lit(sum(lake.ledger.finished("ingest", d) for d in window))]
    return F.create_map(pairs)[F.col("date")]

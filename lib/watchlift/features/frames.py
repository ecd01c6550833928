"""Daily sums, the windows merged from them, model inputs and request labels."""

from dataclasses import replace
from datetime import date

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from watchlift.config import Config
from watchlift.days import Days
from watchlift.features.tables import (
    ACTIVE_DAYS,
    VIEWS,
    Feature,
    daily_features,
    measures,
    window_features,
)
from watchlift.plan import WINDOWS


def plays(events: DataFrame, config: Config) -> DataFrame:
    """Events with `_bucket` and `_long`. Both are null where the duration is unknown."""
    duration = F.col("duration")
    passed = [(duration >= edge).cast("int") for edge in config.duration_buckets]
    return events.withColumns(
        {
            "_bucket": sum(passed, F.when(duration.isNotNull(), 0)),
            "_long": F.when(
                duration.isNotNull(),
                F.col("watch_time") >= F.least(duration, F.lit(config.long_play)),
            ),
        }
    )


def daily_sums(events: DataFrame, config: Config, key: str) -> DataFrame:
    """One row per day and `key`, with each measure overall and per duration bucket."""
    amounts = [f"coalesce({m.per_view}, 0) AS `{m.name}`" for m in measures(config)]
    views = plays(events, config).selectExpr("date", key, "_bucket", *amounts)

    def total(feature: Feature) -> str:
        amount = f"`{feature.measure.name}`"
        if feature.bucket is not None:
            amount = f"if(_bucket = {feature.bucket}, {amount}, 0)"
        return _stored(f"sum({amount})", feature)

    return views.groupBy("date", key).agg(*(F.expr(total(f)) for f in daily_features(config, key)))


def window_weights(days: Days, base: date | None) -> dict[tuple[date, date], list[int]]:
    """For each (source day, target day): what the source's sums count for in each window.

    From nothing, that is 1 inside the window. From the finished windows of a `base` day it is
    +1 for days that entered since and -1 for those that left, so a day costs three days of sums
    however long the windows are.
    """

    def inside(source: date, end: date | None, window: int) -> int:
        return int(end is not None and 0 <= (end - source).days < window)

    weights = {
        (source, target): [inside(source, target, w) - inside(source, base, w) for w in WINDOWS]
        for source in days.back(max(WINDOWS))
        for target in days
    }
    return {pair: weight for pair, weight in weights.items() if any(weight)}


def windows(
    sums: DataFrame,
    base: DataFrame | None,
    weights: dict[tuple[date, date], list[int]],
    config: Config,
    key: str,
) -> DataFrame:
    """Merge daily sums into windows by `window_weights`, starting from a base day's windows."""
    features = window_features(config, key)
    targets = sorted({target for _, target in weights})

    def amount(feature: Feature) -> str:
        if feature.measure == ACTIVE_DAYS:
            return f"int(`{Feature(VIEWS, feature.bucket).name}` > 0)"
        return _whole(replace(feature, window=None))

    by_source: dict[date, list[str]] = {}
    for (source, target), weight in weights.items():
        by_source.setdefault(source, []).append(f"struct(DATE'{target}', {str(weight)[1:-1]})")
    cases = " ".join(f"WHEN DATE'{d}' THEN array({', '.join(w)})" for d, w in by_source.items())
    parts = sums.select("*", F.inline(F.expr(f"CASE date {cases} END"))).selectExpr(
        "col1 AS date",
        key,
        *(f"{amount(f)} * col{WINDOWS.index(f.window) + 2} AS `{f.name}`" for f in features),
    )
    if base is not None:
        each_target = F.explode(F.array([F.lit(day) for day in targets]))
        carried = base.withColumn("date", each_target)
        parts = parts.unionByName(
            carried.selectExpr("date", key, *(f"{_whole(f)} AS `{f.name}`" for f in features))
        )
    merged = parts.groupBy("date", key).agg(
        *(F.expr(_stored(f"sum(`{f.name}`)", f)) for f in features)
    )
    return merged.where(F.col(Feature(VIEWS, window=max(WINDOWS)).name) > 0)


def _whole(feature: Feature) -> str:
    """A stored feature as the whole number that it was summed in."""
    scale = feature.measure.scale
    return f"`{feature.name}`" if scale == 1 else f"bigint(rint(`{feature.name}` * {scale}))"


def _stored(total: str, feature: Feature) -> str:
    scale = feature.measure.scale
    return f"{total}{'' if scale == 1 else f' / {scale}'} AS `{feature.name}`"


def model_inputs(config: Config) -> dict[str, Column]:
    """What a model sees of a `user_features` row, attributes aside: levels, and rates per view.

    Within a bucket there are rates only. A policy that boosts a bucket raises its counts, and a
    model that was trained on untreated histories would read that as taste.
    """
    inputs = {}
    for feature in window_features(config, "user_id"):
        if feature.bucket is None and feature.measure.name in (
            "views",
            "watch_time",
            "active_days",
        ):
            inputs[feature.name] = F.coalesce(feature.name, F.lit(0)).cast("float")
        if feature.measure not in (VIEWS, ACTIVE_DAYS):
            rate = F.try_divide(feature.name, replace(feature, measure=VIEWS).name)
            inputs[f"{feature.name}_per_view"] = rate.cast("float")
    return inputs


def request_labels(events: DataFrame, config: Config) -> DataFrame:
    """CDUM's Eq. 8: r = (long + 1) / (short + 1) for each request and duration bucket."""
    cell = F.col("_bucket") * 2 + F.col("_long").cast("int")
    counts = (
        plays(events, config)
        .withColumn("_cell", cell)
        .groupBy("date", "user_id", "request_id")
        .agg(
            F.min("event_time").alias("request_time"),
            *(
                F.count_if(F.col("_cell") == n).alias(f"_{n}")
                for n in range(2 * len(config.buckets))
            ),
        )
    )
    short = [F.col(f"_{2 * bucket}") for bucket in config.buckets]
    long = [F.col(f"_{2 * bucket + 1}") for bucket in config.buckets]
    return counts.select(
        "date",
        "user_id",
        "request_id",
        "request_time",
        F.array([count.cast("int") for count in long]).alias("long_plays"),
        F.array([count.cast("int") for count in short]).alias("short_plays"),
        F.array([(a + 1) / (b + 1) for a, b in zip(long, short, strict=True)]).alias("r"),
    )

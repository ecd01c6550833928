"""User features against a rescan of the 30-day window: 30 million events at full size."""

import tempfile
from collections.abc import Iterator
from datetime import date
from pathlib import Path

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from benchmarks.harness import Comparison, arguments, measure, noop, report
from benchmarks.history import steady_state
from watchlift.config import Config
from watchlift.days import Days
from watchlift.events.tables import EVENTS
from watchlift.features import frames
from watchlift.features.tables import USER_DAYS, USER_FEATURES
from watchlift.lake.lake import Lake
from watchlift.lake.session import spark_session
from watchlift.pipeline import runner


def plain_plays(events: DataFrame, config: Config) -> DataFrame:
    duration, watch_time = F.col("duration"), F.col("watch_time")
    is_long = watch_time >= F.least(duration, F.lit(config.long_play))
    return events.withColumns(
        {
            "bucket": sum((duration >= edge).cast("int") for edge in config.duration_buckets),
            "is_long": duration.isNotNull() & is_long,
        }
    )


def plain_features(events: DataFrame, config: Config, day: date) -> DataFrame:
    """One aggregation over the window. Active days are bits, which spares a distinct count."""
    amounts: dict[str, Column] = {
        "views": F.lit(1),
        "watch_time": F.col("watch_time"),
        "long_plays": F.col("is_long").cast("int"),
        "completions": F.expr("int(coalesce(watch_time >= duration, false))"),
        **{action: F.col(action).cast("int") for action in config.events.actions},
    }
    views = plain_plays(events, config).withColumn("age", F.datediff(F.lit(day), "date"))
    views = views.select("user_id", "bucket", "age", *(c.alias(n) for n, c in amounts.items()))
    totals = []
    for window in (7, 30):
        for bucket in (None, *config.buckets):
            counts = F.lit(True) if window == 30 else F.col("age") < window
            suffix = f"{window}d"
            if bucket is not None:
                counts, suffix = counts & (F.col("bucket") == bucket), f"{suffix}_b{bucket}"
            for name in amounts:
                totals.append(
                    F.sum(F.when(counts, F.col(name)).otherwise(0)).alias(f"{name}_{suffix}")
                )
            days = F.bit_or(F.when(counts, F.expr("shiftleft(1, age)")).otherwise(0))
            totals.append(F.bit_count(days).alias(f"active_days_{suffix}"))
    return views.groupBy("user_id").agg(*totals).withColumn("date", F.lit(day))


def assert_same_features(ours: DataFrame, plain: DataFrame) -> None:
    names = [
        name for name in plain.columns if name.startswith(("views", "watch", "long", "active"))
    ]
    pairs = ours.select("user_id", F.array(names).alias("a")).join(
        plain.select("user_id", F.array(names).alias("b")), "user_id", "full"
    )
    gap = F.expr("array_max(zip_with(a, b, (x, y) -> abs(x - y)))")
    assert pairs.where(gap.isNull() | (gap > 0.01)).isEmpty()


def compare(spark: SparkSession, scale: float, repeats: int) -> Iterator[Comparison]:
    with tempfile.TemporaryDirectory() as folder:
        config, today = steady_state(Path(folder), int(1_000_000 * scale))
        lake, eve = Lake(config), today.shift(-1)

        def ours() -> DataFrame:
            sums = frames.daily_sums(lake.read(EVENTS, today), config, "user_id")
            leaving = lake.read(USER_DAYS, [*today.shift(-7), *today.shift(-30)])
            windows, cores = lake.read(USER_FEATURES, eve), spark.sparkContext.defaultParallelism
            return frames.windows(
                sums.unionByName(leaving), windows, config, "user_id", today, cores
            )

        def plain(days: Days) -> DataFrame:
            return plain_features(lake.read(EVENTS, days), config, today.first)

        kept = f"{folder}/plain"
        plain(today.back(29)).write.parquet(kept)  # the warm-up too
        assert_same_features(ours(), spark.read.parquet(kept))
        rows = sum(count for day, count in lake.rows(EVENTS).items() if day in today.back(29))
        yield Comparison(
            f"User features: 30 days, {rows:,} rows",
            4,
            measure(lambda: noop(ours()), repeats),
            measure(lambda: noop(plain(today.back(29))), 1, lambda: None),
            measure(lambda: [noop(lake.read(t, eve)) for t in (EVENTS, USER_FEATURES)], repeats),
            measure(lambda: runner.run(config, today, ["features"]), 1),
        )


if __name__ == "__main__":
    options = arguments(__doc__)
    report(compare(spark_session(), options.scale, options.repeats))

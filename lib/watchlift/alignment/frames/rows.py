"""Views and candidates as the kernels take them: bias factors, predictions and model inputs, all
as they were known on the day before."""

from collections.abc import Iterable

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from watchlift.config import Config
from watchlift.config.alignment import IDS
from watchlift.days import Days
from watchlift.events import parsing
from watchlift.events.attributes import with_attributes
from watchlift.events.frames import near, start_time
from watchlift.events.tables import EVENTS
from watchlift.features.frames import plays
from watchlift.features.tables import (
    USER_FEATURES,
    VIDEO_FEATURES,
    VIEWS,
    Feature,
    measures,
)
from watchlift.lake.lake import Lake
from watchlift.lake.sources import require
from watchlift.plan import WINDOWS
from watchlift.serving.alignment import UNVERSIONED

KEY = (*IDS, "event_time")
INPUT = "_in_"
"""Starts the name of each input of the behaviour model."""


def views(lake: Lake, config: Config, days: Days) -> DataFrame:
    """Events as kernel inputs, with their outcomes: `watch_time`, `_long` and `_did_<action>`."""
    actions = [name for name in config.alignment.signals if name in config.events.actions]
    outcomes = {"watch_time": F.col("watch_time"), "_long": F.col("_long").cast("float")}
    outcomes |= {f"_did_{name}": F.col(name).cast("float") for name in actions}
    return _inputs(lake.read(EVENTS, days), lake, config, days, outcomes)


def population(lake: Lake, config: Config, days: Days) -> DataFrame:
    """The rows that tables are fitted on: the ranker's candidates if logged, or else views."""
    if config.candidates is None:
        return views(lake, config, days)
    columns = config.alignment.columns | ({"duration"} if config.alignment.trains else set())
    attributes = {*config.user_attributes, *config.video_attributes}
    logged = read_candidates(lake, config, days, sorted(columns - attributes))
    if config.alignment.trains or columns & set(config.video_attributes):
        logged = with_attributes(logged, lake, config.videos, "video_id", lag=1)
    if columns & set(config.user_attributes):
        logged = with_attributes(logged, lake, config.users, "user_id", lag=1)
    return _inputs(logged, lake, config, days, {})


def read_candidates(
    lake: Lake, config: Config, days: Days, columns: Iterable[str] = ()
) -> DataFrame:
    """The candidates' log in the types and units of `events`: date, user_id, video_id, event_time,
    the named columns, and request_id and duration if it has them."""
    source = config.candidates
    assert source
    raw = lake.source(source)
    require(raw, [*KEY, *columns, *filter(None, [source.date_partition])], source)
    raw, dtypes = near(raw, source, days), dict(raw.dtypes)
    values = {
        name: parsing.identifier(raw[name], dtypes[name], lake.id_type(name) or "string")
        for name in (*IDS, "request_id")
        if name in dtypes
    }
    values["event_time"] = start_time(raw, source, config.timezone)
    duration = F.lit(None).cast("double")
    if "duration" in dtypes:
        duration = parsing.seconds(raw["duration"], dtypes["duration"], source.units.duration)
    values["duration"] = F.when(duration > 0, duration)
    for name, kind in parsing.value_types(raw, [c for c in columns if c not in values]).items():
        values[name] = parsing.value(raw[name], dtypes[name], kind, config.timezone)
    rows = _select(raw, values).withColumn(
        "date", parsing.day_of(F.col("event_time"), config.timezone)
    )
    return rows.where(F.col("date").between(days.first, days.last)).dropna(subset=list(IDS))


def _inputs(
    rows: DataFrame, lake: Lake, config: Config, days: Days, outcomes: dict[str, Column]
) -> DataFrame:
    alignment = config.alignment
    rows = plays(rows if outcomes else rows.withColumn("watch_time", F.lit(None)), config)
    if alignment.trains and config.users:
        rows = with_attributes(rows.drop(*config.users.use), lake, config.users, "user_id", lag=1)
    history = {}
    if alignment.uses_user_features:
        rows, history = _with_history(rows, lake, config, days, "user")
    if alignment.uses_video_features:
        rows, of_video = _with_history(rows, lake, config, days, "video")
        history |= of_video

    dtypes = dict(rows.dtypes)
    factors = {name: _factor(name, dtypes, lake, config) for name in alignment.factor_names}
    columns = {name: F.col(name) for name in ("date", *KEY)} | outcomes
    columns |= {"duration": F.col("duration").cast("float"), **factors}
    for name, signal in alignment.signals.items():
        if signal.prediction:
            columns[f"x_{name}"] = F.col(signal.prediction).try_cast("float")
        if signal.version:
            version = parsing.text(F.col(signal.version))
            columns[f"version_{name}"] = F.coalesce(version, F.lit(UNVERSIONED))
    if alignment.trains:
        logged = [*alignment.behavior.context, *config.user_attributes, *config.video_attributes]
        known = [*logged, *(name for name in factors if name in dtypes), "duration"]
        inputs = {n: _model_input(n, dtypes[n], config) for n in known if n != alignment.id_factor}
        inputs |= history | {"_hour": _local_hour(config)}
        columns |= {f"{INPUT}{name}": column for name, column in inputs.items()}
    return _select(rows, columns)


def _with_history(
    rows: DataFrame, lake: Lake, config: Config, days: Days, of: str
) -> tuple[DataFrame, dict[str, Column]]:
    """Join the user's or video's features of the day before, and name the model inputs in them."""
    week, month = WINDOWS

    def stored(feature: Feature) -> Column:
        return F.col(f"_{of}")[feature.name]

    def in_own_bucket(feature: Feature) -> Column:
        each = [stored(Feature(feature.measure, b, feature.window)) for b in config.buckets]
        return F.get(F.array(each), F.col("_bucket"))

    # Rates, not totals: totals keep growing while the warehouse is young.
    inputs = {}
    for window, value in [(week, stored), (month, stored), (month, in_own_bucket)][
        : 2 + (of == "user")
    ]:
        name, views = f"_{of}_{window}_{value.__name__}", value(Feature(VIEWS, window=window))
        inputs[f"{name}_views"] = views / F.least(_days_before(lake), F.lit(window))
        for measure in measures(config)[1:]:
            total = value(Feature(measure, window=window))
            inputs[f"{name}_{measure.name}"] = F.try_divide(total, views)

    table = USER_FEATURES if of == "user" else VIDEO_FEATURES
    features = lake.read(table, days.shift(-1)).select(
        F.date_add("date", 1).alias("date"), f"{of}_id", F.struct("*").alias(f"_{of}")
    )
    joined = rows.join(features, ["date", f"{of}_id"], "left")
    return joined, {name: column.cast("float") for name, column in inputs.items()}


def _days_before(lake: Lake) -> Column:
    """How many days of history a row has behind it; at least 1, so that it can divide."""
    return F.greatest(F.datediff("date", F.lit(lake.first_day)), F.lit(1))


def _factor(name: str, dtypes: dict[str, str], lake: Lake, config: Config) -> Column:
    alignment = config.alignment
    if name in ("user_activity", "video_popularity"):
        week = Feature(VIEWS, window=WINDOWS[0])
        seen = F.coalesce(F.col(f"_{name.partition('_')[0]}")[week.name], F.lit(0))
        per_day = seen / F.least(_days_before(lake), F.lit(week.window))
        return F.when(F.col("date") > lake.first_day, per_day).cast("float")
    if name == "video_age":
        return _days_since(alignment.uploaded_at, dtypes[alignment.uploaded_at], config)
    if alignment.kind(name) == "continuous":
        return F.col(name).try_cast("float")
    is_plain = dtypes[name] in ("bigint", "float", "double", "boolean", "string")
    return F.col(name) if is_plain else _moment_as_text(F.col(name), dtypes[name])


def _moment_as_text(column: Column, dtype: str) -> Column:
    """A timestamp is spelled as a number, since its text depends on the session's time zone."""
    return (F.unix_micros(column) if dtype == "timestamp" else column).cast("string")


def _days_since(name: str, dtype: str, config: Config) -> Column:
    then = parsing.timestamp(F.col(name), dtype, config.events.units.event_time, config.timezone)
    return ((F.unix_micros("event_time") - F.unix_micros(then)) / 86_400e6).cast("float")


def _model_input(name: str, dtype: str, config: Config) -> Column:
    if dtype in ("date", "timestamp"):
        return _days_since(name, dtype, config)
    return F.col(name) if dtype == "string" else F.col(name).cast("float")


def _local_hour(config: Config) -> Column:
    local = F.from_utc_timestamp("event_time", config.timezone)
    return (F.floor(F.unix_seconds(local) / 3600) % 24).cast("float")


def _select(frame: DataFrame, columns: dict[str, Column]) -> DataFrame:
    return frame.select([column.alias(name) for name, column in columns.items()])

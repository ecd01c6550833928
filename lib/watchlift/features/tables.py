"""The features, declared once. The aggregation, the schemas and the model input follow this."""

from dataclasses import dataclass
from functools import partial

from watchlift.config import Config
from watchlift.plan import WINDOWS
from watchlift.table import ID, Check, Column, Table


@dataclass(frozen=True)
class Measure:
    """Something that adds up over views and days."""

    name: str
    comment: str
    per_view: str
    """What a view adds, as a SQL expression that gives a whole number."""
    scale: int = 1
    """How many of those make one stored unit. Whole numbers add up the same in any order."""

    @property
    def sql_type(self) -> str:
        return "BIGINT" if self.scale == 1 else "DOUBLE"


@dataclass(frozen=True)
class Feature:
    """A measure over a window of days, for all videos or for one duration bucket."""

    measure: Measure
    window: int
    bucket: int | None = None

    @property
    def name(self) -> str:
        """Such as `views_7d` or `views_7d_b2`."""
        bucket = "" if self.bucket is None else f"_b{self.bucket}"
        return f"{self.measure.name}_{self.window}d{bucket}"

    @property
    def column(self) -> Column:
        videos = "" if self.bucket is None else f" in duration bucket {self.bucket}"
        comment = f"{self.measure.comment}{videos}, in the {self.window} days up to this one."
        return Column(self.name, self.measure.sql_type, comment)


VIEWS = Measure("views", "Views", "1")
ACTIVE_DAYS = Measure("active_days", "Days with a view", "NULL")  # follows from a day's views


def measures(config: Config) -> list[Measure]:
    """What is summed each day. `_long` marks a long play."""
    return [
        VIEWS,
        Measure("watch_time", "Seconds watched", "bigint(rint(watch_time * 1e6))", scale=10**6),
        Measure("long_plays", "Long plays", "int(_long)"),
        Measure("completions", "Views that reached the end", "int(watch_time >= duration)"),
        *(Measure(a, f"Views with the action {a}", f"int(`{a}`)") for a in config.events.actions),
    ]


def window_features(config: Config, key: str) -> list[Feature]:
    buckets = config.buckets if key == "user_id" else ()  # a video has only one
    return [
        Feature(measure, window, bucket)
        for bucket in (None, *buckets)
        for measure in (*measures(config), ACTIVE_DAYS)
        for window in WINDOWS
    ]


_IDS = {"user_id": "The user.", "video_id": "The video."}
_BUCKET = Column("bucket", "INT", "The duration bucket; null for views of unknown duration.")


def _daily_columns(key: str, config: Config) -> list[Column]:
    sums = [Column(m.name, m.sql_type, f"{m.comment} that day.") for m in measures(config)]
    return [Column(key, ID, _IDS[key]), *([_BUCKET] if key == "user_id" else []), *sums]


def _window_columns(key: str, config: Config) -> list[Column]:
    covered = Column(
        "days_covered",
        "INT",
        f"How many of the last {max(WINDOWS)} days had been ingested. With fewer, because the "
        "warehouse is younger or a day is missing, the windows are not whole.",
    )
    return [Column(key, ID, _IDS[key]), *(f.column for f in window_features(config, key)), covered]


_WINDOWS_NEST = Check("windows_nest", "views_7d BETWEEN 0 AND views_30d AND views_30d > 0")

USER_DAYS = Table(
    "user_days",
    "One row per user and duration bucket with a view: the sums that windows are merged from.",
    partial(_daily_columns, "user_id"),
    key=("user_id", "bucket"),
)
USER_FEATURES = Table(
    "user_features",
    "One row per user active in the last 30 days, as of the end of the day. It serves the next.",
    partial(_window_columns, "user_id"),
    key=("user_id",),
    extra="An attribute of the user, as of the end of the day.",
    checks=(_WINDOWS_NEST,),
)
VIDEO_DAYS = Table(
    "video_days",
    "One row per video and day with a view. Written only when alignment uses video features.",
    partial(_daily_columns, "video_id"),
    key=("video_id",),
)
VIDEO_FEATURES = Table(
    "video_features",
    "One row per video viewed in the last 30 days. Written only when alignment uses them.",
    partial(_window_columns, "video_id"),
    key=("video_id",),
    checks=(_WINDOWS_NEST,),
)
REQUEST_LABELS = Table(
    "request_labels",
    "One row per request and day: CDUM's Eq. 8. Arrays are indexed by duration bucket, and views "
    "of unknown duration enter none.",
    (
        Column("user_id", ID, "The user."),
        Column("request_id", ID, "The request, as in events."),
        Column("request_time", "TIMESTAMP", "When the request's first view started."),
        Column("long_plays", "ARRAY<INT>", "Long plays per duration bucket."),
        Column("short_plays", "ARRAY<INT>", "Short plays per duration bucket."),
        Column("r", "ARRAY<DOUBLE>", "(long + 1) / (short + 1); 1 where nothing was shown."),
    ),
    key=("user_id", "request_id"),
    checks=(Check("ratios_positive", "array_min(r) > 0"),),
)

"""Where the user's data is, and what its columns are called."""

from typing import Literal, Self

from pydantic import Field, model_validator

from watchlift.config.base import Location, Name, Section

Unit = Literal["s", "ms", "us", "ns"]
PER_SECOND: dict[Unit, int] = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}

REQUIRED_COLUMNS = ("user_id", "video_id", "event_time", "watch_time", "duration")
EVENT_COLUMNS = ("date", *REQUIRED_COLUMNS, "request_id")


class Source(Section):
    """A table of the user's."""

    path: Location | None = Field(None, description="A file, a folder or a Delta table.")
    table: str | None = Field(None, description="A catalog table, such as `db.name`.")
    format: Literal["parquet", "delta", "csv", "json"] | None = Field(
        None, description="The format of `path`. By default it is told from the file names."
    )
    columns: dict[Name, Name] = Field({}, description="`ours: theirs`, only where they differ.")
    time_format: str | None = Field(
        None, description="A Spark pattern, such as `dd/MM/yyyy HH:mm`, for times that are not ISO."
    )

    @model_validator(mode="after")
    def _has_one_place(self) -> Self:
        if (self.path is None) == (self.table is None):
            raise ValueError("give either `path` or `table`")
        return self

    @property
    def place(self) -> str:
        return str(self.path or self.table)


class Units(Section):
    """The units of the log's numeric columns."""

    event_time: Unit = Field("s", description="Since the Unix epoch.")
    watch_time: Unit = Field("s", description="The unit of the time watched.")
    duration: Unit = Field("s", description="The unit of the video's length.")


class Log(Source):
    """A source whose rows have an `event_time`."""

    units: Units = Units()
    date_partition: Name | None = Field(
        None, description="The source's own date partition column. It serves only to skip files."
    )
    partition_slack: int = Field(
        2, ge=0, description="How many days a row's partition may be away from its own day."
    )


class Events(Log):
    """The watch log: one row per view."""

    actions: dict[Name, Name] = Field({}, description="`name: their column` for yes/no actions.")
    keep: list[Name] = Field([], description="Further columns to carry into `events`.")
    request_gap: float = Field(
        0.0,
        ge=0,
        description="With no request id, views that start within this many seconds of the "
        "user's previous one share its request.",
    )
    max_rejected_share: float = Field(
        0.05, ge=0, le=1, description="A day with a larger share of bad rows fails."
    )
    check_units: bool = Field(True, description="Fail a day whose values suggest a wrong unit.")

    @model_validator(mode="after")
    def _actions_have_free_names(self) -> Self:
        measures = {"views", "active_days", "long_plays", "completions"}
        if taken := set(self.actions) & {*EVENT_COLUMNS, *measures}:
            raise ValueError(f"an action cannot be called {min(taken)}: that name is taken")
        return self


class Attributes(Source):
    """One row per user or video: per date with `as_of`, or for all time with `static`."""

    use: list[Name] = Field(min_length=1, description="The attribute columns to use.")
    as_of: Name | None = Field(None, description="The column with the date of each row.")
    static: bool = Field(False, description="Declares that the values never change.")

    @model_validator(mode="after")
    def _is_dated_or_static(self) -> Self:
        if self.static == (self.as_of is not None):
            raise ValueError(
                "give `as_of` (the column that dates each row) or `static: true`, "
                "so that later values cannot leak into earlier days"
            )
        if taken := set(self.use) & set(EVENT_COLUMNS):
            raise ValueError(
                f"an attribute cannot be called {min(taken)}: rename it under `columns`"
            )
        return self

"""A warehouse in its steady state, without the hours that it would take to run up to it.

One simulated day goes through the real `ingest` and `features`. The history is that day again
under earlier dates, by hard links, so each of its days costs a reader what a real one would.
"""

import os
import shutil
from datetime import timedelta
from pathlib import Path

from deltalake import convert_to_deltalake
from deltalake.schema import Field, Schema
from pyspark.sql import functions as F

from watchlift import plan
from watchlift.config import Config, load
from watchlift.days import Days
from watchlift.features.tables import USER_FEATURES, window_features
from watchlift.pipeline import runner
from watchlift.simulator import simulate

VIEWS_PER_USER = 10


def steady_state(folder: Path, events: int, history: int = 30) -> tuple[Config, Days]:
    """A warehouse with `history` days of events and features, and the next day just ingested."""
    first = simulate(folder, users=events // VIEWS_PER_USER, days=1, activity=VIEWS_PER_USER)
    days = Days(first.first, first.first + timedelta(history))
    today, past = Days.of(days.last), days.before(days.last)
    config = load(folder / "pipeline.yaml")
    lake = runner.run(config, first, ["ingest", "features"])

    for table, span in (("events", days), ("user_days", past)):
        _repeat(Path(config.warehouse, table), span)
    # The same day, over and over, fills a window of n days with n times its sums.
    eve = Days.of(past.last)
    full = {f.name: F.col(f.name) * f.window for f in window_features(config, "user_id")}
    windows = lake.read(USER_FEATURES, first).withColumns({**full, "date": F.lit(eve.first)})
    lake.replace(USER_FEATURES, eve, windows)
    for job, span in (("ingest", days), ("features", past)):
        with lake.running(plan.JOBS[job], span):
            for day in span:
                lake.fingerprint(day, "the first day again")
    return config, today


def _repeat(table: Path, days: Days) -> None:
    source = table / f"date={days.first}"
    for checksum in source.glob(".*"):
        checksum.unlink()
    for day in list(days)[1:]:
        shutil.copytree(source, table / f"date={day}", copy_function=os.link)
    shutil.rmtree(table / "_delta_log")
    convert_to_deltalake(
        table,
        partition_by=Schema([Field("date", "date")]),
        partition_strategy="hive",
        configuration={"delta.dataSkippingNumIndexedCols": "1"},
    )

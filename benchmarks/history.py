"""A warehouse in its steady state, without the hours that it would take to run up to it.

One simulated day goes through the real `ingest` and `features`. The history is that day again
under earlier dates, by hard links, so each of its days costs a reader what a real one would.
"""

import json
from datetime import timedelta
from pathlib import Path

import pyarrow.parquet as pq
from deltalake import DeltaTable
from deltalake.transaction import AddAction
from pyspark.sql import functions as F

from watchlift import plan
from watchlift.config import Config, load
from watchlift.days import Days
from watchlift.features.tables import USER_FEATURES, window_features
from watchlift.lake.delta import data_files
from watchlift.pipeline import runner
from watchlift.simulator import simulate

VIEWS_PER_USER = 10


def steady_state(folder: Path, events: int, history: int = 30) -> tuple[Config, Days]:
    """A warehouse with `history` days of events and features, and the next day just ingested."""
    first = _one_day(folder, events)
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


def _one_day(folder: Path, events: int) -> Days:
    """Simulate a day, and deal its requests out so that every user has some: the dearest case."""
    users = events // VIEWS_PER_USER
    day = simulate(folder, users=users, days=1, activity=1.2 * VIEWS_PER_USER)
    (path,) = folder.glob("logs/*/*.parquet")
    log = pq.read_table(path, partitioning=None)[:events]
    request = log["request_id"].combine_chunks().dictionary_encode().indices.to_numpy()
    log = log.drop_columns("user_id").append_column("user_id", [request.astype("int64") % users])
    pq.write_table(log, path, row_group_size=2**19)
    return day


def _repeat(folder: Path, days: Days) -> None:
    table, links = DeltaTable(folder), []
    for file in data_files(table):
        for day in list(days)[1:]:
            path = f"date={day}/{Path(file['path']).name}"
            (folder / path).parent.mkdir(exist_ok=True)
            (folder / path).hardlink_to(folder / file["path"])
            stats = json.dumps({"numRecords": file["rows"]})
            links.append(AddAction(path, file["bytes"], {"date": str(day)}, 0, True, stats))
    table.create_write_transaction(links, "append", table.schema(), partition_by=["date"])

"""What makes a day fast, pinned on its query plans."""

import re

import pytest

from watchlift.days import Days
from watchlift.events import frames as event_frames
from watchlift.events.jobs import read_log
from watchlift.events.tables import EVENTS
from watchlift.features import frames
from watchlift.features.jobs import merged_windows
from watchlift.features.tables import USER_DAYS, USER_FEATURES


def plan_of(frame):
    plan = frame._jdf.queryExecution().executedPlan().toString()
    assert "BatchEvalPython" not in plan  # Python a row at a time
    return plan


def days_read(frame):
    return {re.search(r"(\w+)/date=([\d-]+)", path).groups() for path in frame.inputFiles()}


@pytest.fixture
def today(platform):
    return Days.of(platform.days.last)


def test_a_day_of_features_reads_yesterday_and_the_days_that_enter_and_leave(platform, today):
    windows = merged_windows(platform.lake, platform.config, today, USER_DAYS, USER_FEATURES)
    assert days_read(windows) == {
        ("user_features", str(today.shift(-1))),
        ("user_days", str(today)),
        ("user_days", str(today.shift(-7))),
    }
    assert plan_of(windows).count("Exchange") == 1


def test_labels_take_one_shuffle_of_one_day(platform, today):
    labels = frames.request_labels(platform.lake.read(EVENTS, today), platform.config)
    assert days_read(labels) == {("events", str(today))}
    assert plan_of(labels).count("Exchange") == 1


def test_ingest_skips_other_days_and_shuffles_once(platform, today):
    rows, _ = read_log(platform.lake, platform.config, today)
    plan = plan_of(event_frames.events(rows, platform.config))
    assert plan.count("Exchange hashpartitioning") == 1
    assert re.search(r"PartitionFilters: \[[^\]]", plan)
    assert "GreaterThanOrEqual(event_time" in plan

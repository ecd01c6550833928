"""The parts of the DAGs that need no Airflow. tests/system runs the rest."""

import os
from datetime import UTC, date, datetime, timedelta

import pytest

from airflow_dags.watchlift_days import day_of_run, log_has_arrived
from tests.support import DAY, config_for

DAY_ENDS = datetime(2024, 3, 1, 16, tzinfo=UTC)  # in Shanghai
HOUR = timedelta(hours=1)


@pytest.mark.parametrize(
    ("asked", "logical", "expected"),
    [
        (None, DAY_ENDS - 21 * HOUR, DAY),  # scheduled: 29 February in UTC
        (None, DAY_ENDS - 45 * HOUR, date(2024, 2, 29)),  # a backfill
        (None, None, DAY),  # by hand, from the command line
        (None, DAY_ENDS + 3 * HOUR, DAY),  # by hand, from the form, which fills in the present
        ("2024-01-05", DAY_ENDS, date(2024, 1, 5)),
    ],
)
def test_a_run_gets_its_day_in_the_configured_zone(tmp_path, asked, logical, expected):
    config = config_for(tmp_path, timezone="Asia/Shanghai")
    assert day_of_run(config, asked, logical, DAY_ENDS + 3 * HOUR) == expected


@pytest.mark.parametrize(
    ("file", "hours_after", "arrived"),
    [
        ("date=2024-03-01/a.csv", 1, True),
        ("date=2024-03-01/a.csv", -1, False),
        ("date=20240302/a.csv", 1, True),
        ("date=2024-02-29/late.csv", 1, False),
        ("date=2024-03-01/_temporary/a.csv", 1, False),
    ],
)
def test_a_day_has_arrived_once_the_log_has_moved_past_it(tmp_path, file, hours_after, arrived):
    config = config_for(
        tmp_path, {"path": "log", "date_partition": "date"}, timezone="Asia/Shanghai"
    )
    assert not log_has_arrived(config, DAY, DAY_ENDS + 3 * HOUR)
    path = tmp_path / "log" / file
    path.parent.mkdir(parents=True)
    path.touch()
    os.utime(path, (0, (DAY_ENDS + hours_after * HOUR).timestamp()))
    assert log_has_arrived(config, DAY, DAY_ENDS + 3 * HOUR) == arrived


def test_a_marker_decides_where_there_is_one(tmp_path):
    config = config_for(tmp_path, timezone="Asia/Shanghai", schedule={"ready": "%Y%m%d.done"})
    assert not log_has_arrived(config, DAY, DAY_ENDS + HOUR)
    (tmp_path / "20240301.done").touch()
    assert log_has_arrived(config, DAY, DAY_ENDS + HOUR)
    assert not log_has_arrived(config, DAY, DAY_ENDS - HOUR)

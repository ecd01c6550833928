"""Drivers that are killed, and drivers that run at once. Slow: run by hand."""

import os
import random
import signal
import time

import pytest

from tests.support import all_tables, assert_same_tables
from tests.system import rig
from watchlift import plan
from watchlift.config import load
from watchlift.days import Days
from watchlift.errors import UserError
from watchlift.pipeline import runner
from watchlift.pipeline.status import overview

pytestmark = pytest.mark.system


def driver(config_file, days, jobs, log):
    return rig.running(["watchlift", "run", *jobs, "--config", config_file, *rig.span(days)], log)


def files(folder):
    """Every file but the lock's, by inode too, so that one which is replaced counts as new."""
    found = set()
    try:
        for entry in os.scandir(folder):
            if entry.name != "_lock":
                found |= files(entry) if entry.is_dir() else {(entry.path, entry.inode())}
    except FileNotFoundError:
        pass
    return found


def kill_after(writes, warehouse, process, whole_group):
    """Kill a driver once it has written that many files. Says whether it still held the lock."""
    before, written = files(warehouse), set()
    while len(written) < writes and process.poll() is None:
        written |= files(warehouse) - before
        time.sleep(0.02)
    if process.poll() is None:
        (os.killpg if whole_group else os.kill)(process.pid, signal.SIGKILL)
    assert process.wait() in (0, -signal.SIGKILL)
    return bool(os.listdir(f"{warehouse}/_lock"))


def test_a_rerun_after_each_of_twenty_kills_gives_the_tables_of_a_clean_run(clean, tmp_path):
    """Each job is killed twice: as it creates its tables, and as it replaces and adds days.

    Moments are drawn among the job's writes, since by the clock most would fall in Spark's start.
    """
    draw = random.Random(7)
    config_file = rig.variant(clean, "killed", lock_wait=0)
    killed, spared = load(config_file), load(rig.variant(clean, "spared"))
    second = clean.days.shift(1).first
    for days in (Days(clean.days.first, second), clean.days.since(second)):
        for job in plan.select(killed):
            before = files(spared.warehouse)
            runner.run(spared, days, [job.name])
            writes, landed = len(files(spared.warehouse) - before), False
            while not landed:
                writes = draw.randint(1, writes)
                with driver(config_file, days, [job.name], tmp_path / "driver.log") as process:
                    # If only Python is killed, its JVM lives on a little, beside the rerun.
                    landed = kill_after(writes, killed.warehouse, process, draw.random() < 0.5)
                    runner.run(killed, days, [job.name])
                print(f"{job.name} {days}: {'killed' if landed else 'ended'} at file {writes}")
            assert_same_tables(all_tables(killed), all_tables(spared))
    assert_same_tables(all_tables(killed), all_tables(clean.config))


def test_runs_at_once_take_turns_or_say_why_not(clean, tmp_path):
    config_file, jobs = rig.variant(clean, "shared"), ["ingest", "features", "labels"]
    config, last = load(config_file), Days.of(clean.days.last)
    earlier, log = clean.days.before(last.first), tmp_path / "first.log"
    with (
        driver(config_file, last, jobs, log) as first,
        driver(config_file, last, jobs, tmp_path / "twin.log") as twin,
    ):
        rig.wait_for(lambda: list((clean.dir / "shared").glob("_ledger/*")), first, log)
        with pytest.raises(UserError, match=r"another run \(process \d+ on"):
            runner.run(config.model_copy(update={"lock_wait": 0}), last, jobs)
        runner.run(config, earlier, jobs)
        assert (first.wait(), twin.wait()) == (0, 0)

    lake = runner.run_stale(config)
    assert {line.state for line in overview(lake)} == {"complete"}
    assert_same_tables(all_tables(config), all_tables(clean.config))

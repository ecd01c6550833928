"""Which day a run is for, whether its log has arrived, and what is served. Needs no Airflow."""

import json
import re
from datetime import date, datetime, time, timedelta
from typing import Any
from zoneinfo import ZoneInfo

from watchlift.config import Config


def day_of_run(config: Config, asked: str | None, logical: datetime | None, now: datetime) -> date:
    """The day that was asked for, else that of the logical date, but never one that has not ended.

    Airflow's `ds` would not do: it is taken in UTC, and a manual run may have none.
    """
    if asked:
        return date.fromisoformat(asked)
    zone = ZoneInfo(config.timezone)
    yesterday = now.astimezone(zone).date() - timedelta(1)
    return min(logical.astimezone(zone).date(), yesterday) if logical else yesterday


def log_has_arrived(config: Config, day: date, now: datetime) -> bool:
    """Whether the day's marker is there or, without one, the log was written to after the day."""
    from pyarrow import fs

    end = datetime.combine(day + timedelta(1), time(), ZoneInfo(config.timezone))
    if now < end:
        return False
    if config.schedule.ready:
        system, path = _locate(re.sub("%[Ymd]", lambda c: f"{day:{c[0]}}", config.schedule.ready))
        return system.get_file_info(path).type != fs.FileType.NotFound
    if config.events.path is None:  # only Spark can look into a catalog table
        return True
    system, path = _locate(config.events.path)
    log = system.get_file_info(path)
    everything = fs.FileSelector(path, allow_not_found=True, recursive=True)
    return any(
        file.is_file and file.mtime >= end and _may_reach(config, file.path[len(path) :], day)
        for file in ([log] if log.is_file else system.get_file_info(everything))
    )


def served(config: Config) -> dict[str, str]:
    """The `date`, `bundle` and `path` that rankers load; nothing before the first publish."""
    system, path = _locate(f"{config.warehouse}/serving.json")
    if not system.get_file_info(path).is_file:
        return {}
    with system.open_input_file(path) as pointer:
        return json.load(pointer)


def _may_reach(config: Config, file: str, day: date) -> bool:
    """An unfinished or hidden file says nothing, nor does a late one in an earlier partition."""
    if re.search(r"/[._]", file):
        return False
    if not config.events.date_partition:
        return True
    partition = re.search(r"=(\d{4})-?(\d\d)-?(\d\d)/", file)
    return not partition or "-".join(partition.groups()) >= str(day)


def _locate(location: str) -> tuple[Any, str]:
    from pyarrow import fs

    if "://" not in location:
        return fs.LocalFileSystem(), location
    return fs.FileSystem.from_uri(re.sub(r"^s3[an]:", "s3:", location))

"""The Airflow DAGs of the pipeline whose config file WATCHLIFT_CONFIG names."""

import os
from collections.abc import Sequence
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from typing import Any

from airflow.providers.apache.spark.operators.spark_submit import SparkSubmitOperator
from airflow.sdk import (
    DAG,
    Asset,
    Connection,
    CronDataIntervalTimetable,
    Param,
    TriggerRule,
    literal,
    task,
)
from airflow.sdk.exceptions import AirflowFailException
from watchlift_days import day_of_run, log_has_arrived, served

from watchlift import plan
from watchlift.config import load

CONFIG_FILE = Path(os.environ["WATCHLIFT_CONFIG"]).absolute()
SCRIPTS = Path(os.environ.get("WATCHLIFT_JOBS", Path(__file__).resolve().parents[1] / "jobs"))
PUBLISHED = Asset("watchlift_published")
# Another day that its checks still block fails backlog and catch_up, and must not stop this one.
DESPITE_OTHER_DAYS = TriggerRule.ALL_DONE_MIN_ONE_SUCCESS

config = load(CONFIG_FILE)
schedule = config.schedule


def run_day(dag_run: Any, params: Any) -> date:
    return day_of_run(config, params["day"], dag_run.logical_date, dag_run.run_after)


def pipeline_dag(name: str, description: str, weekday: str | None) -> DAG:
    """A DAG that runs once a day has ended, on cron's `weekday`, or only by hand."""
    cron = f"0 {schedule.hour} * * {weekday}"
    day = Param(None, "By default, yesterday.", type=["null", "string"], format="date")
    return DAG(
        f"watchlift_{name}",
        description=description,
        # With a bare cron string, the logical date would be the day that has just begun.
        schedule=CronDataIntervalTimetable(cron, config.timezone) if weekday else None,
        catchup=False,  # the backlog task builds missed days, many in one pass
        max_active_runs=1,
        max_active_tasks=1,  # a warehouse has one writer at a time
        default_args={"retries": schedule.retries, "retry_delay": timedelta(minutes=5)},
        params={"day": day} if weekday else {},
        user_defined_macros={"run_day": run_day},
        tags=["watchlift"],
    )


def submit(job: str, *arguments: str) -> SparkSubmitOperator:
    return SparkSubmitOperator(
        task_id=job,
        name=f"watchlift-{job}",
        conn_id=schedule.connection,
        # Without its connection, the operator would submit to YARN and say nothing.
        pre_execute=lambda _: Connection.get(schedule.connection),
        # `literal` keeps Jinja away from the user's text.
        application=literal(str(SCRIPTS / f"{job}.py")),
        application_args=[
            *("--config", literal(str(CONFIG_FILE))),
            # A backfill overrides max_active_runs, so its runs queue at the warehouse's lock.
            *("--lock-wait", str(timedelta(days=1).total_seconds())),
            *arguments,
        ],
        conf=literal({key: str(value) for key, value in config.spark.items()}),
        max_active_tis_per_dag=1,
    )


def submit_in_order(jobs: Sequence[plan.Job], *arguments: str) -> list[SparkSubmitOperator]:
    tasks = {job.name: submit(job.name, *arguments) for job in jobs}
    for job in jobs:
        for needed in {need.job for need in job.needs(config)} & (tasks.keys() - {job.name}):
            tasks[needed] >> tasks[job.name]
    return list(tasks.values())


def catch_up() -> SparkSubmitOperator:
    """Redoes the later days that this run has made stale. If there are none, it starts no Spark."""
    return submit("catch_up", "--rescan", "0")


@task.sensor(mode="reschedule", poke_interval=300, timeout=schedule.wait_hours * 3600)
def wait_for_log(dag_run: Any = None, params: Any = None) -> bool:
    return log_has_arrived(config, run_day(dag_run, params), datetime.now(UTC))


@task(outlets=[PUBLISHED], trigger_rule=DESPITE_OTHER_DAYS)
def announce(day: str | None, outlet_events: Any = None) -> None:
    bundle = served(config)
    if not bundle or (day and bundle["date"] < day):
        raise AirflowFailException("The day is not being served: `watchlift status` says why")
    outlet_events[PUBLISHED].extra = bundle


DAY = "{{ run_day(dag_run, params) }}"

with pipeline_dag("daily", "Build and publish a day, training where it is due.", "*"):
    ingest, *_, publish = submit_in_order(plan.select(config), "--date", DAY)
    ingest.trigger_rule = DESPITE_OTHER_DAYS
    arrived = wait_for_log()
    [arrived, arrived >> submit("backlog", "--date", DAY)] >> ingest
    caught_up = publish >> catch_up()
    [publish, caught_up] >> announce(DAY)

with pipeline_dag("training", "Train again where settings or data have changed.", None):
    training = submit_in_order([job for job in plan.select(config) if job.trains], "--stale")
    training >> catch_up() >> announce(None)

with pipeline_dag("maintenance", "Compact, expire and vacuum the tables.", "0"):
    submit("maintain", "--date", DAY)

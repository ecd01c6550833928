"""Commands that run the pipeline and look at its tables."""

import sys
from typing import Annotated

import typer

from watchlift.cli.console import ConfigFile, out, parse_day, print_table, reporting
from watchlift.days import Days
from watchlift.errors import UserError

Date = Annotated[str | None, typer.Option("--date", help="The day, or the first of a range.")]
Until = Annotated[str | None, typer.Option(help="The last day of the range.")]


def _days(date: str | None, until: str | None) -> Days | None:
    if until and not date:
        raise UserError("--until needs --date")
    return Days(parse_day(date), parse_day(until or date)) if date else None


def run(
    config: ConfigFile,
    jobs: Annotated[list[str] | None, typer.Argument(help="By default, all enabled jobs.")] = None,
    date: Date = None,
    until: Until = None,
    stale: Annotated[
        bool, typer.Option("--stale", help="Redo only what is missing, stale or changed.")
    ] = False,
    allow_erase: Annotated[
        bool, typer.Option("--allow-erase", help="Let an empty source erase stored days.")
    ] = False,
    rescan: Annotated[
        int | None,
        typer.Option(min=0, help="With --stale, compare only this many last days with the log."),
    ] = None,
    lock_wait: Annotated[
        float | None, typer.Option(min=0, help="Seconds to wait for another run to finish.")
    ] = None,
) -> None:
    """Run jobs for a day or a range of days, training where it is due."""
    from watchlift.config import load

    settings, days = load(config), _days(date, until)
    if lock_wait is not None:
        settings = settings.model_copy(update={"lock_wait": lock_wait})
    from watchlift.pipeline import runner

    if stale:
        runner.run_stale(settings, days, jobs or (), allow_erase=allow_erase, rescan=rescan)
    elif days is None:
        raise UserError("give the day to run with --date, or pass --stale")
    else:
        runner.run(settings, days, jobs or (), allow_erase=allow_erase)


def submit(job: str) -> None:
    """The body of a spark-submit script: `watchlift run JOB` with the script's arguments."""
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
    app.command()(run)
    with reporting():
        app([job, *sys.argv[1:]])


def sql(
    query: str,
    config: ConfigFile,
    limit: Annotated[int, typer.Option(min=1, help="Print at most this many rows.")] = 100,
) -> None:
    """Query the tables by name, in Spark SQL."""
    from watchlift.config import load

    settings = load(config)
    from watchlift.lake.lake import Lake
    from watchlift.pipeline.catalog import first_rows

    in_zone = {"spark.sql.session.timeZone": settings.timezone, **settings.spark}
    lake = Lake(settings.model_copy(update={"spark": in_zone}))
    rows = first_rows(lake, query, limit + 1)
    columns = [column.to_pylist(maps_as_pydicts="strict") for column in rows[:limit].columns]
    print_table("", rows.column_names, zip(*columns, strict=True))
    if len(rows) > limit:
        out.print(f"These are the first {limit} rows; --limit prints more.")


def status(
    config: ConfigFile,
    date: Date = None,
    until: Until = None,
    scan: Annotated[
        bool, typer.Option("--scan", help="Also read the log, to find late or changed rows.")
    ] = False,
) -> None:
    """Show which days are complete, missing or stale, and why."""
    from watchlift.config import load

    settings = load(config)
    from watchlift.lake.lake import Lake
    from watchlift.pipeline.status import overview

    lines = overview(Lake(settings), _days(date, until), scan=scan)
    print_table("", ("job", "days", "state", "why"), lines)
    if any(line.state != "complete" for line in lines):
        out.print("`watchlift run --stale` redoes the days that are not complete.")


def forget(
    config: ConfigFile,
    users: Annotated[list[str] | None, typer.Argument(help="User ids.")] = None,
    file: Annotated[
        typer.FileText | None,
        typer.Option(encoding="utf-8-sig", help="A file with one user id on each line."),
    ] = None,
) -> None:
    """Remove users from every table, and keep them out of later runs."""
    from watchlift.config import load

    settings = load(config)
    from watchlift.lake.lake import Lake
    from watchlift.pipeline.maintain import forget as forget_users

    removed = forget_users(Lake(settings), [*(users or ()), *(file or ())])
    print_table("", ("table", "rows removed"), removed.items())


def jars() -> None:
    """Print the paths of Delta's jars for `spark-submit --jars`, fetching them if need be."""
    from watchlift.lake.session import delta_jars

    print(",".join(map(str, delta_jars())))

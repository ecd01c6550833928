"""The step with which a scheduled day begins."""

from typing import Annotated

import typer

from watchlift.cli.console import ConfigFile, parse_day, reporting
from watchlift.days import Days


def backlog(
    config: ConfigFile,
    date: Annotated[str, typer.Option(help="The day that is about to run.")],
    lock_wait: Annotated[float | None, typer.Option(help="Overrides the config's.")] = None,
) -> None:
    """Bring the days before a day up to date, so that it finds its models and whole windows."""
    from watchlift.config import load
    from watchlift.lake.lake import Lake
    from watchlift.pipeline import runner

    settings, day = load(config), parse_day(date)
    if lock_wait is not None:
        settings = settings.model_copy(update={"lock_wait": lock_wait})
    span = Lake(settings).ledger.span
    first_day = span.first if span else settings.first_day or day
    if earlier := Days(first_day, day).before(day):
        runner.run_stale(settings, earlier, rescan=settings.schedule.late_days)


def main() -> None:
    with reporting():
        typer.run(backlog)

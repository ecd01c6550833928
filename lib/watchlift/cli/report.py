"""`watchlift report`, `readout` and `explain`. Only `readout` starts Spark."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, get_args

import typer

from watchlift.cli.console import ConfigFile, out, parse_day, print_table
from watchlift.cli.trial import by_arm, location
from watchlift.config.base import column_name
from watchlift.config.sources import Unit
from watchlift.config.uplift import Experiment
from watchlift.errors import UserError


def _text(help: str, metavar: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=help)


def report(
    config: ConfigFile,
    path: Annotated[
        Path | None, _text("By default, report.html beside the config.", "FILE", "--out")
    ] = None,
    date: Annotated[str, _text("The last day; by default, the latest.", "D", "--date")] = "",
    days: Annotated[int, typer.Option(min=1, max=366, help="How many days to show.")] = 30,
) -> None:
    """Write the verdicts and their evidence as one HTML file that needs no network."""
    from watchlift.config import load

    settings, until = load(config), parse_day(date) if date else None
    from watchlift.lake.lake import Lake
    from watchlift.report.pages import warehouse_report

    written = warehouse_report(Lake(settings), path or config.parent / "report.html", until, days)
    out.print(f"Report: {written.absolute()}", soft_wrap=True)


def readout(
    config: ConfigFile,
    assignments: Annotated[
        str, _text("The test's user_id, arm and assigned_at; by default, `experiment`.", "PATH")
    ] = "",
    control: Annotated[str, _text("The arm to compare with.", "ARM")] = "",
    split: Annotated[str, _text("The planned sizes; by default, equal.", "ARM=N,..")] = "",
    columns: Annotated[str, _text("Where the columns' names differ.", "OURS=THEIRS,..")] = "",
    time_unit: Annotated[str, _text("Of a numeric assigned_at.", "|".join(get_args(Unit)))] = "",
    name: Annotated[str, _text("The test's name; by default, the file's.", "TEXT")] = "",
    since: Annotated[str, _text("Leave out assignments before this day.", "D")] = "",
    date: Annotated[str, _text("The last day; by default, the latest.", "D", "--date")] = "",
    pre_days: Annotated[
        int, typer.Option(min=0, max=90, help="Days before assignment that reduce the variance.")
    ] = 14,
) -> None:
    """Measure an A/B test: lifts in watch time, retention and LT7/LT30, with intervals."""
    from watchlift.config import load

    settings = load(config)
    given = {
        "control": control,
        "split": by_arm(split),
        "columns": by_arm(columns),
        "time_unit": time_unit,
    }
    test = _test(settings.experiment, assignments, {key: v for key, v in given.items() if v})
    first, last = (parse_day(text) if text else None for text in (since, date))
    from watchlift.lake.lake import Lake
    from watchlift.readout.jobs import readout as read_out

    name = name or (column_name(Path(assignments).stem) if assignments else "experiment")
    options: dict[str, Any] = {"pre_days": pre_days, "windowed": not assignments}
    print_readout(read_out(Lake(settings), test, name, since=first, until=last, **options))


def _test(experiment: Experiment | None, assignments: str, given: dict[str, Any]) -> Experiment:
    """The config's experiment, or another table of assignments, with the options laid over it."""
    from pydantic import ValidationError

    if assignments:
        base = {
            "path": location(assignments),
            "control": experiment.control if experiment else "control",
        }
    elif experiment:
        base = experiment.model_dump()
    else:
        raise UserError("the config has no `experiment`: name a test's table with --assignments")
    try:
        return Experiment.model_validate(base | given)
    except ValidationError as error:
        problem = error.errors()[0]
        raise UserError(f"--{problem['loc'][0]}: {problem['msg']}".replace("_", "-")) from None


def print_readout(rows: Sequence[dict[str, Any]]) -> None:
    """A test's results, ending in a sentence."""
    from watchlift.readout.summary import Summary, lift
    from watchlift.report.parts import number

    summary = Summary(rows)
    out.print(summary.title, style="bold", soft_wrap=True)
    for arm in summary.treated:
        print_table(
            "",
            ["metric", summary.control, arm, "lift", "p", "variance removed"],
            [
                [
                    summary.label(row),
                    number(base["value"], 4),
                    number(row["value"], 4),
                    lift(row) + " *" * row["significant"],
                    _shown(row["p_value"], ".3f").replace("0.000", "<0.001"),
                    _shown(row["variance_removed"], ".0%"),
                ]
                for base, row in zip(summary.of(summary.control), summary.of(arm), strict=True)
            ],
        )
    out.print(f"* is significant. {summary.notes}\n", soft_wrap=True)
    out.print(summary.sentence, style="bold", soft_wrap=True)


def _shown(value: float | None, spec: str) -> str:
    return "–" if value is None else format(value, spec)


def explain(
    user: Annotated[str, typer.Argument(help="The user's id.")],
    config: ConfigFile,
    date: Annotated[str, _text("The day; by default, the latest.", "D", "--date")] = "",
    requests: Annotated[int, typer.Option(min=1, help="How many decisions to show.")] = 10,
) -> None:
    """Show one user's features, scores and recent decisions, and the models behind them."""
    from watchlift.config import load

    settings, day = load(config), parse_day(date) if date else None
    from watchlift.lake.lake import Lake
    from watchlift.report.explain import explain as explained

    for part in explained(Lake(settings), user, day, requests):
        if isinstance(part, str):
            out.print(f"{part}\n", soft_wrap=True)
        else:
            print_table(part.title, part.header, part.rows)

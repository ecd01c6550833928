"""The `watchlift` command."""

import typer

from watchlift.cli import pipeline, simulate
from watchlift.cli.console import reporting

app = typer.Typer(
    help="Duration uplift and bias-free ranking scores from a video feed's watch logs.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (
    simulate.simulate,
    pipeline.run,
    pipeline.sql,
    pipeline.status,
    pipeline.forget,
    pipeline.jars,
):
    app.command()(command)


def main() -> None:
    with reporting():
        app()

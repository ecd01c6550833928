"""The `watchlift` command."""

import typer

from watchlift.cli import demo, onboarding, pipeline, publishing, report, simulate, trial
from watchlift.cli.console import reporting

app = typer.Typer(
    help="Duration uplift and bias-free ranking scores from a video feed's watch logs.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (
    demo.demo,
    simulate.simulate,
    onboarding.init,
    onboarding.check,
    pipeline.run,
    pipeline.sql,
    pipeline.status,
    report.report,
    report.readout,
    report.explain,
    publishing.bundles,
    publishing.rollback,
    pipeline.forget,
    pipeline.jars,
):
    app.command()(command)
app.add_typer(trial.app, name="trial")


def main() -> None:
    with reporting():
        app()

import subprocess
import sys

import pytest
from typer.testing import CliRunner

from watchlift.cli.main import app
from watchlift.errors import UserError


def test_a_mistake_is_one_line_and_loads_nothing_heavy(tmp_path):
    (tmp_path / "bad.yaml").write_text("warehouse: w\nevents: {path: logs}\n'[bold]': 1")
    command = ["run", "--config", str(tmp_path / "bad.yaml"), "--date", "2024-03-01"]
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "watchlift", *command],
        capture_output=True,
        text=True,
    )
    lines = done.stderr.splitlines()
    imported = {line.split("|")[-1].strip() for line in lines if line.startswith("import time")}
    assert done.returncode == 1
    assert [line for line in lines if not line.startswith("import time")] == [
        f"error: {tmp_path}/bad.yaml: [bold]: unknown key"
    ]
    assert "pydantic" in imported
    assert not imported & {"pyspark", "torch", "pandas", "numpy", "pyarrow"}


def test_sql_knows_the_tables_by_name(platform):
    def sql(query):
        arguments = ["sql", "--config", str(platform.dir / "pipeline.yaml"), query]
        return CliRunner().invoke(app, arguments, catch_exceptions=False).output

    assert sql("SELECT count(DISTINCT date) AS days FROM Events").split()[-1] == "8"
    with pytest.raises(UserError, match="The tables are events, "):
        sql("SELECT * FROM evnts")
    with pytest.raises(UserError, match="DIVIDE_BY_ZERO"):
        sql("SELECT 1 / (user_id - user_id) FROM events")

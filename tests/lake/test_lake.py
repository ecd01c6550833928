from datetime import timedelta

import pytest

from tests.support import DAY, config_for
from watchlift.days import ALL_DAYS, Days
from watchlift.errors import UserError
from watchlift.lake.lake import Lake
from watchlift.serving.artifact import Artifact
from watchlift.table import Column, Table

NEXT = DAY + timedelta(1)
COUNTS = Table("counts", "Counts.", [Column("n", "BIGINT", "A count.")], key=("n",), small=True)


@pytest.mark.parametrize("through_spark", [False, True])
def test_a_write_replaces_exactly_its_days(spark, tmp_path, through_spark):
    lake = Lake(config_for(tmp_path / "a {b} 'c' 100%"))

    def replace(days, *rows):
        if through_spark:
            values = ", ".join(f"struct(DATE'{day}', {n})" for day, n in rows)
            frame = spark.sql(f"SELECT inline(array({values})) AS (date, n)")
        lake.replace(
            COUNTS, days, frame if through_spark else [{"date": d, "n": n} for d, n in rows]
        )

    replace(Days(DAY, NEXT), (DAY, 1), (NEXT, 2))
    replace(Days.of(NEXT), (NEXT, 3))
    with pytest.raises(Exception, match=r"other days|REPLACE_WHERE_MISMATCH"):
        replace(Days.of(NEXT), (DAY, 4), (NEXT, 5))
    assert lake.collect(COUNTS, ALL_DAYS)["n"].to_pylist() == [1, 3]

    next_day = lake.read(COUNTS, Days.of(NEXT))
    assert [row.n for row in next_day.collect()] == [3]
    assert all(f"date={NEXT}" in path for path in next_day.inputFiles())

    lake.replace(COUNTS, Days.of(DAY), [])
    assert lake.rows(COUNTS) == {NEXT: 1}


def test_an_artifact_comes_back_whole_or_not_at_all(tmp_path):
    config = config_for(tmp_path)
    artifact = Artifact("model", {"weights": b"123"}, {"arms": ["a"]}, DAY)
    name = Lake(config).put(artifact)
    assert Lake(config).get(name) == artifact

    folder = tmp_path / "warehouse" / "artifacts" / name
    manifest = (folder / "manifest.json").read_text()
    for old, new, message in [
        ('"a"', '"b"', "does not match its version"),
        ('"format_version": 1', '"format_version": 2', "upgrade watchlift"),
        ("{", "", "unreadable"),
    ]:
        (folder / "manifest.json").write_text(manifest.replace(old, new))
        with pytest.raises(UserError, match=message):
            Lake(config).get(name)
    (folder / "manifest.json").write_text(manifest)
    (folder / "weights").write_bytes(b"124")
    with pytest.raises(UserError, match="weights does not match its checksum"):
        Lake(config).get(name)

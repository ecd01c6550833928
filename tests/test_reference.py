from scripts.reference import ROOT, generated
from watchlift import plan


def test_schemas_and_reference_pages_follow_the_declarations():
    expected = generated()
    paths = {*expected, *(f"schemas/{path.name}" for path in ROOT.glob("schemas/*"))}
    found = {path: (ROOT / path).read_text(encoding="utf-8") for path in paths}
    assert found == expected, "run `make schemas`"


def test_spark_parses_every_schema(spark):
    parser = spark._jsparkSession.sessionState().sqlParser()
    for path in ROOT.glob("schemas/*.sql"):
        assert parser.parsePlan(path.read_text(encoding="utf-8")).nodeName() == "CreateTable"


def test_every_job_has_its_spark_submit_script():
    for job in plan.JOBS:
        assert f'submit("{job}")' in (ROOT / "jobs" / f"{job}.py").read_text()

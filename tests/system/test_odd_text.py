"""Quotes, dots, spaces, backticks and other scripts stay text, from the log to the ranker."""

import pytest

from tests.support import stored
from tests.system.rig import ARMS, ODD_VALUE, served_bundle
from watchlift.pipeline.catalog import query
from watchlift.pipeline.status import overview
from watchlift.serving.bundle import Bundle

pytestmark = pytest.mark.system


def test_every_job_completes(clean):
    assert {line.state for line in overview(clean.lake)} == {"complete"}
    Bundle.from_artifact(served_bundle(clean.lake))


def test_names_and_values_reach_the_tables(clean):
    assert all(tab.endswith(ODD_VALUE) for tab in stored(clean.config, "events")["вкладка_ui"])
    assert stored(clean.config, "aligned_scores")["z_j_aime"].notna().any()
    assert set(dict(stored(clean.config, "uplift_scores").outcome[0])) == set(ARMS.values())
    assert set(stored(clean.config, "decisions").arm) <= set(ARMS.values())
    arms = query(clean.lake, "SELECT DISTINCT arm FROM trial").collect()
    assert {row.arm for row in arms} == set(ARMS.values())

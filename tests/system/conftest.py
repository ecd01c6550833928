import pytest

from tests.conftest import Platform
from tests.system.rig import ODD_FOLDER, odd_platform
from watchlift.config import load


@pytest.fixture(scope="session")
def clean(run_jobs, tmp_path_factory):
    """The odd platform after an undisturbed local run of every job."""
    folder = tmp_path_factory.mktemp("system") / ODD_FOLDER
    days = odd_platform(folder)
    config = load(folder / "pipeline.yaml")
    return Platform(folder, config, days, run_jobs(config, days))

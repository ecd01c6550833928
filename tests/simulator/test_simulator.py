import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from watchlift.config import load
from watchlift.errors import UserError
from watchlift.simulator import recovery, simulate
from watchlift.simulator.files import FIRST_DAY, experiment_days
from watchlift.simulator.sessions import RIVALS, play_day
from watchlift.simulator.world import ARMS, BOOSTS, EDGES, draw_world


def day_on(world, arm):
    return play_day(world, FIRST_DAY, np.full(len(world.users.age), ARMS.index(arm)), 0)


@pytest.mark.parametrize("arm", ARMS)
def test_watch_time_averages_to_the_stated_truth_for_those_helped_and_those_harmed(arm):
    world = draw_world(6000, seed=3, activity=40)
    traffic, truth = day_on(world, arm), world.daily_value()
    watched = np.bincount(traffic.views["user_id"], traffic.views["watch_time"], 6000)
    for users in (truth[:, 3] > truth[:, 0], truth[:, 3] <= truth[:, 0]):
        assert watched[users].sum() == pytest.approx(truth[users, ARMS.index(arm)].sum(), rel=0.025)

    requests = pd.DataFrame(traffic.requests).set_index("request_id")
    requests["watched"] = pd.DataFrame(traffic.views).groupby("request_id").watch_time.sum()
    for _, part in requests.groupby(requests.mood > 0):
        assert part.watched.sum() == pytest.approx(part[f"value_{arm}"].sum(), rel=0.015)


@pytest.mark.parametrize("effect", [True, False])
def test_an_arm_shifts_the_mix_whether_or_not_it_has_an_effect(effect):
    world = draw_world(2000, seed=0, effect=effect)
    for arm, bucket in BOOSTS.items():
        assert (np.digitize(day_on(world, arm).views["duration"], EDGES) == bucket).mean() > 0.45
    assert set(world.daily_value().argmax(1)) == ({0, 1, 2, 3} if effect else {0})


@pytest.mark.parametrize("mood", [0, 1])
def test_the_mood_drifts_and_changes_the_best_arm_only_if_it_matters(mood):
    requests = pd.DataFrame(day_on(draw_world(2000, seed=0, mood=mood), "control").requests)
    best = requests.filter(like="value_").idxmax(axis=1)
    assert (best.groupby(requests.user_id).nunique().max() > 1) == bool(mood)
    if mood:
        assert 0.5 < requests.mood.corr(requests.groupby("user_id").mood.shift()) < 0.99


def test_the_same_seed_gives_the_same_views_with_or_without_candidates(tmp_path):
    days = simulate(tmp_path / "a", 300, 3, seed=5)
    simulate(tmp_path / "b", 300, 9, seed=6)
    simulate(tmp_path / "b", 300, 3, seed=5, candidates=0.5)  # replaces the longer one
    views, again = (pd.read_parquet(tmp_path / name / "logs") for name in "ab")
    pd.testing.assert_frame_equal(views, again)
    assert set(views.event_time.dt.date) == set(days)
    assert (views.event_time.dt.date.astype(str) == views.date).all()

    candidates = pd.read_parquet(tmp_path / "b/candidates")
    assert len(candidates) == RIVALS * candidates.shown.sum()
    interest = candidates.groupby("shown").true_interest.mean()
    assert interest[True] > interest[False] + 0.3
    assert load(tmp_path / "b/pipeline.yaml").candidates
    assert not load(tmp_path / "a/pipeline.yaml").candidates


@pytest.mark.parametrize("days", [4, 8, 14, 60])
def test_the_experiment_has_history_before_it_and_days_after_it(days):
    trial = experiment_days(days)
    assert trial.first > FIRST_DAY
    assert (trial.last - FIRST_DAY).days <= days - 3


def test_recovery_gives_the_true_effects_full_marks(tmp_path):
    simulate(tmp_path, 500, 1)
    truth = pd.read_parquet(tmp_path / "truth/effects.parquet").sample(frac=0.5, random_state=0)
    uplift = [{arm: row[f"uplift_{arm}"] for arm in BOOSTS} for _, row in truth.iterrows()]
    best = truth.filter(like="outcome_").idxmax(axis=1).str.removeprefix("outcome_")
    scores = {
        "user_id": truth.user_id,
        "uplift": pa.array(uplift, pa.map_(pa.string(), pa.float32())),
        "best_arm": best,
    }
    found = recovery(tmp_path, pa.table(scores))
    assert found.correlation == pytest.approx(dict.fromkeys(BOOSTS, 1))
    assert found.policy == found.oracle > found.single_arm >= found.control


@pytest.mark.parametrize(
    "settings", [{"users": 0}, {"users": 10**9}, {"days": 0}, {"seed": -1}, {"mood": 2}]
)
def test_settings_out_of_range_are_refused(tmp_path, settings):
    with pytest.raises(UserError, match=next(iter(settings))):
        simulate(tmp_path, **settings)


def test_real_files_are_never_overwritten(tmp_path):
    (tmp_path / "logs").mkdir()
    with pytest.raises(UserError, match="not from the simulator"):
        simulate(tmp_path, 10, 1)

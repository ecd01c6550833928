"""The simulated platform's lasting facts: its users, its videos and what each arm is worth.

A user gives each request a stretch of attention and watches as many videos as fit into it. An arm
lengthens that stretch when the bucket that it boosts suits the user's taste and present mood, and
shortens it otherwise. Attention is linear in the mood, whose mean is zero, so the true effects
are known exactly.
"""

from dataclasses import dataclass

import numpy as np

from watchlift.errors import UserError
from watchlift.serving.buckets import duration_bucket

EDGES = (15, 30, 60)
BOOSTS = {"short": 0, "medium": 2, "long": 3}
ARMS = ("control", *BOOSTS)
CATEGORIES = (
    *("comedy", "music", "food", "sport", "pets", "games"),
    *("news", "beauty", "travel", "science", "drama", "crafts"),
)

USUAL_MIX = np.array([0.25, 0.28, 0.25, 0.22])
# Per arm, the share of each bucket. A treated arm gives 35% of the slots to its own.
MIX = np.vstack([USUAL_MIX, 0.65 * USUAL_MIX + 0.35 * np.eye(4)[list(BOOSTS.values())]])
COMMON_EFFECT = np.array([0.0, -0.04, -0.02, 0.02])
# How a leaning toward long videos, lasting or passing, shows in each bucket.
TILT = np.array([-1.0, -0.35, 0.35, 1.0])

REQUESTS_PER_SESSION = 4
VIEWS_PER_REQUEST = 4.5
SHELF_SIZE = 1 << 16
MAX_USERS = 5_000_000
MAX_VIEWS_A_DAY = 30_000_000


@dataclass(frozen=True)
class Users:
    age: np.ndarray
    region: np.ndarray
    sessions: np.ndarray  # expected per day
    patience: np.ndarray  # log of the user's watch time against an average user's
    generosity: np.ndarray  # added to the log-odds of every action
    taste: np.ndarray  # user x bucket, between -1 and 1


@dataclass(frozen=True)
class Videos:
    duration: np.ndarray
    is_picture: np.ndarray  # logged with a duration of 0
    category: np.ndarray
    age_days: np.ndarray
    quality: np.ndarray
    watch_bias: np.ndarray  # log watch time that comes from duration and category, not interest
    action_bias: np.ndarray  # the same for the log-odds of actions, from category
    shelves: np.ndarray  # bucket x slot: videos, each repeated in proportion to its popularity


@dataclass(frozen=True)
class World:
    users: Users
    videos: Videos
    seed: int
    effect: bool
    mood: float

    def affinity(self, user: np.ndarray, mood: np.ndarray) -> np.ndarray:
        """How much each bucket suits these users in these moods."""
        return self.users.taste[user] + mood[:, None] * TILT

    def request_value(self, user: np.ndarray, mood: np.ndarray) -> np.ndarray:
        """A request's expected watch time in seconds, under each arm."""
        attention = 20 * VIEWS_PER_REQUEST * np.exp(self.users.patience[user])
        gain = self.affinity(user, mood) @ (MIX - USUAL_MIX).T + COMMON_EFFECT
        return attention[:, None] * (1 + self.effect * gain)

    def daily_value(self) -> np.ndarray:
        """Each user's expected watch time per day, under each arm."""
        everyone = np.arange(len(self.users.age))
        per_request = self.request_value(everyone, np.zeros(len(everyone)))
        return per_request * REQUESTS_PER_SESSION * self.users.sessions[:, None]


def draw_world(
    users: int, seed: int, effect: bool = True, mood: float = 1.0, activity: float = 6.0
) -> World:
    """A platform with about `activity` views per user and day. At `mood` 0 moods do not matter."""
    if not 1 <= users <= MAX_USERS:
        raise UserError(f"the simulator takes 1 to {MAX_USERS:,} users, not {users:,}")
    if not 0 < users * activity <= MAX_VIEWS_A_DAY:
        raise UserError(f"users times activity must be above 0 and at most {MAX_VIEWS_A_DAY:,}")
    if not 0 <= mood <= 1:
        raise UserError(f"mood must be between 0 and 1, not {mood}")
    if seed < 0:
        raise UserError(f"the seed must be 0 or more, not {seed}")
    rng = np.random.default_rng(seed)
    videos = _draw_videos(rng, max(1000, users // 4))
    return World(_draw_users(rng, users, activity), videos, seed, effect, mood)


def _draw_users(rng: np.random.Generator, count: int, activity: float) -> Users:
    maturity = rng.normal(size=count)
    leaning = 0.55 * maturity + 0.7 * rng.normal(size=count)
    sessions = activity / (REQUESTS_PER_SESSION * VIEWS_PER_REQUEST)
    return Users(
        age=np.clip(33 * np.exp(0.28 * maturity), 16, 85).astype(np.int32),
        region=rng.integers(4, size=count),
        sessions=sessions * rng.lognormal(-(0.9**2) / 2, 0.9, count),
        patience=rng.normal(0, 0.2, count),
        generosity=rng.normal(0, 0.3, count),
        taste=np.tanh(leaning[:, None] * TILT + rng.normal(0, 0.45, (count, len(TILT)))),
    )


def _draw_videos(rng: np.random.Generator, count: int) -> Videos:
    duration = np.clip(rng.lognormal(np.log(28), 0.9, count), 4, 600).round(1)
    category = rng.integers(len(CATEGORIES), size=count)
    watch_bias, action_bias = rng.normal(0, [[0.2], [0.45]], (2, len(CATEGORIES)))
    popularity = rng.lognormal(0, 1.0, count)
    bucket = duration_bucket(duration, EDGES)
    chances = [popularity * (bucket == shelf) for shelf in range(len(TILT))]
    return Videos(
        duration=duration,
        is_picture=rng.random(count) < 0.005,
        category=category,
        age_days=rng.geometric(1 / 30, count),
        quality=rng.normal(0, 0.2, count),
        watch_bias=np.log(2.7 * duration**0.45) + watch_bias[category],
        action_bias=action_bias[category],
        shelves=np.stack([rng.choice(count, SHELF_SIZE, p=p / p.sum()) for p in chances]),
    )

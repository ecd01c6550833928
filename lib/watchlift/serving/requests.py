"""Request features: one kernel for training, the daily replay and the ranker.

The mean of a feature's embeddings over recent views (Eq. 7) is the share of each of its codes
times the embedding table. So the kernel only counts codes, as differences of running totals, and
its cost does not depend on the length of the history.
"""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import product, repeat
from typing import Any

import numpy as np

from watchlift.serving.buckets import duration_bucket, is_long_play

SECOND = 1_000_000
HOUR = 3600 * SECOND
NEVER = np.iinfo(np.int64).max
WATCH_RATIO_EDGES = np.array([0.05, 0.15, 0.3, 0.6, 1.0, 2.0])
AGE_EDGES = (60 * SECOND, 180 * SECOND, 480 * SECOND, 1800 * SECOND)
DAY_PARTS = 8
HABIT_PRIOR = 8.0  # views' worth of everyone's long-play rate that a user's own starts from
SURPRISE_PRIOR = 3.0  # views' worth of "as usual" that damps a short history


@dataclass(frozen=True)
class RequestEncoder:
    """Turns requests, and the views around them, into FIC's inputs."""

    edges: Sequence[float]
    long_play: float
    actions: Sequence[str]
    category: str | None
    context: Sequence[str]
    levels: Mapping[str, Sequence[str]]  # the known values of the category and of each context
    long_rate: Sequence[float]  # everyone's, per duration bucket
    history: int
    horizon: int  # microseconds
    longest_view: float  # seconds

    @property
    def buckets(self) -> int:
        return len(self.edges) + 1

    @cached_property
    def view_columns(self) -> list[str]:
        """What it reads of a view, beside event_time."""
        return ["watch_time", "duration", *self.actions, *filter(None, [self.category])]

    @cached_property
    def fields(self) -> dict[str, int]:
        """The features in the order of the output's columns, each with its number of columns."""
        sizes = {name: len(values) + 1 for name, values in self.levels.items()}
        return {
            "bucket": self.buckets + 1,
            "long_play": 2,
            "watch_ratio": len(WATCH_RATIO_EDGES) + 1,
            **({"category": sizes[self.category]} if self.category else {}),
            "actions": len(self.actions),
            "time_since": len(self._spans),
            "hour": DAY_PARTS,
            **{f"context:{name}": sizes[name] for name in self.context},
            "candidates": self.buckets,
            "habit": 2 * self.buckets,
            "surprise": len(self._spans) * self.buckets,
        }

    def columns_of(self, *fields: str) -> np.ndarray:
        """Which of the output's columns belong to these fields."""
        return np.repeat([name in fields for name in self.fields], list(self.fields.values()))

    def __call__(self, views: Mapping[str, Any], requests: Mapping[str, Any]) -> np.ndarray:
        """One row per request, from one user's views in any order.

        `views` has event_time (microseconds), watch_time, duration, the actions and the category.
        `requests` has request_time, the `context` by name, and three arrays with a column per
        bucket: the user's `views` and `long_plays` of 30 days, and the `candidates`' shares.
        """
        now, size = requests["request_time"], self.buckets
        counts = self._recent_counts(views, now)
        rows, whole = len(now), counts[:, -1]
        total = np.maximum(whole[:, :1], 1.0)

        evidence = requests["views"] + HABIT_PRIOR
        habit = (requests["long_plays"] + self._prior_long_plays) / evidence
        shown, long = counts[:, :, 1 : 1 + size].copy(), counts[:, :, 1 + size : 1 + 2 * size]
        surprise = (long - habit[:, None] * shown) / (shown + SURPRISE_PRIOR)

        return np.concatenate(
            [
                whole[:, 1 + 2 * size :] / total,
                counts[:, :, 0].dot(self._rings) / total,
                self._hours.take(now // (24 * HOUR // DAY_PARTS) % DAY_PARTS, 0),
                *[self._one_hot(name, requests["context"][name]) for name in self.context],
                requests["candidates"],
                habit,
                HABIT_PRIOR / evidence,
                surprise.reshape(rows, len(self._spans) * size),
            ],
            axis=1,
        )

    def _recent_counts(self, views: Mapping[str, Any], now: np.ndarray) -> np.ndarray:
        """Request x span x code: how often each code occurs in the views that ended in the span."""
        watch_time = np.asarray(views["watch_time"], np.float64)
        # Feeds prefetch, so a view counts from its end, and never at the instant of its start.
        ended = views["event_time"] + np.fmax(watch_time * SECOND, 1.0).astype(np.int64)
        ended[~(watch_time <= self.longest_view)] = NEVER  # a player left on tells no mood
        order = ended.argsort()
        ended = ended.take(order)
        codes = self._view_codes(views, watch_time)
        totals = np.zeros((len(codes) + 1, codes.shape[1]), np.int32)
        np.add.accumulate(codes.take(order, 0), dtype=np.int32, out=totals[1:])

        bounds = ended.searchsorted(now[:, None] + self._reach)
        if len(ended) > self.history:
            # A cut in time, not in rank, treats views that ended together alike, in any order.
            oldest = ended.take(bounds[:, :1] - self.history, mode="clip")
            bounds = np.maximum(bounds, ended.searchsorted(oldest))
        before = totals.take(bounds, 0)
        return (before[:, :1] - before[:, 1:]).astype(np.float64)

    def _view_codes(self, views: Mapping[str, Any], watch_time: np.ndarray) -> np.ndarray:
        duration = np.asarray(views["duration"], np.float64)
        kinds = self._kinds[
            duration_bucket(duration, self._edges),
            is_long_play(watch_time, duration, self.long_play).astype(np.intp),
            WATCH_RATIO_EDGES.searchsorted(watch_time / np.maximum(duration, 1e-9), "right"),
        ]
        category = [self._one_hot(self.category, views[self.category])] if self.category else []
        actions = np.array([views[name] for name in self.actions], bool)
        return np.concatenate(
            [kinds, *category, actions.reshape(len(self.actions), len(kinds)).T], axis=1
        )

    def _one_hot(self, name: str, values: Sequence[Any]) -> np.ndarray:
        codes, identity = self._lookups[name]
        return identity.take(
            np.fromiter(map(codes.get, values, repeat(0)), np.intp, len(values)), 0
        )

    @cached_property
    def _kinds(self) -> np.ndarray:
        """Bucket (unknown last) x long play x watch ratio: what such a view adds to the totals.

        That is one view; its bucket, and that again if it was long; and then Eq. 7's codes.
        """
        shape = (self.buckets + 1, 2, len(WATCH_RATIO_EDGES) + 1)
        rows = []
        for bucket, long, ratio in product(*map(np.eye, shape)):
            known = 1 - bucket[-1]
            crossed = [[1], bucket[:-1], bucket[:-1] * long[1]]
            rows.append(np.concatenate([*crossed, bucket, long * known, ratio * known]))
        return np.array(rows, np.int32).reshape(*shape, -1)

    @cached_property
    def _reach(self) -> np.ndarray:
        """From a request's time to just after it, and to the start of each span."""
        return np.concatenate([[1], -self._spans])

    @cached_property
    def _lookups(self) -> dict[str, tuple[dict[Any, int], np.ndarray]]:
        """Per column, each value's code, and the one-hot rows. Null and unseen values are 0."""
        lookups = {}
        for name, values in self.levels.items():
            codes: dict[Any, int] = {text: code for code, text in enumerate(values, 1)}
            for text in values:
                # The lake hands over "7" and "true", where a ranker holds 7 and True.
                with suppress(ValueError):
                    if isinstance(typed := json.loads(text), int | float):
                        codes[typed] = codes[text]
            lookups[name] = codes, np.eye(len(values) + 1, dtype=np.int32)
        return lookups

    @cached_property
    def _spans(self) -> np.ndarray:
        return np.array([*(age for age in AGE_EDGES if age < self.horizon), self.horizon])

    @cached_property
    def _rings(self) -> np.ndarray:
        """Turns counts in nested spans into counts between one span's edge and the next."""
        return np.eye(len(self._spans)) - np.eye(len(self._spans), k=1)

    @cached_property
    def _edges(self) -> Any:
        return np.array(self.edges, np.float64)

    @cached_property
    def _hours(self) -> np.ndarray:
        return np.eye(DAY_PARTS)

    @cached_property
    def _prior_long_plays(self) -> np.ndarray:
        return HABIT_PRIOR * np.array(self.long_rate)

"""Learning after launch: users who are held on a random arm, whatever the policy says."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from typing import NamedTuple


class Held(NamedTuple):
    group: str  # holdback or explore
    arm: str
    probability: float  # of this arm, among the users who are held
    since: date


@dataclass(frozen=True)
class Waves:
    """Back-to-back experiments, each as long as the outcome window and each with a fresh draw.

    A user's place depends on these settings alone, so it holds across bundles and machines.
    """

    start: str  # an ISO date
    days: int
    holdback: float
    explore: float
    salt: str
    arms: Sequence[str]  # control first

    def place(self, user_id: int | str, day: date) -> Held | None:
        """Where a user is held on a day, or None if the policy decides."""
        start = date.fromisoformat(self.start)
        if day < start:
            return None
        since = day - timedelta((day - start).days % self.days)
        digest = hashlib.blake2b(f"{self.salt}/{since}/{user_id}".encode(), digest_size=16).digest()
        draw, pick = int.from_bytes(digest[:8]) / 2**64, int.from_bytes(digest[8:])
        held = self.holdback + self.explore
        if draw >= held:
            return None
        explores = draw >= self.holdback
        position = pick % len(self.arms) if explores else 0
        share = self.explore / len(self.arms) + (0.0 if position else self.holdback)
        return Held("explore" if explores else "holdback", self.arms[position], share / held, since)

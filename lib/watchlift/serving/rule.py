"""From a user's daily scores and a request's interest to one arm (CDUM, section 4.2.3).

Only arithmetic and comparisons are used, so the same lines decide one request on plain floats in
a few microseconds, and a whole batch on NumPy arrays.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple


class UserScores(NamedTuple):
    """A row of `served_scores`, or whole columns of it."""

    outcome: Mapping[str, Any]
    uplift: Mapping[str, Any]
    best: Any  # the position of best_arm among the rule's arms
    eligible: Any
    sway: Any


class Choice(NamedTuple):
    arm: Any  # a position among the rule's arms
    interest: dict[str, Any]
    paper_score: dict[str, Any]
    score: dict[str, Any]


@dataclass(frozen=True)
class Rule:
    name: str
    weight: float
    arms: Sequence[str]  # control first
    boosts: Mapping[str, int]
    costs: Mapping[str, float] = field(default_factory=dict)
    threshold: float = 0.0
    personalise: bool = False
    """The verdict. Under any other, every request gets the user's best_arm."""
    open_arms: Sequence[str] = ()
    """Those with evidence and no cap. Any other arm goes only to users whose best_arm it is."""

    def __call__(
        self, user: UserScores, interest: Sequence[Any] | None, mood: Sequence[Any] | None
    ) -> Choice:
        """`interest` and `mood` are FIC's, by duration bucket, or None where there is no FIC."""
        choice, lead = 0, self.threshold
        interests, paper_scores, scores = {}, {}, {}
        baseline = user.outcome[self.arms[0]]
        for position, arm in enumerate(self.arms[1:], 1):
            score = paper_score = user.uplift[arm]
            if interest is not None and mood is not None and arm in self.boosts:
                bucket = self.boosts[arm]
                interests[arm] = interest[bucket]
                paper_score = interest[bucket] * user.outcome[arm] - baseline
                if self.name == "paper":
                    score = paper_score
                elif self.name == "centred":
                    score = score + self.weight * user.sway * nudge(mood[bucket])
            paper_scores[arm], scores[arm] = paper_score, score

            gain = score - self.costs.get(arm, 0.0)
            allowed = user.eligible & ((user.best == position) | (arm in self.open_arms))
            wins = allowed & (gain > lead)
            choice, lead = _where(wins, position, choice), _where(wins, gain, lead)
        return Choice(choice if self.personalise else user.best, interests, paper_scores, scores)


def nudge(mood: Any) -> Any:
    """Between -2 and 2, and flat around 0, where a mood is mostly FIC's own error.

    >>> [nudge(mood) for mood in (-1.0, 0.0, 0.5, 3.0)]
    [-1.0, 0.0, 0.4, 1.8]
    """
    return 2 * mood * abs(mood) / (1 + mood * mood)


def _where(condition: Any, chosen: Any, otherwise: Any) -> Any:
    return condition * chosen + (1 - condition) * otherwise

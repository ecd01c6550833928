"""The decision rule and the waves that a config and an uplift model's verdict add up to."""

from watchlift.config import Config
from watchlift.errors import UserError
from watchlift.serving.artifact import Artifact
from watchlift.serving.rule import Rule
from watchlift.serving.waves import Waves


def rule_for(config: Config, cpm: Artifact | None) -> Rule:
    """The rule that goes with a model's scores. With no model, it gives everyone control."""
    experiment, decisions = config.experiment, config.decisions
    assert experiment
    arms = cpm.meta["arms"] if cpm else list(decisions.arms)
    if unknown := set(decisions.arms) - set(arms):
        raise UserError(
            f"decisions.arms names {min(unknown)}, but the experiment's arms are {', '.join(arms)}"
        )
    proven = cpm.meta["proven_arms"] if cpm else []
    return Rule(
        name=decisions.rule,
        weight=decisions.weight,
        arms=[experiment.control, *(arm for arm in arms if arm != experiment.control)],
        boosts=decisions.arms,
        costs=experiment.costs,
        threshold=experiment.threshold,
        personalise=cpm is not None and cpm.meta["verdict"] == "personalise",
        open_arms=[arm for arm in proven if experiment.caps.get(arm, 1) >= 1],
    )


def waves_for(config: Config, rule: Rule) -> Waves | None:
    learning = config.decisions.learning
    if learning is None or config.experiment is None:
        return None
    days = config.experiment.outcome_days
    return Waves(**learning.model_dump(mode="json"), days=days, arms=rule.arms)

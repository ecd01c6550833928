"""The `publish` job: scores first, then bundles, and the rows that announce them last."""

from dataclasses import asdict
from datetime import date
from typing import Any

from pyspark.sql import functions as F

from watchlift import __version__
from watchlift.config import Config
from watchlift.days import Days
from watchlift.decisions.frames import user_rows
from watchlift.decisions.models.policy import rule_for, waves_for
from watchlift.features.tables import USER_FEATURES
from watchlift.lake.lake import Lake
from watchlift.plan import JOBS
from watchlift.publishing import registry
from watchlift.publishing.registry import Publication
from watchlift.publishing.tables import SERVED_SCORES
from watchlift.serving.artifact import Artifact
from watchlift.serving.bundle import Bundle, pack
from watchlift.uplift.tables import UPLIFT_SCORES

Scores = dict[str, Any]
"""A bundle's reference to its rows of `served_scores`."""


def publish(lake: Lake, config: Config, days: Days) -> None:
    """Publish a bundle for each day, with whichever branches have results by then."""
    known = registry.publications(lake)
    scores = _keep_scores(lake, config, days, known) if config.experiment else {}
    new = [one for day in days if (one := _store_bundle(lake, config, day, scores.get(day)))]
    registry.commit(lake, registry.with_published(known, new))


def _keep_scores(
    lake: Lake, config: Config, days: Days, known: list[Publication]
) -> dict[date, Scores]:
    """Copy the per-user rows to where no rerun changes them, under a hash of their content."""
    if not any(day in days for day in lake.rows(UPLIFT_SCORES)):
        return {}
    rows = user_rows(lake.read(UPLIFT_SCORES, days), lake.read(USER_FEATURES, days), config)
    content = [
        F.map_entries(name) if kind.startswith("map") else name for name, kind in rows.dtypes
    ]
    summary = rows.groupBy("date").agg(F.bit_xor(F.xxhash64(*content)), F.count("*")).collect()
    ids = {day: f"{digest % 2**64:016x}" for day, digest, _ in summary}

    by_date = F.create_map(*(F.lit(value) for pair in ids.items() for value in pair))
    rows = rows.withColumn("scores_id", by_date[F.col("date")])
    if older := {one.scores_id for one in known if one.date in days} - {None, *ids.values()}:
        rows = rows.unionByName(
            lake.read(SERVED_SCORES, days).where(F.col("scores_id").isin(older))
        )
    lake.replace(SERVED_SCORES, days, rows)
    return {
        day: {"table": SERVED_SCORES.name, "scores_id": ids[day], "users": users}
        for day, _, users in summary
    }


def _store_bundle(
    lake: Lake, config: Config, day: date, scores: Scores | None
) -> Publication | None:
    def latest(job: str) -> Artifact | None:
        return lake.artifact(job, day) if JOBS[job].enabled(config) else None

    alignment, fic = latest("align"), latest("train_fic")
    cpm = latest("train_cpm") if scores else None
    if not (alignment or cpm):
        return None
    rule = rule_for(config, cpm) if config.experiment else None
    waves = waves_for(config, rule) if rule else None
    models = {"alignment": alignment, "cpm": cpm, "fic": fic}
    versions = {f"{name}_version": model and model.version for name, model in models.items()}
    lineage = {
        **versions,
        "trained_through": {name: str(m.trained_through) for name, m in models.items() if m},
        "first_day": str(lake.first_day),
        "watchlift": __version__,
    }
    meta = {
        "timezone": config.timezone,
        "duration_buckets": config.duration_buckets,
        "rule": rule and asdict(rule),
        "waves": waves and asdict(waves),
        "scores": scores,
        "lineage": lineage,
    }
    bundle = pack(day, {"alignment": alignment, "fic": fic}, meta)
    lake.save(bundle, day)
    name = lake.put(bundle)
    Bundle.from_artifact(lake.get(name))  # read back as a ranker will, before it is announced
    scores_id, users = (scores["scores_id"], scores["users"]) if scores else (None, None)
    return Publication(day, bundle.version, registry.ARTIFACTS + name, scores_id, users, **versions)

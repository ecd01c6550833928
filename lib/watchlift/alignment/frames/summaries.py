"""Summarises predictions in one pass, with a result that no partitioning can change.

A sketch per partition would depend on how the rows were split. So the first stage only packs each
prediction and its bucket into six bytes, and the second sorts each model's day exactly. No row
is shuffled, only those packs, and a bucket with most of the rows costs nothing extra.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import groupby

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from watchlift.alignment.frames.rows import KEY
from watchlift.alignment.frames.scores import kernel_columns
from watchlift.alignment.frames.slots import SLOT, only, per_slot, split
from watchlift.alignment.models.refits import Slot
from watchlift.alignment.models.summaries import Summary, merge, summarise
from watchlift.alignment.tables import SUMMARY_COLUMNS
from watchlift.batches import Arrays, FoldKernel, fold_kernel
from watchlift.serving.align_factors import Factor, joint_bucket
from watchlift.serving.alignment import AlignmentMap, Model
from watchlift.serving.artifact import Artifact

PART_ROWS = 16_000_000
"""A larger day is sorted in parts, chosen by a hash of the row, whose summaries are merged."""

_PACK_ROWS = 512  # Spark bounds an Arrow batch by its rows, so a pack must stay small
_HEAD = ("slot", "signal", "version", "part")
_MODEL = "slot INT, signal STRING, version STRING"
_PACKS = f"{_MODEL}, part INT, task INT, buckets BINARY, `values` BINARY"
_SUMMARIES = ", ".join([_MODEL, *(f"{c.name} {c.sql_type}" for c in SUMMARY_COLUMNS)])


def daily_summaries(
    rows: DataFrame,
    steps: Mapping[Slot, tuple[AlignmentMap, Sequence[Factor]]],
    sizes: Mapping[Slot, int],
) -> Iterator[tuple[Slot, Model, Summary]]:
    """For each slot: its predictions, after the given earlier steps, by the given factors."""
    if not steps:
        return
    earlier, factors = next(iter(steps.values()))
    columns = [SLOT, *kernel_columns(earlier, factors)]
    rows = only(rows, steps)
    parts = {slot: 1 + sizes.get(slot, 0) // PART_ROWS for slot in steps}
    if max(parts.values()) > 1:
        rows = rows.withColumn("_part", F.pmod(F.xxhash64(*KEY), per_slot(parts)).cast("int"))
        columns.append("_part")

    packer = partial(_packer, {slot.code: factors for slot, (_, factors) in steps.items()})
    maps = [earlier.to_artifact(slot.day) for slot, (earlier, _) in steps.items()]
    packs = fold_kernel(rows.select(columns), packer, maps, _PACKS)
    tasks = min(
        len(steps) * len(earlier.weights), rows.sparkSession.sparkContext.defaultParallelism
    )
    gathered = packs.repartitionById(tasks, "task")
    ordered = gathered.sortWithinPartitions(*_HEAD)
    slots = {slot.code: slot for slot in steps}
    for row in fold_kernel(ordered, lambda: _sort_packs, [], _SUMMARIES).toArrow().to_pylist():
        yield slots[row["slot"]], (row["signal"], row["version"]), Summary.from_row(row)


def _packer(factors: Mapping[int, Sequence[Factor]], *artifacts: Artifact) -> FoldKernel:
    maps = dict(zip(factors, map(AlignmentMap.from_artifact, artifacts), strict=True))
    numbers = {slot: number for number, slot in enumerate(factors)}

    def packs(slot: int, part: int, columns: Arrays) -> Iterator[Arrays]:
        earlier = maps[slot]
        values = earlier.through_steps(columns)
        buckets = joint_bucket(factors[slot], columns, values.shape[1]).astype(np.uint16)
        for number, (signal, x) in enumerate(zip(earlier.weights, values, strict=True)):
            versions, which = earlier.row_versions(columns, signal)
            for position, version in enumerate(versions):
                chosen = ~np.isnan(x) & (which == position)
                if count := int(np.count_nonzero(chosen)):
                    rows = slice(None) if count == len(x) else chosen
                    task = numbers[slot] * len(values) + number
                    head = dict(zip(_HEAD, (slot, signal, version, part), strict=True), task=task)
                    body = {"buckets": _packed(buckets[rows]), "values": _packed(x[rows])}
                    yield {name: [one] * len(body["values"]) for name, one in head.items()} | body

    def pack(batches: Iterator[Arrays]) -> Iterator[Arrays]:
        for batch in batches:
            for slot, _, columns in split(batch):
                parts = split(columns, "_part") if "_part" in columns else [(0, None, columns)]
                for part, _, rows in parts:
                    yield from packs(slot, part, rows)

    return pack


def _packed(values: np.ndarray) -> list[bytes]:
    content, size = values.tobytes(), _PACK_ROWS * values.itemsize
    return [content[start : start + size] for start in range(0, len(content), size)]


def _sort_packs(batches: Iterator[Arrays]) -> Iterator[Arrays]:
    names = (*_HEAD, "buckets", "values")
    packs = (pack for batch in batches for pack in zip(*(batch[n] for n in names), strict=True))
    for model, of_model in groupby(packs, lambda pack: pack[:3]):
        summaries = []
        for _, of_part in groupby(of_model, lambda pack: pack[3]):
            buckets, values = map(b"".join, zip(*(pack[4:] for pack in of_part), strict=True))
            summaries.append(
                summarise(np.frombuffer(buckets, np.uint16), np.frombuffer(values, np.float32))
            )
        row = dict(zip(_HEAD, model, strict=False)) | merge(summaries).to_row()
        yield {name: [value] for name, value in row.items()}

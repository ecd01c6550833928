"""Reads the user's tables into Spark, under our column names."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import reduce

from pyspark.errors import AnalysisException
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import StringType, StructField, StructType

from watchlift.config.base import column_name
from watchlift.config.sources import Source
from watchlift.errors import UserError
from watchlift.lake.dialect import Dialect, data_files, file_format, sniff, source_format
from watchlift.lake.files import literal

MALFORMED = "_corrupt_record"
"""In a text source, the line itself where it could not be split into the header's columns."""


def read_source(spark: SparkSession, source: Source) -> DataFrame:
    """The source with normalised column names, and ours in place of theirs. CSV values are text."""
    try:
        frame = _read(spark, source)
    except AnalysisException as error:
        raise UserError(f"cannot read {source.place}: {str(error).splitlines()[0]}") from None
    require(frame, source.columns.values(), source)
    ours = [F.col(theirs).alias(name) for name, theirs in source.columns.items()]
    return frame.select(*ours, *(name for name in frame.columns if name not in source.columns))


def require(frame: DataFrame, names: Iterable[str], source: Source) -> None:
    """Refuse a source that lacks one of the columns."""
    if missing := [name for name in names if name not in frame.columns]:
        present = ", ".join(name for name in frame.columns if name != MALFORMED)
        raise UserError(
            f"{source.place} has no column {', '.join(missing)}; it has {present}. "
            "Map yours to ours under `columns`"
        )


def is_csv(frame: DataFrame) -> bool:
    """Whether a frame from `read_source` came from CSV, where text may stand for numbers."""
    return MALFORMED in frame.columns and "csv" in frame.schema[MALFORMED].metadata


def _read(spark: SparkSession, source: Source) -> DataFrame:
    if source.path is None:
        return _normalised(spark.table(source.place))
    kind = source.format or source_format(source.path)
    if kind == "delta":
        return _normalised(spark.read.format("delta").load(source.path))
    found = data_files(source.path)
    files = [path for path in found if source.format or file_format(path)]
    if not files:
        raise UserError(f"{source.path} holds no data files")
    options = {} if files == [source.path] else {"basePath": source.path}
    if kind == "csv":
        return _read_csv(spark, files, options)
    paths = [source.path] if files == found else files
    # Without mergeSchema, a column that newer files added would be missed.
    reader = spark.read.format(kind).options(**options, mergeSchema=True)
    return _normalised(reader.load([literal(path) for path in paths]))


def _read_csv(spark: SparkSession, files: list[str], options: dict[str, str]) -> DataFrame:
    """Each file is read by its own header, so files may differ in column order and dialect."""
    groups: dict[Dialect, list[str]] = defaultdict(list)
    for path in files:
        groups[sniff(path)].append(literal(path))
    frames = [_read_dialect(spark, dialect, paths, options) for dialect, paths in groups.items()]
    merged = reduce(lambda a, b: a.unionByName(b, allowMissingColumns=True), frames)
    return merged.withMetadata(MALFORMED, {"csv": True})


def _read_dialect(
    spark: SparkSession, dialect: Dialect, paths: list[str], options: dict[str, str]
) -> DataFrame:
    cells = [f"_{index}" for index in range(len(dialect.header))]
    frame = spark.read.options(**options).csv(
        paths,
        schema=StructType([StructField(name, StringType()) for name in (*cells, MALFORMED)]),
        sep=dialect.delimiter,
        escape='"',
        multiLine=dialect.multiline,
        ignoreLeadingWhiteSpace=True,
        ignoreTrailingWhiteSpace=True,
    )
    # Spark cannot skip lines, so titles, headers and empty rows are known by their content.
    not_data = ["".join(row[: len(cells)]) for row in (*dialect.above, dialect.header, ())]
    frame = frame.where(~F.trim(F.concat_ws("", *cells)).isin(not_data))

    def value(cell: str) -> Column:
        if not dialect.decimal_comma:
            return F.col(cell)
        return F.regexp_replace(cell, r"^(-?\d+),(\d+([eE][-+]?\d+)?)$", "$1.$2")

    names = _names([title or cell for title, cell in zip(dialect.header, cells, strict=True)])
    partitions = [name for name in frame.columns if name not in (*cells, MALFORMED)]
    return frame.select(
        *(value(cell).alias(name) for cell, name in zip(cells, names, strict=True)),
        *(
            frame[name].alias(column_name(name))
            for name in partitions
            if column_name(name) not in names
        ),
        MALFORMED,
    )


def _normalised(frame: DataFrame) -> DataFrame:
    return frame.toDF(*_names(frame.columns))


def _names(titles: list[str]) -> list[str]:
    names = [title if title == MALFORMED else column_name(title) for title in titles]
    counts = Counter(names)
    # Titles that collide keep apart, so that using either is a "no column" error that lists both.
    return [f"{name}_{i + 1}" if counts[name] > 1 else name for i, name in enumerate(names)]

"""One Delta table on storage. Spark moves the rows of large tables; delta-rs does all the rest.

Spark spends about a second on any Delta commit or fresh read, and delta-rs a few milliseconds,
which is what keeps metadata, metrics and small runs cheap.
"""

from collections import Counter
from collections.abc import Container
from dataclasses import replace
from datetime import date
from typing import TYPE_CHECKING, Any

import pyarrow as pa
from deltalake import DeltaTable, QueryBuilder, write_deltalake

from watchlift.config import Config
from watchlift.days import Days
from watchlift.errors import UserError
from watchlift.lake.files import Files, literal, native_uri
from watchlift.lake.schema import arrow_schema, arrow_type
from watchlift.table import ID, Column, Table

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

# Readers filter by date and by the leading id; statistics on other columns only slow the write.
_PROPERTIES = {"delta.dataSkippingNumIndexedCols": "1"}


def _within(days: Days) -> str:
    return f"date >= '{days.first}' AND date <= '{days.last}'"


class Stored:
    def __init__(self, table: Table, config: Config, files: Files) -> None:
        self.table = table
        self.uri = f"{config.warehouse}/{table.name}"
        self.columns = table.declared(config)
        self._files = files

    def exists(self) -> bool:
        log = self._files.list(f"{self.table.name}/_delta_log")
        return any(info.base_name.endswith(".json") for info in log)

    def open(self) -> DeltaTable:
        return DeltaTable(native_uri(self.uri))

    def types(self) -> dict[str, pa.DataType]:
        """The stored type of each column; nothing if the table has not been created."""
        return _types(self.open()) if self.exists() else {}

    def rows(self) -> dict[date, int]:
        counts: Counter[date] = Counter()
        for file in data_files(self.open()) if self.exists() else ():
            counts[file["date"]] += file["rows"]
        return {day: count for day, count in sorted(counts.items()) if count}

    def collect(self, days: Days, limit: int | None = None, **equals: str) -> pa.Table:
        """Rows on the driver, in the order of the table's key."""
        columns = [replace(c, sql_type="STRING") if c.sql_type == ID else c for c in self.columns]
        if not self.exists():
            return arrow_schema(columns).empty_table()
        query = QueryBuilder().register("stored", self.open())
        sql = f"SELECT * FROM stored WHERE {_matching(days, equals)} LIMIT {limit or 'ALL'}"
        found = pa.table(query.execute(sql))
        rows = found.cast(pa.schema(self.types().items()))
        for field in arrow_schema(columns):
            if field.name not in rows.column_names:  # declared since the last write
                rows = rows.append_column(field.name, pa.nulls(len(rows), field.type))
        keys = [key for key in self.table.key if not pa.types.is_nested(rows[key].type)]
        return rows.sort_by([(name, "ascending") for name in ("date", *keys)])

    def write_rows(self, days: Days, rows: pa.Table | list[dict[str, Any]], **equals: str) -> None:
        schema = arrow_schema(self.columns)
        if not len(rows) and self.exists() and not any(day in days for day in self.rows()):
            return
        if isinstance(rows, list):
            rows = pa.Table.from_pylist(rows, schema)
        rows = rows.select(schema.names).cast(schema)
        if any(day is None or day not in days for day in rows["date"].unique().to_pylist()):
            raise ValueError(f"a write of {days} to {self.table.name} holds rows of other days")
        self._create(schema)
        write_deltalake(
            native_uri(self.uri),
            rows,
            mode="overwrite",
            predicate=_matching(days, equals),
            partition_by=["date"],
            schema_mode="merge",
        )

    def read(self, spark: "SparkSession", days: Container[date]) -> "DataFrame":
        """The files of those days, as Delta's log lists them now.

        Spark's Delta reader would run a job to list them again for each action on the frame.
        """
        from pyspark.sql.pandas.types import from_arrow_schema

        table = self.open()
        if table.protocol().min_reader_version > 1:  # its files alone would not be the table
            raise UserError(f"{self.uri} was changed to need more than Delta reader version 1")
        added = [column for column in self.columns if column.sql_type != ID]
        types = _types(table)
        types |= {c.name: arrow_type(c.sql_type) for c in added if c.name not in types}
        schema = from_arrow_schema(pa.schema(types.items()))
        paths = [f"{self.uri}/{file['path']}" for file in data_files(table) if file["date"] in days]
        if not paths:
            return spark.createDataFrame(pa.schema(types.items()).empty_table(), schema)
        reader = spark.read.schema(schema).option("basePath", self.uri)
        return reader.parquet(*map(literal, sorted(paths))).select(schema.names)

    def write_frame(self, days: Days, frame: "DataFrame") -> None:
        """Replace exactly `days`. Delta refuses, and commits nothing, if rows lie outside."""
        columns = self._columns_of(frame)
        self._create(arrow_schema(columns))
        typed = frame.select(
            [
                frame[c.name].cast(c.sql_type).alias(c.name, metadata={"comment": c.comment})
                for c in columns
            ]
        )
        writer = typed.write.format("delta").mode("overwrite").partitionBy("date")
        writer.options(replaceWhere=_within(days), mergeSchema=True).save(self.uri)

    def _columns_of(self, frame: "DataFrame") -> list[Column]:
        """The declaration, with the types of ids and passed-on columns taken from the frame."""
        given, stored = dict(frame.dtypes), self.types()

        def passed_on(column: Column) -> Column:
            sql_type = given[column.name]
            kept = stored.get(column.name)
            if kept is None or kept == arrow_type(sql_type):
                return replace(column, sql_type=sql_type)
            if pa.types.is_string(kept) or (kept == pa.float64() and sql_type == "bigint"):
                return replace(column, sql_type="STRING" if pa.types.is_string(kept) else "DOUBLE")
            raise UserError(
                f"{column.name} is {sql_type} in the input, but {self.table.name} holds it as "
                f"{kept}: correct the input, or build a new warehouse"
            )

        declared = {column.name for column in self.columns}
        extra = [n for n in given if n not in declared] if self.table.extra else []
        return [
            *(passed_on(column) if column.sql_type == ID else column for column in self.columns),
            *(passed_on(Column(name, ID, str(self.table.extra))) for name in extra),
        ]

    def _create(self, schema: pa.Schema) -> None:
        if not self.exists():
            DeltaTable.create(
                native_uri(self.uri),
                schema,
                partition_by=["date"],
                description=self.table.comment,
                configuration=_PROPERTIES,
            )


def _types(table: DeltaTable) -> dict[str, pa.DataType]:
    return {field.name: field.type for field in pa.schema(table.schema().to_arrow())}


def data_files(table: DeltaTable) -> list[dict[str, Any]]:
    """The path, date, rows and bytes of each of a table's present files."""
    files = pa.table(table.get_add_actions(flatten=True))
    if not len(files):
        return []
    named = files.select(["path", "partition.date", "num_records", "size_bytes"])
    return named.rename_columns(["path", "date", "rows", "bytes"]).to_pylist()


def _matching(days: Days, equals: dict[str, str]) -> str:
    quoted = {name: value.replace("'", "''") for name, value in equals.items()}
    return " AND ".join([_within(days), *(f"{name} = '{text}'" for name, text in quoted.items())])

"""Each versioned store, through its Python API and with its defaults.

Making one opens the store afresh. `replace` commits a whole version, and `read` gives the newest.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

import pyarrow as pa


class Peer(Protocol):
    def replace(self, rows: Any) -> None: ...

    def read(self) -> Any: ...


class Tenter:
    DECLARATION = ""

    def __init__(self, path: Path, is_new: bool) -> None:
        import tenter

        if is_new:
            (path / "tenter.toml").write_text(self.DECLARATION)
        self.store = tenter.open(path, create=is_new)

    def replace(self, rows: pa.Table) -> None:
        self.store.publish("t", rows)

    def read(self) -> pa.Table:
        return self.store.load("t")


class TenterUnsynced(Tenter):
    DECLARATION = "store.durability = 'os'"


class Lance:
    def __init__(self, path: Path, is_new: bool) -> None:
        import lance

        self.lance, self.path, self.mode = lance, path / "t", "create" if is_new else "overwrite"

    def replace(self, rows: pa.Table) -> None:
        self.lance.write_dataset(rows, self.path, mode=self.mode)
        self.mode = "overwrite"

    def read(self) -> pa.Table:
        return self.lance.dataset(self.path).to_table()


class ArcticDb:
    """It takes and gives pandas, and is not charged for the conversion."""

    def __init__(self, path: Path, is_new: bool) -> None:
        import arcticdb

        self.library = arcticdb.Arctic(f"lmdb://{path}").get_library("l", create_if_missing=is_new)

    def replace(self, rows: Any) -> None:
        self.library.write("t", rows)

    def read(self) -> Any:
        return self.library.read("t").data


class DeltaRs:
    def __init__(self, path: Path, is_new: bool) -> None:
        import deltalake

        self.delta, self.path = deltalake, path / "t"

    def replace(self, rows: pa.Table) -> None:
        self.delta.write_deltalake(self.path, rows, mode="overwrite")

    def read(self) -> pa.Table:
        return self.delta.DeltaTable(self.path).to_pyarrow_table()


class DuckLake:
    """DuckDB itself is started once, and only the lake is opened afresh."""

    connection: Any = None

    def __init__(self, path: Path, is_new: bool) -> None:
        from benches.data import duckdb_with

        DuckLake.connection = DuckLake.connection or duckdb_with("ducklake")
        self.connection.execute("detach database if exists lake")
        self.connection.execute(f"attach 'ducklake:{path}/t.ducklake' as lake")

    def replace(self, rows: pa.Table) -> None:
        self.connection.register("given", rows)
        self.connection.execute("create or replace table lake.t as from given")

    def read(self) -> pa.Table:
        return self.connection.sql("from lake.t").to_arrow_table()


class PyIceberg:
    def __init__(self, path: Path, is_new: bool) -> None:
        from pyiceberg.catalog.sql import SqlCatalog

        self.catalog = SqlCatalog("c", uri=f"sqlite:///{path}/c.db", warehouse=f"file://{path}")
        self.table = None if is_new else self.catalog.load_table("n.t")

    def replace(self, rows: pa.Table) -> None:
        if self.table:
            self.table.overwrite(rows)
        else:
            self.catalog.create_namespace("n")
            self.table = self.catalog.create_table("n.t", rows.schema)
            self.table.append(rows)

    def read(self) -> pa.Table:
        assert self.table
        return self.table.scan().to_arrow()


PEERS: dict[str, Callable[[Path, bool], Peer]] = {
    "Tenter": Tenter,
    "Tenter, os": TenterUnsynced,
    "Lance": Lance,
    "ArcticDB": ArcticDb,
    "delta-rs": DeltaRs,
    "DuckLake": DuckLake,
    "PyIceberg": PyIceberg,
}


def as_taken(name: str, rows: pa.Table) -> Any:
    """ArcticDB has no decimals or dates, so it gets floats and times in their place."""
    return simplified(rows).to_pandas() if name == "ArcticDB" else rows


def simplified(rows: pa.Table) -> pa.Table:
    def simple(kind: pa.DataType) -> pa.DataType:
        if pa.types.is_decimal(kind):
            return pa.float64()
        return pa.timestamp("ns") if pa.types.is_date(kind) else kind

    return rows.cast(pa.schema(field.with_type(simple(field.type)) for field in rows.schema))


def is_same(read: Any, written: pa.Table, order: list[str]) -> bool:
    """Only the order of rows, and the layout of a type, may differ."""
    if not isinstance(read, pa.Table):
        read, written = pa.Table.from_pandas(read, preserve_index=False), simplified(written)
    read = read.cast(written.schema)
    return bool(read == written or read.sort_by([(key, "ascending") for key in order]) == written)

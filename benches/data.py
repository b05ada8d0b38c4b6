"""The tables that several benchmarks share."""

import importlib
from pathlib import Path

import duckdb
import pyarrow as pa

from benches.measure import process

SMALL_ROWS = 1_000


def small(turn: int) -> pa.Table:
    """Each turn's differs, so that a stale read shows."""
    return pa.table(
        {
            "id": range(SMALL_ROWS),
            "symbol": [f"S{n % 50:02}" for n in range(SMALL_ROWS)],
            "price": [turn + n / 7 for n in range(SMALL_ROWS)],
        }
    )


def tpch(folder: Path, scale: float = 1, tables: str | None = None, kind: str = "parquet") -> None:
    only = ["--tables", tables] if tables else []
    process("tpchgen-cli", kind, "--quiet", "-s", str(scale), *only, "-o", folder, cwd=Path.cwd())


def duckdb_with(extension: str) -> duckdb.DuckDBPyConnection:
    """The extension comes from its wheel, since DuckDB would otherwise download it."""
    [folder] = importlib.import_module(f"duckdb_extension_{extension}").__path__
    [file] = Path(folder).rglob("*.duckdb_extension")
    connection = duckdb.connect()
    connection.execute(f"load '{file}'")
    return connection

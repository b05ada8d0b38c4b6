"""Frames go in as anything with the Arrow C stream interface, and come out as pyarrow or Polars."""

from __future__ import annotations

import sys
from typing import Any, NoReturn, Protocol

import pyarrow as pa

from tenter import _native
from tenter.errors import InvalidArgument, TypeUnsupported

_gives_polars = False


class ArrowStream(Protocol):
    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


def use_polars(enabled: bool = True) -> None:
    """Makes Frames come out as `polars.DataFrame`, and not `pyarrow.Table`, in this process."""
    global _gives_polars
    if enabled:
        import polars  # noqa: F401
    _gives_polars = enabled


def to_arrow(frame: _native.Frame) -> pa.Table:
    return pa.RecordBatchReader.from_stream(frame.export()).read_all()


def to_polars(frame: _native.Frame) -> Any:
    import polars

    return polars.from_arrow(to_arrow(frame), rechunk=False)


def give(frame: _native.Frame) -> Any:
    return to_polars(frame) if _gives_polars else to_arrow(frame)


def settled(value: Any) -> Any:
    """A stream can be read only once, and an edge may have many readers."""
    return value.read_all() if isinstance(value, pa.RecordBatchReader) else value


def snapshot(value: Any) -> Any:
    """`settled`, and safe from what its thread does next to a mutable Frame."""
    polars = sys.modules.get("polars")
    if polars and isinstance(value, polars.DataFrame):
        return value.clone()
    return value.copy() if _is_pandas(value) else settled(value)


def checked(frame: Any, user: str) -> Any:
    if type(frame) is _native.Frame or hasattr(frame, "__arrow_c_stream__"):
        return frame
    hint = "pass a pyarrow Table, a Polars or pandas DataFrame, or a DuckDB relation"
    raise InvalidArgument(
        f"{user} needs a Frame, and was given {type(frame).__name__}",
        "call .collect() on it" if hasattr(frame, "collect") else hint,
    )


def stream_of(frame: Any) -> object:
    """Called by the native module for the capsule of a frame that is going in."""
    checked(frame, "publish")
    polars, needs_mending = sys.modules.get("polars"), False
    if polars and isinstance(frame, polars.DataFrame):
        # Polars would export pointers for the first, and types of its own for the others.
        private = ("Object", "Int128", "UInt128")
        for name, kind in frame.schema.items():
            if _leaf_types(kind) & set(private):
                raise TypeUnsupported(
                    f"column {name!r} is {kind}, which is no Arrow type", "cast it"
                )
            # It gives such a column a buffer, which pyarrow forgives and the Rust reader does not.
            needs_mending |= "Null" in _leaf_types(kind)
    try:
        if needs_mending:
            frame = pa.RecordBatchReader.from_stream(frame)
        elif _is_pandas(frame) and len(frame) == 0:
            frame = _with_one_batch(pa.Table.from_pandas(frame))
        elif isinstance(frame, pa.Table) and len(frame) == 0:
            frame = _with_one_batch(frame)
        return frame.__arrow_c_stream__(None)
    except (ValueError, TypeError, OverflowError, NotImplementedError) as cause:
        refuse(frame, cause)


def _is_pandas(frame: object) -> bool:
    return "pandas" in sys.modules and isinstance(frame, sys.modules["pandas"].DataFrame)


def _with_one_batch(empty: pa.Table) -> pa.RecordBatchReader:
    """An empty table would stream no batch, and so lose its categories."""
    columns = [c.chunk(0) if c.num_chunks else pa.nulls(0, c.type) for c in empty.columns]
    batch = pa.RecordBatch.from_arrays(columns, schema=empty.schema)
    return pa.RecordBatchReader.from_batches(empty.schema, [batch])


def _leaf_types(kind: Any) -> set[str]:
    inner = [field.dtype for field in getattr(kind, "fields", [])] or [getattr(kind, "inner", None)]
    return {str(kind)}.union(*(_leaf_types(part) for part in inner if part is not None))


def refuse(frame: Any, cause: BaseException) -> NoReturn:
    """Raises the error for a frame that cannot cross, naming a pandas column at fault."""
    place = f"the {type(frame).__name__}"
    for name, column in frame.items() if _is_pandas(frame) else ():
        try:
            pa.array(column)
        except (ValueError, TypeError, OverflowError, NotImplementedError):
            place = f"column {name!r}"
            break
    raise TypeUnsupported(
        f"{place} cannot be taken as Arrow: {cause}",
        "pass a table whose columns each have one Arrow type",
    ) from cause

"""Frames of each library round-trip exactly, through Parquet and through memory."""

from datetime import date, datetime, time, timedelta
from decimal import Decimal

import duckdb
import pandas as pd
import polars as pl
import polars.testing
import pyarrow as pa
import pytest

import tenter

NANOS = [1_700_000_000_123_456_789, None, -1]
MONEY = [Decimal("12345678901234567890.0123456789"), None, Decimal("-0.0000000001")]
NESTED = [[{"a": 1, "b": ["x", None]}], None, []]


@pytest.fixture(params=["directory", "memory"])
def round_trip(request, store):
    store = store if request.param == "directory" else tenter.make_memory_fabric_config().store

    def through(frame):
        data_id = f"t{len(store.datasets())}"
        store.publish(data_id, frame)
        return store.load(data_id)

    yield through
    tenter.use_polars(False)


def test_pyarrow(round_trip):
    sizes = pa.DictionaryArray.from_arrays(
        pa.array([2, None, 0], pa.int8()), ["s", "m", "l"], ordered=True
    )
    table = pa.table(
        {
            "zoned": pa.array(NANOS, pa.timestamp("ns", "Asia/Kathmandu")),
            "seconds": pa.array([1, None, 2], pa.timestamp("s", "+05:30")),
            "span": pa.array(NANOS, pa.duration("ns")),
            "money": pa.array(MONEY, pa.decimal128(38, 10)),
            "vast": pa.array(MONEY, pa.decimal256(60, 10)),
            "nested": NESTED,
            "map": pa.array([[(1, "a")], None, []], pa.map_(pa.int32(), pa.string())),
            "vector": pa.array([[1, 2], None, [3, 4]], pa.list_(pa.float32(), 2)),
            "size": sizes,
            "view": pa.array(["a long enough string", None, ""], pa.string_view()),
            "uuid": pa.array([b"0" * 16, None, b"1" * 16], pa.uuid()),
            "unsigned": pa.array([2**64 - 1, None, 0], pa.uint64()),
            "nothing": pa.nulls(3),
        },
        metadata={"origin": "test"},
    )
    all_null = pa.table([pa.nulls(2, field.type) for field in table.schema], schema=table.schema)
    for frame in (
        table,
        table.slice(1),
        pa.concat_tables([table, table]),
        table.schema.empty_table(),
        all_null,
    ):
        back = round_trip(frame)
        back.validate(full=True)
        assert back.schema.equals(frame.schema, check_metadata=True)
        assert back == frame


def test_polars(round_trip):
    tenter.use_polars()
    frame = pl.DataFrame(
        {
            "zoned": pl.Series(NANOS, dtype=pl.Datetime("ns", "Asia/Kathmandu")),
            "day": [date(1, 1, 1), None, date(9999, 12, 31)],
            "clock": [time(23, 59, 59, 999_999), None, time()],
            "span": [timedelta(microseconds=1), None, timedelta(days=-1)],
            "money": pl.Series(MONEY, dtype=pl.Decimal(38, 10)),
            "nested": NESTED,
            "vector": pl.Series([[1, 2], None, [3, 4]], dtype=pl.Array(pl.Float32, 2)),
            "category": pl.Series(["b", None, "a"], dtype=pl.Categorical),
            "size": pl.Series(["l", None, "s"], dtype=pl.Enum(["s", "m", "l"])),
            "tags": pl.Series([["x"], None, []], dtype=pl.List(pl.Categorical)),
            "bytes": [b"\0", None, b""],
            "nothing": [None, None, None],
        }
    )
    for variant in (
        frame,
        frame.slice(1),
        pl.concat([frame, frame]),
        frame.clear(),
        frame.clear(2),
    ):
        polars.testing.assert_frame_equal(round_trip(variant), variant, check_exact=True)


def test_pandas(round_trip):
    frame = pd.DataFrame(
        {
            "zoned": pd.to_datetime(pd.array(NANOS, "Int64"), utc=True).tz_convert("Europe/Oslo"),
            "money": MONEY,
            "count": pd.array([2**62 + 1, None, 0], "Int64"),
            "word": pd.array(["a", None, ""], "str"),
            "size": pd.Categorical(["l", None, "s"], ["s", "m", "l"], ordered=True),
            "record": [{"a": 1}, None, {"a": 2}],
            "ratio": [0.1, float("nan"), float("inf")],
        },
        index=pd.Index([datetime(2020, 1, day) for day in (1, 2, 3)], name="day"),
    )
    for variant in (frame, frame.iloc[1:2], frame.iloc[:0]):
        pd.testing.assert_frame_equal(round_trip(variant).to_pandas(), variant, check_exact=True)


def test_a_duckdb_relation_is_streamed_in(round_trip):
    assert round_trip(duckdb.sql("select range as n from range(300000)"))["n"].to_pylist() == list(
        range(300_000)
    )


@pytest.mark.parametrize(
    "make",
    [
        lambda: pa.table({"odd": pa.array([(1, 2, 3)], pa.month_day_nano_interval())}),
        lambda: pa.table(
            {"odd": pa.UnionArray.from_sparse(pa.array([0], pa.int8()), [pa.array([1])])}
        ),
        lambda: pl.DataFrame({"odd": pl.Series([object()], dtype=pl.Object)}),
        lambda: pl.DataFrame({"odd": pl.Series([[2**100]], dtype=pl.List(pl.Int128))}),
        lambda: pd.DataFrame({"odd": [1, "mixed"]}),
        lambda: pd.DataFrame({"odd": [1j]}),
    ],
)
def test_a_type_that_cannot_round_trip_is_refused_by_name(store, make):
    with pytest.raises(tenter.errors.TypeUnsupported, match=r"column .odd."):
        store.publish("t", make())
    assert store.datasets() == []

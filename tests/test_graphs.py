"""What the Python layer adds to the runtime, whose own rules are tested in Rust."""

from __future__ import annotations

import asyncio
import logging
import threading
import traceback
from dataclasses import dataclass
from datetime import datetime, timedelta

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import tenter
from tenter import TS, Frame, errors

T0 = datetime(2020, 1, 1)
SECOND = timedelta(seconds=1)


def values(graph, **options):
    return [value for _, value in tenter.run_graph(graph, **options)]


@tenter.node
def count(_, state: tenter.STATE):
    state.n = getattr(state, "n", 0) + 1
    return state.n


def counter(ticks):
    return count(tenter.schedule(SECOND, max_ticks=ticks))


def test_arguments_clock_and_optional_and_passive_inputs():
    @tenter.node(valid=["fast"], active=["fast"])
    def describe(fast, slow, *more, scale, clock: tenter.CLOCK):
        return ((clock.evaluation_time - T0).seconds, fast * scale, slow, more)

    def graph():
        slow = tenter.const("slow", delay=1.5 * SECOND)
        return describe(counter(2), slow, tenter.const(0), "plain", scale=10)

    assert values(graph, start_time=T0) == [
        (1, 10, None, (0, "plain")),
        (2, 20, "slow", (0, "plain")),
    ]


def test_a_compute_node_sees_which_input_ticked():
    @tenter.compute_node
    def flags(a: TS[int], b: TS[int]):
        return (a.value, a.modified, b.value, b.modified)

    assert values(lambda: flags(counter(2), 7)) == [(1, True, 7, False), (2, True, 7, False)]


def test_a_switch_restarts_its_branch_and_an_unknown_key_fails():
    key = tenter.node(lambda n: "b" if n == 3 else "a" if n < 6 else "c")
    ticks = []

    def graph():
        source = counter(6)
        cases = {"a": count, "b": tenter.node(lambda n: -n)}
        tenter.sink(lambda value: ticks.append(value))(tenter.switch(key(source), cases, source))

    with pytest.raises(errors.NodeFailed, match="no branch for 'c'"):
        tenter.run_graph(graph)
    assert ticks == [1, 2, -3, 1, 2]


def test_an_exception_names_its_node_and_keeps_its_traceback():
    @tenter.node
    def fragile(n):
        return 1 / (n - 2)

    @tenter.graph
    def inner():
        fragile(counter(3))

    with pytest.raises(
        errors.NodeFailed, match=r"node inner\.fragile raised ZeroDivisionError"
    ) as caught:
        tenter.run_graph(inner)
    assert isinstance(caught.value.__cause__, ZeroDivisionError)
    assert traceback.extract_tb(caught.value.__traceback__)[-1].line == "return 1 / (n - 2)"


def test_a_push_source_runs_on_its_own_thread_and_its_failure_ends_the_run():
    @tenter.push_source
    def words(push, last):
        push("first")
        push(last)

    def graph():
        pushed = words("last")
        tenter.stop_engine(tenter.node(lambda word: word == "last" or None)(pushed))
        return pushed

    assert values(graph, run_mode=tenter.EvaluationMode.REAL_TIME) == ["first", "last"]
    with pytest.raises(errors.WiringInvalid, match="push source"):
        tenter.run_graph(graph)
    with pytest.raises(errors.NodeFailed, match="node words raised ValueError"):
        tenter.run_graph(lambda: words(None), run_mode=tenter.EvaluationMode.REAL_TIME)


def test_a_live_graph_is_woken_by_another_process_and_stopped_by_an_event(project, store):
    stop, seen = threading.Event(), []

    @tenter.sink
    def on_tick(frame):
        seen.append(frame["n"][0].as_py())
        if len(seen) == 3:
            return stop.set()
        project.ok("publish", "t", "-", stdin=f"n\n{len(seen) + 1}")

    def graph():
        tenter.register_fabric_service(store.config)
        on_tick(tenter.subscribe_data("t"))

    project.ok("publish", "t", "-", stdin="n\n1")
    tenter.run_graph(graph, run_mode=tenter.EvaluationMode.REAL_TIME, stop=stop)
    assert seen == [1, 2, 3]


@pytest.mark.parametrize(
    ("how", "rows"),
    [
        ("inner", [("b", 1, 5), ("b", 1, 7)]),
        ("left", [("b", 1, 5), ("b", 1, 7), ("a", 2, None)]),
        ("full", [("b", 1, 5), ("b", 1, 7), ("a", 2, None), ("c", None, 6)]),
        ("semi", [("b", 1)]),
        ("anti", [("a", 2)]),
    ],
)
def test_joins_keep_their_keys_and_their_order(how, rows):
    left = pa.table({'the "key"': ["b", "a"], "n": [1, 2]})
    right = pl.DataFrame({"n": [5, 6, 7], 'the "key"': ["b", "c", "b"]})
    [joined] = values(
        lambda: tenter.join(tenter.const(left), tenter.const(right), 'the "key"', how)
    )
    assert [tuple(row.values()) for row in joined.to_pylist()] == rows
    assert joined.column_names == ['the "key"', "n", "n_right"][: len(rows[0])]


def test_sql_sees_the_time_of_its_cycle_and_only_the_tables_it_is_given():
    frame = pa.table({"n": [1, 2]})
    statement = "select sum(n) as total, date_part('year', now()) as year from prices.raw"
    [result] = values(
        lambda: tenter.sql(statement, {"prices/raw": tenter.const(frame)}), start_time=T0
    )
    assert result.to_pylist() == [{"total": 3, "year": 2020}]
    with pytest.raises(errors.WiringInvalid, match="prices/raw"):
        tenter.run_graph(lambda: tenter.sql(statement, prices=tenter.const(frame)))


@dataclass
class Price:
    symbol: str
    sizes: list[int]
    price: float | None


def test_a_typed_view_names_every_column_that_does_not_fit():
    def typed(**columns):
        return values(lambda: tenter.convert[TS[Frame[Price]]](tenter.const(pl.DataFrame(columns))))

    assert typed(symbol=["a"], sizes=[[1]], price=[1.0], more=[1])[0].num_columns == 4
    with pytest.raises(
        errors.SchemaMismatch,
        match=r"'symbol' is missing; column 'sizes' is .*; column 'price' is int64",
    ):
        typed(sizes=[["x"]], price=[1])


def test_a_memory_service_ends_with_its_run_and_a_configuration_outlives_runs(caplog):
    def graph(register):
        register()
        tenter.publish_data("t", tenter.const(pa.table({"n": [1]})))
        return tenter.node(lambda seen: seen.metrics["load.frames"])(tenter.diagnostics())

    def loaded(register):
        return values(lambda: (tenter.subscribe_data("t"), graph(register))[1])[-1]

    with caplog.at_level(logging.INFO, "tenter"):
        assert [loaded(tenter.register_memory_fabric_service) for _ in range(2)] == ["0", "0"]
    lines = ["service started, path=fabric", "the simulation ended with no cut of t"]
    assert caplog.messages == [*lines, "service stopped, path=fabric"] * 2

    with pytest.raises(errors.ServiceUnconfigured):
        loaded(lambda: None)
    config = tenter.make_memory_fabric_config(prefix="test/one")
    assert loaded(lambda: tenter.set_fabric_config(config)) == "0"
    tenter.set_fabric_config(config)
    try:
        assert loaded(lambda: None) == "1"
    finally:
        tenter.set_fabric_config(None)


@pytest.mark.parametrize(
    "wire",
    [
        lambda: tenter.DependencySelection.explicit("prices/raw"),
        lambda: tenter.DependencySelection.explicit(),
        lambda: tenter.dependency_handle("prices/raw"),
        lambda: tenter.publish_data("t", pa.table({"n": [1]})),
        lambda: tenter.publish_data("t", tenter.const(1), dependencies=["prices/raw"]),
        lambda: [tenter.register_memory_fabric_service(prefix=prefix) for prefix in "ab"],
        lambda: count(),
        lambda: tenter.node(lambda n, state=tenter.STATE: n)(tenter.const(1)),
        lambda: tenter.sink(asyncio.sleep)(tenter.const(1)),
        lambda: count([tenter.const(1)]),
        lambda: bool(tenter.const(1)),
    ],
)
def test_mistakes_in_wiring_are_named(wire):
    with pytest.raises(errors.WiringInvalid):
        tenter.run_graph(wire)


def test_a_stream_reaches_every_reader_and_a_pushed_frame_is_a_snapshot(caplog):
    config, pushed = tenter.make_memory_fabric_config(), threading.Event()

    @tenter.push_source
    def frames(push):
        frame = pd.DataFrame({"n": [0]})
        for n in range(5):
            frame.loc[0, "n"] = n
            push(frame)
        pushed.set()

    def graph():
        tenter.register_fabric_service(config)
        late = tenter.node(lambda frame: pushed.wait(60) and pa.table(frame).to_reader())(frames())
        tenter.publish_data("a", late)
        tenter.publish_data("b", late)
        tenter.stop_engine(tenter.node(lambda n: n == 3 or None)(count(late)))

    tenter.run_graph(graph, run_mode=tenter.EvaluationMode.REAL_TIME)
    for name in "ab":
        assert [cut[name]["n"].to_pylist() for cut in config.store.replay(name)] == [[0], [1], [2]]
    assert caplog.messages == ["the run ended with 2 pushed values still waiting"]


def test_a_join_does_not_read_text_as_numbers():
    sides = [pa.table({"k": [key]}) for key in ("01", 1)]
    with pytest.raises(errors.SchemaMismatch, match="string on the left, and int64"):
        tenter.run_graph(lambda: tenter.join(*map(tenter.const, sides), "k"))

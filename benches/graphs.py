"""What a cut of an awkward lineage costs, and what the service costs a graph that never uses it."""

import logging
from collections.abc import Callable
from datetime import datetime, timedelta
from functools import partial
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any

import pyarrow as pa

import tenter
from benches.measure import interleaved, require, verdict

ROW = pa.table({"n": [1]})
ROUNDS, TICKS = 21, 100_000

Shape = Callable[[tenter.Store, int], list[str]]


def acknowledgements(store: tenter.Store, count: int) -> list[str]:
    store.publish(
        "report", ROW, inputs=[store.publish("clean", ROW, inputs=[store.publish("raw", ROW)])]
    )
    for _ in range(count):
        store.ack("clean", inputs=[store.publish("raw", ROW)])
    return ["raw", "report"]


def inputs(store: tenter.Store, count: int) -> list[str]:
    store.publish("top", ROW, inputs=[store.publish(f"d{n}", ROW) for n in range(count)])
    store.publish("d0", ROW)
    return ["d0", "top"]


def chain(store: tenter.Store, count: int) -> list[str]:
    last = store.publish("d0", ROW)
    for n in range(1, count):
        last = store.publish(f"d{n}", ROW, inputs=[last])
    store.publish("d0", ROW)
    return ["d0", last.data_id]


def crossing(store: tenter.Store, count: int) -> list[str]:
    """The two roots agree at first, and then one's `y` falls while the other's rises."""
    xs, ys = ([store.publish(name, ROW) for _ in range(count)] for name in "xy")
    for n in range(count):
        store.publish("left", ROW, inputs=[xs[n], ys[n]])
        store.publish("right", ROW, inputs=[xs[n], ys[-n] if n != count // 2 else ys[0]])
    return ["left", "right"]


def examined(shape: Shape, count: int) -> tuple[int, int]:
    config = tenter.make_memory_fabric_config()
    roots = shape(config.store, count)
    require(config.store.cut(*roots).receipt is not None, f"no cut of {shape.__name__}")

    def snapshot() -> Any:
        tenter.register_fabric_service(config)
        for root in roots:
            tenter.subscribe_data(root)
        return tenter.diagnostics()

    [*_, (_, last)] = tenter.run_graph(snapshot, start_time=datetime(2200, 1, 1)) or []
    revisions, edges = (
        int(last.metrics[f"resolution.{n}_examined"]) for n in ("revisions", "edges")
    )
    [time] = interleaved(ROUNDS, partial(config.store.cut, *roots))
    print(
        f"{shape.__name__}, {count:,}: {revisions:,} revisions, {edges:,} edges,",
        f"{time * 1e3:.3f} ms",
    )
    return revisions, edges


def resolve(_: Path) -> bool:
    met = verdict("at most 32 revisions", examined(acknowledgements, 2_048)[0] <= 32)
    for shape, count in [(inputs, 128), (chain, 256)]:
        growth = max(
            b / a for a, b in zip(examined(shape, count), examined(shape, 10 * count), strict=True)
        )
        met &= verdict(
            f"at most 11 times the work at ten times the size ({growth:.1f})", growth <= 11
        )
    examined(crossing, 24)
    return met


def idle_service(_: Path) -> bool:
    """A service that starts logs a line, so the log shows whether one did."""
    heard = BufferingHandler(capacity=TICKS)
    log, config = logging.getLogger("tenter"), tenter.make_memory_fabric_config()
    log.setLevel(logging.INFO)
    log.addHandler(heard)

    def run(registers: bool) -> None:
        beats: list[bool] = []

        def plain() -> None:
            if registers:
                tenter.register_fabric_service(config)
            tenter.sink(lambda beat: beats.append(beat))(
                tenter.schedule(timedelta(seconds=1), max_ticks=TICKS)
            )

        tenter.run_graph(plain)
        require(len(beats) == TICKS, "the ticks")

    without, registered = interleaved(ROUNDS, partial(run, False), partial(run, True))
    print(f"{TICKS:,} ticks: {without * 1e3:.1f} ms, and {registered * 1e3:.1f} with a store")
    return verdict(f"no service starts ({registered / without:.2f} of the time)", not heard.buffer)

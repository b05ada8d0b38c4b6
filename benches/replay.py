"""Replaying a memory store's revisions into a Python sink, beside hgraph-fabric."""

import json
import logging
import sys
import time
from datetime import datetime, timedelta
from pathlib import Path
from statistics import median
from typing import Any

from benches.measure import MIB, apart, verdict

SHORT, LONG = 2_000, 100_000
ROUNDS = 5


def resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * 4096


def measure(name: str, revisions: int) -> dict[str, float]:
    """The same graphs on either engine. Each tick's Frame is read, and the sum is checked."""
    import pyarrow as pa

    engine: Any = __import__(name)
    fabric: Any = __import__("hgraph_fabric") if name == "hgraph" else engine
    logging.disable(logging.CRITICAL)
    config = fabric.make_memory_fabric_config()
    counted, seen = iter(range(revisions)), [0, 0, 0]

    def make(beat: Any) -> Any:
        return pa.table({"n": [next(counted)], "symbol": ["AAA"], "price": [1.5]})

    def read(frame: Any) -> None:
        seen[0] += 1
        seen[1] += frame.value.column(0)[0].as_py()
        if seen[0] % 1_000 == 0:
            seen[2] = max(seen[2], resident_bytes())

    # The peer wires by annotations, and their classes depend on the engine.
    make.__annotations__ = {"beat": engine.TS[bool], "return": engine.TS[engine.Frame]}
    read.__annotations__ = {"frame": engine.TS[engine.Frame]}

    def fill() -> None:
        fabric.register_fabric_service(config)
        beats = engine.schedule(timedelta(seconds=1), max_ticks=revisions)
        fabric.publish_data("prices", engine.compute_node(make)(beats))

    def replay() -> None:
        fabric.register_fabric_service(config)
        engine.sink_node(read)(fabric.subscribe_data("prices"))

    interval = {"start_time": engine.MIN_ST, "end_time": datetime(2200, 1, 1)}
    engine.run_graph(engine.graph(fill), **interval)
    before, rates = resident_bytes(), []
    for _ in range(ROUNDS):
        seen[:2], started = [0, 0], time.perf_counter()
        engine.run_graph(engine.graph(replay), **interval)
        rates.append(revisions / (time.perf_counter() - started))
        if seen[:2] != [revisions, revisions * (revisions - 1) // 2]:
            raise RuntimeError(f"{name} gave {seen[0]} ticks of {revisions}, or wrong ones")
    return {"rate": median(rates), "growth": (seen[2] - before) / MIB}


def run(scratch: Path) -> bool:
    results = []
    for name, revisions in [("hgraph", SHORT), ("tenter", SHORT), ("tenter", LONG)]:
        result = apart(__name__, name, revisions)
        results.append(result)
        rate, growth = result["rate"], result["growth"]
        print(f"{name}, {revisions:,} revisions: {rate:,.0f} ticks/s, grew {growth:.1f} MiB")
    peer, short, long = results
    lead, held = short["rate"] / peer["rate"], long["rate"] / short["rate"]
    return all(
        [
            verdict(f"at least 10 times hgraph-fabric's rate ({lead:.1f})", lead >= 10),
            verdict(f"at least 0.8 of that rate at {LONG:,} revisions ({held:.2f})", held >= 0.8),
            verdict(
                "no more than 2 MiB of growth beyond the short replay's",
                long["growth"] <= short["growth"] + 2,
            ),
        ]
    )


if __name__ == "__main__":
    print(json.dumps(measure(sys.argv[1], int(sys.argv[2]))))

"""Against the real hgraph-fabric wheel, used only through its public functions."""

import dataclasses
import types
from datetime import datetime

import hgraph
import hgraph_fabric
import pyarrow as pa

import tenter

IMPORTS = {
    hgraph: """
from hgraph import CLOCK, STATE, TS, CompoundScalar, Frame, compute_node, convert, graph, join
from hgraph_fabric import DependencySelection, dependency_handle, publish_data, subscribe_data
""",
    tenter: """
from tenter import CLOCK, STATE, TS, CompoundScalar, Frame, compute_node, convert, graph, join
from tenter import DependencySelection, dependency_handle, publish_data, subscribe_data
""",
}

COMPONENT = """
from dataclasses import dataclass

@dataclass(frozen=True)
class Price(CompoundScalar):
    symbol: str
    price: int

@dataclass(frozen=True)
class Instrument(CompoundScalar):
    symbol: str
    sector: str

@compute_node
def when_dear(prices: TS[Frame]) -> TS[Frame]:
    return prices.value if prices.value["price"][0].as_py() >= 100 else None

@graph
def component() -> None:
    prices, instruments = subscribe_data("prices"), subscribe_data("instruments")
    joined = join(
        convert[TS[Frame[Price]]](prices), convert[TS[Frame[Instrument]]](instruments), on="symbol"
    )
    publish_data("enriched", joined)
    publish_data("dear", when_dear(prices))
    only_instruments = DependencySelection.explicit(dependency_handle(instruments))
    publish_data("stated", when_dear(prices), dependencies=only_instruments)
"""

SCRIPT = [
    ("sector", "oil"),
    ("price", 100),
    ("price", 50),
    ("sector", "gas"),
    ("price", 120),
    ("price", 60),
]
ROOTS = [
    ("prices", "enriched"),
    ("prices", "dear"),
    ("instruments", "dear"),
    ("instruments", "stated"),
    ("prices", "stated"),
]


def observe(engine, fabric, directory):
    """Runs the component after each publication, then replays each output beside an input.

    The peer does not show its revisions, but a reader's ticks follow from their lineage. The
    component keeps up with its inputs, since the peer lets a root fall below its floor otherwise.
    """
    source = directory / f"component_{engine.__name__}.py"
    source.write_text(IMPORTS[engine] + COMPONENT)
    module = types.ModuleType(source.stem)
    exec(compile(source.read_text(), source, "exec"), module.__dict__)
    config = fabric.make_memory_fabric_config()

    def run(wire, start=engine.MIN_ST):
        @engine.graph
        def host() -> None:
            fabric.register_fabric_service(config)
            wire()

        engine.run_graph(host, start_time=start, end_time=datetime(2200, 1, 1))

    for column, value in SCRIPT:
        frame = pa.table({"symbol": ["A"], column: [value]})
        data_id = "prices" if column == "price" else "instruments"
        run(
            lambda f=frame, i=data_id: fabric.publish_data(
                i, engine.const(f, engine.TS[engine.Frame])
            )
        )
        run(module.component, start=datetime(2100, 1, 1))

    ticks = []

    @engine.sink_node
    def record(frame: engine.TS[engine.Frame], name: str, _clock: engine.CLOCK = None):
        ticks.append((_clock.evaluation_time, name, frame.value.to_pylist()))

    seen = {}
    for roots in ROOTS:
        ticks.clear()
        run(lambda roots=roots: [record(fabric.subscribe_data(root), root) for root in roots])
        times = sorted({time for time, _, _ in ticks})
        seen[roots] = [{name: rows for at, name, rows in ticks if at == time} for time in times]
    return seen, config


def test_one_component_gives_the_same_ticks_and_lineage_on_both(tmp_path):
    theirs, _ = observe(hgraph, hgraph_fabric, tmp_path)
    ours, config = observe(tenter, tenter, tmp_path)
    assert ours == theirs
    assert all(len(cycles) >= 3 for cycles in ours.values())
    lineage = {
        name: [
            [input.data_id for input in revision.dependencies]
            for revision in config.store.log(name)
        ]
        for name in ("enriched", "dear", "stated")
    }
    assert lineage == {
        "enriched": [["instruments", "prices"]] * 5,
        "dear": [["prices"]] * 4,
        "stated": [["instruments"]] * 3,
    }


def test_each_side_decodes_the_others_documents(project, store):
    frame = pa.table({"n": [1]})
    raw = store.publish("prices/ré", frame, backdate="2020-01-01")
    first = store.publish("made", frame, inputs=[raw])
    store.publish("made", frame, inputs=[raw], self_predecessor=first.output_version)
    root = project.path / ".tenter/store"
    slots = sorted(root.glob("*/revision/*"))
    assert len(slots) == 3
    for slot in slots:
        ours, theirs = (
            tenter.decode_revision(slot.read_bytes()),
            hgraph_fabric.decode_revision(slot.read_bytes()),
        )
        shared = dataclasses.astuple(theirs)
        assert dataclasses.astuple(ours)[: len(shared)] == shared
        assert tenter.encode_revision(ours) == slot.read_bytes()
        back = tenter.decode_revision(hgraph_fabric.encode_revision(theirs))
        assert dataclasses.astuple(back)[: len(shared)] == shared
    assert hgraph_fabric.decode_latest_reference((root / "made/latest").read_bytes()) == 2
    assert hgraph_fabric.decode_as_of_reference(min(root.glob("made/as_of/*")).read_bytes()) == 1

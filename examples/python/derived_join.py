"""Join two datasets through typed views, with lineage that is found and lineage that is stated."""

from dataclasses import dataclass

import pyarrow as pa

import tenter
from tenter import TS, DependencySelection, Frame, convert

config = tenter.make_memory_fabric_config()


@dataclass
class Price:
    symbol: str
    price: float


@dataclass
class Instrument:
    symbol: str
    sector: str


@tenter.graph
def host() -> None:
    tenter.register_fabric_service(config)
    prices, instruments = tenter.subscribe_data("prices/raw"), tenter.subscribe_data("instruments")
    typed = convert[TS[Frame[Price]]](prices), convert[TS[Frame[Instrument]]](instruments)
    enriched = tenter.join(*typed, on="symbol")
    tenter.publish_data("automatic", enriched)

    # Readers of this one are not held back by a change of instruments.
    only_prices = DependencySelection.explicit(tenter.dependency_handle(prices))
    tenter.publish_data("explicit", enriched, dependencies=only_prices)


config.store.publish("instruments", pa.table({"symbol": ["AAA"], "sector": ["energy"]}))
config.store.publish("prices/raw", pa.table({"symbol": ["AAA"], "price": [10.0]}))
tenter.run_graph(host)
for name in ("automatic", "explicit"):
    inputs = ", ".join(input.data_id for input in config.store.log(name)[-1].dependencies)
    print(f"{name}: {config.store.load(name)['sector'][0]}, from {inputs}")

"""Publish three versions from a graph, then look them up with no graph and no cut."""

from dataclasses import dataclass
from datetime import timedelta

import pyarrow as pa

import tenter

config = tenter.make_memory_fabric_config()


@dataclass
class Count:
    ticks: int = 0


@tenter.node
def count(_: bool, state: tenter.STATE[Count]) -> pa.Table:
    state.ticks += 1
    return pa.table({"count": [state.ticks]})


@tenter.graph
def host() -> None:
    tenter.register_fabric_service(config)
    tenter.publish_data("counter", count(tenter.schedule(timedelta(minutes=1), max_ticks=3)))


tenter.run_graph(host)
first = config.store.log("counter")[0].as_of
print("latest:", tenter.load_data(config, "counter")["count"][0])
print("first:", tenter.load_data(config, "counter", first)["count"][0])
print("before:", tenter.load_data(config, "counter", first - tenter.MIN_TD))

"""Publish one Frame from a graph."""

import pyarrow as pa

import tenter

config = tenter.make_memory_fabric_config()


@tenter.graph
def host() -> None:
    tenter.register_fabric_service(config)
    prices = pa.table({"symbol": ["AAA", "BBB"], "price": [10.0, 20.0]})
    tenter.publish_data("prices/raw", tenter.const(prices))


tenter.run_graph(host)
[revision] = config.store.log("prices/raw")
print(f"{revision.data_id} is at revision {revision.revision}")

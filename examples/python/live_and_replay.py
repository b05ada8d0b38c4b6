"""One component follows the present, and then replays the same history."""

import pyarrow as pa

import tenter

config = tenter.make_memory_fabric_config()


@tenter.node
def total(prices: pa.Table) -> int:
    return int(sum(prices["price"].to_pylist()))


@tenter.graph
def component() -> tenter.TS[int]:
    return total(tenter.subscribe_data("prices/raw"))


@tenter.node
def next_prices(seen: int) -> bool | None:
    """Stands in for another job: it publishes again each time that the component has ticked."""
    if seen >= 30:
        return True
    config.store.publish("prices/raw", pa.table({"price": [seen, 10]}))
    return None


@tenter.graph
def host(is_live: bool) -> tenter.TS[int]:
    tenter.register_fabric_service(config)
    totals = component()
    if is_live:
        tenter.stop_engine(next_prices(totals))
    return totals


config.store.publish("prices/raw", pa.table({"price": [10]}))
live = tenter.run_graph(host, True, run_mode=tenter.EvaluationMode.REAL_TIME) or []
replayed = tenter.run_graph(host, False, run_mode=tenter.EvaluationMode.SIMULATION) or []
print("live:", [value for _, value in live])
print("replayed:", [value for _, value in replayed])

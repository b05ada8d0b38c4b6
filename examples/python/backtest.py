"""Trade a signal over imported history. A price is never paired with a signal from its future."""

from dataclasses import dataclass

import pyarrow as pa

import tenter

config = tenter.make_memory_fabric_config()
for day, price, position in [(5, 100, 1), (6, 103, 1), (7, 101, -1), (8, 97, 0)]:
    close = config.store.publish(
        "price", pa.table({"price": [price]}), backdate=f"2020-01-0{day}T16:00Z"
    )
    signal = pa.table({"position": [position]})
    config.store.publish("signal", signal, inputs=[close], backdate=f"2020-01-0{day}T18:00Z")


@dataclass
class Book:
    position: int = 0
    cash: int = 0


@tenter.node
def trade(prices: pa.Table, signal: pa.Table, book: tenter.STATE[Book]) -> int:
    price, wanted = prices["price"][0].as_py(), signal["position"][0].as_py()
    book.cash -= (wanted - book.position) * price
    book.position = wanted
    return int(book.cash + book.position * price)


@tenter.graph
def host() -> tenter.TS[int]:
    tenter.register_fabric_service(config)
    return trade(tenter.subscribe_data("price"), tenter.subscribe_data("signal"))


for time, profit in tenter.run_graph(host, start_time="2020-01-01", end_time="2020-02-01") or []:
    print(f"{time:%Y-%m-%dT%H:%M:%SZ} {profit}")

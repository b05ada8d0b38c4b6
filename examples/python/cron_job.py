"""A scheduled script needs no graph: read a cut, then publish or acknowledge."""

import tempfile

import pyarrow as pa
import pyarrow.compute as pc

import tenter


def job(store: tenter.Store) -> str:
    cut = store.cut("prices/raw")
    alerts = cut["prices/raw"].filter(pc.field("price") > 100)
    if alerts == store.load("alerts"):
        store.ack("alerts", inputs=cut)
        return "acknowledged"
    store.publish("alerts", alerts, inputs=cut)
    return "published"


with tempfile.TemporaryDirectory() as project:
    store = tenter.open(project, create=True)
    for prices in ([90, 120], [95, 120], [105, 120]):
        store.publish("prices/raw", pa.table({"price": prices}))
        print(job(store))

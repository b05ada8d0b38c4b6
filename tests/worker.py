"""One of the processes of `test_processes.py`: `source`, `reader`, or a child and its `align`."""

import json
import sys
import time

import pyarrow as pa

import tenter

role, align = sys.argv[1], sys.argv[2] if len(sys.argv) > 2 else None
store = tenter.open()


@tenter.node
def count(_, state: tenter.STATE):
    state.n = getattr(state, "n", 1) + 1
    return pa.table({"n": [state.n]})


@tenter.node
def slowly(frame):
    time.sleep({"left": 0.11, "right": 0.17}[role])
    return frame


@tenter.sink
def write(*frames):
    with open("read.jsonl", "a") as file:
        print(json.dumps([frame["n"][0].as_py() for frame in frames]), file=file)


def host():
    tenter.register_fabric_service(store.config)
    if role == "source":
        tenter.publish_data("fast", count(tenter.schedule("10ms")))
    elif role == "reader":
        write(*map(tenter.subscribe_data, ("fast", "left", "right")))
    else:
        tenter.publish_data(role, slowly(tenter.subscribe_data("fast")))


tenter.run_graph(host, run_mode=tenter.EvaluationMode.REAL_TIME, align=align)

"""Lands a writer's 200 runs, and logs each one after it has been reported."""

import sys
from pathlib import Path

import pyarrow as pa

import tenter

writer, store = int(sys.argv[1]), tenter.open(".")
log = Path(f"reported-{writer}")
log.touch()
with log.open("a", buffering=1) as reported:
    for run in range(len(log.read_text().split()), 200):
        rows = pa.table({"writer": [writer] * 3, "run": [run] * 3, "part": [0, 1, 2]})
        print(store.land("t", rows, run_id=f"{writer}/{run}").commit_seq, file=reported)

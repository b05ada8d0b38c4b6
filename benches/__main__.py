import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from benches import cluster, land, large_csv, replay, serve
from benches.measure import hardware

BENCHMARKS: dict[str, Callable[[Path], bool]] = {
    "land": land.run,
    "large-csv": large_csv.run,
    "replay": replay.run,
    "serve": serve.load,
    "policy": serve.policy,
    "cluster": cluster.run,
}


def main(names: list[str]) -> int:
    if unknown := set(names) - set(BENCHMARKS):
        print(f"unknown: {', '.join(unknown)}; there are {', '.join(BENCHMARKS)}", file=sys.stderr)
        return 2
    print(hardware())
    met = True
    for name in names or BENCHMARKS:
        print(f"\n== {name}", flush=True)
        with tempfile.TemporaryDirectory(prefix="tenter-bench-") as scratch:
            met &= BENCHMARKS[name](Path(scratch))
    return 0 if met else 1


sys.exit(main(sys.argv[1:]))

"""What a commit costs on S3, and how soon a subscriber in another process hears of it."""

import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

import pyarrow as pa
from proxies import S3Proxy, round_trips, until_accepted
from servers import Broker, aws_environment, start_minio

import tenter
from benches.measure import verdict

ROUNDS = 200
ROWS = pa.table({"id": range(1000), "price": [n / 7 for n in range(1000)], "side": ["b"] * 1000})

SUBSCRIBER = """
import time, tenter
@tenter.sink
def tell(frame):
    print(time.monotonic(), frame.num_rows, flush=True)
def host():
    tenter.register_fabric_service(tenter.open().config)
    tell(tenter.subscribe_data("t"))
tenter.run_graph(host, run_mode="real_time")
"""


def project(path: Path, declaration: str) -> tenter.Store:
    path.mkdir()
    (path / "tenter.toml").write_text(declaration)
    return tenter.open(path, create=True)


def requests_of_a_commit(path: Path, endpoint: str) -> bool:
    with S3Proxy(endpoint) as proxy:
        store = project(path, f"[store]\nurl = 's3://bench/count'\ns3.endpoint = '{proxy.url}'")
        inputs = [store.publish("input", ROWS)]
        store.publish("t", ROWS, inputs=inputs)
        # The delay makes requests that were sent together overlap.
        proxy.delay, trips = 0.05, {}
        for name, writer in [("warm", store), ("new", tenter.open(path))]:
            proxy.take()
            writer.publish("t", ROWS, inputs=inputs)
            sent = proxy.take()
            trips[name] = round_trips(until_accepted(sent))
            print(
                f"{name}, one input: accepted after {len(until_accepted(sent))} requests in "
                f"{trips[name]} round trips; {len(sent)} in {round_trips(sent)} with the indexes"
            )
    return verdict("a warm commit is accepted within 3 round trips", trips["warm"] <= 3)


def latency(name: str, path: Path, declaration: str) -> None:
    store, delays = project(path, declaration), []
    store.publish("t", ROWS)
    command = [sys.executable, "-c", SUBSCRIBER]
    with subprocess.Popen(command, cwd=path, stdout=subprocess.PIPE, text=True) as subscriber:
        try:
            assert subscriber.stdout
            subscriber.stdout.readline()
            for turn in range(ROUNDS):
                time.sleep(0.02)
                started = time.monotonic()
                store.publish("t", ROWS.slice(turn))
                heard, rows = subscriber.stdout.readline().split()
                if int(rows) != ROWS.num_rows - turn:
                    raise RuntimeError(f"turn {turn} gave {rows} rows")
                delays.append(float(heard) - started)
        finally:
            subscriber.kill()
    percentiles = statistics.quantiles(delays, n=100)
    print(f"{name}: p50 {percentiles[49] * 1e3:.1f} ms, p99 {percentiles[98] * 1e3:.1f} ms")


def run(scratch: Path) -> bool:
    with start_minio(scratch) as minio, Broker().start() as broker:
        os.environ.update(aws_environment(minio.meta.endpoint_url))
        minio.create_bucket(Bucket="bench")
        met = requests_of_a_commit(scratch / "count", minio.meta.endpoint_url)
        quick = {"fetch.wait.max.ms": 1}
        latency("directory, file watch", scratch / "watch", "")
        latency("directory, Kafka", scratch / "kafka", f"store.notices = {broker.notices(**quick)}")
        on_s3 = f"store.url = 's3://bench/t'\nstore.notices = {broker.notices(**quick)}"
        latency("MinIO, Kafka", scratch / "s3", on_s3)
    return met

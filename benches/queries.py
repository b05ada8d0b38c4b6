"""The first answer of a new process, and the second answer of a server."""

import statistics
from pathlib import Path

import tenter
from benches import data
from benches.measure import duckdb, interleaved, process, require, verdict
from benches.serve import Client, serving

ROUNDS = 21


def command(scratch: Path) -> bool:
    store, sql = tenter.open(scratch, create=True), "select count(*), max(price) from {}"
    store.publish("t", data.small(0))
    [part], answers = store.files("t"), set()

    def ask_tenter() -> None:
        ran = process("tenter", "sql", sql.format("t"), "--format", "csv", cwd=scratch)
        answers.add(ran.stdout.splitlines()[1])

    def ask_duckdb() -> None:
        answers.add(duckdb(sql.format(f"'{part}'"), scratch).stdout.strip())

    ours, theirs = interleaved(ROUNDS, ask_tenter, ask_duckdb)
    require(len(answers) == 1, str(answers))
    print(f"tenter sql: {ours * 1e3:.1f} ms; Python and DuckDB: {theirs * 1e3:.1f} ms")
    return verdict(f"faster ({theirs / ours:.1f} times)", ours < theirs)


def again(scratch: Path) -> bool:
    data.tpch(scratch, tables="lineitem")
    store, pairs = tenter.open(scratch, create=True), []
    store.publish("lineitem", scratch / "lineitem.parquet")
    with serving(scratch) as (address, _):
        client = Client(address, store.mint_token("reader", read="*"))
        for quantity in range(ROUNDS):
            sql = f"select sum(l_extendedprice) from lineitem where l_quantity > {quantity}"
            (first, answer), (second, repeated) = client.query(sql), client.query(sql)
            require(answer == repeated, sql)
            pairs.append((first, second))
    first, second = (statistics.median(column) for column in zip(*pairs, strict=True))
    print(f"first {first * 1e3:.1f} ms, again {second * 1e3:.2f} ms")
    return verdict(f"20 times faster ({first / second:.0f})", first >= 20 * second)

"""Publishing a 5 GB CSV, beside DuckDB turning the same file into zstd Parquet."""

from pathlib import Path

from benches.measure import MIB, duckdb, process, verdict

ROWS = 52_000_000
LEAST_FILE_BYTES = 5_000_000_000
MOST_PEAK_BYTES = 512 * MIB

GENERATE = f"""copy (
    select range as id, 'S' || hash(range) % 5000 as symbol,
           (hash(range + 1) % 100000) / 100 as price, nullif(hash(range + 2) % 1000, 0) as size,
           timestamp '2026-01-01' + to_seconds(range) as at, md5(range::text) as reference,
           'desk ' || range % 40 || ', floor ' || range % 7 as note
    from range({ROWS})) to 'large.csv'"""

SUMMARY = "select count(*), count(size), sum(id), max(reference) from {}"


def run(scratch: Path) -> bool:
    duckdb(GENERATE, scratch)
    file_bytes = (scratch / "large.csv").stat().st_size
    process("tenter", "init", cwd=scratch)
    ours = process("tenter", "publish", "large", "large.csv", cwd=scratch)
    peer = duckdb("copy (from 'large.csv') to 'peer.parquet' (compression zstd)", scratch)

    stored = process("tenter", "sql", SUMMARY.format("large"), "--format", "csv", cwd=scratch)
    expected = duckdb(SUMMARY.format("'peer.parquet'"), scratch).stdout.strip()
    if stored.stdout.splitlines()[1] != expected or file_bytes < LEAST_FILE_BYTES:
        raise RuntimeError(f"stored {stored.stdout!r} of {file_bytes} bytes, expected {expected!r}")

    parts = process("tenter", "files", "large", cwd=scratch).stdout.splitlines()
    written = {"Tenter": [Path(part) for part in parts], "DuckDB": [scratch / "peer.parquet"]}
    print(f"{file_bytes / 1e9:.2f} GB, {ROWS:,} rows")
    for name, cost in (("Tenter", ours), ("DuckDB", peer)):
        on_disk = sum(path.stat().st_size for path in written[name]) / MIB
        peak = cost.peak_bytes / MIB
        print(f"{name}: {cost.seconds:.1f} s, peak {peak:.0f} MiB, {on_disk:.0f} MiB on disk")
    print(
        f"Tenter / DuckDB: time {ours.seconds / peer.seconds:.2f}, "
        f"peak memory {ours.peak_bytes / peer.peak_bytes:.2f}"
    )
    return verdict("peak memory under 512 MiB", ours.peak_bytes < MOST_PEAK_BYTES)

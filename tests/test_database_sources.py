"""The Postgres and SQLite sources."""

import sqlite3
from contextlib import closing
from datetime import date, datetime, time, timezone
from decimal import Decimal

import pytest
from servers import PASSWORD

import tenter


@pytest.fixture(params=["postgres", "sqlite"])
def database(request, project, monkeypatch):
    """Gives a function that runs statements, and the start of a source that reads the database."""
    if request.param == "sqlite":
        with closing(sqlite3.connect(project.path / "source.db")) as connection:
            yield connection.executescript, "sqlite = 'source.db'"
        return
    server = request.getfixturevalue("postgres")
    server.run("drop table if exists orders")
    monkeypatch.setenv("DATABASE", server.secret_url)
    yield server.run, "postgres = 'env:DATABASE'"


def declare(project, *source, block=""):
    project.declare("\n".join(["[dataset.t]", block, "[dataset.t.source]", *source]))


def landed(project):
    return project.json("run", "--once")[0]["rows"] or 0


def test_no_row_is_lost_or_repeated_where_cursor_values_tie(project, database):
    run, source = database
    run("""create table orders (id int, "At" timestamp);
           insert into orders values (1, '2026-01-01 10:00:00'), (2, '2026-01-02 10:00:00'),
                                     (3, '2026-01-02 10:00:00')""")
    declare(project, source, "table = 'orders'", "cursor = 'At'", "batch_rows = 1")
    assert [landed(project), landed(project)] == [3, 0]
    # A row that ties with the watermark, and one that is an exact twin of a landed row.
    run("insert into orders values (0, '2026-01-02 10:00:00'), (3, '2026-01-02 10:00:00')")
    assert [landed(project), landed(project)] == [2, 0]
    run("""alter table orders add column note text;
           insert into orders values (4, '2026-01-02 10:00:00', null),
                                     (5, '2026-01-03 10:00:00', 'NA')""")
    assert [landed(project), landed(project)] == [2, 0]
    expected = [[n, "NA" if n == 5 else None] for n in (0, 1, 2, 3, 3, 4, 5)]
    assert project.rows("select id, note from t order by id") == expected

    run("insert into orders values (6, null, null)")
    assert "error[CursorInvalid]" in project.fails("run", "--once")


def test_with_no_cursor_only_new_and_changed_rows_land(project, database):
    run, source = database
    run("create table orders (id int, state text); insert into orders values (1, 'a'), (2, 'a')")
    declare(project, source, "query = 'select * from orders -- all of them'", block="key = ['id']")
    assert landed(project) == 2
    for state in "ba":
        run(f"update orders set state = '{state}' where id = 1")
        assert [landed(project), landed(project)] == [1, 0]
        assert project.rows("select * from t order by id") == [[1, state], [2, "a"]]


def test_a_source_only_reads_and_names_what_it_cannot_find(project, database):
    run, source = database
    run("create table orders (id int); insert into orders values (1)")
    for keys in [
        ["table = 'orders; drop table orders'"],
        ["query = 'delete from orders returning *'"],
        ["table = 'orders'", "cursor = 'absent'"],
    ]:
        declare(project, source, *keys)
        assert PASSWORD not in project.fails("run", "--once")
    declare(project, source, "table = 'orders'")
    assert landed(project) == 1


def test_postgres_types_arrive_exactly(project, postgres):
    postgres.run("""create schema "Odd"; create table "Odd".kinds as select
        9007199254740993 as big, 0.1::float8 + 0.2 as float, 'NaN'::float4 as nan, true as yes,
        12345678901234567890.12::numeric(22, 2) as money, 1 / 3.0 as third, '007' as code,
        '2026-01-02' as looks_dated, date '2026-03-04' as day, time '01:02:03.5' as clock,
        timestamptz '2026-01-02 03:04:05.000006+02' as instant, '\\x00ff'::bytea as bytes,
        '"12"'::jsonb as document, array[1, null] as list, null::int as nothing,
        interval '1 day' as span""")
    (project.path / "password").write_text(PASSWORD)
    source = [f"postgres = '{postgres.url}'", "password = 'file:password'"]
    declare(project, *source, """table = '"Odd".kinds'""", "cursor = 'instant'")
    assert 'column "third" is numeric with no precision' in project.run("run", "--once").stderr
    assert landed(project) == 0
    table = tenter.open(project.path).load("t")
    [row] = table.to_pylist()
    assert str(table.schema.field("nothing").type) == "int64" and str(row.pop("nan")) == "nan"
    assert row == {
        "big": 9007199254740993,
        "float": 0.1 + 0.2,
        "yes": True,
        "money": Decimal("12345678901234567890.12"),
        "third": "0.33333333333333333333",
        "code": "007",
        "looks_dated": "2026-01-02",
        "day": date(2026, 3, 4),
        "clock": time(1, 2, 3, 500000),
        "instant": datetime(2026, 1, 2, 1, 4, 5, 6, timezone.utc),
        "bytes": b"\x00\xff",
        "document": '"12"',
        "list": [1, None],
        "nothing": None,
        "span": "P1D",
    }


def test_postgres_is_reached_over_tls_and_verified_on_request(project, postgres, monkeypatch):
    query = "query = 'select ssl from pg_stat_ssl where pid = pg_backend_pid()'"
    monkeypatch.setenv("PASSWORD", PASSWORD)

    def connect(mode, *keys):
        url = f"postgres = '{postgres.url}&sslmode={mode}'"
        declare(project, url, query, "password = 'env:PASSWORD'", *keys)
        return project.run("run", "--once")

    assert connect("verify-full", f"ca_file = '{postgres.certificate}'").returncode == 0
    assert connect("require").stdout == "current t\n"
    assert project.rows("from t") == [[True]]
    assert "error[SourceRefused]" in connect("verify-full").stderr
    monkeypatch.setenv("PASSWORD", "wrong-7731")
    refusal = connect("prefer").stderr
    assert "password authentication failed" in refusal and "wrong-7731" not in refusal


def test_sqlite_columns_take_their_declared_types(project):
    with closing(sqlite3.connect(project.path / "source.db")) as connection:
        connection.executescript("""
            create table t (price real, zip text, paid boolean, day date, scan blob, other);
            insert into t values (1, '10001', 1, '2026-01-02', x'00ff', 9007199254740993)""")
    declare(project, "sqlite = 'source.db'", "table = 't'", "cursor = 'rowid'")
    assert [landed(project), landed(project)] == [1, 0]
    [row] = tenter.open(project.path).load("t").to_pylist()
    assert list(row.values()) == [1.0, "10001", True, date(2026, 1, 2), b"\0\xff", 2**53 + 1]


def test_a_cursor_of_floats_keeps_every_bit(project, database):
    run, source = database
    run("create table orders (id int, at double precision)")
    declare(project, source, "table = 'orders'", "cursor = 'at'")
    for at in ("1700000000.1343641", "1700000007.7887235"):
        for n in range(2):
            run(f"insert into orders values ({n}, {at})")
            assert [landed(project), landed(project)] == [1, 0]

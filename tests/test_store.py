"""The Python `Store`."""

import multiprocessing
import pickle
import signal
import subprocess
import sys
import threading
from datetime import date, datetime, timedelta, timezone

import duckdb
import pyarrow as pa
import pytest

import tenter
from tenter import errors


def numbers(*values):
    return pa.table({"n": list(values)})


def test_a_script_and_the_command_share_one_store(project, store):
    first = store.publish("prices/raw", numbers(1))
    cut = store.cut("prices/raw")
    store.publish("prices/enriched", cut["prices/raw"], inputs=cut)
    project.ok("publish", "prices/raw", "-", stdin="n\n2")

    statement = "select raw.n from prices.raw, prices.enriched"
    answer = store.sql(statement)
    assert (answer.to_arrow(), answer.consistent) == (numbers(1), True)
    assert [entry.behind for entry in answer.cut] == [0, 1]
    assert answer.receipt == project.json("sql", statement)["receipt"]
    assert duckdb.sql("select n from answer").fetchall() == [(1,)]
    [forest] = store.why("prices/raw", "prices/enriched")
    assert forest["lags"][0]["seen_version"] == first.output_version

    assert store.ack("prices/enriched", inputs=store.cut("prices/raw")).revision == 2
    assert store.sql(statement).to_polars()["n"].to_list() == [2]
    assert store.sql(statement, at=answer.receipt).to_arrow() == numbers(1)
    assert store.datasets() == ["prices/enriched", "prices/raw"]
    assert [status["state"] for status in store.status()] == ["current", "current"]


def test_times_are_taken_in_every_form(store):
    old = store.publish("t", numbers(1), backdate=date(2020, 1, 1))
    new = store.publish("t", numbers(2))
    east = timezone(timedelta(hours=2))
    for time in (datetime(2020, 1, 1), datetime(2020, 1, 1, 2, tzinfo=east), "1h ago", old.as_of):
        assert store.load("t", as_of=time) == numbers(1)
    assert store.load("t", as_of=datetime(2020, 1, 1, 1, tzinfo=east)) is None
    assert store.load("absent") is None
    assert store.diff("t", old.output_version, new.output_version)["n"].to_pylist() == [1, 2]
    store.revert("t", to=old.output_version)
    assert (store.load("t"), store.log("t")[:2]) == (numbers(1), [old, new])


def test_a_cut_says_why_it_has_no_frame_and_a_job_may_read_its_own_output(store):
    first = store.publish("total", numbers(1))
    pending = store.cut("total", "absent")
    assert (pending.status, pending.receipt, list(pending)) == (
        "pending",
        None,
        ["absent", "total"],
    )
    assert pending["total"] == numbers(1)
    with pytest.raises(errors.CutPending):
        pending["absent"]
    with pytest.raises(errors.CutPending):
        store.publish("other", numbers(1), inputs=pending)
    second = store.publish("total", numbers(2), inputs=store.cut("total"))
    assert (second.self_predecessor, second.dependencies) == (first.output_version, ())


def test_errors_carry_their_name_and_survive_pickling(store):
    assert all(
        issubclass(getattr(errors, n), errors.TenterError) for n in tenter._native.error_names()
    )
    store.publish("t", numbers(1))
    with pytest.raises(errors.SchemaMismatch) as caught:
        store.publish("t", numbers("one"))
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.name, error.retriable) == ("SchemaMismatch", False)
    assert str(error).startswith('SchemaMismatch: t: column "n" is int64') and error.hint
    for call, expected in [
        (lambda: store.publish("t", {"n": [1]}), errors.InvalidArgument),
        (lambda: store.publish("t", numbers(1), inputs=["raw"]), errors.InvalidArgument),
        (lambda: store.sql("select 1", latest=True, as_of="now"), errors.InvalidArgument),
        (lambda: tenter.open(store.files("t")[0], token="tk1.AAAA"), errors.TokenInvalid),
        (lambda: tenter.make_memory_fabric_config(prefix="a//b"), errors.InvalidArgument),
    ]:
        with pytest.raises(expected):
            call()


def test_files_are_published_and_declared_datasets_are_run(project):
    project.declare("[dataset.good]\nsql = 'from raw'\n[dataset.bad]\nsql = 'select 1 / 0'")
    store = tenter.open(project.path)
    (project.path / "raw.csv").write_text("n\n1\n")
    store.publish("raw", project.path / "raw.csv")
    with pytest.raises(errors.QueryFailed):
        store.run_once()
    assert store.load("good") == numbers(1)
    assert [report["outcome"] for report in store.run_once("good")] == ["current"]


def test_replay_gives_whole_cuts_unless_asked_for_partial_ones(store):
    for day in (1, 2, 3):
        raw = store.publish("raw", numbers(day), backdate=f"2020-01-0{day}")
        if day != 2:
            store.publish("report", numbers(day), inputs=[raw], backdate=f"2020-01-0{day} 12:00")
    cuts = list(store.replay("raw", "report"))
    assert [(cut.time.day, cut["raw"], cut["report"]) for cut in cuts] == [
        (day, numbers(day), numbers(day)) for day in (1, 3)
    ]
    assert cuts[0].receipt == store.cut("raw", "report", as_of="2020-01-02").receipt
    partial = store.replay("raw", "report", end="2020-01-03 12:00", partial=True)
    assert [cut.changed for cut in partial] == [("raw",), ("report",)]


def test_watch_follows_another_process(project, store):
    cuts = store.watch("t", timeout="60s")
    for n in (1, 2):
        project.ok("publish", "t", "-", stdin=f"n\n{n}")
        assert next(cuts)["t"] == numbers(n)
    assert len(list(store.watch("t", timeout="10ms"))) == 1


def test_the_gil_is_released_while_waiting(store):
    cuts = store.watch("t", timeout="60s")
    threading.Timer(0.05, store.publish, ("t", numbers(1))).start()
    assert next(cuts)["t"] == numbers(1)


@pytest.mark.parametrize(
    "work",
    [
        "store.sql('select sum(value % 7) from range(1000000000000)')",
        "next(store.watch('t'))",
        "tenter.run_graph(lambda: tenter.schedule('1h'), run_mode='real_time')",
        "tenter.run_graph(lambda: tenter.schedule('1h') is None)",
        "store.publish('t', pa.concat_tables([pa.table({'n': range(50000)})] * 99999))",
    ],
)
def test_ctrl_c_interrupts(project, store, work):
    script = f"import tenter, pyarrow as pa; store = tenter.open(); print(flush=True); {work}"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", script], cwd=project.path, **pipes) as child:
        child.stdout.readline()
        with pytest.raises(subprocess.TimeoutExpired):
            child.wait(0.7)
        child.send_signal(signal.SIGINT)
        assert child.communicate(timeout=60)[1].endswith("KeyboardInterrupt\n")
    assert store.load("t") is None


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_can_query(store):
    store.publish("t", numbers(1))
    store.sql("from t")
    child = multiprocessing.get_context("fork").Process(target=store.sql, args=("from t",))
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_the_stubs_match_the_native_module(tmp_path):
    command = [sys.executable, "-m", "mypy.stubtest", "tenter._native"]
    (tmp_path / "mypy.ini").write_text("[mypy]\nignore_missing_imports = True\n")
    ran = subprocess.run(
        [*command, "--mypy-config-file", "mypy.ini"], cwd=tmp_path, capture_output=True, text=True
    )
    assert ran.returncode == 0, ran.stdout

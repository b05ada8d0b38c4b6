"""Real processes on one directory. Tests wait for counts; only a failing one runs out of time."""

import json
import signal
import sys
from contextlib import ExitStack
from pathlib import Path

import pyarrow as pa
import pytest
from processes import running, wait_for

WORKER = Path(__file__).with_name("worker.py")


def worker(project, *arguments):
    return running(project, sys.executable, WORKER, *arguments)


def revisions(store, data_id):
    cut = store.cut(data_id)
    return cut.revision(data_id).revision if cut.receipt else 0


def cuts_read(project):
    path = project.path / "read.jsonl"
    lines = path.read_text().splitlines(keepends=True) if path.exists() else []
    cuts = [json.loads(line) for line in lines if line.endswith("\n")]
    assert all(len(set(cut)) == 1 for cut in cuts), "a mixed cut"
    assert cuts == sorted(cuts)
    return len(cuts)


def test_with_align_a_reader_keeps_advancing_while_children_are_killed(project):
    with worker(project, "source"), worker(project, "reader") as reader, ExitStack() as stack:
        start = {
            name: lambda name=name: stack.enter_context(worker(project, name, "300ms"))
            for name in ("left", "right")
        }
        children = {name: spawn() for name, spawn in start.items()}
        for victim in ("left", "right", "left", "right", None):
            target = cuts_read(project) + 3
            wait_for(lambda target=target: cuts_read(project) >= target)
            if victim:
                children[victim].kill()
                children[victim] = start[victim]()
        assert reader.poll() is None


def test_without_align_why_explains_a_starved_reader(project, store):
    def is_starved():
        [forest, *_] = store.why("fast", "left", "right")
        return any(hold["starved"] and hold["behind"] > 50 for hold in forest["holds"])

    with worker(project, "reader") as reader, ExitStack() as stack:
        store.publish("fast", pa.table({"n": [0]}))
        children = [stack.enter_context(worker(project, name)) for name in ("left", "right")]
        wait_for(lambda: cuts_read(project) == 1)
        source = stack.enter_context(worker(project, "source"))
        for name, child in zip(("left", "right"), children, strict=True):
            target = revisions(store, name) + 2
            wait_for(lambda name=name, target=target: revisions(store, name) >= target)
            child.kill()
            stack.enter_context(worker(project, name))
        advice = "keeps advancing, but over different versions; set `align`"
        wait_for(lambda: is_starved() and advice in project.ok("why", "fast", "left", "right"))
        assert cuts_read(project) >= 1 and reader.poll() is None and source.poll() is None


DIAMOND = """
[dataset.doubled]
sql = "select n * 2 as n from fast"
[dataset.both]
sql = "select fast.n, doubled.n as twice from fast, doubled"
[dataset.fragile]
sql = "select 1 / (n - 1) as n from fast"
"""


@pytest.mark.parametrize(
    ("stop", "settings"),
    [(signal.SIGINT, ""), (signal.SIGTERM, "[run]\nalign = '200ms'")],
    ids=["notices", "aligned"],
)
def test_the_daemon_advances_a_dataset_that_reads_a_source_and_its_child(
    project, store, stop, settings
):
    project.declare(settings + DIAMOND)
    store.publish("fast", pa.table({"n": [1]}))
    with running(project, "tenter", "run") as daemon:
        wait_for(lambda: "failed" in [status["state"] for status in tenter_status(project)])
        with worker(project, "source"):
            wait_for(lambda: revisions(store, "both") >= 8)
        wait_for(lambda: project.run("status").returncode == 0)
        daemon.send_signal(stop)
        printed, errors = daemon.communicate(timeout=60)
    assert (
        daemon.returncode,
        "published both" in printed,
        "error[QueryFailed]: fragile" in errors,
    ) == (0, True, True)
    for cut in store.replay("both"):
        [row] = cut["both"].to_pylist()
        assert row["twice"] == 2 * row["n"]
    assert {report["outcome"] for report in project.json("run", "--once")} == {"current"}


def tenter_status(project):
    return json.loads(project.run("status", "--format", "json").stdout)


def test_a_stop_abandons_a_long_query_and_commits_nothing(project, store):
    project.declare(
        "[dataset.a]\nsql = 'select 1 as n'\n"
        "[dataset.b]\nsql = 'select sum(value % 7) as n from range(1000000000000)'"
    )
    for arguments, code in [(["run"], 0), (["run", "--once"], 1)]:
        with running(project, "tenter", *arguments) as runner:
            runner.stdout.readline()
            runner.terminate()
            assert runner.wait(60) == code
    assert store.load("b") is None and not (project.path / ".tenter/store/b").exists()


def test_watch_prints_a_line_for_each_cut_and_stops_cleanly(project, store):
    with running(project, "tenter", "watch", "t", "--format", "jsonl") as watcher:
        assert "pending" in watcher.stderr.readline()
        for n in (1, 2):
            revision = store.publish("t", pa.table({"n": [n]}))
            line = json.loads(watcher.stdout.readline())
            assert (line["changed"], line["forests"][0]["cut"][0]["version"]) == (
                ["t"],
                revision.output_version,
            )
        watcher.terminate()
        assert watcher.wait(60) == 0


def test_a_new_dataset_is_derived_over_history_and_then_goes_live(project, store):
    for day, n in enumerate([1, 2, -2, 4], start=1):
        store.publish("fast", pa.table({"n": [n]}), backdate=f"2020-01-0{day}")
    project.declare(
        "[dataset.size]\nsql = 'select abs(n) as n from fast'\n"
        "[dataset.dated]\nsql = \"select n, date_part('day', now()) as day from size\""
    )
    for end in ("2020-01-03", "2020-01-04"):
        project.ok("run", "--from", "2020-01-01 12:00", "--to", end)
    assert [(r.as_of.day, r.as_of.hour) for r in store.log("size")] == [(1, 12), (2, 0), (3, 0)]
    assert [cut["dated"].to_pylist() for cut in store.replay("dated")] == [
        [{"n": n, "day": n}] for n in (1, 2)
    ]

    lines = project.ok(
        "replay", "fast", "dated", "--from", "2020-01-02", "--to", "2020-01-05"
    ).splitlines()
    assert [(line[:10], line.count("*")) for line in lines] == [
        ("2020-01-02", 2),
        ("2020-01-03", 1),
    ]
    assert "cannot be extended back" in project.run("run", "--from", "2019-01-01").stderr
    project.ok("run", "--once")
    refused = project.run("run", "--from", "2019-01-01", "size")
    assert (refused.returncode, refused.stderr[:22]) == (1, "error[BackdateRefused]")


def test_a_watcher_whose_store_is_moved_away_fails_instead_of_going_deaf(project):
    with running(project, "tenter", "watch", "t") as watcher:
        watcher.stderr.readline()
        (project.path / ".tenter/store").rename(project.path / "old")
        assert (watcher.wait(60), watcher.stderr.read()[:24]) == (75, "error[NoticeUndelivered]")

"""Replicas and backups."""

import shutil

import pyarrow as pa
import pytest
from conftest import Project
from processes import running, wait_for
from proxies import S3Proxy

import tenter

DECLARED = """
    dataset.totals.sql = 'select count(*) as n from tickets'
    dataset.tickets.policy = { rows = "team = claim('team')", mask.email = 'hash' }
"""
TICKETS = pa.table({"team": ["a", "b"], "email": ["a@example.org", "b@example.org"]})


@pytest.fixture
def source(tmp_path):
    project = Project(tmp_path / "source", DECLARED)
    store = tenter.open(project.path)
    for n in range(10):
        store.land("tickets", TICKETS, run_id=f"run{n}")
    project.ok("run", "--once")
    return project


def copied(project, *arguments):
    datasets = project.json("sync", *arguments)["datasets"]
    return {dataset["head"]["data_id"]: dataset["revisions"] for dataset in datasets}


def test_a_replica_serves_the_same_answers_under_the_same_policies(
    source, tmp_path, bucket, minio, monkeypatch
):
    url, guest = f"s3://{bucket}/copy", source.mint("--read", "*", "--claim", "team=a")
    admin, replica = source.mint("--admin"), Project(tmp_path / "replica", f"sync.url = '{url}'")
    assert copied(source, "push", url) == {"tickets": 10, "totals": 1}
    assert "TokenInvalid" in replica.fails("sync", "pull")
    assert "AccessDenied" in replica.fails("sync", "pull", "--token", guest)
    assert copied(replica, "pull", "--token", admin) == {"tickets": 10, "totals": 1}
    for token, statement in [(guest, "select * from tickets"), (admin, "from tickets, totals")]:
        asked = ("sql", statement, "--token", token)
        assert replica.json(*asked) == source.json(*asked)
    assert "DatasetNotFound" in replica.fails("sql", "select * from totals", "--token", guest)

    tenter.open(source.path).land("tickets", TICKETS)
    source.ok("token", "revoke", guest)
    with S3Proxy(minio.meta.endpoint_url) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.url)
        assert copied(source, "push", url) == {"tickets": 1}
        assert sum(r.method == "PUT" and "/data/" in r.key for r in proxy.take()) == 2
        assert copied(replica, "pull", "--token", admin) == {"tickets": 1}
        assert {request.method for request in proxy.take()} == {"GET"}
    assert "TokenInvalid" in replica.fails("sql", "select 1", "--token", guest)


def test_a_sync_that_is_cut_off_anywhere_leaves_a_whole_store_and_resumes(
    source, tmp_path, bucket, minio
):
    store = tenter.open(source.path)
    store.publish("a/first", TICKETS, inputs=store.cut("totals"))
    store.retract("tickets", commit_seq=2)
    token, url = source.mint("--admin"), f"s3://{bucket}/copy"
    reader = Project(tmp_path / "reader", f"store.url = '{url}'", init=False)
    with S3Proxy(minio.meta.endpoint_url) as proxy:
        source.declare(f"{DECLARED}\n[sync]\nurl = '{url}'\ns3.endpoint = '{proxy.url}'")
        allowed = []

        def refuse_the_rest(request):
            if (
                request.command == "PUT"
                and "@store" not in request.key
                and ".probe" not in request.key
            ):
                return allowed.pop() if allowed else 403

        proxy.fault, cuts = refuse_the_rest, 0
        while allowed.extend([None] * (3 + cuts)) or source.run("sync", "push").returncode:
            cuts += 1
            copy = tenter.open(reader.path, token=token)
            for name in copy.datasets():
                assert copy.why(name)[0]["status"] == "ready" and copy.load(name).num_rows > 0
    assert cuts >= 5
    copy = tenter.open(reader.path, token=token)
    assert all(copy.log(name) == store.log(name) for name in store.datasets())


def test_a_backup_restores_a_lost_store_with_its_run_ids(source):
    source.ok("sync", "push", "../backup")
    shutil.rmtree(source.path / ".tenter/store")
    assert copied(source, "pull", "../backup") == {"tickets": 10, "totals": 1}
    store = tenter.open(source.path)
    assert store.land("tickets", TICKETS, run_id="run3").revision == 4
    assert store.land("tickets", TICKETS).revision == 11
    assert source.json("sync", "pull", "../backup")["ahead"] == ["tickets"]


def test_copies_that_have_diverged_are_refused_and_left_alone(source, tmp_path):
    admin = source.mint("--admin")
    source.ok("sync", "push", "../copy")
    other = Project(tmp_path / "other", "store.url = '../copy'", init=False)
    ours, theirs = tenter.open(source.path), tenter.open(other.path, token=admin)
    for store in (ours, ours, theirs):
        store.land("tickets", TICKETS)
    ours.publish("new", TICKETS)
    ours.revoke_token(guest := source.mint())
    for direction in ("push", "pull"):
        assert "HistoryDiverged]: tickets " in source.fails("sync", direction, "../copy")
    assert theirs.datasets() == ["tickets", "totals"]
    assert "TokenInvalid" in other.fails("ls", "--token", guest)
    assert "InvalidArgument" in source.fails("sync", "push", ".tenter/store/inside", code=2)

    stranger = Project(tmp_path / "stranger")
    assert "HistoryDiverged" in source.fails("sync", "push", stranger.path / ".tenter/store")


def test_a_stale_copy_brings_back_no_token_and_no_policy(source, tmp_path):
    admin, guest = source.mint("--admin"), source.mint("--read", "*")
    replica = Project(tmp_path / "replica", "sync.url = '../source/.tenter/store'", init=False)
    replica.ok("sync", "pull", "--token", admin)
    source.ok("token", "revoke", guest)
    assert not replica.json("sync", "push", "--token", admin)["access_changed"]
    assert "TokenInvalid" in source.fails("ls", "--token", guest)
    for _ in range(2):
        replica.ok("token", "revoke", source.mint(), "--token", admin)
    assert "HistoryDiverged" in replica.fails("sync", "push", "--token", admin)


def test_damage_is_not_copied_and_holds_back_only_what_depends_on_it(source, tmp_path):
    tenter.open(source.path).publish("unrelated", TICKETS)
    part = sorted(source.path.glob(".tenter/store/tickets/data/*.parquet"))[6]
    part.write_bytes(part.read_bytes()[::-1])
    assert "StoreCorrupt" in source.fails("sync", "push", "../copy")
    slots = [slot.parts[-3] for slot in tmp_path.glob("copy/*/revision/*")]
    assert sorted(slots) == ["tickets"] * 6 + ["unrelated"]


def test_a_replica_keeps_following(source, tmp_path):
    admin = source.mint("--admin")
    replica = Project(tmp_path / "replica", "sync.url = '../source/.tenter/store'", init=False)
    with running(replica, "tenter", "sync", "pull", "--every", "50ms", "--token", admin) as puller:
        wait_for(lambda: replica.run("log", "totals", "--token", admin).returncode == 0)
        cuts = tenter.open(replica.path, token=admin).watch("tickets", timeout="90s")
        assert next(cuts).revision("tickets").revision == 10
        tenter.open(source.path).land("tickets", TICKETS)
        assert next(cuts).revision("tickets").revision == 11
        puller.terminate()
        assert puller.wait() == 0

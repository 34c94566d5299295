"""What each format version left on disk is opened by today's daemon, and its jobs are seen to their end."""

import json
import sqlite3
from contextlib import closing

import pytest

from broker.model.spool import FORMAT
from broker.store import backups
from broker.store.store import open_database
from tests.cli.driver import until
from tests.store.remake_fixture import FIXTURES, ROOT, site_in
from tests.system.harness import leftovers, running


def within(old, new):
    """Later versions may show more, but nothing else."""
    if isinstance(old, dict):
        return all(key in new and within(value, new[key]) for key, value in old.items())
    if isinstance(old, list):
        return len(old) == len(new) and all(map(within, old, new))
    return old == new


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_a_stored_format_opens_whole(version, location, tmp_path):
    def stored(name):
        return (FIXTURES / str(version) / name).read_text().replace(ROOT, str(tmp_path))

    for name, text in json.loads(stored("spool.json")).items():
        (tmp_path / name).mkdir(parents=True) if text is None else (tmp_path / name).write_text(text)
    (file := tmp_path / "home/state/broker.db").parent.mkdir(parents=True)
    with closing(sqlite3.connect(file)) as database:
        database.executescript(stored("database.sql"))
        [installation] = database.execute("SELECT name FROM installation").fetchone()
    if has_snapshots := (FIXTURES / str(version) / "snapshots.sql").exists():
        (index := file.parent / f"snapshots/{installation}/index.db").parent.mkdir(parents=True)
        with closing(sqlite3.connect(index)) as database:
            database.executescript(stored("snapshots.sql"))
    expected, store = json.loads(stored("expected.json")), {"url": location} if "://" in location else {}

    with running(tmp_path, {"here": (site := site_in(tmp_path))}, store=store) as broker:
        if store:
            broker("store", "move")
        broker("release", "6")
        broker("wait", "4", "5", "6")
        assert (broker.read("result"), broker.read("broker-4.out")) == ("kept\n", "said\n")
        assert broker.read("broker-6.out") == "as submitted" * has_snapshots
        shown = broker.json("ps", "--all")
        assert within(expected["jobs"][:4], shown[:4])
        assert [job["name"] for job in shown] == [job["name"] for job in expected["jobs"]]
        assert [len(job["attempts"]) for job in shown[4:]] == [1, 1, 1]
        for field in ("name", "state", "site"):
            for value in {getattr(job, field) for job in broker.client.jobs(all=True)} - {None}:
                found = [job.id for job in broker.client.jobs(all=True, **{field: value})]
                assert found == [job["id"] for job in shown if job[field] == value]
        assert within(expected.get("data_sets", []), broker.json("data", "ls"))
        log = [[each.seq, each.job, each.state] for each in broker.client.events(after=0)]
        assert log[: len(expected["log"])] == expected["log"]
        until(lambda: not leftovers(site))
    with closing(open_database(store.get("url", str(file)))) as database:
        database.read(backups.decode_everything)

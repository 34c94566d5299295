"""Store a fixture of today's format: `python -m tests.store.remake_fixture`. See CONTRIBUTING.md."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from broker.model.indices import Indices
from broker.model.spec import Array, Dependency, Input
from broker.model.spool import FORMAT
from tests.cli.driver import until
from tests.system.harness import leftovers, local_site, running

FIXTURES = Path(__file__).parent / "formats"
ROOT = "@ROOT@"  # stands for the directory that the installation is in

AT_SITE = 'until [ -e "$1" ]; do sleep 0.05; done; echo kept >result; echo said'


def site_in(root):
    return local_site(root, cpus=2)


def dump_of(file):
    with closing(sqlite3.connect(file)) as database:
        [version] = database.execute("PRAGMA user_version").fetchone()
        return "\n".join([*database.iterdump(), f"PRAGMA user_version = {version};"])


def make(root, fixture):
    """Jobs that have ended in each way, two that have yet to start, and one with its results in the spool."""
    with running(root, {"here": (site := site_in(root))}) as broker:
        broker.finish(broker.job("true", name="sweep", array=Array(Indices.span(1, 2))))
        broker.finish(broker.sh("exit 3", name="failure"))
        broker("cancel", broker.job("true", name="unwanted", hold=True))
        until(lambda: not leftovers(site))
        uncollected = broker.sh(AT_SITE, root / "gate", name="uncollected")
        broker.job("true", name="child", after=(Dependency(uncollected),))
        (broker.directory / "input").write_text("as submitted")
        broker.job("cat", "input", name="held", hold=True, inputs=(Input("input"),))
        broker.reach(uncollected, "running")
        (root / "reference").write_text("the user's own")
        broker("data", "add", "ref", f"site://here{root}/reference")
        data_sets = broker.json("data", "ls")
        shown = broker.json("ps", "--all")
        log = [(each.seq, each.job, each.state) for each in broker.client.events(after=0)]
        broker("stop")
        (root / "gate").touch()
        until(lambda: list(root.glob("spool/*/inbox/*.end")))

    [snapshots] = root.glob("home/state/snapshots/*/index.db")
    spool = {
        str(path.relative_to(root)): path.read_text() if path.is_file() else None
        for path in sorted(root.glob("spool/**/*"))
    }
    shutil.rmtree(fixture, ignore_errors=True)
    fixture.mkdir(parents=True)
    for name, text in {
        "database.sql": dump_of(root / "home/state/broker.db"),
        "snapshots.sql": dump_of(snapshots),
        "spool.json": json.dumps(spool, indent=1),
        "expected.json": json.dumps({"jobs": shown, "log": log, "data_sets": data_sets}, indent=1),
    }.items():
        (fixture / name).write_text(text.replace(str(root), ROOT) + "\n")


if __name__ == "__main__":
    with TemporaryDirectory() as directory:
        make(Path(directory), FIXTURES / str(FORMAT))

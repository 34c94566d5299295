"""Users of a shared service who leave a group, are locked or deleted, or whose name goes to someone else."""

import sqlite3
import subprocess
from contextlib import closing

import pytest

from tests.cli.driver import gated, until
from tests.daemon.multiuser.service import (
    ACCOUNT,
    PHYSICS,
    Person,
    owned,
    passing_account,
    python_for_all,
    service_of,
)
from tests.lab import lab
from tests.system.harness import QUICK

pytestmark = pytest.mark.lab

SECRET = "what-the-first-knew"


@pytest.fixture(scope="module")
def service():
    with python_for_all() as python, service_of(python) as service:
        root = service.root
        (known_hosts := root / "known_hosts").write_text((lab.LAB_DIR / "known_hosts").read_text())
        known_hosts.chmod(0o644)
        (spools := root / "spools").mkdir()
        spools.chmod(0o1777)
        key = owned(root / "key", (lab.LAB_DIR / "id_ed25519").read_text(), ACCOUNT)
        community = {"physics": {"user": lab.ACCOUNT, "key": str(key), "groups": [PHYSICS]}}
        slurm = {
            "host": "127.0.0.1",
            "port": 2201,
            "known_hosts": str(known_hosts),
            "submit_args": ["--hold"],
        }
        service.configure(
            {
                "here": {"scheduler": "direct", "spool": str(spools), "cpus": 2, **QUICK},
                "slurm": slurm | {"community": community, **QUICK},
            }
        )
        service.start()
        yield service


def system(*command):
    subprocess.run(command, check=True, capture_output=True)


def has_processes(person):
    states = subprocess.run(["ps", "-o", "state=", "-u", str(person.account.pw_uid)], capture_output=True)
    return bool(set(states.stdout.split()) - {b"Z"})


def reach(service, job, state):
    return until(lambda: (view := service.ops.json("show", job))["state"] == state and view)


def test_one_who_leaves_a_group_loses_its_community_account_and_its_files(service):
    with passing_account("-G", PHYSICS) as name:
        person = Person(service, name)
        job = person("submit", "--site", "slurm", "--", "true")
        native_id = reach(service, job, "queued")["native_id"]
        system("gpasswd", "--delete", name, PHYSICS)
        until(lambda: not lab.ssh("slurm", f"squeue -h -j {native_id}").stdout)
        assert PHYSICS not in person("run", "--site", "here", "--", "id", "-nG")
        assert len(reach(service, job, "waiting")["attempts"]) == 1
        person("cancel", job)


@pytest.mark.parametrize(
    ("bar", "undo", "said"),
    [
        (["-e", "1"], ["-e", ""], "has expired"),
        pytest.param(["-L"], ["-U"], "is locked", marks=pytest.mark.slow),
    ],
)
def test_a_barred_users_jobs_wait_and_their_worker_ends(service, bar, undo, said):
    with passing_account("-p", "$6$matches$nothing") as name:
        person, gate = Person(service, name), service.root / f"gate-{name}"
        running = person("submit", "--site", "here", "--", *gated(gate, after="echo kept >result"))
        waiting = person("submit", "--site", "here", "--after", running, "--", "true")
        reach(service, running, "running")
        system("usermod", *bar, name)
        until(lambda: f"the account {name} {said}" in service.log)
        assert f"the account {name} {said}" in person("submit", "--", "true", status=2)
        gate.touch()
        until(lambda: not has_processes(person))
        assert (person.directory / "result").read_text() == "kept\n"
        view = service.ops.json("show", waiting)
        assert (view["state"], view["attempts"]) == ("waiting", [])
        assert f"the account {name} {said}" in view["reason"]

        system("usermod", *undo, name)
        person("wait", waiting)


@pytest.mark.parametrize("stored_without_uids", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_name_with_a_new_uid_is_a_new_user(service, stored_without_uids):
    with passing_account() as name:
        first = Person(service, name)
        first("run", "--site", "here", "--", "true")
        old = first("submit", "--hold", "--site", "here", "--name", SECRET, "--", "true")
        first("site", "add", "slurm", "--user", SECRET)
    until(lambda: not has_processes(first))
    if stored_without_uids:
        service.process.terminate()
        service.process.wait()
        with closing(sqlite3.connect(service.root / "state/broker.db")) as database, database:
            database.execute("DELETE FROM accounts")  # An upgrade from 0.1.0 leaves the table empty.
        service.start()
    with passing_account(name=name):
        second = Person(service, name)
        assert second.json("ps", "--all") == [] and name not in second.call("GET", "/v1/usage")
        assert f"you have no job {old}" in second("release", old, status=2)
        assert "no login of your own" in second("site", "remove", "slurm", status=2)
        service.ops("release", old)
        assert second("run", "--site", "here", "--", "id", "-u") == str(second.account.pw_uid)
        assert second.json("show", "last")["owner"] == f"{name}~{second.account.pw_uid}"
        view = service.ops.json("show", old)
        assert (view["state"], view["attempts"]) == ("waiting", [])
        service.ops("cancel", old)

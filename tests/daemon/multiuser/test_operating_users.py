"""What an administrator does about users and their jobs, and what those users are told."""

import csv
import stat
import subprocess

import pytest

from tests.cli.driver import gated, until
from tests.daemon.multiuser.operated import add_login, operated_service, reach, sites_of, stop
from tests.daemon.multiuser.service import PHYSICS, Person, passing_account

pytestmark = pytest.mark.lab


@pytest.fixture(scope="module")
def service(python):
    with operated_service(python) as service:
        yield service


def test_one_users_jobs_are_listed_and_cancelled_and_that_user_learns_why(service):
    ada, bob, ops = service.ada, service.bob, service.ops
    running = ada("submit", "--site", "here", "--", *gated(service.root / "never"))
    held, others = (person("submit", "--hold", "--array", "1-2", "--", "true") for person in (ada, bob))
    reach(ada, running, "running")
    assert ada.name in (listed := ops("ps", "--user", ada.name)) and bob.name not in listed
    assert "only an administrator" in bob("cancel", "--user", ada.name, status=2)
    assert ops("cancel", "--user", ada.name, "--reason", "they fill /scratch") == "cancelling 3 jobs"
    reason = f"cancelled by {ops.name}: they fill /scratch"
    assert reason in ada("wait", running, status=1)
    assert ada.json("show", held)["reason"] == reason
    ops("cancel", others)
    assert bob.json("show", others)["reason"] == f"cancelled by {ops.name}"


@pytest.mark.slow
def test_a_suspended_user_starts_nothing_even_after_a_restart(service):
    ada, ops, gate = service.ada, service.ops, service.root / "gate"
    running = ada("submit", "--site", "here", "--", *gated(gate, after="echo kept >result"))
    waiting = ada("submit", "--site", "here", "--after", running, "--", "true")
    reach(ada, running, "running")
    assert "only an administrator" in service.bob("user", "suspend", ada.name, status=2)
    assert "no user 'broker-t-adda'" in ops("user", "suspend", "broker-t-adda", status=2)
    assert "system account" in ops("user", "suspend", "root", status=2)
    ops("user", "suspend", ada.name, "--reason", "write to us")
    stop(service)
    service.start()
    told = f"suspended by {ops.name}: write to us"
    assert told in ada("submit", "--", "true", status=2)
    gate.touch()
    ada("wait", running)
    assert (ada.directory / "result").read_text() == "kept\n"
    service.bob("run", "--site", "here", "--", "true")
    view = ada.json("show", waiting)
    assert (view["state"], view["attempts"]) == ("waiting", []) and told in view["reason"]
    assert told in ops("user", "ls")
    ops("user", "resume", ada.name)
    ada("wait", waiting)


@pytest.mark.slow
def test_a_user_who_leaves_is_removed_with_their_jobs_logins_and_worker(service):
    ops = service.ops
    with passing_account("-G", PHYSICS) as name:
        person = Person(service, name)
        add_login(person, "own")
        jobs = [person("submit", "--site", "own", "--", *gated(service.root / "never"))]
        jobs += [person("submit", "--hold", "--", "true")]
        reach(person, jobs[0], "running")
        assert f"own@{name} still has 1 job" in ops("site", "remove", f"own@{name}", status=2)
        assert "own removal" in ops("user", "remove", ops.name, status=2)
        user = ops.json("user", "remove", name, "--reason", "left")
        assert (user["state"], user["logins"], user["counts"]) == ("removed", [], {})
        assert {ops.json("show", job)["reason"] for job in jobs} == {f"cancelled by {ops.name}: left"}
        assert f"removed by {ops.name}: left" in person("ps", status=2)
        until(lambda: subprocess.run(["userdel", name], capture_output=True).returncode == 0)
    assert f"own@{name}" not in sites_of(ops) and f"own@{name} is down" not in service.log
    assert ops.json("user", "remove", name)["state"] == "removed"


@pytest.mark.slow
def test_users_are_told_who_drained_a_site_and_why(service):
    ada, root = service.ada, service.superuser
    said = root("site", "drain", "common", "--reason", "new disks until noon")
    told = "closed by root: new disks until noon"
    assert said.startswith("common is draining") and told in said and "site add" not in said
    job = ada("submit", "--site", "common", "--paid", "--", "true")
    assert told in sites_of(ada)["common"]["reason"] and told in ada.json("show", job)["reason"]
    assert root("site", "resume", "common") == "common is up"
    ada("wait", job)


@pytest.mark.slow
def test_each_job_has_a_line_of_accounting_and_a_communitys_is_in_the_log(service):
    bob, ops, name = service.bob, service.ops, '=cmd|"x";+1,\u00e9'
    job = bob(
        "submit",
        "--site",
        "common",
        "--paid",
        "--name",
        name,
        "--retries",
        "1",
        "--",
        "sh",
        "-c",
        "sleep 1; exit 3",
    )
    unrun = bob("submit", "--hold", "--array", "10-10", "--", "true")
    bob("cancel", unrun)
    bob("wait", job, status=1)
    rows = list(csv.DictReader(ops("accounting", "--user", bob.name).splitlines()))
    runs = [row for row in rows if row["job"] == job]
    assert [(row["run"], row["exit_code"], row["community"]) for row in runs] == [
        ("1", "3", "physics"),
        ("2", "3", "physics"),
    ]
    assert runs[0]["name"] == """'=cmd|"x";'+1,\u00e9"""
    assert [(row["index"], row["run"], row["state"]) for row in rows if row["job"] == unrun] == [
        ("10", "0", "cancelled")
    ]
    [total] = bob.json("usage", "--by", "user")
    assert sum(line["cost"] or 0 for line in bob.json("accounting")) == pytest.approx(total["cost"]) != 0
    for row in runs:
        assert (
            service.log.count(f"common@+physics: native job '{row['native_id']}' is job {job} of {bob.name}")
            == 1
        )
    assert service.eve.json("accounting") == bob.json("accounting", "--until", "2020-01-01") == []
    assert bob.json("accounting", "--since", "2999-01-01") == []
    assert "only an administrator" in service.eve("accounting", "--user", bob.name, status=2)


@pytest.mark.parametrize(
    ("site", "umask"),
    [
        ("here", 0o027),
        *(
            pytest.param(*each, marks=pytest.mark.slow)
            for each in [("here", 0o002), ("common", 0o077), ("common", 0o022)]
        ),
    ],
)
def test_results_have_the_modes_that_the_owners_umask_gives(service, monkeypatch, site, umask):
    ada, out = service.ada, f"{site}-{umask}/deep"
    monkeypatch.setattr(ada, "umask", umask)
    script = "mkdir sub; touch sub/plain open private; chmod 777 open; chmod 600 private"
    job = ada("submit", "--site", site, "--paid", "--out-dir", out, "--", "sh", "-c", script)
    ada("wait", job)
    usual = {"..": 0o777, ".": 0o777, "sub": 0o777, "sub/plain": 0o666, f"broker-{job}.out": 0o666}
    wanted = {name: mode & ~umask for name, mode in (usual | {"open": 0o777, "private": 0o600}).items()}
    assert {name: stat.S_IMODE((ada.directory / out / name).stat().st_mode) for name in wanted} == wanted

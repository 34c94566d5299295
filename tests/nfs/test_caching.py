"""What one NFS client writes reaches the other at once, though each may cache a look-up for a minute."""

import time
from contextlib import contextmanager

import pytest

from broker.model.resources import Needs
from broker.model.spec import Input
from broker.model.states import Control
from tests.cli.driver import until
from tests.lab import lab
from tests.nfs.site import in_spool, ledger, nfs_site
from tests.system.harness import running

pytestmark = [pytest.mark.lab, pytest.mark.slow, pytest.mark.exclusive]

BOUND_S = 3


@pytest.fixture
def site(shared):
    """With no poll to fall back on, all news must come through the spool."""
    return nfs_site(shared, poll="1h", refresh="1h")


@pytest.fixture
def broker(tmp_path, site):
    with running(tmp_path, {"a": site, "b": site}) as broker:
        yield broker


@contextmanager
def in_time(what):
    began = time.monotonic()
    yield
    print(f"{what} took {(took := time.monotonic() - began):.1f} s")
    assert took < BOUND_S


def start_gated(broker, shared, before="", after="", **fields):
    script = f"""{before}
        echo started >>"$1"
        until [ -e "$2" ]; do sleep 0.5; done
        {after}"""
    job = broker.sh(script, ledger(shared / "said"), shared / "gate", **fields)
    broker.reach(job, "running")
    until((shared / "said").read_text)
    return job


def test_the_site_has_two_clients_and_they_cache_failed_look_ups(shared):
    names = lab.admin("nfs", "grep -h ^name /proc/fs/nfsd/clients/*/info").stdout.splitlines()
    login, node = (f"/mnt/{client}/{lab.ACCOUNT}/{shared.name}" for client in ("login", "node"))
    look = f"test -e {node}/file; echo $?"
    reply = lab.ssh(
        "nfs", f"mkdir {login}; ls {node}/..; {look}; touch {login}/file; {look}; ls {node}; {look}"
    )
    assert (len(set(names)), reply.stdout.split()[-4:]) == (2, ["1", "1", "file", "0"])


def test_an_end_is_seen_in_time_and_with_its_log(broker, shared):
    job = start_gated(broker, shared, after='echo last words; echo ended >>"$1"')
    (shared / "gate").touch()
    until(lambda: "ended" in (shared / "said").read_text())
    with in_time("an end"):
        until(lambda: broker.client.job(job).state != "running")
    assert (broker.finish(job).state, broker.read(f"broker-{job}.out")) == ("done", "last words\n")


@pytest.mark.parametrize("pack", [False, True])
def test_a_cancel_reaches_the_job_in_time(broker, shared, site, pack):
    job = start_gated(
        broker, shared, before="""trap 'echo told >>"$1"; exit 1' TERM""", needs=Needs(pack=pack)
    )
    until(lambda: in_spool(site, "*/*/*/work/../beat"))  # the watcher has looked for the marker in vain
    with in_time("a cancel"):
        broker.client.control(Control.CANCEL, job)
        until(lambda: "told" in (shared / "said").read_text())
    assert broker.finish(job).state == "cancelled"


def test_the_winner_of_a_race_starts_in_time(broker, shared):
    until(lambda: all(each.free_cpus for each in broker.client.sites()))
    job = broker.job("true", needs=Needs(race=2))
    until(lambda: broker.metric("broker_site_calls_total", kind="choose"))
    with in_time("a race"):
        until(lambda: any(each.started_at for each in broker.client.job(job).attempts))
    assert broker.finish(job).state == "done"


def test_an_input_that_a_short_job_rewrites_in_place_comes_home(broker):
    for name in ("rewritten", "untouched"):
        (broker.directory / name).write_text("old\n")
    script = "cp -p rewritten ../was; echo new 1<>rewritten; touch -r ../was rewritten"
    job = broker.sh(script, inputs=(Input("rewritten"), Input("untouched")))
    assert broker.finish(job).state == "done"
    files = {path.name: path.read_text() for path in broker.directory.glob("[ru]*")}
    assert files == {"rewritten": "new\n", f"rewritten.before-{job}": "old\n", "untouched": "old\n"}

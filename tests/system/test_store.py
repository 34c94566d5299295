"""A real daemon, and what can happen to its store."""

import os
import shutil
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from broker.model.errors import BrokerError, InvalidError, UnavailableError
from broker.model.indices import Indices
from broker.model.spec import Array, Dependency, JobSpec
from tests.cli.driver import until
from tests.store.server import PASSWORD, running_server
from tests.system.harness import lab_site, leftovers, local_site, running

COUNT = 'echo $BROKER_JOB_ID >>"$1"'


@pytest.fixture(scope="module")
def server():
    with running_server() as server:
        yield server


def executions(directory):
    file = directory / "executions"
    return sorted(file.read_text().split()) if file.exists() else []


@contextmanager
def small_disk(directory):
    directory.mkdir(parents=True)
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4m,mode=700", "tmpfs", directory], check=True)
    try:
        yield directory
    finally:
        subprocess.run(["umount", "--lazy", directory], check=True)


@pytest.mark.lab
def test_a_full_disk_refuses_new_jobs_and_loses_none(tmp_path):
    sites = {"here": local_site(tmp_path)}
    with small_disk(tmp_path / "home/state") as disk, running(tmp_path, sites) as broker:
        wait = 'until [ -e "$2" ]; do sleep 0.1; done'
        accepted = [broker.sh(f"{COUNT}; {wait}", tmp_path / "executions", tmp_path / "gate")]
        broker.reach(accepted[0], "running")
        with suppress(OSError):
            (disk / "filler").write_bytes(bytes(5_000_000))
        with pytest.raises(UnavailableError, match=r"nothing was changed.*disk is full"):
            for _ in range(1000):
                accepted.append(broker.sh(COUNT, tmp_path / "executions"))
        (tmp_path / "gate").touch()
        until(lambda: list(tmp_path.glob("spool/*/*/*/exit")))
        assert "disk is full" in broker.client.status().problem
        assert broker.client.job(accepted[0]).state == "running"

        (disk / "filler").unlink()
        assert {broker.finish(job).state for job in accepted} == {"done"}
        assert (
            executions(tmp_path) == sorted(job.id for job in broker.client.jobs(all=True)) == sorted(accepted)
        )
        assert broker.client.status().problem is None


def test_old_jobs_and_stray_directories_go(tmp_path):
    site = local_site(tmp_path)
    with running(tmp_path, {"here": site}) as broker:
        old, parent = broker.job("true"), broker.job("true")
        child = broker.job("true", after=(Dependency(parent),), hold=True)
        broker.client.wait(old, parent)
        assert "another daemon uses" in broker.refusal("serve")
        (spool,) = Path(site["spool"]).iterdir()
        stray, busy, foreign = (spool / name for name in ("b" + "0" * 13, "b" + "1" * 13, "notes"))
        for directory in (stray, busy, foreign):
            directory.mkdir()
            (directory / "file").touch()
        for path in (stray, stray / "file", busy, foreign, foreign / "file"):
            os.utime(path, (time.time() - 31 * 86400,) * 2)
        broker.configure({"here": site}, store={"keep": "1s"})
        broker("reload")
        until(lambda: not stray.exists() and len(broker.client.jobs(all=True)) == 2)
        assert [job.id for job in broker.client.jobs(all=True)] == [parent, child]
        assert "has been forgotten" in broker.refusal("show", old)
        for directory in (busy, foreign):
            shutil.rmtree(directory)  # which fails if it is gone


def test_a_newer_spool_is_refused(tmp_path):
    with running(tmp_path, {"here": local_site(tmp_path)}) as broker:
        broker.finish(broker.job("true"))
        (marker,) = tmp_path.glob("spool/*/format-*")
        newer = marker.rename(marker.with_name("format-999"))
        job = broker.job("true")
        broker.reach(job, "waiting", "written by a newer broker; upgrade this one")
        newer.rename(marker)
        assert broker.finish(job).state == "done"


@pytest.mark.lab
@pytest.mark.slow
def test_a_move_to_postgresql_and_its_restarts_under_load_lose_nothing(tmp_path, server):
    sites, accepted = {"here": local_site(tmp_path)}, []

    def submit_until(done):
        while not done():
            accepted.append(broker.sh(COUNT, tmp_path / "executions"))
            broker.client.wait(accepted[max(len(accepted) - 4, 0)])

    def restart(mode):
        server.stop(mode)
        server.start()

    with running(tmp_path, sites) as broker, ThreadPoolExecutor() as threads:
        submit_until(lambda: len(accepted) == 4)
        broker.configure(sites, store={"url": server.new_database()})
        assert "takes a restart" in broker.refusal("reload")
        broker("stop")
        assert "submissions: 4" in broker("store", "move").stdout
        pid = broker.client.status().pid
        with pytest.raises(InvalidError, match="key"):
            broker.client.submit(JobSpec(command=("true",)), key="PostgreSQL has no \0")
        for mode in ("fast", "immediate"):
            submit_until(threads.submit(restart, mode).done)
            submit_until(lambda count=len(accepted) + 2: len(accepted) == count)  # noqa: B008
        assert {broker.finish(job).state for job in accepted} == {"done"}
        assert (
            executions(tmp_path) == sorted(job.id for job in broker.client.jobs(all=True)) == sorted(accepted)
        )
        assert broker.client.status().pid == pid
        assert broker.log.count("holding the database") == 2
        assert PASSWORD not in broker.log


@pytest.mark.lab
@pytest.mark.slow
def test_a_daemon_that_has_lost_the_database_stops(tmp_path, server):
    sites, store = {"here": local_site(tmp_path)}, {"url": server.new_database()}
    with (
        running(tmp_path / "a", sites, store=store) as first,
        running(tmp_path / "b", sites, store=store) as second,
    ):
        job, pid = first.job("true", hold=True), first.client.status().pid
        os.kill(pid, signal.SIGSTOP)
        try:
            server.drop_connections(store["url"])
            assert second.client.job(job).state == "held"
        finally:
            os.kill(pid, signal.SIGCONT)
        until(lambda: not os.path.exists(f"/proc/{pid}/fd/0"))
        assert "has taken the database" in first.log
        with pytest.raises(BrokerError, match="another daemon uses the database"):
            first.client.status()


@pytest.fixture
def deep_policy(tmp_path, monkeypatch):
    """The built-in policies would keep most of a large array at the gateway."""
    (info := tmp_path / "plugin/deep-1.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Name: deep\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[broker.policies]\ndeep = deep:Deep\n")
    (info.parent / "deep.py").write_text(
        "from broker.matching.policies import EarliestFinish\n"
        "class Deep(EarliestFinish):\n"
        "    def depth(self, prospect): return 3000\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(info.parent), prepend=os.pathsep)


@pytest.mark.lab
@pytest.mark.usefixtures("deep_policy")
@pytest.mark.parametrize(
    "jobs",
    [6, pytest.param(1000, marks=[pytest.mark.slow, pytest.mark.exclusive, pytest.mark.timeout(1500)])],
)
def test_a_replacement_with_only_the_database_finishes_every_job_once(tmp_path, shared, server, jobs):
    site = lab_site("slurm", shared, max_queued=3 * jobs, poll="5s", grace="30s", submit_args=["--nice=1000"])
    work = f'{COUNT}; echo $BROKER_INDEX >out-$BROKER_INDEX; until [ -e "$2" ]; do sleep 0.5; done'
    tables = {"store": {"url": server.new_database()}, "scheduling": {"policy": "deep"}}
    with running(tmp_path, {"slurm": site}, **tables) as broker:
        job = broker.sh(work, shared / "executions", shared / "gate", array=Array(Indices.span(1, jobs)))
        for progress in broker.client.progress(job):
            if "running" in progress.counts and progress.counts.keys() <= {"queued", "running"}:
                break
        broker.kill()
        shutil.rmtree(broker.paths.state)
        os.unlink(broker.paths.socket)
        (shared / "gate").touch()
        until(lambda: list(Path(site["spool"]).glob("*/*/*/exit")))

        assert broker.finish(job).counts == {"done": jobs}
        indices = range(1, jobs + 1)
        assert executions(shared) == sorted(f"{job}.{index}" for index in indices)
        assert all(broker.read(f"out-{index}") == f"{index}\n" for index in indices)
        until(lambda: not leftovers(site))

"""File systems, schedulers and adapters that misbehave under a real daemon."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from broker.client.stop import stop_daemon
from broker.model.resources import Needs
from broker.model.spec import Output
from broker.model.states import Cause
from tests.cli.driver import gated, until
from tests.sshd.server import Sshd
from tests.system.harness import QUICK, lab_site, leftovers, local_site, running
from tests.system.test_login_nodes import toolbox
from tests.system.test_staging import done, small_disk

FAULTY_DAEMON = """
from broker.adapters.direct import Direct
from broker.config.paths import locate
from broker.daemon.serve import serve

Direct.parse_submit = lambda *_: 1 / 0
serve(locate())
"""


def end_unseen(broker, job, gate, site):
    """Let a gated job end while the daemon is stopped. Returns its directory in the spool."""
    broker.reach(job, "running")
    stop_daemon(broker.paths)
    gate.touch()
    until(lambda: list(Path(site["spool"]).glob("*/inbox/*.end")))
    return next(Path(site["spool"]).glob("*/*/*/exit")).parent


def end_with_daemon_killed(broker, tmp_path, before):
    """Run a job that writes `result`, under a daemon that is killed before that step."""
    command = [
        sys.executable,
        "-m",
        "tests.system.faulty_daemon",
        "kill",
        before,
        "before",
        tmp_path / "struck",
    ]
    daemon = subprocess.Popen(command, env=broker.env, cwd=Path(__file__).parents[2])
    until(broker.client.connection.is_up)
    job = broker.job(*gated(tmp_path / "gate", after="echo r >result"))
    (tmp_path / "gate").touch()
    assert daemon.wait() == -9
    return job


def test_sites_that_share_a_home_directory_keep_their_own_news(tmp_path):
    """With no poll to fall back on, a hint that the other site took would leave its job unfinished."""
    site = local_site(tmp_path, poll="1h")
    with running(tmp_path, {"a": site, "b": site}) as broker:
        broker.reach(broker.job(*gated(tmp_path / "gate"), needs=Needs(sites=("a",))), "running")
        for _ in range(8):
            view = broker.reach(broker.job("sleep", 0.2, needs=Needs(sites=("b",))), "done")
        assert Path(view.attempts[0].directory).parents[1].joinpath("inbox").is_dir()
        assert len(list(tmp_path.glob("spool/*/inbox"))) == 2


def test_ps_tells_how_long_a_job_ran_not_when_the_daemon_heard(tmp_path):
    with running(tmp_path, {"here": (site := local_site(tmp_path))}) as broker:
        job = broker.job(*gated(tmp_path / "gate"))
        record = end_unseen(broker, job, tmp_path / "gate", site) / "exit"
        began = float(re.search(r"began (.*)", record.read_text())[1])
        record.write_text(re.sub(r"ended .*", f"ended {began + 7200}", record.read_text()))
        done(broker, job)
        assert " 2h" in broker("ps", job).stdout


def test_an_output_that_the_login_node_sees_late_is_waited_for(tmp_path):
    site, gate = local_site(tmp_path, grace="5m"), tmp_path / "gate"
    with running(tmp_path, {"here": site}) as broker:
        job = broker.job(*gated(gate, after="echo said; echo r >result"), outputs=(Output("result"),))
        result = end_unseen(broker, job, gate, site) / "work/result"
        result.rename(tmp_path / "unseen")
        broker.reach(job, "staging-out")
        until(lambda: broker.metric("broker_site_calls_total", kind="collect") >= 2)
        (tmp_path / "unseen").rename(result)
        done(broker, job)
        assert (broker.read("result"), broker.read(f"broker-{job}.out")) == ("r\n", "said\n")
        assert sorted(os.listdir(broker.directory)) == [f"broker-{job}.err", f"broker-{job}.out", "result"]


@pytest.mark.lab
def test_a_job_that_exits_0_on_a_full_disk_is_not_done(tmp_path):
    with small_disk(tmp_path / "spool"), running(tmp_path, {"here": local_site(tmp_path)}) as broker:
        view = broker.finish(broker.sh("cat /dev/zero >cut-short; exit 0"))
        assert (view.state, view.cause) == ("failed", Cause.DISK_FULL)


def test_a_spool_that_cannot_be_made_is_named_once_and_leaves_nothing_to_sweep(tmp_path):
    (tmp_path / "spool").write_text("in the way")
    with running(tmp_path, {"here": local_site(tmp_path)}) as broker:
        view = broker.reach(broker.job("true"), "waiting", "check the site's `spool`")
        assert view.reason.count("mkdir") == 1
        broker("cancel", view.id)
        broker.finish(view.id)
        calls = "broker_site_calls_total"
        until(lambda: broker.metric(calls, kind="sweep"))
        assert broker.metric("broker_site_call_failures_total") <= broker.metric(calls, kind="upload")


def test_a_clean_up_that_fails_changes_no_outcome_and_is_repeated(tmp_path, monkeypatch):
    (busy := tmp_path / "busy").touch()
    rm = f'[ "$1" = -rf ] && [ -e {busy} ] && echo >>{busy} && exit 1\nexec /bin/rm "$@"\n'
    monkeypatch.setenv("PATH", f"{toolbox(tmp_path, rm=rm)}:{os.environ['PATH']}")
    with running(tmp_path, {"here": (site := local_site(tmp_path))}) as broker:
        first = broker.sh("echo r >result")
        until(busy.read_text)
        done(broker, first)
        done(broker, broker.job("true"))
        assert broker.read("result") == "r\n" and leftovers(site)
        busy.rename(tmp_path / "free")
        until(lambda: not leftovers(site))


def test_an_exception_during_a_submit_strands_no_job(tmp_path):
    with running(tmp_path, {"here": local_site(tmp_path)}) as broker:
        with open(tmp_path / "faults", "w") as log:
            daemon = subprocess.Popen([sys.executable, "-c", FAULTY_DAEMON], env=broker.env, stderr=log)
        until(broker.client.connection.is_up)
        job = broker.job(*gated(tmp_path / "gate", before=f"echo >>{tmp_path}/runs"))
        until(lambda: "ZeroDivisionError" in (tmp_path / "faults").read_text())
        (tmp_path / "gate").touch()
        done(broker, job)
        assert (tmp_path / "runs").read_text() == "\n"
    daemon.wait()


def test_looking_at_jobs_and_sites_asks_the_scheduler_nothing(tmp_path):
    with running(tmp_path, {"here": local_site(tmp_path, poll="1h", refresh="1h")}) as broker:
        job = broker.job(*gated(tmp_path / "gate"))
        broker.reach(job, "running")
        until(lambda: broker.metric("broker_site_calls_total", kind="poll"))
        until(lambda: broker.metric("broker_scheduler_calls_total", kind="status"))
        calls = broker.metric("broker_scheduler_calls_total")
        for words in (["ps"], ["why", job], ["show", job], ["sites"], ["queues"], ["top", "--once"]):
            broker(*words)
        (tmp_path / "gate").touch()
        done(broker, job)
        assert broker.metric("broker_scheduler_calls_total") == calls


@pytest.mark.lab
def test_a_job_that_slurm_has_forgotten_keeps_its_exit_code(tmp_path, shared):
    prelude = """
    squeue() {
        case " $*" in *" -j"* | *--job*) echo 'slurm_load_jobs error: Invalid job id' >&2; return 1 ;; esac
        command squeue "$@" | sed '/COMPLET/d'
    }
    sacct() { echo 'sacct: error: Problem talking to the database' >&2; return 1; }
    """
    site = lab_site("slurm2", shared, prelude=prelude, wait_for_verdict=True)
    with running(tmp_path, {"slurm": site}) as broker:
        job = broker.job(*gated(shared / "gate", after="exit 3"))
        end_unseen(broker, job, shared / "gate", site)
        view = broker.finish(job)
        assert (view.exit_code, view.cause, len(view.attempts)) == (3, Cause.EXITED, 1)


@pytest.mark.lab
def test_a_job_is_cancelled_through_another_login_node(tmp_path, shared):
    with Sshd() as first, Sshd() as second:
        second.authorized_keys.write_text(first.authorized_keys.read_text())
        first.known_hosts.write_text(first.known_hosts.read_text() + second.known_hosts.read_text())
        first.ssh_config.write_text(
            f"Host one\n Port {first.port}\nHost two\n Port {second.port}\nHost *\n HostName 127.0.0.1\n"
        )
        site = first.config(scheduler="direct", host=["one", "two"], spool=str(shared / "spool"), **QUICK)
        del site["port"]
        with running(tmp_path, {"alpha": site}) as broker:
            job = broker.job(*gated(shared / "gate", before=f"echo started; touch {shared}/started"))
            broker.reach(job, "running")
            until((shared / "started").exists)
            first.stop()
            broker("cancel", job)
            assert broker.finish(job).state == "cancelled"
            assert (broker.site("alpha").host, broker.read(f"broker-{job}.out")) == ("two", "started\n")


@pytest.mark.parametrize("purged", [("stdout",), ("exit", "work/result")])
def test_a_job_whose_directory_is_half_purged_is_not_done(tmp_path, purged):
    with running(tmp_path, {"here": (site := local_site(tmp_path, grace="1s"))}) as broker:
        job = end_with_daemon_killed(broker, tmp_path, before="Collect")
        [record] = Path(site["spool"]).glob("*/*/*/exit")
        for name in purged:
            (record.parent / name).unlink()
        assert broker.finish(job).cause is Cause.MISSING_OUTPUT


def test_half_a_result_does_not_stay_at_home_when_the_rest_can_never_come(tmp_path):
    with running(tmp_path, {"here": (site := local_site(tmp_path, grace="1s"))}) as broker:
        job = end_with_daemon_killed(broker, tmp_path, before="Deliver")
        assert list(broker.directory.glob(".broker-part-*"))
        shutil.rmtree(site["spool"])
        assert broker.finish(job).cause is Cause.VANISHED
        until(lambda: not os.listdir(broker.directory))

"""SIGKILL, or a cut connection, at each step of the protocol on real Slurm, with and without NFS."""

import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from broker.model.indices import Indices
from broker.model.spec import Array, Input
from broker.model.states import Control
from tests.cli.driver import until
from tests.nfs.site import guest_directory, in_spool, is_clean, ledger, nfs_site
from tests.system.harness import lab_site, open_directory, running

pytestmark = pytest.mark.lab

STEPS = [
    *((step, moment) for step in ("Upload", "Submit", "Collect") for moment in ("before", "during", "after")),
    *(("Inbox", "after"), ("Sweep", "before"), ("Sweep", "after")),
]
WORK = 'echo $BROKER_JOB_ID >>"$1"; cp data copy-$BROKER_INDEX; sleep $2'


@pytest.fixture(params=["slurm", pytest.param("nfs", marks=[pytest.mark.slow, pytest.mark.exclusive])])
def system(request):
    return request.param


@pytest.fixture
def shared(system):
    with guest_directory() if system == "nfs" else open_directory() as directory:
        yield directory


@pytest.fixture
def site(system, shared):
    return nfs_site(shared) if system == "nfs" else lab_site(system, shared)


@contextmanager
def sabotaged(tmp_path, shared, site, *fault):
    with running(tmp_path, {"slurm": site}) as broker:
        command = [sys.executable, "-m", "tests.system.faulty_daemon", *fault, shared / "struck"]
        with open(broker.paths.log, "ab") as log:
            daemon = subprocess.Popen(command, env=broker.env, stderr=log, cwd=Path(__file__).parents[2])
        until(broker.client.connection.is_up)

        def await_fault():
            until((shared / "struck").exists)
            if fault[0] == "kill":
                assert daemon.wait() == -9

        yield broker, await_fault
    daemon.wait()


def submit_three(broker, shared, seconds=0):
    (broker.directory / "data").write_bytes(data := os.urandom(5_000_000))
    return broker.sh(
        WORK, ledger(shared / "executions"), seconds, inputs=(Input("data"),), array=Array(Indices.span(1, 3))
    ), data


def assert_each_ran_once(broker, shared, site, job, data):
    assert broker.finish(job).counts == {"done": 3}
    assert sorted((shared / "executions").read_text().split()) == [f"{job}.{index}" for index in (1, 2, 3)]
    assert all((broker.directory / f"copy-{index}").read_bytes() == data for index in (1, 2, 3))
    assert len(os.listdir(broker.directory)) == 1 + 3 * 3, "nothing but the input, the outputs and the logs"
    until(lambda: is_clean(site))


def with_both_faults(steps):
    """The quick suite has each step once, and the faults in turns."""
    return [
        pytest.param(*step, fault, marks=[pytest.mark.slow] * ((number + turn) % 2))
        for number, step in enumerate(steps)
        for turn, fault in enumerate(("kill", "cut"))
    ]


@pytest.mark.parametrize(("step", "moment", "fault"), with_both_faults(STEPS))
def test_no_job_is_lost_or_run_twice(tmp_path, shared, site, fault, step, moment):
    if step == "Inbox":
        site["poll"] = "60s"
    if (step, moment) == ("Submit", "during"):
        wait = f"true >{shared}/submitting; until [ -e {shared}/struck ]; do sleep 0.05; done"
        site["prelude"] = f'sbatch() {{ command sbatch "$@"; {wait}; }}'
    with sabotaged(tmp_path, shared, site, fault, step, moment) as (broker, await_fault):
        job, data = submit_three(broker, shared, seconds=int(step == "Inbox"))
        await_fault()
        assert_each_ran_once(broker, shared, site, job, data)


@pytest.mark.parametrize(
    ("step", "moment", "fault"),
    with_both_faults([("Recall", "before"), ("Recall", "after"), ("Cancel", "before")]),
)
def test_a_job_being_taken_back_runs_once(tmp_path, shared, site, fault, step, moment):
    site["submit_args"] = ["--begin=now+1hour"]
    with sabotaged(tmp_path, shared, site, fault, step, moment) as (broker, await_fault):
        job, data = submit_three(broker, shared)
        broker.reach(job, "queued")
        with broker.start("hold", job) as holding:
            await_fault()
            holding.communicate()
        until(lambda: broker.client.job(job).counts == {"held": 3})
        broker.configure({"slurm": site | {"submit_args": []}})
        broker("reload")
        broker.client.control(Control.RELEASE, job)
        assert_each_ran_once(broker, shared, site, job, data)


def test_a_submit_that_timed_out_and_went_through_leaves_only_a_harmless_spare(tmp_path, shared, site):
    """The first allocation is also hidden from the listing, so it is submitted again."""
    prelude = f"""
    submits() {{ cat {shared}/ids 2>/dev/null | wc -l; }}
    squeue() {{ [ $(submits) = 1 ] || command squeue "$@"; }}
    sbatch() {{
        command sbatch "$@" >>{shared}/ids
        [ $(submits) -gt 1 ] && tail -1 {shared}/ids && return
        echo 'sbatch: error: Batch job submission failed: Socket timed out on send/recv operation' >&2
        return 1
    }}
    """
    site["prelude"] = prelude
    ledger(shared / "ids")
    with running(tmp_path, {"slurm": site}) as broker:
        assert_each_ran_once(broker, shared, site, *submit_three(broker, shared))
        assert len((shared / "ids").read_text().split()) == 2


def test_jobs_carry_on_while_the_daemon_is_stopped(tmp_path, shared, site):
    with running(tmp_path, {"slurm": site}) as broker:
        job, data = submit_three(broker, shared, seconds=1)
        until(
            lambda: "waiting" not in (counts := broker.client.job(job).counts) and "staging-in" not in counts
        )
        os.kill(broker.client.status().pid, 15)
        until(lambda: broker.log.endswith("stopped\n"))
        until(lambda: len(in_spool(site, "*/*/*/exit")) + len(list(broker.directory.glob("copy-*"))) >= 3)
        assert_each_ran_once(broker, shared, site, job, data)

"""Packing, racing, migration and checkpoints, with the real runner."""

import os
import pwd
import time
from collections import Counter
from contextlib import suppress

import pytest

from broker.model.errors import WrongStateError
from broker.model.indices import Indices
from broker.model.resources import Needs, Resources
from broker.model.spec import Array
from broker.model.states import Cause, Control
from tests.cli.driver import until
from tests.system.harness import lab_site, leftovers, running
from tests.system.test_clusters import filled

PACKED = Needs(pack=True)
COUNTING = """#!/bin/sh
trap 'echo $((leg + 1)) >state; echo "leg $leg" >"part-$leg"; exit 75' USR1
leg=$(cat state 2>/dev/null || echo 1)
echo "leg $leg at $BROKER_SITE"
[ "$leg" -lt 3 ] || { touch finished; exit; }
while :; do sleep 1 & wait; done
"""
CHECKPOINTING = (
    "--checkpoint",
    "state",
    "--continue-until",
    "finished",
    "--time",
    "30s",
    "--signal",
    "USR1@28s",
)


def array(size):
    return Array(Indices.span(1, size))


def test_each_packed_job_keeps_its_own_end_logs_limit_and_cancellation(here):
    script = "echo out $1; echo err $1 >&2; case $1 in 1) exit 7;; 2|3) sleep 100;; 4) kill $$;; esac"
    job = here.sh(script, "{index}", array=array(40), needs=PACKED, resources=Resources(walltime_s=8))
    here.reach(f"{job}.3", "running")
    here.client.control(Control.CANCEL, f"{job}.3")
    jobs = here.client.wait(job)
    assert [(each.state, each.cause) for each in jobs[:4]] == [
        ("failed", Cause.EXITED),
        ("failed", Cause.TIME_LIMIT),
        ("cancelled", Cause.CANCELLED),
        ("failed", Cause.SIGNAL),
    ]
    assert (jobs[0].exit_code, {each.state for each in jobs[4:]}) == (7, {"done"})
    assert [here.read(f"broker-{job}.33.{log}") for log in ("out", "err")] == ["out 33\n", "err 33\n"]
    until(lambda: here.site("here").free_cpus == 8)


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (("--pack", "--nodes", "2"), "drop --pack"),
        (("--pack", "--race", "2"), "contradict"),
        (("--checkpoint", "state"), "add --continue-until"),
        (("--continue-until", "done"), "--checkpoint"),
        (("--signal", "USR1@2h", "--time", "1h"), "before the job has started"),
        (("--signal", "KILL"), "not one of"),
    ],
)
def test_contradictions_are_refused(here, options, said):
    assert said in here.refusal("submit", *options, "--", "true")


def test_a_job_continues_from_its_checkpoint_and_loses_no_leg_s_files(here):
    (here.directory / "count.sh").write_text(COUNTING)
    view = here.finish(job := here.submit(*CHECKPOINTING, "count.sh"))
    assert (view.state, view.notes) == ("done", [])
    assert [each.cause for each in view.attempts] == [Cause.CONTINUED, Cause.CONTINUED, Cause.EXITED]
    assert [here.read(name) for name in ("part-1", "part-2", f"broker-{job}.checkpoint/state")] == [
        "leg 1\n",
        "leg 2\n",
        "3\n",
    ]
    assert [here.read(f"broker-{job}{part}.out")[:5] for part in (".attempt-1", ".attempt-2", "")] == [
        "leg 1",
        "leg 2",
        "leg 3",
    ]


@pytest.mark.parametrize(
    ("script", "cause"), [("true", Cause.MISSING_OUTPUT), ("touch state; exit 1", Cause.EXITED)]
)
def test_a_leg_without_a_checkpoint_or_with_an_error_is_not_continued(here, script, cause):
    view = here.finish(here.submit(*CHECKPOINTING, "--", "sh", "-c", script))
    assert (view.state, view.cause, len(view.attempts)) == ("failed", cause, 1)


@pytest.fixture
def sites(shared):
    return {name: lab_site(name, shared, move_after="2s") for name in ("slurm2", "sge")}


@pytest.mark.lab
def test_a_checkpointing_job_finishes_across_three_allocations_on_two_sites(tmp_path, sites):
    with running(tmp_path, sites) as broker:
        (broker.directory / "count.sh").write_text(COUNTING)
        broker("site", "drain", "sge")
        job = broker.submit(*CHECKPOINTING, "count.sh")
        until(lambda: any(each.started_at for each in broker.client.job(job).attempts))
        broker("site", "drain", "slurm2")
        broker("site", "resume", "sge")
        view = broker.finish(job)
        ran_at = [each.site for each in view.attempts if each.started_at]
        assert (view.state, len(ran_at), ran_at[0], ran_at[-1]) == ("done", 3, "slurm2", "sge")


@pytest.mark.lab
@pytest.mark.parametrize(
    "name",
    ["slurm", pytest.param("sge", marks=pytest.mark.slow), pytest.param("condor", marks=pytest.mark.slow)],
)
def test_packed_jobs_run_once_each_in_a_few_allocations(tmp_path, shared, name):
    site = lab_site(name, shared)
    with running(tmp_path, {name: site}) as broker:
        jobs = broker.client.wait(
            broker.sh('echo {index} >>"$1"', shared / "runs", array=array(60), needs=PACKED)
        )
        assert {each.state for each in jobs} == {"done"}
        assert sorted(map(int, (shared / "runs").read_text().split())) == list(range(1, 61))
        assert len({each.native_id for each in jobs}) <= 8
        until(lambda: not leftovers(site))


@pytest.mark.lab
@pytest.mark.exclusive
def test_a_job_stuck_behind_a_blocker_on_slurm_finishes_on_grid_engine(tmp_path, sites):
    with running(tmp_path, sites) as broker, filled("slurm2", 2):
        broker("site", "drain", "sge")
        broker.reach(job := broker.job("true"), "queued")
        broker("site", "resume", "sge")
        attempts = broker.finish(job).attempts
        assert [(each.site, each.cause) for each in attempts] == [
            ("slurm2", Cause.TAKEN_BACK),
            ("sge", Cause.EXITED),
        ]


@pytest.mark.lab
@pytest.mark.exclusive
@pytest.mark.parametrize("size", [24, pytest.param(200, marks=pytest.mark.slow)])
@pytest.mark.parametrize("way", ["raced", "migrated"])
def test_jobs_raced_or_moved_just_as_they_start_run_exactly_once(tmp_path, shared, sites, way, size):
    with running(tmp_path, sites) as broker:
        job = broker.sh(
            'echo {index} >>"$1"', shared / "runs", array=array(size), needs=Needs(race=1 + (way == "raced"))
        )
        moves = 0
        while way == "migrated" and moves < 2 * size and not broker.client.job(job).ended_at:
            queued = [
                each.id
                for each in broker.client.jobs(job)
                if each.state == "queued" and len(each.attempts) < 4
            ]
            with suppress(WrongStateError):  # they all started first
                moves += broker.client.control(Control.MIGRATE, *queued) if queued else 0
            time.sleep(0.3)  # about as long as they take to start, so that both sides win some
        jobs = broker.client.wait(job)
        assert {each.state for each in jobs} == {"done"}
        assert Counter(map(int, (shared / "runs").read_text().split())) == dict.fromkeys(
            range(1, size + 1), 1
        )
        if way == "migrated":
            assert any(each.attempts[0].cause is Cause.TAKEN_BACK for each in jobs)
        else:
            assert broker.metric("broker_site_calls_total", kind="choose") > 0
        until(lambda: not any(map(leftovers, sites.values())))


@pytest.mark.parametrize(("flag", "heard"), [("B:", "shell\n"), ("", "child\n")])
def test_slurm_s_signal_reaches_either_the_shell_or_its_commands(here, flag, heard):
    (here.directory / "warned.sh").write_text(f"""#!/bin/sh
#SBATCH --time=1 --signal={flag}USR1@56
trap 'echo shell' USR1
sh -c 'trap "echo child; exit" USR1; until [ -e over ]; do sleep 0.1; done' &
wait; touch over; wait
""")
    job = here.submit("--portable", "warned.sh")
    assert (here.finish(job).state, here.read(f"broker-{job}.out")) == ("done", heard)


def test_a_job_may_require_the_login_s_user(here):
    mine = here.submit("--requires", f'user == "{pwd.getpwuid(os.getuid()).pw_name}"', "--", "true")
    assert here.finish(mine).state == "done"
    assert "no machine meets" in here.refusal("submit", "--requires", 'user == "other"', "--", "true")


@pytest.mark.lab
def test_a_packed_script_is_told_its_own_cpus_and_not_the_pilot_s(tmp_path, shared):
    with running(tmp_path, {"slurm": lab_site("slurm", shared)}) as broker:
        (broker.directory / "p.sh").write_text("#SBATCH -t 1 -a 1-3\necho $SLURM_CPUS_PER_TASK\n")
        broker.client.wait(job := broker.submit("--pack", "p.sh"))
        assert [broker.read(f"broker-{job}.{index}.out") for index in (1, 2, 3)] == ["1\n"] * 3

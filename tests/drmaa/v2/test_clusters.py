import secrets
import sys
from contextlib import contextmanager

import pytest

from broker import drmaa
from broker.drmaa import Event, JobInfo, JobState
from broker.model.states import Control
from tests.cli.driver import until
from tests.drmaa.v2.helpers import PROGRAMS, compiled, finish, output_of, sh
from tests.lab import lab
from tests.system.harness import lab_site, open_directory, running

pytestmark = pytest.mark.lab


@pytest.fixture
def on_lab(enter):
    @contextmanager
    def on_lab(*names, **keys):
        with open_directory() as shared:
            sites = {name: lab_site(name, shared, shared_paths=[str(shared)], **keys) for name in names}
            with running(shared, sites) as broker:
                broker.directory.chmod(0o777)
                yield enter(broker)

    return on_lab


@pytest.mark.parametrize("language", ["c", "python"])
def test_a_program_collects_its_arrays_after_a_restart(on_lab, tmp_path_factory, language):
    in_python = [sys.executable, PROGRAMS / "two_sessions.py"]
    program = [compiled("two_sessions", tmp_path_factory)] if language == "c" else in_python
    with on_lab("slurm", "sge") as broker:
        chosen = output_of(broker, *program, "submit", "slurm", "sge").split()
        assert chosen[0] == "slurm/node4"
        until(lambda: all(job.native_id for job in broker.client.jobs()))
        broker.kill()
        (broker.directory / "gate").touch()
        collected = output_of(broker, *program, "collect", "slurm", "sge").splitlines()
        assert collected == [f"{machine} 0" for machine in chosen for _ in range(3)]
        for machine in chosen:
            site, name = machine.split("/")
            assert {broker.read(f"{site}.{index}") for index in (1, 2, 3)} == {f"{site} {name}\n"}
        assert drmaa.get_job_session_names() == []


def test_a_job_runs_in_a_reservation(on_lab):
    name = f"drmaa{secrets.token_hex(4)}"
    terms = f"users={lab.ACCOUNT} nodes=node3 starttime=now duration=3 flags=ignore_jobs,overlap"
    made = lab.admin("slurm", f"scontrol create reservation reservationname={name} {terms}")
    assert made.status == 0, made.stderr
    try:
        with on_lab("slurm", "sge") as broker, drmaa.create_job_session() as session:
            script = "echo $SLURM_JOB_RESERVATION $SLURMD_NODENAME"
            for id in (f"slurm/{name}", name):  # without its site, the job is first offered to the wrong one
                rank = "--rank '100 * (site == \"sge\")'"
                template = sh(script, reservation_id=id, output_path="out", native_specification=rank)
                template.candidate_machines = ["sge", "slurm/node3"]  # which is closed to all other jobs
                info = finish(session.run_job(template))
                assert (info.job_state, info.annotation) == (JobState.DONE, None)
            assert broker.metric("broker_scheduler_calls_total", site="sge", kind="submit") > 0
            assert broker.read("out") == f"{name} node3\n" * 2
    finally:
        until(lambda: lab.admin("slurm", f"scontrol delete reservationname={name}").status == 0)


def test_monitoring_shows_jobs_from_outside_and_spares_the_schedulers(on_lab):
    name = f"outside{secrets.token_hex(4)}"
    ids = {
        "sge": lab.ssh("sge", f"qsub -terse -h -b y -N {name} true").stdout.strip(),
        "slurm": lab.ssh("slurm", f"sbatch --parsable -H -p long -J {name} --wrap true").stdout.strip(),
    }
    try:
        with on_lab("slurm", "sge", poll="10m") as broker, drmaa.open_monitoring_session() as monitor:
            until(lambda: len(monitor.get_all_queues()) == 4)
            assert [queue.name for queue in monitor.get_all_queues(["long"])] == ["sge/long", "slurm/long"]
            for _ in range(5):
                jobs = monitor.get_all_jobs(JobInfo(job_name=name))
                assert [job.id for job in jobs] == [f"{site}/{id}" for site, id in ids.items()]
                assert [job.get_state() for job in jobs] == [JobState.QUEUED_HELD] * 2
            assert broker.metric("broker_scheduler_calls_total", kind="status") == 2
            info = jobs[1].get_info()
            assert (info.queue_name, info.job_owner) == ("slurm/long", lab.ACCOUNT)
            with pytest.raises(drmaa.DeniedByDrmsError, match="not submitted through broker"):
                jobs[1].terminate()
    finally:
        lab.ssh("sge", f"qdel {ids['sge']}")
        lab.ssh("slurm", f"scancel {ids['slurm']}")


def test_a_migration_is_an_event_and_our_allocation_is_no_job_from_outside(on_lab):
    heard = []
    with on_lab("slurm", "slurm2", submit_args=["--begin=now+1hour"]) as broker:
        drmaa.register_event_notification(heard.append)
        try:
            with drmaa.create_job_session() as session, drmaa.open_monitoring_session() as monitor:
                job = session.run_job(sh("true"))
                view = broker.reach(job.id, "queued", "BeginTime|begin|start time")
                assert [
                    each.id
                    for each in monitor.get_all_jobs(JobInfo(site=view.site, native_id=view.native_id))
                ] == [job.id]
                broker.client.control(Control.MIGRATE, job.id)
                until(lambda: len(heard) >= 2)
                assert job.get_info().site != view.site
        finally:
            drmaa.register_event_notification(None)
    assert [(each.event, each.job_state) for each in heard] == [
        (Event.NEW_STATE, JobState.QUEUED),
        (Event.MIGRATED, JobState.QUEUED),
    ]

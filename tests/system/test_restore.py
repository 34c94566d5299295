"""An old backup is restored against real Slurm. The site counts the runs."""

import pytest

from broker.model.resources import Needs
from broker.model.spec import Dependency
from broker.model.states import Control
from tests.cli.driver import until
from tests.lab import lab
from tests.system.harness import lab_site, leftovers, running

pytestmark = pytest.mark.lab

WORK = 'echo $BROKER_JOB_ID >>"$1"; until [ -e "$2" ]; do sleep 0.1; done; echo result >out-$BROKER_JOB_ID'


def test_restoring_an_old_backup_runs_nothing_twice(tmp_path, shared):
    site = lab_site("slurm", shared)
    with running(tmp_path, {"slurm": site}) as broker:

        def submit(gate, **fields):
            return broker.sh(WORK, shared / "executions", shared / gate, **fields)

        cleaned_up = submit("early", retries=2)
        broker.reach(cleaned_up, "running")
        still_there = submit("late")
        ran_since = submit("early", after=(Dependency(cleaned_up),))
        never_ran = submit("early", after=(Dependency(still_there),))
        broker.reach(still_there, "running")
        queued_since = submit("early", hold=True, needs=Needs(submit_args=("--hold",)))
        broker("backup", "old.db")

        (shared / "early").touch()
        unknown = submit("early")
        broker.client.wait(cleaned_up, ran_since, unknown)
        until(lambda: len([path for path in leftovers(site) if path.is_dir()]) == 1)
        broker.client.control(Control.RELEASE, queued_since)
        native_id = broker.reach(queued_since, "queued").native_id
        last_seq = list(broker.client.events())[-1].seq
        broker("stop")
        assert "jobs held: 3" in broker("restore", "old.db").stdout

        (shared / "late").touch()
        broker.reach(still_there, "done")
        assert broker.read(f"out-{still_there}") == "result\n"
        for job in (cleaned_up, ran_since, never_ran, queued_since):
            broker.reach(job, "held", "may have run since")
        broker.client.control(Control.RELEASE, never_ran)
        new = submit("early")
        assert {broker.finish(job).state for job in (never_ran, new)} == {"done"}

        assert not lab.ssh("slurm", f"scontrol release {native_id}").status
        until(lambda: not lab.ssh("slurm", f"squeue -h -j {native_id}").stdout)

        assert int(new) > int(unknown) and next(iter(broker.client.events(new))).seq > last_seq
        expected = [cleaned_up, still_there, ran_since, never_ran, unknown, new]
        assert sorted((shared / "executions").read_text().split()) == sorted(expected)
        assert [job.id for job in broker.client.jobs()] == [cleaned_up, ran_since, queued_since]

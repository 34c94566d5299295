"""Jobs that somebody cancels at the site, whose scripts exit with 0 if their children go first."""

import pytest

from broker.model.indices import Indices
from broker.model.spec import Array
from broker.model.states import Cause
from tests.cli.driver import until
from tests.lab import lab
from tests.system.harness import lab_site, running

pytestmark = pytest.mark.lab

JOBS = 16
SCRIPT = 'touch "$1/started-$BROKER_INDEX"; sleep 200; echo survived'


def test_no_job_of_a_cancelled_array_is_done(tmp_path, shared):
    with running(tmp_path, {"slurm": lab_site("slurm", shared)}) as broker:
        job = broker.sh(SCRIPT, shared, array=Array(Indices.span(1, JOBS)))
        until(lambda: len(list(shared.glob("started-*"))) == JOBS)
        ids = [broker.reach(f"{job}.{index + 1}", "running").native_id for index in range(JOBS)]
        lab.ssh("slurm", f"scancel {' '.join(ids)}")
        assert [each.cause for each in broker.client.wait(job)] == [Cause.CANCELLED] * JOBS

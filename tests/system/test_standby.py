"""A standby, a limit on the user and the learnt history, on two real Slurm clusters."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from broker.model.states import Cause
from tests.cli.driver import until
from tests.lab import lab
from tests.system.harness import lab_site, leftovers, running
from tests.system.test_centre_policies import native_states, own_qos, spool_at_centre

pytestmark = pytest.mark.lab


def has_stored_a_run_time(broker):
    with closing(sqlite3.connect(Path(broker.paths.state, "broker.db"))) as database:
        return database.execute("SELECT 1 FROM timings WHERE key LIKE 'run %'").fetchone()


def test_a_job_at_a_limit_keeps_its_place_until_its_standby_starts(tmp_path, shared):
    with own_qos("MaxJobsPerUser=1") as qos, spool_at_centre(submit_args=[f"--qos={qos}"]) as centre:
        sites = {"centre": centre | {"move_after": "1s"}, "slurm": lab_site("slurm", shared)}
        blocker = lab.ssh("centre", f"sbatch --parsable -A lab --qos={qos} -o /dev/null --wrap 'sleep 600'")
        until(lambda: native_states({blocker.stdout.strip()}) == {"RUNNING"})
        with running(tmp_path, sites) as broker:
            broker("site", "drain", "slurm")
            job = broker.submit("--time", "5m", "--", "sh", "-c", 'echo "$BROKER_SITE"')
            until(lambda: "QOSMaxJobsPerUserLimit" in broker("why", job).stdout)
            assert "It is likely to start within" in broker("why", job).stdout
            held = broker.submit("--time", "5m", "--begin", "+1h", "--", "true")
            assert "a limit on the user or group holds your jobs back" in broker("why", held).stdout

            broker("site", "resume", "slurm")
            first, second = broker.finish(job).attempts
            assert (first.cause, first.reason) == (Cause.TAKEN_BACK, "slurm could start it first")
            assert (second.site, broker.read(f"broker-{job}.out")) == ("slurm", "slurm\n")
            until(lambda: "PENDING" not in native_states({first.native_id}) and not leftovers(sites["slurm"]))

            # Without the job's run time, the estimate would be half of the limit.
            until(lambda: has_stored_a_run_time(broker))
            broker("stop")
            assert until(lambda: broker.json("why", held)["verdicts"][0]["score"])["run"] < 60

"""Scripts that call the scheduler themselves: to be requeued, or to submit a successor."""

import re
from pathlib import Path

import pytest

from tests.cli.driver import until
from tests.lab import lab
from tests.system.harness import lab_site, running

pytestmark = pytest.mark.lab

REQUEUES = """#!/bin/bash
#SBATCH --time=1
#SBATCH --signal=B:USR1@58
#SBATCH --output=log.txt
#SBATCH --open-mode=append
step=$(cat state)
echo "step $step, restart ${SLURM_RESTART_COUNT:-0}"
if [ "$step" = 2 ]; then cat parts/* >result; exit; fi
mkdir -p parts && echo "part $step" >"parts/$step"
trap 'echo $((step + 1)) >state; scontrol requeue $SLURM_JOB_ID; %s' USR1
sleep 100 &
wait
sleep 100
"""

SUBMITS = """#!/bin/sh
#SBATCH --time=1
echo first >made
sbatch --hold --parsable --wrap 'cat made >again; command -v sbatch >found' >successor
"""


@pytest.mark.parametrize(
    ("then", "options"), [("exit 0", ()), pytest.param(":", ("--out", "result"), marks=pytest.mark.slow)]
)
def test_a_script_that_requeues_itself_goes_on_with_its_files(tmp_path, shared, then, options):
    with running(tmp_path, {"slurm": lab_site("slurm", shared)}) as broker:
        (broker.directory / "job.sh").write_text(REQUEUES % then)
        (broker.directory / "state").write_text("0\n")
        job = broker.finish(broker.submit("--in", "state", *options, "job.sh"))
        assert [each.cause for each in job.attempts] == ["continued", "continued", "exited"]
        assert job.state == "done"
        assert broker.read("result") == "part 0\npart 1\n"
        assert re.findall("step.*", broker.read("log.txt")) == [f"step {n}, restart {n}" for n in range(3)]


def test_other_calls_of_scontrol_reach_slurm(tmp_path, shared):
    with running(tmp_path, {"slurm": lab_site("slurm", shared)}) as broker:
        script = "scontrol ping >ping; scontrol requeue 99999999 2>refusal; true"
        assert len(broker.finish(broker.sh(script)).attempts) == 1
        assert "is UP" in broker.read("ping")
        assert "Invalid job id" in broker.read("refusal")


def test_a_successor_finds_its_directory_and_the_user_is_told(tmp_path, shared):
    site = lab_site("slurm", shared)
    with running(tmp_path, {"slurm": site}) as broker:
        (broker.directory / "job.sh").write_text(SUBMITS)
        job = broker.finish(broker.submit("job.sh"))
        assert job.state == "done"
        directory = Path(re.search(r"results from (\S+) there", " ".join(job.notes))[1])
        broker.finish(broker.sh("true"))
        until(lambda: len(list(directory.parents[2].glob("b?????????????"))) == 1)  # both have been swept
        lab.ssh("slurm", f"scontrol release {broker.read('successor').strip()}")
        until(lambda: (directory / "found").exists() and (directory / "found").read_text())
        assert (directory / "again").read_text() == "first\n"
        assert (directory / "found").read_text() == "/usr/bin/sbatch\n"
        lab.ssh("slurm", f"rm -rf {directory.parents[1]}")

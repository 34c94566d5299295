"""Jobs are mended with `update`, `retry` and `--grow`, on a Slurm that really kills at a memory limit."""

import pytest

from broker.model.indices import Indices
from broker.model.resources import Resources
from broker.model.spec import Array
from broker.model.units import MIB
from tests.cli.driver import until
from tests.lab import lab
from tests.system.harness import lab_site, running
from tests.system.test_diagnosis import remedies

HUNGRY, BROKEN = (7, 21, 40), (13, 33)
# Slurm samples memory every second, so a job holds its own until it is killed or has been given enough.
WORK = """case $BROKER_INDEX in
    7|21|40) exec perl -e 'vec($x, 110e6, 8) = 1; sleep($ENV{SLURM_MEM_PER_NODE} < 200 ? 300 : 2)' ;;
    13|33) echo "no reads in sample $BROKER_INDEX" >&2; exit 3 ;;
esac"""


@pytest.fixture
def slurm(tmp_path, shared):
    with running(tmp_path, {"slurm2": lab_site("slurm2", shared)}) as broker:
        yield broker


def memory_of_attempts(broker, array):
    """Return what each job asked for in each attempt, in MiB, for the jobs that had several."""
    jobs = [each for each in broker.client.wait(array) if len(each.attempts) > 1]
    return {each.id: [its.asked_memory_bytes // MIB for its in each.attempts] for each in jobs}


@pytest.mark.lab
@pytest.mark.slow
def test_one_command_shows_both_causes_and_one_more_mends_the_jobs_that_ran_out_of_memory(slurm):
    job = slurm.submit("--array", "1-50", "--mem", "100M", "--", "sh", "-c", WORK)
    slurm("wait", job, status=1)
    shown = slurm("show", job).stdout
    assert f"3 jobs failed ({job}.7, {job}.21, {job}.40): it was killed at its memory limit of 100M" in shown
    assert f"2 jobs failed ({job}.13, {job}.33): it exited with code 3" in shown
    assert "| no reads in sample 13" in shown
    assert "the scheduler says" not in slurm("show", f"{job}.7").stdout  # The reason quotes it already.
    assert "retrying 3 jobs" in slurm(*remedies(shown)[0]).stdout
    asked = memory_of_attempts(slurm, job)
    assert list(asked) == [f"{job}.{index}" for index in HUNGRY]
    assert all(first == 100 and second >= 200 for first, second in asked.values())
    assert slurm.client.job(job).counts == {"done": 48, "failed": len(BROKEN)}


@pytest.mark.lab
@pytest.mark.slow
def test_with_grow_they_finish_unattended(slurm):
    resources, array = Resources(memory_per_node=100 * MIB), Array(Indices.span(1, 50))
    job = slurm.sh(WORK, resources=resources, array=array, grow=True)
    assert memory_of_attempts(slurm, job) == {f"{job}.{index}": [100, 200] for index in HUNGRY}
    assert slurm.client.job(job).counts == {"done": 48, "failed": len(BROKEN)}
    assert "its memory was grown from 100M to 200M" in slurm("show", f"{job}.7").stdout


@pytest.mark.lab
def test_a_job_that_is_queued_at_a_site_is_queued_again_as_updated(slurm):
    job = slurm.submit("--submit-arg=--begin=now+1hour", "--mem", "100M", "--", "true")
    before = slurm.reach(job, "queued").native_id
    slurm("update", job, "--mem", "300M", "--time", "2h", "--queue", "long")
    until(lambda: slurm.client.job(job).native_id not in (None, before))
    listed = lab.ssh("slurm2", f"squeue -h -o '%m %l %P' -j {slurm.client.job(job).native_id}")
    assert listed.stdout.split() == ["300M", "2:00:00", "long"]


def test_an_update_changes_one_job_of_an_array(here):
    job = here.submit("--array", "1-2", "--hold", "--time", "10m", "--", "true")
    assert here.json("update", f"{job}.2", "--time", "20m", "--priority", "-2") == {"count": 1}
    spec = here.client.job(f"{job}.2").spec
    assert (spec.resources.walltime_s, spec.priority) == (1200, -2)
    assert "say what to change" in here.refusal("update", job)
    assert "--mem: " in here.refusal("update", job, "--mem", "much")
    assert "did you mean here?" in here.refusal("update", job, "--site", "hear")
    here("release", job)
    assert [each.attempts[0].asked_walltime_s for each in here.client.wait(job)] == [600, 1200]
    assert "only a job that has not started" in here.refusal("update", job, "--time", "1h")


def test_an_array_notes_that_one_of_its_placed_jobs_has_changed(here):
    job = here.submit("--array", "1-2", "--", "false")
    for change, is_noted in (((), False), (("--time", "5m"), True)):
        here.client.wait(job)
        here("retry", f"{job}.2", *change)
        here.client.wait(job)
        assert ("jobs have changed since the submit" in here("show", job).stdout) == is_noted


def test_retry_with_failed_leaves_out_cancelled_jobs(here):
    job = here.submit("--array", "1-2", "--hold", "--", "false")
    here("cancel", f"{job}.2")
    here("release", job)
    here.client.wait(job)
    assert here.json("retry", "--failed", job) == {"count": 1}
    assert [(each.state, len(each.attempts)) for each in here.client.wait(job)] == [
        ("failed", 2),
        ("cancelled", 0),
    ]
    assert f"the jobs of {job} are " in here.refusal("update", job, "--time", "1h")
    assert "leave it out to retry cancelled ones" in here.refusal("retry", "--failed", f"{job}.2")


def test_the_remedy_for_a_time_limit_works(here):
    job = here.submit("--time", "1s", "--", "sh", "-c", "test -e $0/quick || sleep 300", here.directory)
    [remedy] = remedies(waited := here("wait", job, status=1).stderr)
    assert remedy == ["retry", job, "--time", "1m"]
    assert "failed: it reached its time limit of 1s\n" in waited
    (here.directory / "quick").touch()
    here(*remedy)
    assert [each.asked_walltime_s for each in here.finish(job).attempts] == [1, 60]

"""Two real Slurm clusters: `slurm` has 32 CPUs, and a node with 64G and GPUs; `slurm2` has 16 CPUs."""

import shutil
import subprocess
import sys
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import pytest

from broker.model.indices import Indices
from broker.model.spec import Array
from tests.adapters.test_real_systems import MPI_PROGRAM
from tests.cli.driver import until
from tests.lab import lab
from tests.system.harness import lab_site, leftovers, running

EXAMPLES = Path(__file__).parents[2] / "config" / "examples"


@pytest.fixture
def sites(shared):
    return {name: lab_site(name, shared, refresh="1s") for name in ("slurm", "slurm2")}


@pytest.fixture
def broker(tmp_path, sites):
    with running(tmp_path, sites) as broker:
        yield broker


@contextmanager
def filled(name, nodes):
    blocker = lab.ssh(
        name, f"sbatch --parsable -N{nodes} --exclusive -o /dev/null --wrap 'sleep 600'"
    ).stdout.strip()
    try:
        until(lambda: lab.ssh(name, f"squeue -h -j {blocker} -o %T").stdout.strip() == "RUNNING")
        yield
    finally:
        lab.ssh(name, f"scancel {blocker}")


def test_the_demo_places_jobs_on_both_of_its_sites():
    shown = subprocess.run(
        [EXAMPLES / "demo.sh", Path(sys.executable).with_name("broker")], capture_output=True, text=True
    )
    assert shown.returncode == 0, shown.stderr
    assert all(
        text in shown.stdout
        for text in ("small/default", "large/default", "fits no site", "4 the", "168 primes")
    )


@pytest.mark.lab
def test_a_jsdl_job_is_staged_in_and_its_output_comes_home(broker, sites):
    for name in ("words.jsdl", "words.txt"):
        shutil.copy(EXAMPLES / name, broker.directory)
    broker("wait", job := broker.submit("words.jsdl"))
    shown = broker.json("show", job)
    assert (shown["state"], shown["exit_code"], shown["queue"], len(shown["attempts"])) == (
        "done",
        0,
        "short",
        1,
    )
    assert shown["native_id"].isdecimal()
    assert broker.read("counts.txt").split()[:2] == ["4", "the"]
    until(lambda: not any(map(leftovers, sites.values())))


@pytest.mark.lab
@pytest.mark.parametrize(
    ("options", "variable", "value"),
    [(("--mem", "48G"), "SLURM_MEM_PER_NODE", "49152"), (("--gpus", "a100:2"), "SLURM_GPUS_ON_NODE", "2")],
)
def test_a_job_goes_only_where_it_fits(broker, options, variable, value):
    ran = broker("run", *options, "--", "sh", "-c", f"echo $BROKER_SITE $SLURMD_NODENAME ${variable}")
    assert ran.stdout.split() == ["slurm", "node4", value]


@pytest.mark.lab
def test_a_job_that_fits_nowhere_is_refused_with_each_sites_reason(broker):
    said = broker.refusal("submit", "--mem", "48G", "--time", "3d", "--", "true")
    assert "slurm/long: the job needs 3d, and the limit is 2d" in said
    said = broker.refusal("submit", "--mem", "100G", "--", "true")
    assert "slurm/short: the job needs 100G on a node, and the largest machine has 64G" in said
    assert "slurm2/short: the job needs 100G on a node, and the largest machine has 16G" in said
    assert broker.json("ps", "--all") == []


@pytest.mark.lab
def test_a_dry_run_shows_the_native_submission_and_submits_nothing(broker):
    shown = broker("submit", "--dry-run", "--gpus", "1", "--time", "90m", "--", "true").stdout
    assert all(text in shown for text in ("slurm/long", "sbatch", "--time=90", "--gres=gpu:1"))
    assert broker.json("ps", "--all") == []


@pytest.mark.lab
@pytest.mark.exclusive
def test_with_one_cluster_full_jobs_go_to_the_other_and_why_says_so(broker):
    with filled("slurm", 4):
        until(lambda: broker.site("slurm").free_cpus == 0 and broker.site("slurm2").free_cpus == 16)
        jobs = [broker.job("true") for _ in range(6)]
        assert [[attempt.site for attempt in job.attempts] for job in broker.client.wait(*jobs)] == [
            ["slurm2"]
        ] * 6

        tied = broker.submit("--gpus", "1", "--", "true")
        until(lambda: broker.client.why(tied).scheduler_reason)
        why = broker("why", tied).stdout
        assert why.index("it is full") < why.index("best machine has none") < why.rindex("Resources")
    assert broker.finish(tied).state == "done"


@pytest.mark.lab
@pytest.mark.exclusive
def test_200_jobs_use_both_clusters_as_native_arrays(broker, shared):
    job = broker.sh('echo $BROKER_INDEX >>"$1"', shared / "executions", array=Array(Indices.span(1, 200)))
    jobs = broker.client.wait(job)
    assert {each.state for each in jobs} == {"done"}
    assert min(Counter(each.site for each in jobs)[name] for name in ("slurm", "slurm2")) >= 16
    assert sorted(map(int, (shared / "executions").read_text().split())) == list(range(1, 201))
    assert broker.metric("broker_scheduler_calls_total", kind="submit") < 50


@pytest.mark.lab
def test_an_mpi_job_runs_on_two_nodes(broker):
    (broker.directory / "ranks.c").write_text(MPI_PROGRAM)
    subprocess.run(["mpicc.mpich", "-o", "ranks", "ranks.c"], cwd=broker.directory, check=True)
    ran = broker("run", "--site", "slurm", "--nodes", "2", "--tasks-per-node", "2", "--", "./ranks")
    ranks = Counter(ran.stdout.splitlines())  # each prints its node, and how many ranks it could reach
    assert [(line.split()[1], count) for line, count in ranks.items()] == [("4", 2), ("4", 2)]


@pytest.mark.lab
@pytest.mark.exclusive
def test_a_limit_filled_by_hand_means_waiting(broker):
    submit = "sbatch --parsable --qos=small --hold -o /dev/null --wrap true"
    by_hand = lab.ssh("slurm2", f"{submit}; {submit}; {submit}").stdout.split()
    try:
        job = broker.submit("--site", "slurm2", "--qos", "small", "--array", "1-7", "--", "true")
        broker.reach(job, "waiting", "QOSMaxSubmitJobPerUserLimit")
    finally:
        lab.ssh("slurm2", f"scancel {' '.join(by_hand)}")
    assert [(each.state, len(each.attempts)) for each in broker.client.wait(job)] == [("done", 1)] * 7

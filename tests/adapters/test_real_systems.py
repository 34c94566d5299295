"""What is particular to each of the lab's systems."""

import shlex

import pytest

from broker.adapters.registry import adapter_class
from broker.model.native import Advice, Doubtful, Phase
from broker.model.resources import Layout
from broker.model.states import Cause
from broker.model.units import GIB
from tests.adapters.systems import eventually, open_system
from tests.lab import lab

pytestmark = pytest.mark.lab

MPI_PROGRAM = r"""
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
int main(void) {
    int one = 1, sum;
    MPI_Init(NULL, NULL);
    MPI_Allreduce(&one, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    printf("%s %d\n", getenv("SLURMD_NODENAME"), sum);
    return MPI_Finalize();
}
"""


@pytest.mark.parametrize("name", lab.SCHEDULERS)
def test_a_client_without_its_controller_is_not_detected(name):
    for other in set(lab.SCHEDULERS.values()) - {lab.SCHEDULERS[name]}:
        assert lab.ssh(name, adapter_class(other).detect_command).status != 0


def test_slurm_runs_an_mpi_job_on_two_nodes():
    layout = Layout(nodes=2, tasks=4, tasks_per_node=2)
    with open_system("slurm") as slurm:
        request = slurm.request(f"{slurm.adapter.launcher(layout)} ./sum >part; mv part out", layout=layout)
        build = f"printf %s {shlex.quote(MPI_PROGRAM)} >sum.c && mpicc sum.c -o sum"
        assert slurm.beside(request, build).status == 0
        slurm.start(request)
        nodes, sums = zip(*(line.split() for line in slurm.read(request, "out")), strict=True)
    assert sums == ("4",) * 4
    assert [nodes.count(node) for node in set(nodes)] == [2, 2]


@pytest.mark.parametrize(
    ("layout", "avoid", "expected"),
    [
        (Layout(hosts=("node2",)), (), {"node2"}),
        (Layout(hosts=("node3", "node4")), (), {"node3", "node4"}),
        (Layout(features=("amd",)), ("node3",), {"node4"}),
        (Layout(memory_per_node=48 * GIB, gpus_per_node=1, gpu_type="a100"), (), {"node4"}),
    ],
)
def test_slurm_places_a_job_on_one_node_that_fits(layout, avoid, expected):
    with open_system("slurm") as slurm:
        request = slurm.request(f"{slurm.adapter.hosts_command} >hosts", layout=layout, avoid_hosts=avoid)
        slurm.start(request)
        (host,) = slurm.read(request, "hosts")
    assert host in expected


def test_slurm_ignores_options_in_the_users_environment():
    variables = (
        "SBATCH_ARRAY_INX=1-3 SBATCH_QOS=x SQUEUE_PARTITION=long SQUEUE_NAMES=x SCANCEL_STATE=SUSPENDED"
    )
    with open_system("slurm2") as slurm:
        run = slurm.run
        slurm.run = lambda command: run(f"export {variables}; {command}")
        request = slurm.request("exec sleep 300")
        (id,) = slurm.start(request)
        eventually(lambda: slurm.phases(request) == {id: Phase.RUNNING})
        slurm.cancel([id])
        assert eventually(lambda: slurm.history(request, id)).cause is Cause.CANCELLED


@pytest.mark.parametrize(
    ("name", "fields", "advice", "words"),
    [
        ("slurm2", {"settings": {"account": "nosuch"}}, Advice.ELSEWHERE, "Invalid account"),
        ("slurm2", {"settings": {"qos": "small"}, "tasks": 4}, Advice.WAIT, "QOSMaxSubmitJobPerUserLimit"),
        ("slurm", {"settings": {"submit_args": ("--nosuch",)}}, Advice.FAIL, "--nosuch"),
        ("slurm", {"layout": Layout(walltime_s=3601)}, Advice.ELSEWHERE, "time limit"),
        ("sge", {"settings": {"account": "nosuch"}}, Advice.ELSEWHERE, "nosuch"),
        ("sge", {"settings": {"submit_args": ("-nosuch",)}}, Advice.FAIL, "-nosuch"),
        ("sge", {"layout": Layout(walltime_s=3601)}, Advice.ELSEWHERE, "no suitable queues"),
        ("sge", {"avoid_hosts": ("node1",)}, Advice.WAIT, "while avoiding node1"),
        ("condor", {"tasks": 501}, Advice.WAIT, "MAX_JOBS_PER_OWNER"),
        ("condor", {"settings": {"submit_args": ("requirements=((",)}}, Advice.FAIL, "Parse error"),
    ],
)
def test_refusals_are_sorted_and_quote_the_site(name, fields, advice, words):
    with open_system(name) as system:
        refusal = system.submit(system.request(**fields))
    assert refusal.advice is advice
    assert words in refusal.reason


@pytest.mark.parametrize(("name", "hold"), [("slurm", "--hold"), ("sge", "-h"), ("condor", "hold=true")])
def test_a_native_hold_is_reported_for_each_task(name, hold):
    with open_system(name) as system:
        request = system.request(tasks=3, settings={"submit_args": (hold,)})
        ids = system.start(request)
        assert system.phases(request) == dict.fromkeys(ids, Phase.HELD)


def test_grid_engine_counts_gpus_by_the_node_though_the_site_counts_by_the_slot():
    layout = Layout(cpus_per_task=4, gpus_per_node=1, features=("ssd",), hosts=("node1",))
    with open_system("sge", gpu_resource="ngpus") as sge:
        request = sge.request('echo "$NSLOTS" >slots; exec sleep 300', layout=layout)
        sge.start(request)
        assert sge.read(request, "slots") == ["4"]
        (machine,) = sge.inventory().machines
    assert (machine.gpus, machine.free_gpus, machine.features) == ({"": 2}, 1, ("ssd",))


def test_htcondor_does_not_start_an_evicted_job_again():
    layout = Layout(features=("HasSsd",), hosts=("node1",))
    with open_system("condor") as condor:
        request = condor.request("echo run >>runs; exec sleep 300", layout=layout)
        (id,) = condor.start(request)
        condor.read(request, "runs")
        condor.run(f"condor_vacate_job -fast {id}")
        assert condor.ending(request, id).cause is Cause.PREEMPTED
        assert condor.read(request, "runs") == ["run"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["slurm", "sge", "condor"])
def test_the_native_time_limit_ends_a_job(name):
    with open_system(name) as system:
        request = system.request("exec sleep 300", layout=Layout(walltime_s=1))
        (id,) = system.start(request)
        assert system.ending(request, id).cause is Cause.TIME_LIMIT


@pytest.mark.slow
def test_a_submit_to_a_frozen_controller_is_doubtful_and_found_by_its_token():
    with open_system("slurm2") as slurm:
        request = slurm.request()
        with lab.frozen("slurm2"):
            assert isinstance(slurm.submit(request), Doubtful)
        assert len(eventually(lambda: slurm.status(request))) == 1

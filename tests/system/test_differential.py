"""A script sees through broker what it sees after a login and a native submit."""

import re
from pathlib import Path

import pytest

from tests.lab import lab
from tests.system.differential import ALLOWED, Case, differences
from tests.system.harness import QUICK, lab_site, open_directory, running

SLURM = [
    *("-t 5", "--time=1:30", "--time-min=5 -t 5", "--nice=5", "--comment=why", "--export=ALL,A=1"),
    *("-N 2", "-N 1-2", "-n 3", "-n 10", "-c 2", "--ntasks-per-node=2", "--mincpus=2"),
    *("-N 1 --ntasks-per-node=4", "-N 2 --ntasks-per-node=2 -c 2", "-N 1 -n 2 -c 2"),
    # The first node gets the odd task only if it has two free CPUs, so the request makes sure of that.
    "-N 2 -n 3 --mincpus=2",
    *(
        "--mem=300",
        "--mem=1G",
        "--mem-per-cpu=200M",
        "-N 1 -n 4 --mem-per-cpu=200M",
        "-c 2 --mem-per-cpu=200M",
    ),
    # A job that has node4 to itself gets its GPUs too, so two runs could differ.
    *(f"--exclusive{rest} -x node4" for rest in ("", "=user", " --mem-per-cpu=200M", " -N 2")),
    *("-s", "-N 1 -n 12 -O", "--contiguous -N 2", "--spread-job -N 2 -n 2", "--use-min-nodes -N 1-2", "-k"),
    *("-N 2 -n 4 --ntasks-per-node=2 -m cyclic", "--hint=nomultithread", "--switches=1", "--tmp=0"),
    *("--ntasks-per-core=1", "--ntasks-per-socket=1", "--sockets-per-node=1", "--cores-per-socket=1"),
    *("--threads-per-core=1", "-B 1:1:1", "--mem-bind=none", "--propagate=STACK", "--wait-all-nodes=1"),
    *("-w node2", "-N 2 -w node[1-2]", "-x node1", "--acctg-freq=task=10", "--profile=none", "-L no-such:1"),
]
# Only the site `slurm` has features and GPUs.
SLURM_EQUIPMENT = [
    *("-C intel", "-C 'intel|amd'", "--prefer=amd", "-C intel --mem=0"),
    *("--gres=gpu:1", "--gres=gpu:a100:2", "-G 1", "--gpus-per-node=1", "-N 1 -n 2 --gpus-per-task=1"),
    *("-G 1 --cpus-per-gpu=2", "--gres=gpu:1 --mem-per-gpu=300M", "-G 1 --ntasks-per-gpu=2"),
    *(
        "--gpus-per-socket=1 --sockets-per-node=1",
        "-G 1 --gpu-bind=closest",
        "-G 1 --gres-flags=enforce-binding",
    ),
]
GRID_ENGINE = [
    *("-l h_rt=90", "-l h_rt=0:5:0,h_vmem=1G", "-l mem_free=100M", "-l virtual_free=100M", "-l s_vmem=2G"),
    *("-pe smp 2", "-pe smp 2-2", "-pe mpi 4", "-pe smp 2 -l h_vmem=1G", "-pe sm* 2", "-pe no-such 2"),
    *("-l h_cpu=100", "-pe smp 2 -l h_cpu=100", "-l h_stack=16M", "-l h_fsize=1G", "-l h_data=2G"),
    *("-l ngpus=1", "-l ssd=true", "-soft -l ssd=true -hard", "-P lab", "-A why", "-p -5", "-R y", "-js 1"),
    *("-v A=1", "-ac key=value"),
]
DRMAA = {
    "slurm": [
        "--nodes=1 --ntasks-per-node=4",
        "-c 2 --mem-per-cpu=200M -t 5",
        "--mincpus=2",
        "-N 2 -m cyclic",
    ],
    "sge": ["-l h_rt=120,h_vmem=1024M", "-pe smp 2 -l ssd=true,mem_free=100M,h_rt=90"],
}
SAMPLE = [
    Case("slurm", "-N 1 --ntasks-per-node=4 --mem-per-cpu=200M"),
    Case("slurm", "-t 5", "array"),
    Case("slurm", "--nodes=1 --ntasks-per-node=2 --mincpus=2", "drmaa"),
    Case("centre", "-c 2 --mem-per-cpu=200M"),
    Case("sge", "-pe smp 2 -l h_rt=90,mem_free=100M"),
    Case("sge", "-l h_vmem=1G", "array"),
]


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    with open_directory() as shared:
        sites = {name: lab_site(name, shared) for name in ("slurm", "sge")}
        sites["sge"]["gpu_resource"] = "ngpus"
        sites["centre"] = lab.site_values("centre") | QUICK | {"spool": f"$SCRATCH/{shared.name}"}
        try:
            with running(tmp_path_factory.mktemp("differential"), sites) as broker:
                broker.client.connection.ensure_daemon()
                yield broker
        finally:
            lab.ssh("centre", f"rm -rf /scratch/{lab.ACCOUNT}/{shared.name}")


def test_the_manual_lists_the_differences_that_are_allowed():
    page = (Path(__file__).parents[2] / "docs/batch-scripts.md").read_text()
    section = page.partition("## Differences from a native submit")[2].partition("\n## ")[0]
    assert set(ALLOWED) <= set(re.findall(r"^\| (\w+) \|", section, re.MULTILINE))


@pytest.mark.lab
def test_a_sample(daemon, tmp_path):
    found = differences(daemon, tmp_path, SAMPLE, at_once=len(SAMPLE))
    assert not found, found


@pytest.mark.lab
@pytest.mark.slow
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("way", ["script", "array"])
@pytest.mark.parametrize("site", ["slurm", "centre", "sge"])
def test_every_resource_option(daemon, tmp_path, site, way):
    options = {"slurm": SLURM + SLURM_EQUIPMENT, "centre": SLURM, "sge": GRID_ENGINE}[site]
    cases = [Case(site, each, way) for each in options]
    found = differences(daemon, tmp_path, cases, at_once=2 if site == "centre" else 4)
    assert not found, found


@pytest.mark.lab
@pytest.mark.slow
def test_native_specifications(daemon, tmp_path):
    cases = [Case(site, each, "drmaa") for site, options in DRMAA.items() for each in options]
    found = differences(daemon, tmp_path, cases)
    assert not found, found

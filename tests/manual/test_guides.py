"""Follow the tutorial and the recipes as they are printed, on the lab's Slurm wherever a cluster matters."""

import re
import shlex
import subprocess
from collections import Counter

import pytest

from broker.model.units import GIB
from tests.cli.commands.test_site_login import WITH_CODE, options_for
from tests.cli.driver import until
from tests.environments import samples
from tests.lab import lab
from tests.manual import stage
from tests.manual.pages import ROOT, commands, example, prose
from tests.sshd.pam import Secrets
from tests.sshd.server import Sshd
from tests.system.harness import lab_site, local_site, open_directory, running

TUTORIAL, RECIPES = "docs/tutorial.md", "docs/recipes.md"
MPI_PROGRAM = r"""
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
int main(int argc, char **argv) {
    int one = 1, ranks;
    MPI_Init(&argc, &argv);
    MPI_Allreduce(&one, &ranks, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    printf("%s reached %d\n", getenv("SLURMD_NODENAME"), ranks);
    return MPI_Finalize();
}
"""


def follow(broker, page, heading, stand_ins=None):
    """Run a section's commands, and check that they print the output that the page shows."""
    printed = ""
    for block in commands(page, heading):
        output = stage.shell(broker, block.script, stand_ins or {})
        if block.language == "console":
            shown = [line for line in block.text.splitlines() if not line.startswith("$ ")]
            assert [line for line in shown if line not in output.splitlines()] == [], output
        printed += output
    return printed


def finish_the_tutorial(broker):
    assert follow(broker, TUTORIAL, "Run a first job").strip()
    follow(broker, TUTORIAL, "Send files with a job")
    follow(broker, TUTORIAL, "Get the results")
    assert broker.read("words.txt").split() == ["to", "be", "or", "not", "to", "be"]
    assert "exited with code 3" in follow(broker, TUTORIAL, "When a job fails")
    assert {job.state for job in broker.client.jobs(all=True)} == {"done"}


@pytest.fixture
def local(tmp_path):
    with running(tmp_path, {"alpha": local_site(tmp_path)}) as broker:
        stage.furnish(broker.directory)
        yield broker


@pytest.fixture
def cluster(tmp_path):
    with open_directory() as shared, running(tmp_path, {"alpha": lab_site("slurm", shared)}) as broker:
        stage.furnish(broker.directory)
        yield broker


@pytest.mark.parametrize("page", [TUTORIAL, RECIPES])
def test_every_section_with_commands_has_a_test(page):
    source = (ROOT / "tests/manual/test_guides.py").read_text()
    headings = re.findall(r"^## (.*)", prose(ROOT / page), re.MULTILINE)
    assert [each for each in headings if commands(page, each) and f'"{each}"' not in source] == []


@pytest.mark.slow
def test_the_tutorial_installs_the_command(local):
    [install] = commands(TUTORIAL, "Install")
    script = f"{install.script}command -v broker && broker --version"
    printed = stage.shell(local, script, {r"(?m)install \.$": f"install {shlex.quote(str(ROOT))}"})
    *_, path, version = printed.splitlines()
    assert path == str(local.directory / ".venv/bin/broker")
    assert version.startswith("broker ")


def test_the_tutorial_works_without_a_cluster(tmp_path):
    with running(tmp_path, {}) as broker:
        finish_the_tutorial(broker)


@pytest.mark.lab
def test_the_tutorial_works_on_a_cluster(tmp_path):
    with running(tmp_path, {}) as broker:
        (broker.home / ".ssh").mkdir()
        (broker.home / ".ssh/config").write_text(lab.SSH_CONFIG.read_text())
        assert "short" in follow(broker, TUTORIAL, "Add a site", {"me@login.example.org": "slurm"})
        finish_the_tutorial(broker)
        assert {job.site for job in broker.client.jobs(all=True)} == {"alpha"}


def test_the_sweep_gives_each_row_its_own_directory(local):
    follow(local, RECIPES, "Run a parameter sweep")
    results = {path.parent.name: path.read_text() for path in local.directory.glob("runs/*/result.txt")}
    assert results == {
        "0.1-1": "rate 0.1, seed 1\n",
        "0.1-2": "rate 0.1, seed 2\n",
        "0.5-1": "rate 0.5, seed 1\n",
    }


@pytest.mark.lab
def test_the_mpi_job_has_two_ranks_on_each_of_two_nodes(cluster):
    (cluster.directory / "ranks.c").write_text(MPI_PROGRAM)
    subprocess.run(["mpicc.mpich", "-o", "mpi-program", "ranks.c"], cwd=cluster.directory, check=True)
    nodes = re.findall(r"^(\w+) reached 4$", follow(cluster, RECIPES, "Run an MPI job"), re.MULTILINE)
    assert list(Counter(nodes).values()) == [2, 2]


@pytest.mark.lab
def test_the_gpu_job_gets_one_gpu(cluster):
    assert "a100" in follow(cluster, RECIPES, "Run a GPU job")
    assert re.fullmatch(r"\d\n", cluster("logs", "last").stdout)
    assert cluster.read("model.txt") == "a line\n" * 2


def test_the_pipeline_passes_its_files_on(local):
    follow(local, RECIPES, "Run a pipeline")
    assert local.read("plot.txt") == "plotted solved mesh\n"


@pytest.mark.lab
def test_one_code_is_enough_to_run_jobs(tmp_path):
    [recipe] = commands(RECIPES, "Use a site with one-time codes")
    add, login, check = recipe.script.splitlines()
    with (
        Sshd(pam="code", options=WITH_CODE) as sshd,
        Secrets(sshd.user) as secrets,
        running(tmp_path, {}) as broker,
    ):
        # The sshd that asks for codes has no batch system behind it.
        stage.shell(broker, add, {r"me@\S+": shlex.join(options_for(sshd)), "slurm$": "direct"})
        until(lambda: "needs-login" in broker("sites").stdout)
        answers = {"Password": secrets.password, "One-time password": secrets.code()}

        def type_answer(screen):
            return next((answers.pop(prompt) + "\n" for prompt in list(answers) if prompt in screen), None)

        broker.on_terminal(*login.split()[1:], on_output=type_answer)
        assert answers == {}
        assert "secure runs jobs" in stage.shell(broker, check, {})


def test_why_explains_the_waiting_job(local):
    assert re.search(
        r"^Job 1 is waiting: .*begin", follow(local, RECIPES, "Find out why a job waits"), re.MULTILINE
    )
    assert local.finish("1").state == "cancelled"


@pytest.mark.lab
@pytest.mark.slow
@pytest.mark.usefixtures("download_caches")
def test_the_software_recipes_work_at_a_site_without_internet_or_python(tmp_path, centre):
    with running(tmp_path, {"alpha": centre}) as broker, samples.registry(tmp_path) as address:
        stage.furnish(broker.directory)
        assert re.search(r"^scipy \d", follow(broker, RECIPES, "Run a Python script with its packages"), re.M)
        assert re.search(r"^jq-\d", follow(broker, RECIPES, "Use a tool from conda"), re.M)
        image, url = samples.docker_archive(tmp_path / "image.tar", "hello"), f"docker://{address}/lab/box:1"
        subprocess.run(
            ["skopeo", "copy", "-q", "--dest-tls-verify=false", f"docker-archive:{image}", url], check=True
        )
        listed = follow(broker, RECIPES, "Run in a container", {r"docker://\S+": url})
        assert listed.split() == sorted(each.name for each in (broker.directory / "data").iterdir())


def test_only_the_total_of_the_data_sets_comes_home(local):
    follow(local, RECIPES, "Keep large data at the cluster")
    assert local.read("total").strip() == "500"
    assert not (local.directory / "even").exists()
    assert "no data set 'even'" in local.refusal("submit", "--dry-run", "--in", "data://even", "--", "true")


@pytest.mark.lab
def test_the_grid_engine_script_runs_on_another_sites_slurm(tmp_path, centre):
    sites = {"alpha": local_site(tmp_path, enabled=False), "beta": centre}
    with running(tmp_path, sites) as broker:
        broker.config.write_text(broker.config.read_text() + example(RECIPES, "[portable.gridengine").text)
        assert follow(broker, RECIPES, "Use one script at unlike sites") == "batch\n"
        assert broker.client.job("last").spec.resources.total_memory == 2 * GIB

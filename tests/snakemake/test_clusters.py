"""A workflow over two real clusters at once. `centre` has no network, Python or conda, nor our files."""

import os
import secrets
import subprocess

import pytest

from tests.cli.driver import until
from tests.lab import lab
from tests.snakemake import driver
from tests.system.harness import QUICK, lab_site, open_directory, running

pytestmark = [pytest.mark.lab, pytest.mark.slow, pytest.mark.timeout(600)]


@pytest.fixture
def clusters(installed, tmp_path):
    spool = f"/users/{lab.ACCOUNT}/spool-{secrets.token_hex(4)}"
    with open_directory() as shared:
        centre = {**lab.site_values("centre"), "spool": spool, **QUICK}
        with running(tmp_path, {"centre": centre, "sge": lab_site("sge", shared)}) as broker:
            yield broker
    lab.admin("centre", f"rm -rf {spool}")


def test_the_tutorial_gives_the_files_of_a_local_run_although_the_daemon_is_killed(clusters, tmp_path):
    driver.write_tutorial(local := tmp_path / "local")
    path = f"{driver.tutorial_tools()}:{driver.PROGRAMS}:{os.environ['PATH']}"
    subprocess.run(("snakemake", "--cores", "2"), cwd=local, env={**clusters.env, "PATH": path}, check=True)
    assert (local / "report.txt").read_text() == "A 500\nB 500\nC 500\n"

    driver.write_tutorial(clusters.directory)
    clusters.client.status()
    options = ("--sdm", "conda", "--config", "sites={A: centre, B: sge}")
    process = driver.start(clusters, *options, *driver.ON_BROKER)
    for rule in ("index", "map"):
        until(lambda rule=rule: process.poll() or any(job.name == rule for job in clusters.client.jobs()))
    until(lambda: process.poll() or clusters.client.jobs(state="running"))
    clusters.kill()
    driver.finish(process)

    assert driver.files_in(clusters.directory) == driver.files_in(local)
    for name in driver.RESULTS:
        assert clusters.read(name) == (local / name).read_text()
    for sample, site in (("A", "centre"), ("B", "sge")):
        place, threads, program = clusters.read(f"logs/map/{sample}.log").split()
        assert (place, threads) == (site, "2")
        assert "/environments-" in program
    assert [len(job.attempts) for job in clusters.client.jobs(all=True)] == [1] * 9
    assert "Nothing to be done" in driver.snakemake(clusters, *options)

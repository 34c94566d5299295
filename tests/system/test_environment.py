"""Jobs start in the environment of a login at their site."""

import re
import subprocess

import pytest

from tests.adapters.standins.env import standin_env
from tests.cli.driver import until
from tests.lab import lab
from tests.sshd.server import Sshd
from tests.staging.archives import fill
from tests.system.harness import QUICK, lab_site, local_site, running

MODULE = {"modules/greeter": "#%Module\nsetenv GREETING hello\n"}
LOAD = 'module use "$PWD/modules"; module load greeter; echo "$GREETING $PLACE"'


@pytest.mark.lab
def test_a_new_user_runs_an_unchanged_script_at_a_centre(tmp_path, shared):
    script = """#!/bin/bash
#SBATCH --account=lab --nodes=1 --ntasks-per-node=2 --time=5
set -e
module load tool
srun tool >result.txt
cat data/* >>result.txt
echo "$PWD" >place.txt
"""
    scratch = f"/scratch/{lab.ACCOUNT}/{shared.name}"
    with running(tmp_path, {}) as broker:
        fill(broker.directory, {"job.sh": script, "data/a": "one\n", "data/b": "two\n"})
        options = (f"--ssh-config={lab.SSH_CONFIG}", "--account=lab", f"--spool=$SCRATCH/{shared.name}")
        try:
            broker("site", "add", "centre", "centre", *options)
            assert "centre runs jobs" in broker("site", "check", "centre").stdout
            broker("wait", broker.submit("--in", "data/", "job.sh"))
        finally:
            lab.ssh("centre", f"rm -rf {scratch}")
        assert broker.read("result.txt") == "tool 1.0\ntool 1.0\none\ntwo\n"
        assert broker.read("place.txt").startswith(f"{scratch}/")


def test_site_check_names_a_variable_that_the_site_lacks(tmp_path):
    with running(tmp_path, {"here": local_site(tmp_path, spool="$NO_SCRATCH/x")}) as broker:
        assert "does not set $NO_SCRATCH" in broker("site", "check", "here", status=1).stdout
        assert not (broker.home / "$NO_SCRATCH").exists()


@pytest.mark.lab
@pytest.mark.parametrize("shell", [pytest.param("bash", marks=pytest.mark.slow), "tcsh"])
def test_module_works_in_a_job_whatever_the_login_shell(tmp_path, shell):
    with Sshd(shell) as sshd, running(tmp_path, {"host": sshd.config(scheduler="direct", **QUICK)}) as broker:
        fill(sshd.home, {".bash_profile": "export PLACE=north\n", ".login": "setenv PLACE north\n"})
        fill(broker.directory, MODULE | {"a=b": f"#!/bin/bash\n{LOAD}\n"})
        assert broker("run", "--in", "modules", "a=b").stdout == "hello north\n"
        assert broker("run", "--pack", "--in", "modules", "--", "bash", "-c", LOAD).stdout == "hello north\n"


@pytest.mark.lab
@pytest.mark.parametrize("site", ["sge", pytest.param("condor", marks=pytest.mark.slow)])
def test_variables_reach_jobs_whose_scheduler_passes_none_on(tmp_path, shared, site):
    with running(tmp_path, {site: lab_site(site, shared, prelude="export PLACE='far north'")}) as broker:
        for options in ((), ("--pack",)):
            assert broker("run", *options, "--", "sh", "-c", "echo $PLACE").stdout == "far north\n"


def test_a_job_on_this_machine_has_a_logins_variables_and_not_the_daemons(tmp_path, monkeypatch):
    monkeypatch.setenv("API_TOKEN", "secret")
    with running(tmp_path, {"here": local_site(tmp_path)}) as broker:
        fill(broker.home, {".profile": "export PLACE=north\n"})
        variables = broker("run", "--", "env").stdout.splitlines()
    assert "PLACE=north" in variables
    assert not [each for each in variables if each.startswith(("API_TOKEN", "BROKER_HOME", "broker_"))]


@pytest.mark.lab
@pytest.mark.parametrize("name", ["pbs", pytest.param("lsf", marks=pytest.mark.slow)])
def test_a_spool_may_be_noexec(tmp_path, noexec, name):
    path = standin_env(name, tmp_path / name)["PATH"]
    site = {"scheduler": name, "spool": str(noexec), "prelude": f"PATH='{path}'", **QUICK}
    with running(tmp_path, {name: site}) as broker:
        assert broker("run", "--", "echo", "ran").stdout == "ran\n"


@pytest.fixture
def noexec(tmp_path):
    (place := tmp_path / "noexec").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "noexec,size=10m", "tmpfs", place], check=True)
    yield place
    subprocess.run(["umount", "--lazy", place], check=True)


@pytest.mark.lab
@pytest.mark.parametrize(
    ("site", "directive", "variable", "outside"),
    [
        ("slurm", "#SBATCH -t 5", "SLURM_ARRAY_TASK_ID", "unset"),
        ("sge", "#$ -cwd", "SGE_TASK_ID", "undefined"),
    ],
)
def test_single_jobs_that_share_a_native_array_do_not_notice(
    tmp_path, shared, site, directive, variable, outside
):
    with running(tmp_path, {site: lab_site(site, shared)}) as broker:
        fill(broker.directory, {"job.sh": f"#!/bin/sh\n{directive}\necho ${{{variable}-unset}}\n"})
        jobs = [broker.submit("--hold", "job.sh") for _ in range(2)]
        broker("release", *jobs)
        ids = {re.split("[_.]", broker.finish(job).attempts[0].native_id)[0] for job in jobs}
        assert len(ids) == 1
        assert [broker.read(f"broker-{job}.out") for job in jobs] == [f"{outside}\n"] * 2


@pytest.mark.lab
def test_srun_works_in_a_packed_script(tmp_path, shared):
    site = lab.site_values("centre") | QUICK | {"spool": f"$SCRATCH/{shared.name}"}
    script = "#!/bin/bash\n#SBATCH -p batch -t 1 -a 1-3\nsrun echo $SLURM_CPUS_PER_TASK\n"
    try:
        with running(tmp_path, {"centre": site}) as broker:
            fill(broker.directory, {"job.sh": script})
            broker("wait", job := broker.submit("--pack", "job.sh"))
            assert set(broker.read(f"broker-{job}.2.out").split()) == {"1"}
            until(lambda: shared.name not in lab.ssh("centre", "squeue -h -o %o").stdout)
    finally:
        lab.ssh("centre", f"rm -rf /scratch/{lab.ACCOUNT}/{shared.name}")

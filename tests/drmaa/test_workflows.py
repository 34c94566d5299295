"""Real workflow engines, unchanged, over real Slurm and Grid Engine at once."""

import json

import pytest

from tests.cli.driver import until
from tests.drmaa.account import PROGRAMS

pytestmark = pytest.mark.lab

NUMBERS = range(1, 9)


@pytest.fixture
def user(account):
    # With room for one waiting job at each, a burst has to use both.
    account.configure({name: account.lab_site(name, max_queued=1) for name in ("slurm", "sge")})
    account.env["DRMAA_LIBRARY_PATH"] = str(account.library)
    until(
        lambda: {each["site"] for each in json.loads(account.broker("queues", "--json"))} == {"slurm", "sge"}
    )
    return account


def assert_ran_everywhere(user):
    assert (user.home / "sum").read_text() == "204\n"
    jobs = user.jobs()
    assert [job["state"] for job in jobs] == ["done"] * 9
    assert {job["site"] for job in jobs} == {"slurm", "sge"}


def assert_last_job_failed(user):
    assert [(job["state"], job["exit_code"]) for job in user.jobs()[9:]] == [("failed", 1)]


def test_a_ruffus_pipeline(user):
    pipeline = user.copy(PROGRAMS / "pipeline.py")
    user.output(user.python, pipeline, *NUMBERS)
    assert_ran_everywhere(user)

    unlucky = user.run(user.python, pipeline, 13)
    assert unlucky.returncode != 0
    assert "job 10 failed" in unlucky.stdout
    assert_last_job_failed(user)


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_a_snakemake_workflow(user):
    user.copy(PROGRAMS / "Snakefile")
    snakemake = [user.python, "-m", "snakemake", "--executor", "drmaa", "--jobs", "8"]
    snakemake += ["--drmaa-args= -pe smp {threads} -l h_rt=0:10:0", "--drmaa-log-dir", "logs"]
    snakemake += ["--seconds-between-status-checks", "1", "--config"]
    user.output(*snakemake, "numbers=" + "+".join(map(str, NUMBERS)), timeout=400)
    assert_ran_everywhere(user)
    assert len(list((user.home / "logs").iterdir())) == 18

    unlucky = user.run(*snakemake, "numbers=13")
    assert unlucky.returncode != 0
    assert "Error in rule square" in unlucky.stdout
    assert_last_job_failed(user)


def test_a_job_in_an_unshared_directory_is_refused_until_it_asks_for_staging(account):
    account.configure({"slurm": account.lab_site("slurm") | {"shared_paths": []}})
    account.write("in", "text\n")
    shout = [account.python, account.copy(PROGRAMS / "shout.py")]
    refusal = account.run(*shout, "", DRMAA_LIBRARY_PATH=account.library).stdout
    assert "code 17" in refusal
    assert "`shared_paths`" in refusal
    assert "--staged" in refusal
    assert account.output(*shout, "--staged --in in --out out", DRMAA_LIBRARY_PATH=account.library) == "0"
    assert (account.home / "out").read_text() == "TEXT\n"
    assert (account.home / "log").read_text() == "job 1\n"

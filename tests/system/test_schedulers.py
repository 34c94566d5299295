"""The same jobs on every batch system: the real ones of the lab, a plain host over SSH, and the stand-ins."""

import shlex
import shutil
from collections import Counter
from contextlib import ExitStack

import pytest

from broker.model.indices import Indices
from broker.model.resources import Needs, Resources
from broker.model.spec import Array
from broker.model.states import Cause, Control
from tests.adapters.standins.env import standin_env
from tests.cli.driver import gated, until
from tests.lab import lab
from tests.sshd.server import Sshd
from tests.system.harness import QUICK, Installation, lab_site, leftovers, local_site, open_directory, running
from tests.system.test_clusters import EXAMPLES
from tests.system.test_running import is_stopped, process_state

REAL = ["slurm", "slurm2", "sge", "condor"]
CANCEL = {"slurm": "scancel", "slurm2": "scancel", "sge": "qdel", "condor": "condor_rm"}


def standin_site(name, directory):
    path = standin_env(name, directory / name)["PATH"]
    site = local_site(directory / name, prelude=f"PATH={shlex.quote(path)}")
    del site["cpus"]
    return site | {"scheduler": name}


@pytest.fixture(scope="module")
def everywhere(tmp_path_factory):
    with ExitStack() as stack:
        shared, sshd = stack.enter_context(open_directory()), stack.enter_context(Sshd())
        sites = {name: lab_site(name, shared) for name in REAL}
        sites["host"] = sshd.config(scheduler="direct", cpus=4, **QUICK)
        for name in REAL:
            del sites[name]["scheduler"]
        yield stack.enter_context(running(tmp_path_factory.mktemp("everywhere"), sites))


@pytest.fixture
def broker(everywhere, tmp_path):
    return Installation(everywhere.home, tmp_path)


def at(site, **needs):
    return {"needs": Needs(sites=(site,), **needs)}


@pytest.mark.lab
def test_each_scheduler_is_detected_and_passes_site_check(broker):
    assert {site.name: site.scheduler for site in broker.client.sites()} == lab.SCHEDULERS | {
        "host": "direct"
    }
    checks = {name: broker.start("site", "check", name) for name in [*REAL, "host"]}
    for name, check in checks.items():
        assert f"{name} runs jobs" in check.communicate()[0]


@pytest.mark.lab
@pytest.mark.parametrize("site", [*REAL, "host"])
def test_one_jsdl_file_runs_everywhere(broker, site):
    for name in ("words.jsdl", "words.txt"):
        shutil.copy(EXAMPLES / name, broker.directory)
    broker("run", "--site", site, "words.jsdl")
    assert broker.read("counts.txt").split()[:2] == ["4", "the"]


@pytest.mark.lab
@pytest.mark.exclusive
def test_an_array_of_200_spreads_over_four_kinds_of_site(broker, shared):
    sites = ("slurm2", "sge", "condor", "host")
    array = Array(Indices.span(1, 200))
    job = broker.sh(
        'echo $BROKER_SITE >>"$1"; sleep 1', shared / "executions", array=array, needs=Needs(sites=sites)
    )
    (shared / "executions").touch()
    (shared / "executions").chmod(0o666)
    jobs = broker.client.wait(job)
    assert {each.state for each in jobs} == {"done"}
    assert Counter(each.site for each in jobs) == Counter((shared / "executions").read_text().split())
    assert {each.site for each in jobs} == set(sites)


@pytest.mark.lab
@pytest.mark.parametrize("site", REAL)
def test_exit_codes_are_kept_and_cause_no_rerun(broker, shared, site):
    codes = (0, 3, 99, 100, 137)
    job = broker.sh(
        'echo >>"$1"; exit {index}', shared / "executions", array=Array(Indices.of(codes)), **at(site)
    )
    ends = [(each.state, each.exit_code, each.cause) for each in broker.client.wait(job)]
    assert ends == [("failed" if code else "done", code, Cause.EXITED) for code in codes]
    assert (shared / "executions").read_text() == "\n" * len(codes)


@pytest.mark.lab
@pytest.mark.parametrize("site", REAL)
@pytest.mark.parametrize(
    "seconds", [2, pytest.param(60, marks=pytest.mark.slow)]
)  # at 60 the scheduler may be first
def test_a_time_limit_is_named(broker, site, seconds):
    view = broker.finish(broker.job("sleep", 200, resources=Resources(walltime_s=seconds), **at(site)))
    assert (view.state, view.cause) == ("failed", Cause.TIME_LIMIT)
    assert "--time" in view.reason


@pytest.mark.lab
@pytest.mark.parametrize("site", REAL)
def test_a_cancellation_from_outside_is_named_and_ends_the_job(broker, shared, site):
    job = broker.sh(
        'echo started; echo $$ >"$1"; sleep 200; echo survived', shared / "pid", retries=1, **at(site)
    )
    native_id = broker.reach(job, "running").native_id
    pid = int(until(lambda: (shared / "pid").exists() and (shared / "pid").read_text()))
    number, _, task = native_id.partition(".")
    lab.ssh(site, f"qdel {number} -t {task}" if site == "sge" and task else f"{CANCEL[site]} {native_id}")
    view = broker.finish(job)
    assert (view.state, view.cause, len(view.attempts)) == ("cancelled", Cause.CANCELLED, 1)
    assert "cancelled from outside" in view.reason
    assert broker.read(f"broker-{job}.out").startswith("started\n")
    until(lambda: process_state(pid) == "Z")


@pytest.mark.lab
@pytest.mark.parametrize(("site", "words"), [("slurm2", "Invalid account"), ("sge", "no-such")])
def test_a_bad_account_fails_in_the_sites_words_or_goes_elsewhere(broker, site, words):
    """The other two accept any account."""
    view = broker.finish(broker.job("true", **at(site, account="no-such")))
    assert (view.state, view.cause) == ("failed", Cause.REFUSED)
    assert words in view.reason
    view = broker.finish(broker.job("true", needs=Needs(sites=(site, "host"), account="no-such")))
    assert (view.state, view.site) == ("done", "host")


@pytest.mark.lab
@pytest.mark.parametrize("site", ["sge", "condor", "host"])
def test_an_option_that_a_scheduler_lacks_is_refused_at_submit(broker, site):
    assert "qos" in broker.refusal("submit", "--site", site, "--qos", "high", "--", "true").lower()


@pytest.mark.lab
@pytest.mark.parametrize("site", REAL)
def test_suspend_and_resume(broker, shared, site):
    job = broker.job(*gated(shared / "gate", before=f"echo $$ >{shared}/pid"), **at(site))
    pid = int(until(lambda: (shared / "pid").exists() and (shared / "pid").read_text()))
    broker.reach(job, "running")
    broker("suspend", job)
    broker.reach(job, "suspended")
    until(lambda: is_stopped(pid))
    (shared / "gate").touch()
    broker("resume", job)
    assert broker.finish(job).state == "done"


@pytest.mark.lab
@pytest.mark.parametrize(
    ("site", "delay", "listing"),
    [
        ("slurm", ("--begin=now+1hour",), "squeue -h -o %j"),
        ("sge", ("-h",), "qstat -xml"),
        ("condor", ("hold=true",), "condor_q -long"),
    ],
)
def test_hold_and_cancel_take_a_queued_job_off_the_site(broker, site, delay, listing):
    job = broker.job("true", **at(site, submit_args=delay))
    for control, state in ((Control.HOLD, "held"), (Control.CANCEL, "cancelled")):
        token = broker.reach(job, "queued").attempts[-1].directory.split("/")[-2]
        assert token in lab.ssh(site, listing).stdout
        broker.client.control(control, job)
        broker.reach(job, state)
        until(lambda token=token: token not in lab.ssh(site, listing).stdout)
        if state == "held":
            broker.client.control(Control.RELEASE, job)


@pytest.mark.parametrize("name", ["pbs", "torque", "lsf"])
@pytest.mark.slow
def test_the_whole_path_against_a_stand_in(tmp_path, name):
    site = standin_site(name, tmp_path)
    with running(tmp_path, {name: site}) as broker:
        array = broker.sh("echo {index} >result-{index}; exit {index}", array=Array(Indices.span(0, 2)))
        refused, stopped = broker.job("true", needs=Needs(account="no-such")), broker.job("sleep", 100)
        assert [each.exit_code for each in broker.client.wait(array)] == [0, 1, 2]
        assert broker.read("result-2") == "2\n"
        assert broker.finish(refused).cause is Cause.REFUSED
        broker.reach(stopped, "running")
        broker.client.control(Control.CANCEL, stopped)
        assert broker.finish(stopped).state == "cancelled"
        until(lambda: not leftovers(site))

"""Commands take filters in place of ids."""

import re
import secrets

import pytest

from broker.cli.output import ROWS_AT_ONCE
from broker.model.indices import Indices
from broker.model.resources import Needs
from broker.model.spec import Array
from tests.cli.driver import gated, until
from tests.lab import lab
from tests.system.harness import lab_site, running
from tests.system.test_diagnosis import remedies


def ids(jobs):
    return [job["id"] for job in jobs]


def answering(answer):
    return lambda screen: answer if screen.endswith("[y/N] ") else None


def test_steering_several_selected_jobs_asks_first_on_a_terminal(here):
    array = here.job("true", name="ask-{index}", array=Array(Indices.span(1, 3)), hold=True)
    other = here.job("true", name="other", hold=True)
    words = ("cancel", "--name", "ask-[12]")
    asked = here.on_terminal(*words, on_output=answering("\n"))
    assert f"{array}.2  ask-2\r\nCancel these 2 jobs?" in asked
    assert here.client.job(array).counts == {"held": 3}
    here.on_terminal(*words, on_output=answering("y\n"))
    assert ids(here.json("ps", array, other, "--state", "held")) == [f"{array}.3", other]
    assert "no job matches --name 'ask-[12]' and is waiting, held, " in here.refusal(*words)


def test_a_command_for_one_job_names_the_candidates(here):
    jobs = [here.job("echo", word, name=f"say {word}") for word in ("a", "b")]
    here.client.wait(*jobs)
    assert here("logs", "--name", "say b").stdout == "b\n"
    assert f"takes one; give its id:\n  {jobs[0]}  say a\n" in here.refusal("why", "--name", "say *")


def test_a_selection_is_summed_up_by_cause_and_its_remedy_retries_just_those(here):
    script = "case {index} in 1) kill -SEGV $$ ;; 2) ;; *) test -e mended || exit 3 ;; esac"
    labels = {"run": "it's 7", "part": "{index}"}
    array = here.sh(script, array=Array(Indices.span(1, 10)), labels=labels)
    single, unselected = (here.sh("exit 3", labels={"run": run}) for run in ("it's 7", "8"))
    selection = ("--label", "run=it's 7")
    waited, shown = here("wait", *selection, status=1).stderr, here("show", *selection).stdout
    assert shown.startswith("11 jobs: 1 done, 10 failed\n")
    expected = [["retry", *selection, "--cause", "exited"], ["retry", f"{array}.1"]]
    assert remedies(shown) == remedies(waited) == expected
    summary = here.json("show", "--label", "part=2")
    assert (summary["ids"], summary["counts"]) == ([f"{array}.2"], {"done": 1})

    here(*expected[0])
    attempts = [len(job.attempts) for job in here.client.wait(array, single, unselected)]
    assert attempts == [1, 1, *[2] * 8, 2, 1]


def test_a_running_job_is_reached_by_its_name(here):
    job = here.job(*gated(here.directory / "gate", "mkdir out; echo 7 >out/loss; echo ready"), name="inside")
    until(lambda: here.reach(job, "running") and b"".join(here.client.logs(job)))
    assert here("shell", "--name", "inside", "--", "cat", "out/loss").stdout == "7\n"
    assert here("cat", "--name", "inside", "out/loss").stdout == "7\n"
    assert [each["name"] for each in here.json("ls", "--name", "inside", "out")] == ["loss"]
    assert "give both a job and a PORT" in here.refusal("forward", job)
    (here.directory / "gate").touch()
    assert here("cat", job, "-f", "out/loss").stdout == "7\n"


def test_a_long_listing_has_every_job_once(here):
    size = ROWS_AT_ONCE + 1
    array = here.job("true", array=Array(Indices.span(1, size)), hold=True)
    expected = [f"{array}.{index}" for index in range(1, size + 1)]
    assert ids(here.json("ps", array)) == expected
    assert [line.split()[0] for line in here("ps", array, "--expand").stdout.splitlines()[1:]] == expected


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("ps", "--site", "nowhere"), "there is no site 'nowhere'"),
        (("cancel", "--name", "x" * 2000), "--name: it is longer than 1000 characters"),
    ],
)
def test_a_bad_filter_is_refused(here, words, message):
    assert message in here.refusal(*words)


@pytest.mark.lab
@pytest.mark.parametrize(
    ("site", "delay", "listing", "submit", "cancel"),
    [
        ("slurm", "--begin=now+1hour", "squeue -h -o %j", "sbatch -H -J {} --wrap true", "scancel -n {}"),
        ("sge", "-h", "qstat -xml", "qsub -h -b y -N {} true", "qdel {}"),
        (
            "condor",
            "hold=true",
            "condor_q",
            "echo queue | condor_submit -batch-name {} executable=/bin/true hold=true",
            "condor_rm -constraint 'JobBatchName == \"{}\"'",
        ),
    ],
    ids=["slurm", "sge", "condor"],
)
def test_each_side_lists_the_others_jobs_by_name(tmp_path, shared, site, delay, listing, submit, cancel):
    name = f"n{secrets.token_hex(4)}"
    with running(tmp_path, {site: lab_site(site, shared)}) as broker:
        job = broker.job("true", name=f"{name} ours", needs=Needs(submit_args=(delay,)))
        broker.reach(job, "queued")
        assert f"{name}_ours-{job}-" in lab.ssh(site, listing).stdout
        submitted = lab.ssh(site, submit.format(f"{name}-other"))
        assert submitted.stdout, submitted.stderr
        try:
            until(lambda: len(broker.json("ps", "--native", "--name", f"{name}*")) == 2)
            listed = broker("ps", "--native", "--name", f"{name}*").stdout
            assert re.search(rf"^{site}/[\d.]+ +{name}-other +held .*not broker's", listed, re.MULTILINE)
        finally:
            lab.ssh(site, cancel.format(f"{name}-other"))


def test_ps_says_that_its_filters_match_nothing(here):
    assert "no jobs match" in here("ps", "--all", "--name", "nothing-has-this-name").stderr

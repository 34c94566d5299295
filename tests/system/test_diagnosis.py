"""`show` and `wait` say why jobs failed, and the commands that they suggest work."""

import shlex
from types import SimpleNamespace

from broker.daemon.api.routes.diagnosis import last_lines
from broker.daemon.views.diagnosis import Subject, failures
from broker.model.ids import JobId
from broker.model.spec import Stream, Workplace
from broker.model.states import Cause, State

MIXED = """case $BROKER_INDEX in
    [1-9]) echo "no reads in sample $BROKER_INDEX" >&2; test -e mended || exit 3 ;;
    10) kill -SEGV $$ ;;
esac"""


def remedies(printed):
    return [
        shlex.split(line.partition(": broker ")[2]) for line in printed.splitlines() if ": broker " in line
    ]


def test_a_failed_job_comes_with_the_end_of_its_errors_and_a_remedy(here):
    script = "seq 5000 >&2; printf '\\033[31mValueError\\033[0m: \\033]0;x\\n' >&2; exit 2"
    job = here.submit("--time", "10m", "--mem", "1G", "--", "sh", "-c", script)
    waited = here("wait", job, status=1).stderr
    for printed in (waited, here("show", job).stdout):
        assert f"job {job} failed: it exited with code 2" in printed
        assert "| 4991\n" not in printed
        assert "  | 4992\n" in printed
        assert "  | 5000\n  | ValueError: \\x1b]0;x\n" in printed
        assert remedies(printed) == [["retry", job]]
    shown = here.json("show", job)
    assert shown["cpu_seconds"] == shown["use"]["cpu_seconds"]["most"] == shown["attempts"][0]["cpu_s"]
    assert (shown["use"]["asked_memory_bytes"], shown["use"]["asked_walltime_s"]) == (2**30, 600)


def test_an_arrays_failures_are_grouped_by_cause(here):
    job = here.submit("--array", "1-12", "--", "sh", "-c", MIXED)
    waited = here("wait", job, status=1).stderr
    named = ", ".join(f"{job}.{index}" for index in range(1, 6))
    assert f"9 jobs failed ({named} and 4 more): it exited with code 3" in waited
    assert f"job {job}.10 failed: it was killed by SIGSEGV" in waited
    assert waited.count("no reads in sample") == 1
    assert remedies(waited) == [["retry", job, "--cause", "exited"], ["retry", f"{job}.10"]]
    shown = here("show", job).stdout
    assert remedies(shown) == remedies(waited)
    assert "OVER 12 JOBS" in shown


def test_a_remedy_reruns_only_the_jobs_with_its_exit_code(here):
    job = here.submit("--array", "1-10", "--", "sh", "-c", "exit $((BROKER_INDEX < 10 ? 3 : 4))")
    large, small = remedies(here("wait", job, status=1).stderr)
    assert small == ["retry", f"{job}.10"]
    assert here.json(*large) == {"count": 9}


def test_a_remedy_for_very_many_jobs_says_which_others_it_reruns():
    def subject(number, index, code):
        view = SimpleNamespace(
            id=f"{number}.{index}", state=State.FAILED, cause=Cause.EXITED, exit_code=code, reason=None
        )
        return Subject(JobId(number), None, view)

    many = [subject(1, index, 3) for index in range(101)]
    apart = failures([*many, subject(2, 0, 4)])[0]
    mixed = failures([*many, subject(1, 101, 4), subject(2, 0, 4)])[0]
    assert apart.remedy == mixed.remedy == "broker retry 1 --cause exited"
    assert mixed.advice == f"{apart.advice}, along with 1 job that had another exit code"


def test_jobs_that_only_waited_for_a_failed_one_come_last(here):
    parent = here.submit("--", "false")
    child = here.submit("--array", "1-3", "--after", parent, "--", "true")
    waited = here("wait", child, parent, status=1).stderr
    assert waited.index(f"job {parent} (false) failed") < waited.index("3 jobs failed")


def test_the_cause_is_shown_even_if_the_log_is_gone(here):
    job = here.submit("--", "sh", "-c", "echo oops >&2; exit 1")
    assert "| oops" in here("wait", job, status=1).stderr
    (here.directory / f"broker-{job}.err").unlink()
    shown = here("show", job).stdout
    assert "| oops" not in shown
    assert remedies(shown) == [["retry", job]]


def test_joined_errors_are_read_from_the_output(here):
    job = here.submit("--join", "--", "sh", "-c", "echo oops >&2; exit 1")
    assert "| oops" in here("wait", job, status=1).stderr


def test_a_progress_bar_takes_one_line():
    assert last_lines(b"start\r\n 10%\r 50%\r100%\r\n\nKilled\xff\n") == ["start", "100%", "Killed\ufffd"]


def test_errors_that_stay_at_the_site_are_shown_too(here):
    stream = Stream("errors", at_site=True)
    job = here.sh("seq 5000 >&2; exit 1", workplace=Workplace.IN_PLACE, stderr=stream)
    assert "  | 4999\n  | 5000\n" in here("wait", job, status=1).stderr


def test_a_scripts_directives_are_shown_as_they_were_written(here):
    (here.directory / "job.sh").write_text("#!/bin/sh\n#SBATCH --mem-per-cpu=2M -t 5\ntrue\n")
    shown = here("check", "job.sh").stdout
    assert "-t 5 --mem-per-cpu=2M (for slurm)" in shown

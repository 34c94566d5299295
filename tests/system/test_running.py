"""The runner, through a real daemon and a plain site."""

import os
import signal
from pathlib import Path

import pytest

from broker.model.errors import WrongStateError
from broker.model.indices import Indices
from broker.model.resources import Needs, Resources
from broker.model.spec import Array, Fact, Limit, Stream, Workplace
from broker.model.states import Cause, Control
from tests.cli.driver import gated, until

AWKWARD = [
    "two words",
    "it's",
    'say "x"',
    "line\nbreak",
    "$(touch pwned)",
    "`id`",
    "*",
    "",
    "-n",
    "å∑😀",
    "a\\b",
    "{x}",
]


def process_state(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0]
    except (FileNotFoundError, ProcessLookupError):
        return "Z"


def is_stopped(pid):
    """A shell that waits for a stopped child of vfork is not in the state T itself."""
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return "T" in map(process_state, [pid, *children])


def pid_in(path):
    return int(until(lambda: path.exists() and path.read_text()))


def test_arguments_variables_and_names_arrive_unchanged(here):
    env = {f"V{at}": text for at, text in enumerate(AWKWARD)}
    shown = " ".join(f'"${name}"' for name in [*env, "BROKER_JOB_NAME"])
    job = here.sh(f'printf "%s\\0" "$@" {shown}', *AWKWARD, env=env, name="".join(AWKWARD))
    assert here.finish(job).state == "done"
    assert here.read(f"broker-{job}.out").split("\0")[:-1] == [*AWKWARD, *AWKWARD, "".join(AWKWARD)]
    assert sorted(os.listdir(here.directory)) == [f"broker-{job}.err", f"broker-{job}.out"]


def test_a_job_is_told_who_and_where_it_is(here):
    facts = "$BROKER_JOB_ID $BROKER_INDEX $BROKER_SITE $BROKER_CPUS $TASK {index}"
    script = f'echo {facts} $(wc -l <"$BROKER_NODEFILE"); cat'
    resources = Resources(tasks=2, cpus_per_task=3)
    job = here.sh(script, array=Array(Indices.of([7])), aliases={"TASK": Fact.INDEX}, resources=resources)
    here.finish(job)
    assert here.read(f"broker-{job}.7.out") == f"{job}.7 7 here 6 7 7 2\n"


@pytest.mark.parametrize(
    ("script", "code", "name"),
    [
        *((f"exit {code}", code, None) for code in (1, 99, 127, 130, 137, 255)),
        *(
            (f"kill -{name} $$", 128 + signal.Signals[f"SIG{name}"], f"SIG{name}")
            for name in ("KILL", "INT", "HUP", "PIPE")
        ),
    ],
)
def test_an_exit_code_is_told_from_a_signal(here, script, code, name):
    view = here.finish(here.sh(script))
    assert (view.state, view.exit_code, view.attempts[0].signal) == ("failed", code, name)
    assert view.cause is (Cause.SIGNAL if name else Cause.EXITED)


def test_a_missing_program_is_named_with_its_site(here):
    said = here("run", "--", "ls | wc", status=127).stderr
    assert "broker: here has no command 'ls | wc'; for a shell line, use sh -c" in said


def test_a_time_limit_ends_the_job_and_its_results_still_come_home(here):
    view = here.finish(here.sh("echo so far >partial; sleep 100", resources=Resources(walltime_s=1)))
    assert (view.state, view.cause) == ("failed", Cause.TIME_LIMIT)
    assert "time limit of 1s" in view.reason
    assert here.read("partial") == "so far\n"


def test_cancel_ends_the_whole_process_group(here, tmp_path):
    job = here.sh('sleep 100 & echo $! >"$1"; wait', tmp_path / "pid")
    child = pid_in(tmp_path / "pid")
    here.client.control(Control.CANCEL, job)
    assert here.finish(job).state == "cancelled"
    until(lambda: process_state(child) == "Z")
    with pytest.raises(WrongStateError, match="is cancelled"):
        here.client.control(Control.CANCEL, job)


def test_a_job_dies_with_its_runner_and_is_reported_lost(here, tmp_path):
    job = here.sh('echo $$ >"$1"; exec sleep 100', tmp_path / "pid")
    pid = pid_in(tmp_path / "pid")
    os.kill(int(here.reach(job, "running").native_id), signal.SIGKILL)
    assert here.finish(job).cause is Cause.LOST
    assert process_state(pid) == "Z"


def test_suspend_stops_the_job_until_it_is_resumed(here, tmp_path):
    job = here.job(*gated(tmp_path / "gate", before=f"echo $$ >{tmp_path}/pid"))
    pid = pid_in(tmp_path / "pid")
    here.reach(job, "running")
    here.client.control(Control.SUSPEND, job)
    here.reach(job, "suspended", "broker resume")
    until(lambda: is_stopped(pid))
    (tmp_path / "gate").touch()
    here.client.control(Control.RESUME, job)
    assert here.finish(job).state == "done"


def test_a_plain_host_queues_within_its_cpus(here, tmp_path):
    wide = Resources(cpus_per_task=5)
    first, second = here.job(*gated(tmp_path / "gate"), resources=wide), here.job("true", resources=wide)
    here.reach(first, "running")
    here.reach(second, "waiting", "here/default: it is full")
    assert here.site("here").free_cpus == 3
    (tmp_path / "gate").touch()
    assert here.finish(second).started_at >= here.finish(first).attempts[0].ended_at


def test_software_is_set_up_and_its_failure_is_named(here):
    job = here.sh("echo $GREETING", needs=Needs(software=("greeting",)))
    here.finish(job)
    assert here.read(f"broker-{job}.out") == "hello\n"
    view = here.finish(here.sh("echo ran", needs=Needs(software=("broken",))))
    assert (view.cause, view.exit_code, here.read(f"broker-{view.id}.out")) == (Cause.NOT_STARTED, None, "")
    assert "`software` set-up failed (broken)" in view.reason


def test_limits_are_in_bytes(here):
    job = here.job(
        "cat",
        "/proc/self/limits",
        limits={Limit.FILE_SIZE: 1 << 20, Limit.OPEN_FILES: 50, Limit.STACK_SIZE: 1 << 22},
    )
    here.finish(job)
    limits = {line[:25].strip(): line[25:].split()[0] for line in here.read(f"broker-{job}.out").splitlines()}
    assert [limits[f"Max {name}"] for name in ("file size", "open files", "stack size")] == [
        "1048576",
        "50",
        "4194304",
    ]


def test_a_job_in_place_opens_its_own_streams(here):
    (here.directory / "in").write_text("text\n")
    streams = {name: Stream(path, at_site=True) for name, path in (("stdin", "in"), ("stdout", "."))}
    job = here.sh("cat; pwd >&2", workplace=Workplace.IN_PLACE, join_streams=True, name="x", **streams)
    here.finish(job)
    assert sorted(os.listdir(here.directory)) == ["in", f"x.o{job}"]
    assert b"".join(here.client.logs(job)).decode() == here.read(f"x.o{job}") == f"text\n{here.directory}\n"


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"workplace": Workplace.SITE_DIR, "workdir": "/no/such"}, "there is no directory /no/such"),
        ({"stdin": Stream("/no/such", at_site=True)}, "its input /no/such cannot be read"),
        ({"stdout": Stream("/no/such", at_site=True)}, "its output /no/such cannot be written"),
    ],
)
def test_a_job_that_cannot_start_says_why(here, fields, said):
    view = here.finish(here.job("true", **fields))
    assert (view.state, view.cause) == ("failed", Cause.NOT_STARTED)
    assert said in view.reason


def test_logs_follow_a_running_job(here, tmp_path):
    job = here.job(*gated(tmp_path / "gate", before="echo first", after="echo second"))
    pieces = here.client.logs(job, follow=True)
    assert next(pieces) == b"first\n"
    (tmp_path / "gate").touch()
    assert b"".join(pieces) == b"second\n"


def test_a_retried_job_keeps_each_attempts_logs_and_only_the_last_results(here, tmp_path):
    job = here.sh(
        'echo try >>"$1"; wc -l <"$1" | tee result; [ $(cat result) = 2 ]', tmp_path / "tries", retries=3
    )
    assert [attempt.exit_code for attempt in here.finish(job).attempts] == [1, 0]
    assert [here.read(name) for name in (f"broker-{job}.attempt-1.out", f"broker-{job}.out", "result")] == [
        "1\n",
        "2\n",
        "2\n",
    ]


def test_a_script_that_is_not_utf8_runs_byte_for_byte(here):
    script = b'#!/bin/sh\n#SBATCH -t 5\n# Andr\xe9\ncp "$0" copy\n'
    (here.directory / "job.sh").write_bytes(script)
    here("run", "--portable", "job.sh")
    assert (here.directory / "copy").read_bytes() == script

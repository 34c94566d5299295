"""The claim, the record and the end of a job, with the real scripts and no daemon, under each `sh`."""

import gzip
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from broker.adapters.direct import Direct
from broker.model.actions import AttemptSpec
from broker.model.evidence import Place
from broker.model.ids import JobId
from broker.model.records import Allocation, Role
from broker.model.resources import Layout
from broker.model.sites import SiteSettings
from broker.model.spec import JobSpec
from broker.remote.allocation_scripts import RUNNER, allocation_scripts
from broker.remote.jobscript import job_script
from broker.remote.spool import library
from broker.remote.spool_report import parse_report
from tests.cli.driver import until
from tests.system.test_running import process_state


class Spool:
    def __init__(self, root, shell):
        self.root, self.shell, self.attempt = root, shell, root / "token" / "1"
        (root / "inbox").mkdir()
        (root / "bin").mkdir()
        (root / "bin" / "sh").symlink_to(shutil.which(shell))
        self.env = {**os.environ, "PATH": f"{root}/bin:{os.environ['PATH']}"}

    def upload(self, script, walltime_s=None):
        self.upload_as(Role.NATIVE, "token", [script], walltime_s)

    def upload_as(self, role, token, scripts, walltime_s=None, **fields):
        specs, adapter = [JobSpec(("sh", "-c", each)) for each in scripts], Direct(SiteSettings(name="here"))
        allocation = Allocation(
            token=token,
            site="here",
            queue="q",
            shape=specs[0].shape("me"),
            layout=Layout(walltime_s=walltime_s),
            tasks=len(specs),
            created_at=0,
            role=role,
            **fields,
        )
        for slot, spec in enumerate(specs, 1):
            attempt = self.root / token / str(slot)
            (attempt / "work").mkdir(parents=True)
            (attempt / "job.sh").write_text(
                job_script(AttemptSpec(Place(token, slot), JobId(slot), spec), allocation, adapter)
            )
            (attempt / "ticket.ready").touch()
        for name, text in allocation_scripts(allocation, adapter, str(self.root)).items():
            (self.root / token / name).write_text(text)
        return allocation

    def shorten(self, **limits):
        """Replace constants of the uploaded runner."""
        path = self.root / "token" / "attempt.sh"
        path.write_text(path.read_text() + "".join(f"{name}={value}\n" for name, value in limits.items()))

    def read_pid(self):
        return int(until(lambda: (path := self.root / "pid").exists() and path.read_text()))

    def runner(self, *before, token="token"):
        return subprocess.Popen([*before, self.root / "bin" / "sh", self.root / token / RUNNER], env=self.env)

    def call(self, command):
        words = [self.root / "bin" / "sh", "-c", f"{library()}\n{command}"]
        return subprocess.run(
            words, cwd=self.root, env=self.env, capture_output=True, text=True, input=""
        ).stdout

    def sighting(self):
        return parse_report(self.call("spool_report token/1"))[0]

    @property
    def runs(self):
        return len(log.read_text()) if (log := self.root / "runs").exists() else 0


SHELLS = ["dash", "bash", *(pytest.param(each, marks=pytest.mark.lab) for each in ("busybox", "mksh"))]


@pytest.fixture(params=SHELLS)
def spool(request, tmp_path):
    return Spool(tmp_path, request.param)


def test_of_many_runners_and_the_daemon_exactly_one_wins(spool):
    spool.upload(f"echo >>{spool.root}/runs")
    runners = [spool.runner() for _ in range(6)]
    [recalled] = parse_report(spool.call("spool_recall token/1 name"))
    assert [runner.wait() for runner in runners] == [0] * 6
    assert (spool.runs, recalled.claimed_by is None) == ((0, True) if recalled.recalled_as else (1, False))
    assert spool.runner().wait() == 0 and spool.runs <= 1, "a ticket is used up"


def test_a_recalled_attempt_never_starts(spool):
    spool.upload(f"echo >>{spool.root}/runs")
    assert parse_report(spool.call("spool_recall token/1 name"))[0].recalled_as == "name"
    spool.runner().wait()
    assert (spool.runs, spool.sighting().recalled_as) == (0, "name")


def test_a_rename_that_worked_and_reports_failure_is_a_win(spool):
    if spool.shell == "busybox":
        spool.env["BB_OVERRIDE_APPLETS"] = "mv"
    (spool.root / "bin" / "mv").write_text('#!/bin/sh\n/bin/mv "$@"; exit 1\n')
    (spool.root / "bin" / "mv").chmod(0o755)
    spool.upload(f"echo >>{spool.root}/runs")
    spool.runner().wait()
    assert (spool.runs, spool.sighting().record.code) == (1, 0)


@pytest.mark.parametrize(
    ("script", "code", "name"),
    [("exit 143", 143, None), ("kill $$", 143, "SIGTERM"), ("kill -USR2 $$", 140, "SIGUSR2")],
)
def test_the_record_tells_a_signal_from_an_exit_code(spool, script, code, name):
    spool.upload(script)
    assert spool.runner().wait() == 0
    assert (spool.sighting().record.code, spool.sighting().record.signal) == (code, name)


def test_a_signal_is_passed_on_and_the_jobs_own_code_is_kept(spool):
    spool.upload(f"trap 'exit 9' TERM; echo >>{spool.root}/runs; while :; do sleep 0.05; done")
    runner = spool.runner()
    until(lambda: spool.runs)
    runner.terminate()
    runner.wait()
    assert (spool.sighting().record.code, spool.sighting().record.stop) == (9, "signal")


def test_a_job_that_exits_0_between_slurms_cont_and_the_runners_term_was_stopped(spool):
    spool.upload(f"echo $$ >{spool.root}/pid; until [ -e ../../../gate ]; do sleep 0.05; done")
    spool.shorten(STOP_WAIT=200)
    runner, pid = spool.runner(), spool.read_pid()
    runner.send_signal(signal.SIGCONT)
    (spool.root / "gate").touch()
    until(lambda: not Path(f"/proc/{pid}").exists())
    assert spool.sighting().record is None
    runner.terminate()
    runner.wait()
    assert (spool.sighting().record.code, spool.sighting().record.stop) == (0, "signal")


def test_a_job_that_was_only_resumed_keeps_its_exit_code(spool):
    spool.upload(f"echo $$ >{spool.root}/pid; until [ -e ../../../gate ]; do sleep 0.05; done; exit 3")
    spool.shorten(STOP_WAIT=0)
    runner, _ = spool.runner(), spool.read_pid()
    runner.send_signal(signal.SIGCONT)
    (spool.root / "gate").touch()
    runner.wait()
    assert (spool.sighting().record.code, spool.sighting().record.stop) == (3, None)


def test_what_a_script_leaves_behind_its_pipes_is_written_whole(spool):
    after_script = "while kill -0 $$ 2>/dev/null; do sleep 0.05; done"
    script = f"exec > >({after_script}; tee log); seq 1000 | tee >({after_script}; gzip >all.gz)"
    spool.upload(f"exec bash -c '{script}'")
    spool.runner().wait()
    numbers = "".join(f"{number}\n" for number in range(1, 1001))
    assert gzip.decompress((spool.attempt / "work/all.gz").read_bytes()).decode() == numbers
    assert [(spool.attempt / name).read_text() for name in ("work/log", "stdout")] == [numbers] * 2
    assert ((spool.attempt / "stderr").read_text(), spool.sighting().record.code) == ("", 0)


@pytest.mark.parametrize(
    ("leftover", "limits", "walltime_s"),
    [
        ("sleep 1000", {"LEFTOVER_IDLE": 0, "LEFTOVER_BUSY": 1000}, None),
        ("while :; do :; done", {"LEFTOVER_IDLE": 1000, "LEFTOVER_BUSY": 0}, None),
        pytest.param("sleep 1000", {"LEFTOVER_IDLE": 1000, "LEFTOVER_BUSY": 1000}, 8, marks=pytest.mark.slow),
    ],
)
def test_a_leftover_that_never_ends_is_killed_and_the_log_says_so(tmp_path, leftover, limits, walltime_s):
    spool = Spool(tmp_path, "dash")
    spool.upload(f"{leftover} & echo $! >{spool.root}/pid", walltime_s)
    spool.shorten(**limits)
    spool.runner().wait()
    until(lambda: process_state(spool.read_pid()) == "Z")
    assert (spool.sighting().record.code, spool.sighting().record.stop) == (0, None)
    assert "processes that the job left running were killed" in (spool.attempt / "stderr").read_text()


def test_a_cancel_reaches_what_a_job_has_left_running(spool):
    spool.upload(f"sleep 1000 & echo $$ >{spool.root}/pid")
    spool.shorten(LEFTOVER_IDLE=1000, LEFTOVER_BUSY=1000)
    runner, pid = spool.runner(), spool.read_pid()
    until(lambda: process_state(pid) == "Z")
    spool.call("spool_mark token/1 cancel")
    runner.wait()
    assert spool.sighting().record.stop == "cancel"


def test_a_cut_off_record_is_no_record(tmp_path):
    spool = Spool(tmp_path, "dash")
    spool.upload("true")
    spool.runner().wait()
    whole = (spool.attempt / "exit").read_bytes()
    for length in range(0, len(whole) - 1, 7):
        (spool.attempt / "exit").write_bytes(whole[:length])
        assert spool.sighting().record is None


def test_an_output_that_does_not_show_yet_is_reported_as_lagging(spool):
    spool.upload("touch early late")
    spool.runner().wait()
    offer = "spool_select token/1 token/1/work/* 2>&1 >/dev/null"
    assert spool.call(offer) == ""
    (spool.attempt / "work" / "late").unlink()
    assert spool.call(offer) == "lagging token/1\n"


def test_a_hint_left_while_its_upload_is_being_removed_goes_too(spool):
    spool.upload("true")
    (spool.root / "inbox" / "other.1.start").touch()
    late_runner = 'rm() { [ ! -d token ] || true >inbox/token.1.ready; command rm "$@"; }'
    assert spool.call(f"{late_runner}; spool_remove token") == ""
    assert [hint.name for hint in (spool.root / "inbox").iterdir()] == ["other.1.start"]
    assert not (spool.root / "token").exists()

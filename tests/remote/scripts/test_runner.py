"""The claim, the record and the end of a job, with the real scripts and no daemon, under each `sh`."""

import gzip
import signal
from pathlib import Path

import pytest

from broker.remote.spool_report import parse_report
from tests.cli.driver import until
from tests.remote.scripts.spool import Spool
from tests.system.test_running import process_state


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


def test_a_report_skips_what_is_no_plain_file(tmp_path):
    spool = Spool(tmp_path, "dash")
    spool.upload("rm ../host; mkfifo ../host; rm -f ../beat; mkdir ../beat")
    spool.runner().wait()
    assert (spool.sighting().record.code, spool.sighting().host) == (0, None)


def test_hints_stay_if_their_report_fails(tmp_path):
    spool = Spool(tmp_path, "dash")
    spool.upload("true")
    spool.runner().wait()
    assert spool.call("spool_list() { :; }; spool_inbox || echo failed") == "failed\n"
    assert parse_report(spool.call("spool_inbox"))[0].record.code == 0
    assert spool.call("spool_inbox; ls inbox") == ""


def test_an_output_that_does_not_show_yet_is_reported_as_lagging(spool):
    spool.upload("touch early late")
    spool.runner().wait()
    offer = "{ spool_select token/1 token/1/work/*; spool_select_whole token/1 work ''; } 2>&1 >/dev/null"
    assert spool.call(offer) == ""
    (spool.attempt / "work" / "late").unlink()
    assert spool.call(offer) == "lagging token/1\n" * 2


def test_a_hint_left_while_its_upload_is_being_removed_goes_too(spool):
    spool.upload("true")
    (spool.root / "inbox" / "other.1.start").touch()
    late_runner = 'rm() { [ ! -d token ] || true >inbox/token.1.ready; command rm "$@"; }'
    assert spool.call(f"{late_runner}; spool_remove token") == ""
    assert [hint.name for hint in (spool.root / "inbox").iterdir()] == ["other.1.start"]
    assert not (spool.root / "token").exists()

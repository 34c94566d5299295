"""The completion hook, and mail through it."""

import email
import json
import os
from pathlib import Path

import pytest

from broker.model.indices import Indices
from broker.model.spec import Array, Dependency, Notice
from broker.model.states import Control
from tests.cli.driver import gated, until
from tests.staging.archives import fill
from tests.system.harness import local_site, running

MAIL_HOOK = Path(__file__).parents[3] / "config/mail-hook"


def hooked(directory, script):
    hooks = {"on_end": ["sh", "-c", script, str(directory)]}
    return running(directory, {"here": local_site(directory)}, hooks=hooks)


def lines(path, count):
    return until(lambda: path.exists() and len(found := path.read_text().splitlines()) >= count and found)


def calls(directory, count):
    return sorted(map(json.loads, lines(directory / "calls", count)), key=lambda call: call["seq"])


def test_the_hook_is_told_of_every_end(tmp_path):
    script = (
        'echo "$BROKER_JOB_ID $BROKER_STATE $BROKER_EXIT_CODE $BROKER_JOB_NAME" >>"$0/env"; cat >>"$0/calls"'
    )
    with hooked(tmp_path, script) as broker:
        broker.finish(broker.sh("exit {index}", array=Array(Indices.of([0, 3])), name="$(x) {index}"))
        broker.finish(broker.job("true", after=(Dependency("1"),), labels={"run": "a"}))
        broker.client.control(
            Control.CANCEL, broker.job("true", hold=True, array=Array(Indices.of(range(500))))
        )
        *_, orphan, cancelled = calls(tmp_path, 4)
        told = ["1.0 done 0 $(x) 0", "1.3 failed 3 $(x) 3", "2 failed  true", "3 cancelled  true"]
        assert sorted(lines(tmp_path / "env", 4)) == told
        assert (orphan["job"]["cause"], orphan["labels"]) == ("dependency", {"run": "a"})
        assert (cancelled["indices"], cancelled["array"]) == ("0-499", {"cancelled": 500})


def test_a_crash_loses_no_call_and_few_run_at_once(tmp_path):
    script = (
        'echo $$ >>"$0/begun"; until [ -e "$0/gate" ]; do sleep 0.05; done; kill -0 $PPID && cat >>"$0/calls"'
    )
    with hooked(tmp_path, script) as broker:
        broker.finish(broker.job("true", array=Array(Indices.of(range(6)))))
        broker.finish(broker.job("true"))
        begun = lines(tmp_path / "begun", 4)
        broker.kill()
        for pid in begun:
            os.kill(int(pid), 9)
        assert len(begun) == 4
        (tmp_path / "gate").touch()
        broker.client.status()
        assert sorted(call["job"]["id"] for call in calls(tmp_path, 7)) == [
            *(f"1.{n}" for n in range(6)),
            "2",
        ]


@pytest.mark.slow
def test_a_restart_repeats_nothing_that_is_long_done_and_a_new_hook_hears_nothing_old(tmp_path):
    sites = {"here": local_site(tmp_path)}
    with running(tmp_path, sites) as broker:
        broker.finish(broker.job("true"))
        broker.configure(sites, hooks={"on_end": ["sh", "-c", 'cat >>"$0/calls"', str(tmp_path)]})
        broker("reload")
        for _ in range(2):
            broker.finish(broker.job("true"))
        calls(tmp_path, 2)
        broker("stop")
        broker.finish(broker.job("true"))
        until(lambda: calls(tmp_path, 3)[-1]["job"]["id"] == "4")
        assert [call["job"]["id"] for call in calls(tmp_path, 3)].index("3") == 1


def test_a_failing_hook_is_logged_and_changes_no_job(tmp_path):
    script = "case $BROKER_JOB_ID in 1) echo oops; exit 3 ;; *) sleep 100 ;; esac"
    with hooked(tmp_path, script) as broker:
        for keys, said in (
            ({"on_end": ["sh", "-c", script]}, "job 1: the hook sh exited with code 3: 'oops'"),
            ({"on_end": ["sh", "-c", script], "timeout": 1}, "job 2: the hook sh was killed after 1s"),
            ({"on_end": "/no/such"}, "job 3: the hook /no/such cannot be run"),
        ):
            broker.configure({"here": local_site(tmp_path)}, hooks=keys)
            broker.client.status()
            broker("reload")
            assert broker.finish(broker.job("true")).state == "done"
            until(lambda said=said: said in broker.log)


def test_the_example_hook_sends_the_mail_that_jobs_ask_for(tmp_path):
    fill(
        tmp_path,
        {"bin/sendmail": f'#!/bin/sh\ncat >{tmp_path}/$$ && mv {tmp_path}/$$ "{tmp_path}/$BROKER_SEQ.eml"\n'},
    )
    (tmp_path / "bin/sendmail").chmod(0o755)
    with hooked(tmp_path, f'PATH="$0/bin:$PATH" {MAIL_HOOK}; echo $BROKER_EVENT >>"$0/ran"') as broker:
        broker.finish(broker.job("true"))
        broker.finish(broker.job("true", notice=Notice(on_done=False)))
        notice = Notice(("a@example.org", "b@example.org"), on_start=True)
        job = broker.job(*gated(tmp_path / "gate"), name="x\nBcc: y", notice=notice)
        broker.reach(job, "running")
        broker.client.control(Control.SUSPEND, job)
        broker.reach(job, "suspended")
        (tmp_path / "gate").touch()
        broker.client.control(Control.RESUME, job)
        broker.finish(job)
        array = broker.finish(
            broker.sh("exit {index}", array=Array(Indices.of([0, 1])), notice=Notice(on_done=False))
        )
        assert lines(tmp_path / "ran", 6).count("start") == 1
    paths = sorted(tmp_path.glob("*.eml"), key=lambda path: int(path.stem))
    start, end, summary = (email.message_from_string(path.read_text()) for path in paths)
    assert (start["Subject"], end["Subject"]) == ("Job 3 (x Bcc: y) has started", "Job 3 (x Bcc: y): done")
    assert (end["To"], end["Bcc"], summary["To"]) == ("a@example.org,b@example.org", None, array.owner)
    assert "1 done" in summary["Subject"] and "1 failed" in summary["Subject"]


def test_mail_without_a_hook_draws_a_warning(here):
    for command in ("submit", "run"):
        assert (
            "warning: the job asks for mail" in here(command, "--mail", "a@example.org", "--", "true").stderr
        )
    assert "[hooks] on_end" in here.client.job("last").notes[0]

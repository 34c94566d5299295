"""Whole jobs behind login nodes as they really are. tests/remote has the cases for single calls."""

import os
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest

from broker.model.indices import Indices
from broker.model.resources import Needs, Resources
from broker.model.spec import Array, Input
from broker.model.states import Cause, Control
from tests.cli.driver import gated, until
from tests.lab import lab
from tests.sshd.relay import Relay
from tests.sshd.server import BASE, Sshd, write_key
from tests.system.harness import QUICK, lab_site, local_site, running
from tests.system.test_running import AWKWARD

pytestmark = pytest.mark.lab

POSIX_TOOLS = """
    awk cat chmod cmp cp cut date dd df du find grep head id kill ln ls mkdir mv ps readlink rm sed sleep sort
    tail touch tr uname wc xargs
"""


def plain_host(sshd, **keys):
    return sshd.config(scheduler="direct", cpus=8, **QUICK, **keys)


def toolbox(directory, **programs):
    """A directory for the PATH. A program is another's name, or the text of a script."""
    (directory := directory / "bin").mkdir()
    for name, program in programs.items():
        if "\n" in program:
            (directory / name).write_text(f"#!/bin/sh\n{program}")
            (directory / name).chmod(0o755)
        else:
            (directory / name).symlink_to(shutil.which(program))
    return directory


@contextmanager
def with_only(path):
    """A login sets PATH anew, so the profile has to narrow it again."""
    with Sshd(env={"PATH": path}) as sshd:
        (sshd.home / ".profile").write_text(f"PATH={path}\n")
        yield sshd


def exercise(broker):
    """Staging, a signal, an exit code, a time limit, a cancel and packing: all that the scripts do."""
    (broker.directory / "data").write_bytes(data := os.urandom(2_000_000))
    (broker.directory / "notes").write_text("one\n")
    script = 'printf "%s\\0" "$@" >"$2"; cp data copy; echo two >>notes'
    staged = broker.sh(script, *AWKWARD, inputs=(Input("data"), Input("notes")))
    signalled, failed, stopped = broker.sh("kill -USR1 $$"), broker.sh("exit 138"), broker.job("sleep", 100)
    late = broker.job("sleep", 100, resources=Resources(walltime_s=1))
    packed = broker.sh("exit {index}", array=Array(Indices.span(0, 5)), needs=Needs(pack=True))
    broker.reach(stopped, "running")
    broker.client.control(Control.CANCEL, stopped)

    causes = [broker.finish(job).cause for job in (staged, signalled, failed, stopped, late)]
    assert causes == [Cause.EXITED, Cause.SIGNAL, Cause.EXITED, Cause.CANCELLED, Cause.TIME_LIMIT]
    assert [job.exit_code for job in broker.client.wait(packed)] == list(range(6))
    assert broker.read(AWKWARD[1]).split("\0")[:-1] == AWKWARD
    assert (broker.read("notes"), (broker.directory / "copy").read_bytes()) == ("one\ntwo\n", data)


@pytest.mark.parametrize(
    ("shell", "start_up"),
    [("bash", ".bashrc"), ("tcsh", ".tcshrc"), ("zsh", ".zshenv"), ("fish", ".config/fish/config.fish")],
)
@pytest.mark.slow
def test_a_login_shell_that_prints(tmp_path, shell, start_up):
    with Sshd(shell) as sshd:
        (sshd.home / start_up).parent.mkdir(parents=True, exist_ok=True)
        (sshd.home / start_up).write_text("echo Your quota is 97 per cent full\n")
        with running(tmp_path, {"noisy": plain_host(sshd)}) as broker:
            (broker.directory / "in").write_text("text")
            assert broker("run", "--in", "in", "--", "cat", "in").stdout == "text"


def test_a_busybox_userland(tmp_path):
    with (
        with_only(BASE / "busybox") as sshd,
        running(tmp_path, {"busybox": plain_host(sshd)}) as broker,
    ):
        exercise(broker)


def test_a_userland_like_bsds(tmp_path, shared):
    """Real bsdtar, bash as `sh`, and no setsid, nproc or GNU env. The other tools are still GNU's."""
    env = 'case $1 in --?*) exit 1 ;; esac\nexec /usr/bin/env "$@"\n'
    tools = {name: name for name in [*POSIX_TOOLS.split(), "getconf", "nohup", "true"]}
    path = toolbox(shared, sh="bash", tar="bsdtar", env=env, **tools)
    with with_only(path) as sshd, running(tmp_path, {"bsd": plain_host(sshd)}) as broker:
        exercise(broker)


@pytest.mark.parametrize("transport", ["asyncssh", "openssh"])
@pytest.mark.slow
def test_a_server_that_allows_one_session(tmp_path, transport):
    with Sshd(options={"MaxSessions": 1}) as sshd:
        with running(tmp_path, {"strict": plain_host(sshd, transport=transport)}) as broker:
            exercise(broker)
        assert sshd.count("Accepted publickey") == 1


@pytest.mark.parametrize("skew", ["+3h", pytest.param("-3h", marks=pytest.mark.slow)])
def test_a_skewed_clock(tmp_path, skew):
    library = next(Path("/usr/lib").glob("*/faketime/libfaketime.so.1"))
    env = {"LD_PRELOAD": library, "FAKETIME": skew, "NO_FAKE_STAT": 1}
    with Sshd(env=env) as sshd, running(tmp_path, {"skewed": plain_host(sshd)}) as broker:
        assert "its clock is off by 3h" in broker("site", "check", "skewed").stdout
        exercise(broker)
        job = broker.client.job("2")
        assert 0 <= (job.ended_at - job.submitted_at).total_seconds() < 600


def test_a_peer_that_goes_silent_changes_no_job(tmp_path, shared):
    with Sshd() as sshd, Relay(sshd.port) as relay:
        sites = {"far": plain_host(sshd, port=relay.port, timeout="4s"), "near": local_site(tmp_path)}
        with running(tmp_path, sites) as broker:
            job = broker.job(*gated(shared / "gate"), needs=Needs(sites=("far",)), retries=1)
            broker.reach(job, "running")
            relay.go_silent()
            (shared / "gate").touch()
            broker.reach(job, "running", "far is out of reach")
            assert broker.finish(broker.job("true")).site == "near"
            relay.resume()
            view = broker.finish(job)
            assert (view.state, len(view.attempts)) == ("done", 1)


def test_jobs_outlast_failed_credentials_and_a_changed_host_key(tmp_path, shared):
    with Sshd() as sshd, running(tmp_path, {"alpha": plain_host(sshd)}) as broker:
        job = broker.job(*gated(shared / "gate"))
        broker.reach(job, "running")

        sshd.authorize(key := write_key(shared / "new"))
        sshd.trust(key)
        sshd.stop()
        sshd.start()
        until(lambda: broker.site("alpha").state == "needs-login")
        assert str(sshd.known_hosts) in broker.site("alpha").reason
        assert "host key" in broker("site", "check", "alpha", status=1).stdout
        waiting = broker.reach(broker.job("true"), "waiting", "host key").id

        sshd.trust(sshd.host_key)
        until(
            lambda: (
                "broker site login alpha" in broker.site("alpha").reason
                and "host key" not in broker.site("alpha").reason
            )
        )
        (shared / "gate").touch()
        assert broker.client.job(job).state == "running"
        shutil.copy(shared / "new", sshd.key)
        shutil.copy(shared / "new.pub", f"{sshd.key}.pub")
        assert [each.state for each in broker.client.wait(job, waiting)] == ["done", "done"]


def test_a_scheduler_that_is_found_only_after_the_prelude(tmp_path, shared):
    hidden = toolbox(shared, **{name: name for name in [*POSIX_TOOLS.split(), "sh", "tar", "env"]})
    site = lab_site("slurm", shared, prelude=f"PATH={hidden}")
    with running(tmp_path, {"slurm": site}) as broker:
        assert "not found" in broker("site", "check", "slurm", status=1).stdout
        broker.configure({"slurm": site | {"prelude": f"PATH={hidden}; PATH=$PATH:/usr/bin"}})
        broker("reload")
        assert "slurm runs jobs" in broker("site", "check", "slurm").stdout


@pytest.mark.exclusive
def test_a_frozen_controller_holds_up_neither_results_nor_other_sites(tmp_path, shared):
    sites = {"slurm": lab_site("slurm", shared, timeout="3s", refresh="1h"), "near": local_site(tmp_path)}
    there = Needs(sites=("slurm",))
    with running(tmp_path, sites) as broker:
        before = broker.job(*gated(shared / "gate"), needs=there)
        broker.reach(before, "running")
        with lab.frozen("slurm"):
            during = broker.sh('echo >>"$1"', shared / "runs", needs=there)
            broker.reach(during, "staging-in", "no clear answer")
            (shared / "gate").touch()
            assert broker.finish(before).state == "done"
            assert broker.finish(broker.job("true", needs=Needs(sites=("near",)))).state == "done"
        assert broker.finish(during).state == "done"
        assert (shared / "runs").read_text() == "\n"

"""A real daemon, with the test in the service manager's place."""

import logging
import os
import re
import signal
import socket
import sqlite3
import subprocess
import time
from contextlib import closing, contextmanager, suppress

import pytest

from broker.client.connection import Connection
from broker.client.wire import Request
from broker.daemon.systemd import ServiceManager
from broker.model.errors import UnavailableError
from tests.cli.driver import COMMAND, gated, until
from tests.daemon.plain_http import from_metrics_port

LAST_TURN = "broker_loop_last_turn_timestamp_seconds"


class Manager:
    def __init__(self, broker, listener):
        self.broker, self._listener = broker, listener
        self._heard = []

    def heard(self, assignment):
        with suppress(BlockingIOError):
            while True:
                self._heard += self._listener.recv(4096, socket.MSG_DONTWAIT).decode().splitlines()
        return self._heard.count(assignment)

    @contextmanager
    def started(self, *launcher, **variables):
        """The daemon's standard error stands for the journal."""
        with open(self.broker.paths.log, "a") as journal:
            status = os.fstat(journal.fileno())
            env = self.broker.env | variables
            env["NOTIFY_SOCKET"] = self._listener.getsockname().decode().replace("\0", "@")
            env["JOURNAL_STREAM"] = f"{status.st_dev}:{status.st_ino}"
            passed = [f"--setenv={name}" for name in env] if launcher else []
            daemon = subprocess.Popen([*launcher, *passed, *COMMAND, "serve"], env=env, stderr=journal)
        with daemon:
            try:
                yield daemon
            finally:
                daemon.terminate()

    @contextmanager
    def activated(self, path, **variables):
        with self.started("systemd-socket-activate", f"--listen={path}", **variables) as daemon:
            until(lambda: "Listening on" in self.broker.log)
            yield daemon


@pytest.fixture
def manager(broker):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        listener.bind("")  # the kernel picks an abstract name
        yield Manager(broker, listener)


@pytest.mark.lab
def test_a_client_activates_it_and_a_local_job_outlives_it(broker, manager, tmp_path):
    with manager.activated(broker.paths.socket, WATCHDOG_USEC="60000000") as daemon:
        assert not os.path.exists(broker.paths.state)
        assert broker.client.status().pid == daemon.pid
        until(lambda: manager.heard("READY=1"))
        job = broker.job(*gated(tmp_path / "gate", before="env; ls -l /proc/$$/fd/", after="echo through"))
        broker.reach(job, "running")
    assert (daemon.returncode, manager.heard("STOPPING=1")) == (-signal.SIGTERM, 1)
    assert os.path.exists(broker.paths.socket)
    assert not broker.client.connection.is_up()  # no job has kept the socket open

    (tmp_path / "gate").touch()
    view = broker.finish(job)
    assert (view.state, len(view.attempts)) == ("done", 1)
    output = broker.read(f"broker-{job}.out")
    assert output.endswith("through\n")
    assert not re.search("NOTIFY_SOCKET|WATCHDOG_|LISTEN_|JOURNAL_STREAM|socket:", output)


@pytest.mark.lab
def test_a_socket_where_no_client_looks_is_refused(broker, manager, tmp_path):
    with manager.activated(tmp_path / "elsewhere") as daemon, socket.socket(socket.AF_UNIX) as client:
        client.connect(str(tmp_path / "elsewhere"))
        assert daemon.wait() == 2
    assert f"ListenStream={broker.paths.socket}" in broker.log
    assert not manager.heard("READY=1")


def test_sighup_reloads_and_a_bad_config_changes_nothing(broker, manager):
    def hang_up(times):
        daemon.send_signal(signal.SIGHUP)
        until(lambda: manager.heard("READY=1") == times + 1)
        assert manager.heard("RELOADING=1") == times
        return sorted(site.name for site in broker.client.sites())

    with manager.started() as daemon:
        until(lambda: manager.heard("READY=1"))
        assert Connection(broker.paths, autostart=False).json(Request("GET", "status"))["pid"] == daemon.pid
        broker.config.write_text(broker.config.read_text() + '[sites.there]\nscheduler = "direct"\n')
        assert hang_up(1) == ["here", "there"]
        broker.config.write_text("[sites.here]\npol = 3\n")
        assert hang_up(2) == ["here", "there"]
        assert "pol" in broker.refusal("reload")  # the units' ExecReload
        assert broker.finish(broker.submit("--site", "here", "--", "true")).state == "done"
    assert re.search(r"^<6>listening on /", broker.log, re.M)
    assert re.search(r"^<3>the config stays as it was: .*pol", broker.log, re.M)
    assert not manager.heard("WATCHDOG=1")


@pytest.mark.slow
def test_the_watchdog_goes_hungry_while_a_commit_hangs(broker, manager):
    def feeds_in_a_stall():
        """Ten are due in a second. One may be owed for the turn in which it got stuck."""
        turned, fed = broker.metric(LAST_TURN), manager.heard("WATCHDOG=1")
        time.sleep(1)
        feeds = manager.heard("WATCHDOG=1") - fed
        return [feeds] if abs(broker.metric(LAST_TURN) - turned) < 0.1 else None

    with manager.started(WATCHDOG_USEC="400000"):
        until(lambda: manager.heard("WATCHDOG=1") >= 3)
        assert from_metrics_port(broker, "/readyz").status == 200
        with closing(sqlite3.connect(f"{broker.paths.state}/broker.db", timeout=90)) as intruder:
            intruder.execute("BEGIN IMMEDIATE")
            with broker.start("submit", "--", "true") as submit:
                assert until(feeds_in_a_stall) in ([0], [1])
                assert "nothing was changed" in submit.communicate()[1]
            # It turns again, and a restart would not help.
            assert broker.metric("broker_store_writable") == 0
            assert from_metrics_port(broker, "/healthz").status == 200
            unready = from_metrics_port(broker, "/readyz")
            assert unready.status == 503
            assert broker.paths.state not in unready.text
        fed = manager.heard("WATCHDOG=1")
        until(lambda: manager.heard("WATCHDOG=1") > fed + 1)

        def submit_again():
            with suppress(UnavailableError):
                return broker.job("true", hold=True)

        until(submit_again)
        assert from_metrics_port(broker, "/readyz").status == 200


@pytest.mark.parametrize(
    ("stream", "lines"), [("ours", r"<4>first\n<4><0>second"), ("1:1", r"\d{4}-.* WARNING first\n<0>second")]
)
def test_each_line_has_a_priority_only_if_the_journal_reads_it(stream, lines, monkeypatch, tmp_path):
    with open(tmp_path / "stderr", "w") as stderr:
        status = os.fstat(stderr.fileno())
        monkeypatch.setattr("sys.stderr", stderr)
        monkeypatch.setenv("JOURNAL_STREAM", stream.replace("ours", f"{status.st_dev}:{status.st_ino}"))
        record = logging.LogRecord("broker", logging.WARNING, "", 0, "first\n<0>second", (), None)
        assert re.fullmatch(lines, ServiceManager().log_handler().format(record))

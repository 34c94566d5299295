"""Starting, stopping and configuring the daemon."""

import fcntl
import os

import pytest

from broker.client import Client, start
from broker.model.errors import UnavailableError
from tests.cli.driver import gated, installation, until


def test_racing_commands_share_one_daemon_and_stop_waits_for_it(tmp_path):
    with installation(tmp_path / ("too-deep-for-a-socket-" * 5), tmp_path) as cli:
        assert cli("stop").stderr == "broker: no daemon is running\n"
        assert not os.path.exists(cli.paths.log)
        racers = [cli.start("socket") for _ in range(4)]
        assert {racer.communicate() for racer in racers} == {(cli.paths.socket + "\n", "")}
        pid = Client(cli.paths, autostart=False).status().pid
        assert (os.readlink(f"/proc/{pid}/cwd"), os.getsid(pid)) == ("/", pid)
        cli("stop")
        assert not os.path.exists(f"/proc/{pid}/fd/0")


def test_a_daemon_that_cannot_start_says_why(own):
    own.config.write_text("[sites.alpha]\nhots = 'x'\n")
    message = own.refusal("ps")
    assert "the daemon did not start" in message
    assert "hots" in message


def test_a_daemon_that_holds_the_state_and_does_not_answer_is_named(own, monkeypatch):
    monkeypatch.setattr(start, "HELD_TIMEOUT_S", 0)
    (own.home / "state").mkdir()
    with open(own.home / "state" / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with pytest.raises(UnavailableError, match=r"another daemon uses .* but does not answer"):
            Client(own.paths).status()


def test_run_outlasts_a_crash_of_a_daemon_in_the_foreground(own):
    gate = own.directory / "gate"
    with own.start("serve", stderr=None) as daemon:
        until(lambda: os.path.exists(own.paths.socket))
        with own.start("run", "--", *gated(gate, before="echo one", after="echo two; exit 3")) as run:
            assert run.stdout.readline() == "one\n"
            daemon.kill()
            daemon.wait()
            own("socket")
            gate.touch()
            assert (run.stdout.read(), run.wait()) == ("two\n", 3)


def test_a_site_from_add_to_remove(own):
    own.config.write_text("# mine\n" + own.config.read_text())
    assert "added extra (direct)" in own("site", "add", "extra", "--local", "--scheduler", "direct").stdout
    assert "extra" in own.refusal("site", "add", "extra", "--local", "--scheduler", "direct")
    assert "already" in own.refusal("site", "add", "extra", "127.0.0.1", "--ssh-config", "missing")
    assert own("site", "check", "extra").stdout.splitlines()[-1].split()[:2] == ["ok", "result"]

    gate = own.directory / "gate"
    job = own.submit("--site", "extra", "--", *gated(gate))
    own.await_state(job, "running")
    assert own.json("site", "drain", "extra")["state"] == "draining"
    config = own.config.read_text()
    assert "extra" in own.refusal("site", "remove", "extra")
    assert own.config.read_text() == config
    assert own("site", "resume", "extra").stdout == "extra is up\n"

    gate.touch()
    own("wait", job)
    assert own.json("site", "abandon", "extra")["state"] == "abandoned"
    own("site", "remove", "extra")
    assert [site["name"] for site in own.json("sites")] == ["local"]
    assert own.config.read_text().startswith("# mine\n")

    own.config.write_text("[sites.local]\nshceduler = 'direct'\n")
    assert "shceduler" in own.refusal("reload")

"""Two login nodes with one home. The other node is a UTS namespace with a host name of its own."""

import errno
import fcntl
import os
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from broker.daemon.state_lock import sole_use_of
from broker.model.errors import UnavailableError
from tests.cli.driver import COMMAND, gated, until
from tests.system.harness import local_site, running


@contextmanager
def daemon_on(host, broker):
    rename = f'echo {host} >/proc/sys/kernel/hostname && exec "$@"'
    command = ["unshare", "--uts", "sh", "-c", rename, "sh", *COMMAND, "serve"]
    with subprocess.Popen(command, env=broker.env, stderr=subprocess.PIPE, text=True) as daemon:
        try:
            until(broker.client.connection.is_up)
            yield daemon
        finally:
            daemon.terminate()


@pytest.mark.lab
def test_the_second_node_starts_no_daemon_until_it_is_told_that_the_first_is_gone(tmp_path):
    with running(tmp_path, {"here": local_site(tmp_path)}) as broker, daemon_on("login1", broker) as first:
        job = broker.job(*gated(tmp_path / "gate", before=f"echo ran >>{tmp_path}/runs"))
        broker.reach(job, "running")
        os.unlink(broker.paths.socket)  # a socket leads nowhere on another machine
        for words in (["ps"], ["stop", "--gone", "login1"]):
            assert f"runs on login1 (process {first.pid}) and holds its lock" in broker.refusal(*words)

        os.unlink(f"{broker.paths.state}/lock")  # so that its lock is unseen, as with Lustre's `localflock`
        for words in (["ps"], ["stop"], ["backup", "copy.db"]):
            assert "`broker stop --gone login1`" in broker.refusal(*words)
        assert "was last on login1" in broker.refusal("stop", "--gone", "login2")
        assert first.poll() is None

        broker("stop", "--gone", "login1")
        assert "no longer names this daemon" in first.communicate()[1]
        (tmp_path / "gate").touch()
        assert broker.finish(job).state == "done"
        assert (tmp_path / "runs").read_text() == "ran\n"


@pytest.mark.lab
@pytest.mark.slow
def test_a_daemon_that_was_stopped_leaves_the_home_to_any_node(tmp_path):
    with running(tmp_path, {"here": local_site(tmp_path)}) as broker:
        with daemon_on("login1", broker):
            job = broker.job("true", hold=True)
        assert broker.client.job(job).state == "held"


def test_the_lock_is_a_posix_lock(tmp_path):
    with sole_use_of(str(tmp_path)), open(tmp_path / "lock", "w") as lock, pytest.raises(BlockingIOError):
        fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    assert [path.name for path in Path(tmp_path).iterdir()] == ["lock"]


def test_a_file_system_without_locks_is_refused(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))

    monkeypatch.setattr(fcntl, "flock", refuse)
    with pytest.raises(UnavailableError, match=r"gives no locks.*BROKER_HOME"), sole_use_of(str(tmp_path)):
        pass

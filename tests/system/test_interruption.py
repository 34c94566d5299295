"""A personal daemon that is killed comes back with the next command, which says what has happened."""

import os
import signal

import pytest

from tests.cli.driver import until
from tests.system.harness import local_site, running


@pytest.fixture
def broker(tmp_path):
    with running(tmp_path, {"here": local_site(tmp_path)}) as broker:
        broker.job("true", hold=True)
        until((broker.home / "state/heartbeat").exists)
        yield broker


@pytest.mark.parametrize("cause", [signal.SIGTERM, pytest.param(signal.SIGKILL, marks=pytest.mark.slow)])
def test_a_kill_is_reported_once(broker, cause):
    os.kill(broker.client.status().pid, cause)
    until(lambda: not broker.client.connection.is_up())
    assert "with jobs unfinished, because it was killed" in broker("socket").stderr
    assert broker("socket").stderr == ""


@pytest.mark.slow
def test_neither_a_stop_nor_the_kill_of_an_idle_daemon_is_reported(broker):
    broker("stop")
    assert broker("cancel", "1").stderr == ""
    until(lambda: not (broker.home / "state/heartbeat").exists())
    broker.kill()
    assert broker("socket").stderr == ""

"""Stopping a system of the lab reaches its own processes and no others."""

import os
import subprocess
from pathlib import Path

COMMON = Path(__file__).with_name("common.sh")


def test_a_daemon_that_ends_while_it_is_listed_brings_no_strangers_onto_the_list(tmp_path):
    with subprocess.Popen(["true"]) as daemon, subprocess.Popen(["true"]) as stranger:
        for process in (daemon, stranger):  # as zombies, neither has a network that can be read
            os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
        (tmp_path / "controller.pid").write_text(str(daemon.pid))
        script = '. "$0"; dir=$1; alive() { true; }; processes'
        listed = subprocess.check_output(["bash", "-euc", script, COMMON, tmp_path], text=True)
    assert listed.split() == [str(daemon.pid)]

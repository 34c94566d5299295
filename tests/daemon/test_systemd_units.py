"""The files of systemd/, judged by systemd's own tools. None of them touches the running machine."""

import os
import re
import stat
import subprocess
import sys
from configparser import ConfigParser
from pathlib import Path

import pytest

from broker.config.paths import locate

SYSTEMD = Path(__file__).parents[2] / "systemd"
PROGRAM = Path(sys.executable).with_name("broker")


def unit(name):
    parser = ConfigParser(interpolation=None)
    parser.read(SYSTEMD / name)
    return parser


def run(*command, **settings):
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **settings)
    assert done.returncode == 0, done.stdout
    return done.stdout


@pytest.mark.lab
@pytest.mark.parametrize("scope", ["system", "user"])
def test_the_units_verify_without_a_warning(scope, tmp_path):
    for source in (SYSTEMD / scope).iterdir():
        (tmp_path / source.name).write_text(re.sub(r"[^=\s]*/bin/broker", str(PROGRAM), source.read_text()))
    env = {**os.environ, "XDG_RUNTIME_DIR": str(tmp_path), "HOME": str(tmp_path)}
    said = run("systemd-analyze", f"--{scope}", "verify", *tmp_path.glob("broker*"), env=env)
    assert [line for line in said.splitlines() if re.search(r"broker(-jobs)?\.s", line)] == []


@pytest.mark.lab
def test_the_system_unit_stays_hardened():
    run("systemd-analyze", "security", "--offline=true", "--threshold=40", SYSTEMD / "system/broker.service")


@pytest.mark.parametrize("scope", ["system", "user"])
def test_no_setting_takes_a_local_job_down_with_the_daemon(scope):
    service = unit(f"{scope}/broker.service")["Service"]
    assert (service["KillMode"], service["OOMPolicy"]) == ("process", "continue")
    assert not {"privatetmp", "runtimedirectory", "removeipc", "dynamicuser"} & set(service)


def test_a_stopped_service_keeps_its_socket_so_that_no_personal_daemon_takes_over():
    assert not unit("system/broker.socket")["Socket"].getboolean("RemoveOnStop")


def test_the_user_socket_is_where_clients_look(monkeypatch, tmp_path):
    monkeypatch.setattr(os, "environ", {"HOME": str(tmp_path)})
    assert (
        unit("user/broker.socket")["Socket"]["ListenStream"].replace("%h", str(tmp_path)) == locate().socket
    )


@pytest.mark.lab
def test_the_account_and_its_directories_are_made(tmp_path):
    (tmp_path / "etc").mkdir()
    run("systemd-sysusers", f"--root={tmp_path}", SYSTEMD / "sysusers.conf")
    run("systemd-tmpfiles", f"--root={tmp_path}", "--create", SYSTEMD / "tmpfiles.conf")
    account = re.search(r"^broker:x:(\d+):(\d+):.*nologin$", (tmp_path / "etc/passwd").read_text(), re.M)
    uid, gid = map(int, account.groups())

    def access(path):
        status = (tmp_path / path).stat()
        return status.st_uid, status.st_gid, stat.S_IMODE(status.st_mode)

    assert access("var/lib/broker") == (uid, gid, 0o700)
    assert access("etc/broker") == (0, gid, 0o750)
    assert access("run/broker") == (0, 0, 0o755)

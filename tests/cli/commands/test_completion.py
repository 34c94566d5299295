"""Tab, pressed in real shells."""

import os
import pty
import re
import shlex
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager

import pytest

from tests.cli.driver import COMMAND, installation

SHELLS = {
    "bash": ("bash --norc -i", 'eval "$(broker completion bash)"'),
    "zsh": ("zsh -f -i", 'autoload compinit; compinit -u -D; eval "$(broker completion zsh)"'),
    "fish": ("fish --no-config -i", "broker completion fish | source"),
}
# It completes as the real command does, and shows a completed line instead of running it.
STAND_IN = f"""#!/bin/sh
[ -z "$_ARGCOMPLETE" ] && [ "$1" != completion ] && printf '<%s>' "$@" && exec echo "!"
exec {shlex.join(COMMAND)} "$@"
"""


@pytest.fixture(scope="module")
def busy(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    with installation(home, home) as broker:
        broker.submit("--hold", "--array", "7-8", "--name", "a: $(touch HACKED)\x1b", "--", "true")
        (home / "my data.txt").touch()
        (home / "bin").mkdir()
        (home / "bin/broker").write_text(STAND_IN)
        (home / "bin/broker").chmod(0o755)
        yield broker


@contextmanager
def typing_into(shell, broker):
    master, slave = pty.openpty()
    env = broker.env | {"PATH": f"{broker.home}/bin:{os.environ['PATH']}"}
    seated = {"stdin": slave, "stdout": slave, "stderr": slave, "cwd": broker.directory, "env": env}
    with subprocess.Popen(["setsid", "--ctty", *shell.split()], **seated) as process:
        os.close(slave)

        def enter(keys):
            os.write(master, f"{keys}\n".encode())
            screen = ""
            while not (words := re.search(r"<(.*)>!", screen)):
                screen += os.read(master, 4096).decode(errors="replace")
            return words[1].split("><")

        try:
            yield enter
        finally:
            process.send_signal(signal.SIGKILL)
            os.close(master)


@pytest.mark.parametrize(
    "shell", ["bash", *(pytest.param(x, marks=pytest.mark.lab) for x in ("zsh", "fish"))]
)
def test_a_shell_completes_commands_options_sites_files_and_ids(busy, shell):
    start, set_up = SHELLS[shell]
    with typing_into(start, busy) as enter:
        assert enter(f"{set_up}; broker ready") == ["ready"]
        assert enter("broker site dr\tl\t") == ["site", "drain", "local"]
        assert enter("broker run --after-e\t1\t--in my\t") == [
            "run",
            "--after-each",
            "1",
            "--in",
            "my data.txt",
        ]
    assert not (busy.directory / "HACKED").exists()


def offers(broker, line):
    out = broker.directory / "offers"
    asking = {"_ARGCOMPLETE": "1", "COMP_LINE": line, "COMP_POINT": str(len(line)), "_ARGCOMPLETE_IFS": "\n"}
    broker(env=broker.env | asking | {"_ARGCOMPLETE_STDOUT_FILENAME": str(out)})
    return set(out.read_text().split())


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (
            "broker s",
            {"submit", "simulate", "shell", "show", "suspend", "sites", "site", "serve", "stop", "store"},
        ),
        ("broker cancel 1 ", {"1", "last"}),
        ("broker logs 1.", {"1.7", "1.8"}),
        ("broker ps --state s", {"staging-in", "staging-out", "suspended"}),
        ("broker submit --queue ", {"default", "local/default"}),
        ("broker submit --cpus ", set()),
    ],
)
def test_completions_depend_on_the_command_and_option(busy, line, expected):
    assert offers(busy, line) == expected


def test_without_a_daemon_sites_come_from_the_config_and_none_is_started(own):
    own.config.write_text('[sites.alpha]\nscheduler = "direct"\n')
    assert offers(own, "broker ps --site ") == {"alpha"}
    assert offers(own, "broker show ") == {"last"}
    own.config.write_text("[sites")
    assert offers(own, "broker site check ") == set()
    assert not os.path.exists(own.paths.log)


def test_a_daemon_that_hangs_does_not_hang_the_shell(own):
    with socket.socket(socket.AF_UNIX) as silent:
        silent.bind(own.paths.socket)
        silent.listen()
        assert offers(own, "broker ps --site ") == {"local"}


def test_other_commands_do_not_import_argcomplete(busy):
    imports = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "broker", "ps"],
        env=busy.env,
        capture_output=True,
        text=True,
    )
    assert "broker.cli.command" in imports.stderr
    assert "argcomplete" not in imports.stderr

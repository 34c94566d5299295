"""Use the real `broker` command, and the daemon that it starts, as a person would."""

import json
import os
import pty
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

from broker.client.stop import stop_daemon
from broker.config.paths import Paths

COMMAND = (sys.executable, "-m", "broker")


def until(condition):
    deadline = time.monotonic() + 90
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.05)
    return value


def gated(gate, before="", after=""):
    """A command that stays in the middle of its run until the file `gate` exists."""
    script = f'{before}\nwhile [ ! -e "$0" ] && [ -d "${{0%/*}}" ]; do sleep 0.05; done\n{after}'
    return "sh", "-c", script, str(gate)


def _has_gone(pid):
    """With all its threads: the last of them to end closes its socket."""
    try:
        with open(f"/proc/{pid}/status") as file:
            status = file.read()
    except (FileNotFoundError, ProcessLookupError):
        return True
    return "State:\tZ" in status and "Threads:\t1\n" in status


class Broker:
    def __init__(self, home, directory):
        self.home, self.directory = home, directory
        self.config = home / "broker.toml"
        self.paths = Paths(
            *(str(home / name) for name in ("broker.toml", "state", "broker.sock", "broker.log"))
        )
        self.env = {**os.environ, "BROKER_HOME": str(home), "HOME": str(home), "TERM": "xterm"}
        self.env.pop("PYTHONUNBUFFERED", None)

    def start(self, *words, **settings):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        defaults = {**pipes, "cwd": self.directory, "env": self.env, "text": True}
        # A shell leaves SIGINT ignored in its background jobs, and Python would keep it so.
        return subprocess.Popen(("env", "--default-signal=INT", *COMMAND, *words), **defaults | settings)

    def __call__(self, *words, status=0, **settings):
        with self.start(*words, **settings) as process:
            try:
                stdout, stderr = process.communicate()
            finally:
                process.kill()  # A test that times out would otherwise wait for the command for ever.
        assert process.returncode == status, stderr
        assert "Traceback" not in stderr
        return subprocess.CompletedProcess(words, status, stdout, stderr)

    def json(self, *words, status=0):
        return json.loads(self(*words, "--json", status=status).stdout)

    def submit(self, *words):
        return self("submit", *words).stdout.strip()

    def refusal(self, *words, **settings):
        result = self(*words, status=2, **settings)
        assert result.stdout == ""
        assert result.stderr.startswith("broker: ")
        return result.stderr

    def await_state(self, job, state):
        until(lambda: self.json("show", job)["state"] == state)

    def on_terminal(self, *words, on_output=lambda screen: None):
        """All that the command writes to a terminal. `on_output` sees it grow, and returns what to type."""
        master, slave = pty.openpty()
        screen = b""
        seated = {"stdin": slave, "stdout": slave, "stderr": slave, "start_new_session": True}
        with self.start(*words, **seated), open(master, "r+b", buffering=0) as terminal:
            os.close(slave)
            with suppress(OSError):  # EIO is how a terminal ends
                while chunk := terminal.read(4096):
                    screen += chunk
                    if typed := on_output(screen.decode(errors="replace")):
                        terminal.write(typed.encode())
        return screen.decode()

    def kill_daemon(self, pid):
        os.kill(pid, signal.SIGKILL)
        until(lambda: _has_gone(pid))


@contextmanager
def installation(home, directory):
    home.mkdir(parents=True, exist_ok=True)
    broker = Broker(home, directory)
    broker.config.write_text('[sites.local]\nscheduler = "direct"\n')
    try:
        yield broker
    finally:
        stop_daemon(broker.paths)

"""A machine that has booted with systemd, and the people who log in to it. See setup-full.sh and guest.sh."""

import json
import os
import shlex
import shutil
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

from tests.manual.pages import ROOT
from tests.release.released import RELEASED
from tests.sshd.server import write_key

SYSTEMD_ROOT = os.environ.get("SYSTEMD_ROOT", "/opt/broker-lab-systemd")
CHECKOUT, RELEASED_CHECKOUT = "/lab/checkout", "/lab/released"
PATIENCE_S = 600


def until(condition):
    """The guest has one slow CPU, which frequent questions would take from the work that is awaited."""
    deadline = time.monotonic() + PATIENCE_S
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(1)
    return value


class Person:
    def __init__(self, directory, name):
        self.name, self._directory = name, directory

    def attempt(self, script):
        command = ["ssh", "-F", "ssh_config", f"{self.name}@guest", f"bash -lec {shlex.quote(script)}"]
        return subprocess.run(
            command, cwd=self._directory, stdin=subprocess.DEVNULL, capture_output=True, text=True
        )

    def __call__(self, script, status=0):
        """Type this into a login shell, and return its output followed by its errors."""
        done = self.attempt(script)
        assert done.returncode == status, f"{script}\n{done.stdout}{done.stderr}"
        return (done.stdout + done.stderr).strip()

    def succeeds(self, script):
        return self.attempt(script).returncode == 0

    def log_out(self):
        command = ["ssh", "-F", "ssh_config", "-O", "exit", f"{self.name}@guest"]
        subprocess.run(command, cwd=self._directory, capture_output=True)

    def write(self, path, text):
        self(f"printf %s {shlex.quote(text)} >{path}")

    def submit(self, script, options=""):
        return self(f"broker submit {options} -- sh -c {shlex.quote(script)} 2>/dev/null")

    def show(self, job):
        return json.loads(self(f"broker show {job} --json"))

    def start_gated(self, name, options=""):
        """Start a job that lasts until `finish_gated`. It notes each of its starts in the home directory."""
        script = f"echo $$ >>~/{name}.starts; until [ -e ~/{name}.gate ]; do sleep 1; done; id -un >{name}"
        job = self.submit(script, options)
        until(lambda: self.succeeds(f"test -s {name}.starts"))
        return job

    def finish_gated(self, name, job):
        self(f"touch {name}.gate; broker wait {job}")
        assert self(f"cat {name}; wc -l <{name}.starts").split() == [self.name, "1"]


class Guest:
    def __init__(self, directory):
        self.directory, self.root = directory, Person(directory, "root")

    def add_person(self, name, groups=""):
        self.root(f"useradd -m -s /bin/bash -p '*' -G '{groups}' {name}")
        return Person(self.directory, name)

    @contextmanager
    def switched_on(self):
        """At the end the power is cut. The kernel ends all of a PID namespace with its first process."""
        with open(self.directory / "console", "a") as console:
            command = [Path(__file__).with_name("guest.sh"), "run", self.directory]
            box = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=console, stderr=console)
        with box:
            try:
                until(lambda: box.poll() is not None or self.root.succeeds("true"))
                assert box.poll() is None, (self.directory / "console").read_text()
                self.root("systemctl is-system-running --wait")
                yield self
            finally:
                self.root.attempt(f"journalctl --no-pager >/lab/journal-{box.pid}; sync")
                for master in self.directory.glob("master-*"):
                    Person(self.directory, master.name.removeprefix("master-")).log_out()
                box.kill()


def new_guest(directory):
    """The guest sees this checkout, the released one, and the wheels that they need."""
    assert os.path.exists(f"{SYSTEMD_ROOT}.image"), "run tests/systemd/setup-full.sh as root first"
    files = directory / "files"
    shutil.copytree(f"{SYSTEMD_ROOT}.wheels", files / "wheels")
    for name, archive in (
        (CHECKOUT, "git ls-files -z -co --exclude-standard ':!tests' | tar -c --null -T -"),
        (RELEASED_CHECKOUT, f"git archive {RELEASED} ':!tests'"),
    ):
        (target := files / Path(name).name).mkdir()
        subprocess.run(f"{archive} | tar -x -C {target}", shell=True, cwd=ROOT, check=True)
    write_key(directory / "key")
    shutil.copy(directory / "key.pub", files)
    subprocess.run(["chmod", "-R", "a+rX", files], check=True)
    (directory / "ssh_config").write_text(
        "ProxyCommand ./connect\nIdentityFile key\nIdentityAgent none\nBatchMode yes\nConnectTimeout 60\n"
        "UserKnownHostsFile known_hosts\nStrictHostKeyChecking accept-new\nLogLevel ERROR\n"
        "ControlMaster auto\nControlPath master-%r\nControlPersist 600\nServerAliveInterval 60\n"
    )
    return Guest(directory)

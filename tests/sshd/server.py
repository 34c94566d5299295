"""A private sshd on a loopback port, with keys and a home directory of its own. See setup.sh.

with Sshd(shell="tcsh", options={"MaxSessions": 1}) as sshd:
    site = sshd.site()  # SiteSettings; sshd.config() gives the same as keys of broker.toml
"""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import asyncssh

from broker.config.settings import parse_site

BASE = Path("/var/lib/broker-sshd")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def write_key(path, passphrase=None):
    """Writes a new private key and its .pub, and returns the key."""
    key = asyncssh.generate_private_key("ssh-ed25519")
    protection = {"passphrase": passphrase, "rounds": 1, "ignore_few_rounds": True} if passphrase else {}
    path.touch(mode=0o600)
    key.write_private_key(path, **protection)
    key.write_public_key(f"{path}.pub")
    return key


def descendants(pid):
    found = []
    with contextlib.suppress(OSError):
        for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split():
            found += [int(child), *descendants(child)]
    return found


class Sshd:
    """`options` go into sshd_config, `env` into each session; `pam` is "password" or "code"."""

    def __init__(self, shell="dash", options=None, env=None, pam=None):
        assert BASE.exists(), "run tests/sshd/setup.sh as root first"
        self.user = f"broker-ssh-{shell}"
        self.directory = Path(tempfile.mkdtemp(prefix="broker-sshd-"))
        self.directory.chmod(0o755)
        self.home = self.directory / "home"
        self.home.mkdir()
        shutil.chown(self.home, self.user)
        self.key = self.directory / "key"
        self.known_hosts = self.directory / "known_hosts"
        self.ssh_config = self.directory / "ssh_config"
        self.ssh_config.write_text("IdentityAgent none\n")
        self.authorized_keys = self.directory / "authorized_keys"
        self.authorize(write_key(self.key))
        self.host_key = write_key(self.directory / "host_key")
        self.trust(self.host_key)
        self.port = None
        self._log = self.directory / "log"
        self._program = BASE / f"broker-sshd-{pam}" if pam else "/usr/sbin/sshd"
        variables = {"HOME": self.home, **(env or {})}
        self._options = {
            "ListenAddress": "127.0.0.1",
            "HostKey": self.directory / "host_key",
            "AuthorizedKeysFile": self.authorized_keys,
            "AllowUsers": self.user,
            "StrictModes": "no",
            "PidFile": "none",
            "LogLevel": "VERBOSE",
            "UsePAM": "yes" if pam else "no",
            "PasswordAuthentication": "no",
            "KbdInteractiveAuthentication": "no",
            "KexAlgorithms": "curve25519-sha256",  # the quickest
            "SetEnv": " ".join(f'"{name}={value}"' for name, value in variables.items()),
            **(options or {}),
        }
        self._process = None

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.directory, ignore_errors=True)

    def start(self):
        """After `stop`, this comes back on the same port."""
        os.makedirs("/run/sshd", exist_ok=True)
        config = self.directory / "sshd_config"
        config.write_text("".join(f"{name} {value}\n" for name, value in self._options.items()))
        for _ in range(5):  # another process may take a free port first
            port, starts = self.port or free_port(), self.count("Server listening")
            command = [self._program, "-D", "-f", config, "-p", str(port), "-E", self._log]
            self._process = subprocess.Popen(command, stdin=subprocess.DEVNULL)
            while self._process.poll() is None:
                if self.count("Server listening") > starts:
                    self.port = port
                    return
                time.sleep(0.005)
        raise AssertionError(f"sshd did not start: {self.log}")

    def stop(self):
        """Ends the server and its sessions. What has detached from those lives on, as at a real site."""
        if self._process.poll() is None:
            for pid in [self._process.pid, *descendants(self._process.pid)]:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            self._process.wait()

    @property
    def log(self):
        return self._log.read_text(errors="replace") if self._log.exists() else ""

    def count(self, phrase):
        """Such as "Connection from", "Accepted publickey" or "Starting session"."""
        return self.log.count(phrase)

    def authorize(self, key, options=""):
        self.authorized_keys.write_text(f"{options} {key.export_public_key().decode()}".lstrip())

    def trust(self, host_key):
        """Under any name and port, so that it holds through a relay too."""
        self.known_hosts.write_text(f"* {host_key.export_public_key().decode()}")

    def config(self, **changes):
        """A change to None leaves its key out."""
        keys = {
            "host": "127.0.0.1",
            "port": self.port,
            "user": self.user,
            "key": str(self.key),
            "known_hosts": str(self.known_hosts),
            "ssh_config": str(self.ssh_config),
        }
        return {name: value for name, value in (keys | changes).items() if value is not None}

    def site(self, name="alpha", **changes):
        return parse_site(name, self.config(**changes), str(self.directory))

"""A laptop and its gateway, which share no files and are joined only by a real sshd. Needs root."""

import os
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import tomlkit

from tests.cli.driver import COMMAND, Broker
from tests.daemon.api.tls.gateway import account, public_python
from tests.sshd.server import Sshd
from tests.system.harness import QUICK, open_directory


class Gateway:
    """`broker` is installed where pipx would put it, which is not on the PATH of a login."""

    def __init__(self, user, python, sshd):
        self.user, self.sshd, self.home = user, sshd, Path(user.pw_dir)
        self.program, self.config = self.home / ".local/bin/broker", self.home / ".config/broker/broker.toml"
        for each in (self.program, self.config):
            each.parent.mkdir(parents=True)
        self.program.write_text(f'#!/bin/sh\nexec {python} -m broker "$@"\n')
        self.program.chmod(0o755)
        self.configure()
        subprocess.run(["chown", "-R", user.pw_name, self.home], check=True)

    def configure(self, **tables):
        sites = {"here": {"scheduler": "direct", "cpus": 4, **QUICK}}
        self.config.write_text(tomlkit.dumps({"sites": sites, **tables}))

    def __call__(self, *words):
        """Run the command at the gateway itself."""
        env = {"HOME": str(self.home), "PATH": os.defpath}
        settings = {"user": self.user.pw_uid, "group": self.user.pw_gid, "env": env, "cwd": self.home}
        return subprocess.run([self.program, *words], check=True, capture_output=True, text=True, **settings)

    @property
    def logins(self):
        return len(re.findall(r"Accepted \S+ for ", self.sshd.log))


def sshd_for(user, env=(), pam=None, **options):
    """A careful login node allows no forwarding, and only one session at a time."""
    subprocess.run(["usermod", "--password", "*", "--shell", "/bin/bash", user.pw_name], check=True)
    options |= {"AllowUsers": user.pw_name, "DisableForwarding": "yes", "MaxSessions": 1}
    return Sshd(pam=pam, options=options, env={"HOME": user.pw_dir, **dict(env)})


@contextmanager
def ssh_gateway():
    with open_directory() as top, account("ssh", top / "home") as user, sshd_for(user) as sshd:
        gateway = Gateway(user, public_python(top / "python"), sshd)
        try:
            yield gateway
        finally:
            gateway("stop")
        log = gateway.home / ".local/state/broker/broker.log"
        assert not log.exists() or "Traceback" not in log.read_text(), log.read_text()


class Laptop(Broker):
    """Its commands run in a mount namespace. `directory` is the way into that from outside."""

    def __init__(self, holder, disk, user, sshd):
        super().__init__(disk / "home", Path(f"/proc/{holder}/root{disk}/work"))
        self._enter = ("nsenter", f"--target={holder}", "--mount", f"--wdns={disk}/work")
        outside = self.directory.parent
        for name in ("work", "home", "bin", "run"):
            (outside / name).mkdir()
        (outside / "ssh_config").write_text(
            f"Host gate\nHostName 127.0.0.1\nPort {sshd.port}\nUser {user.pw_name}\n"
            f"IdentityFile {sshd.key}\nUserKnownHostsFile {sshd.known_hosts}\nIdentityAgent none\n"
            "RequestTTY force\nRemoteCommand tmux attach\n"
        )
        (ssh := outside / "bin/ssh").write_text(
            f'#!/bin/sh\nexec {shutil.which("ssh")} -F {disk}/ssh_config "$@"\n'
        )
        ssh.chmod(0o755)
        self.env |= {"BROKER_URL": "ssh://gate", "XDG_RUNTIME_DIR": f"{disk}/run"}
        self.env["PYTHONPATH"] = str(Path(__file__).with_name("without_linux"))
        self.env["PATH"] = f"{disk}/bin:{self.env['PATH']}"

    def spawn(self, *command, **settings):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(
            (*self._enter, *command), **pipes | {"env": self.env, "text": True} | settings
        )

    def start(self, *words, **settings):
        # `ssh` prompts on the controlling terminal, which a new session must first take.
        seat = ("setsid", "--ctty") if settings.pop("start_new_session", False) else ()
        return self.spawn(*seat, *COMMAND, *words, **settings)

    def python(self, program):
        with self.spawn(sys.executable, "-c", program) as process:
            stdout, stderr = process.communicate()
        assert process.returncode == 0, stderr
        return stdout

    def read(self, name):
        return (self.directory / name).read_text()

    def write(self, name, text):
        (self.directory / name).write_text(text)


@contextmanager
def laptop_of(user, sshd):
    script = 'mount -t tmpfs disk "$0" && mount -t tmpfs hidden "$1" && mount -t tmpfs hidden /proc'
    with open_directory() as disk, ExitStack() as stack:
        command = ["unshare", "--mount", "sh", "-c", f"{script} && echo && read -r _", disk, user.pw_dir]
        holder = stack.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        assert holder.stdout.readline(), "no mount namespace can be made here"
        laptop = Laptop(holder.pid, disk, user, sshd)
        stack.callback(laptop, "logout", env=dict(laptop.env))
        yield laptop
        assert not list(disk.iterdir())
        for log in laptop.directory.parent.glob("run/*/*.log"):
            assert "Traceback" not in log.read_text(), log.read_text()

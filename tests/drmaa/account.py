"""The product as an ordinary user has it: installed from its wheel, with the daemon and jobs all theirs.

Some suites send a job's output to /etc/passwd, and expect that to fail.
"""

import json
import pwd
import shutil
import subprocess
import zipfile
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

import tomlkit

from tests.lab import lab
from tests.system.harness import lab_site, open_directory

SUITES = Path("/var/tmp/broker-drmaa")
PROGRAMS = Path(__file__).parent / "programs"
USER = lab.ACCOUNT

_CHECKOUT = Path(__file__).parents[2]


@contextmanager
def installed_python():
    """An interpreter with the wheel, and with the clients that setup.sh installed."""
    clients = SUITES / "venv"
    assert clients.exists(), "the DRMAA suites are not installed; run tests/drmaa/setup.sh"
    with open_directory() as venv:
        subprocess.run(["/usr/bin/python3", "-m", "venv", "--without-pip", venv], check=True)
        build = [clients / "bin/python", "-m", "hatchling", "build", "-t", "wheel", "-d", venv]
        subprocess.run(build, cwd=_CHECKOUT, check=True, capture_output=True)
        (packages,) = venv.glob("lib/*/site-packages")
        with zipfile.ZipFile(next(venv.glob("*.whl"))) as wheel:
            wheel.extractall(packages)
        (packages / "clients.pth").write_text(str(next(clients.glob("lib/*/site-packages"))))
        subprocess.run(["chown", "-R", USER, venv], check=True)
        yield venv / "bin/python"


class Account:
    """Programs run in `home`, which the lab's sites share."""

    def __init__(self, python, home):
        self.python, self.home = python, home
        self.env = {
            "HOME": str(home),
            "BROKER_HOME": str(home / "broker-home"),
            "PATH": f"{home}:{python.parent}:/usr/bin:/bin",
            "LANG": "C.UTF-8",
        }

    def run(self, *command, timeout=200, **variables):
        user = pwd.getpwnam(USER)
        assert user.pw_uid != 0
        return subprocess.run(
            list(map(str, command)),
            user=user.pw_uid,
            group=user.pw_gid,
            extra_groups=[],
            cwd=self.home,
            env=self.env | {name: str(value) for name, value in variables.items()},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",  # some print a buffer that nothing was written to
            timeout=timeout,
        )

    def output(self, *command, **settings):
        done = self.run(*command, **settings)
        assert done.returncode == 0, done.stdout
        return done.stdout.strip()

    def broker(self, *words):
        return self.output(self.python, "-m", "broker", *words)

    def jobs(self):
        return json.loads(self.broker("ps", "--all", "--json"))

    @cached_property
    def library(self):
        return Path(self.broker("drmaa", "lib"))

    def write(self, name, text, mode=0o755):
        path = self.home / name
        if not path.parent.exists():
            self.output("mkdir", "-p", path.parent)
        path.write_text(text)
        path.chmod(mode)
        shutil.chown(path, USER)
        return path

    def copy(self, source, mode=0o755):
        return self.write(source.name, source.read_text(), mode)

    def configure(self, sites):
        self.write("broker-home/broker.toml", tomlkit.dumps({"sites": sites}))

    def lab_site(self, name, **keys):
        """The account gets its own copy of the key that the lab made for it."""
        key = lab.LAB_DIR / "id_ed25519"
        config = lab.SSH_CONFIG.read_text().replace(str(key), str(self.copy(key, 0o600)))
        ssh_config = str(self.write("ssh_config", config, 0o600))
        return lab_site(name, self.home, ssh_config=ssh_config, shared_paths=[str(self.home)], **keys)


@contextmanager
def ordinary_user(python):
    with open_directory() as home:
        shutil.chown(home, USER)
        account = Account(python, home)
        try:
            yield account
        finally:
            if left := [job["id"] for job in json.loads(account.broker("ps", "--json"))]:
                account.run(python, "-m", "broker", "cancel", *left)
                account.run(python, "-m", "broker", "wait", *left)
            account.broker("stop")
        assert "Traceback" not in (home / "broker-home/broker.log").read_text()

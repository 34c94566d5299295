"""A shared service that root has started, and real Unix users of it."""

import json
import os
import pwd
import secrets
import shutil
import subprocess
import sysconfig
from contextlib import contextmanager
from pathlib import Path

import tomlkit

from broker.client.connection import dial
from tests.cli.driver import until
from tests.system.harness import open_directory

ACCOUNT, ADMINS, PHYSICS = "broker-t-service", "broker-t-admins", "broker-t-physics"

_CHECKOUT = Path(__file__).parents[3]
_CALL = """
import sys
from broker.client.connection import Connection
from broker.client.wire import Request
request = Request(sys.argv[1], "status", body=sys.argv[3].replace("|", "\\0").encode())
request.target = sys.argv[2]
try:
    print(Connection().fetch(request).decode().replace("\\0", "|"))
except Exception as error:
    print("refused:", error)
"""


@contextmanager
def python_for_all():
    """The checkout and its interpreter may lie where only root can go, so this is a copy on Debian's."""
    with open_directory() as venv:
        venv.chmod(0o755)
        subprocess.run(["/usr/bin/python3", "-m", "venv", "--without-pip", venv], check=True)
        (packages,) = venv.glob("lib/*/site-packages")
        libraries = f"{sysconfig.get_path('purelib')}/."
        if subprocess.run(["cp", "-al", libraries, packages], capture_output=True).returncode:
            subprocess.run(["cp", "-a", "--remove-destination", libraries, packages], check=True)
        for link in packages.glob("*.pth"):
            link.unlink()
        subprocess.run(["cp", "-a", _CHECKOUT / "broker", packages], check=True)
        subprocess.run([venv / "bin/python", "-m", "compileall", "-q", packages / "broker"], check=True)
        yield venv / "bin/python"


class Person:
    def __init__(self, service, name):
        self.service, self.name, self.account = service, name, pwd.getpwnam(name)
        self.directory = service.root / f"work-{name}-{self.account.pw_uid}"
        self.umask = 0o022
        self.directory.mkdir(mode=0o700)
        shutil.chown(self.directory, name)

    def _as_user(self):
        return {
            "user": self.account.pw_uid,
            "group": self.account.pw_gid,
            "extra_groups": os.getgrouplist(self.name, self.account.pw_gid),
            "cwd": self.directory,
            "umask": self.umask,
            "env": {
                "BROKER_HOME": str(self.service.root),
                "HOME": self.account.pw_dir,
                "PATH": "/usr/bin:/bin",
            },
            "stdin": subprocess.DEVNULL,
            "text": True,
        }

    @contextmanager
    def running(self, *words):
        """The output of a Python program that lasts as long as the block."""
        command = [self.service.python, "-u", *map(str, words)]
        with subprocess.Popen(command, stdout=subprocess.PIPE, **self._as_user()) as process:
            try:
                yield process.stdout
            finally:
                process.terminate()

    def python(self, *words, status=0):
        command = [self.service.python, *map(str, words)]
        done = subprocess.run(command, capture_output=True, timeout=120, **self._as_user())
        assert done.returncode == status, done.stdout + done.stderr + self.service.log
        return (done.stdout + done.stderr if status else done.stdout).strip()

    def __call__(self, *words, status=0):
        return self.python("-m", "broker", *words, status=status)

    def json(self, *words):
        return json.loads(self(*words, "--json"))

    def call(self, method, target, body=""):
        """A | stands for a NUL, both ways."""
        return self.python("-c", _CALL, method, target, body)

    def write(self, name, text):
        return owned(self.directory / name, text, self.name)


@contextmanager
def passing_account(*options, name=None):
    """An account that a test may lock or delete, with a uid that no earlier one has had."""
    name = name or f"broker-t-{secrets.token_hex(4)}"
    with open_directory() as home:
        uid = 2_000_000 + secrets.randbelow(10**9)
        # Without -l, useradd makes room in lastlog for every uid below this one.
        adding = ["useradd", "-l", "-M", "-N", "-u", str(uid), "-d", home, "-s", "/bin/sh", *options, name]
        subprocess.run(adding, check=True, capture_output=True)
        os.chown(home, uid, -1)
        home.chmod(0o700)
        try:
            yield name
        finally:
            subprocess.run(["userdel", "--force", name], capture_output=True)


def owned(path, text, user):
    path.write_text(text)
    path.chmod(0o600)
    shutil.chown(path, user)
    return path


class Service:
    def __init__(self, python, root):
        self.python, self.root, self.process = python, root, None
        self.ada, self.bob, self.eve, self.ops = (
            Person(self, f"broker-t-{name}") for name in ("ada", "bob", "eve", "ops")
        )

    def configure(self, sites, limits=None, **tables):
        service = {"user": ACCOUNT, "admin_group": ADMINS, **(limits or {})}
        owned(
            self.root / "broker.toml", tomlkit.dumps({"service": service, "sites": sites, **tables}), ACCOUNT
        )

    def start(self):
        with open(self.root / "broker.log", "a") as log:
            variables = {"BROKER_HOME": str(self.root), "PATH": "/usr/bin:/bin", "ROOTS_SECRET": "1"}
            self.process = subprocess.Popen(
                [self.python, "-m", "broker", "serve"], env=variables, stderr=log, cwd="/"
            )
        until(lambda: self.process.poll() is not None or self._answers())
        assert self.process.poll() is None, self.log

    def _answers(self):
        if peer := dial(str(self.root / "broker.sock")):
            peer.close()
        return bool(peer)

    @property
    def log(self):
        return (self.root / "broker.log").read_text()


@contextmanager
def service_of(python):
    with open_directory() as root:
        root.chmod(0o755)
        service = Service(python, root)
        try:
            yield service
        finally:
            if service.process:
                service.process.terminate()
                service.process.wait()
        assert "Traceback" not in service.log, service.log

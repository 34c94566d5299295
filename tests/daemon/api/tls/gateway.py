"""A real shared service with a door for remote clients, and one real account to map them to. Needs root."""

import os
import pwd
import shutil
import site
import subprocess
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import tomlkit

from broker.model.views import REMOTE_DIRECTORY
from tests.cli.driver import until
from tests.sshd.server import free_port
from tests.system.harness import QUICK, open_directory

ROOT = Path(__file__).parents[4]


class Gateway(NamedTuple):
    url: str
    etc: Path
    shelf: Path
    uid: int


@contextmanager
def account(role, home):
    name = f"broker-{role}-{os.getpid()}"
    subprocess.run(["useradd", "--create-home", "--home-dir", home, "--shell", "/bin/sh", name], check=True)
    try:
        yield pwd.getpwnam(name)
    finally:
        subprocess.run(["userdel", "--force", name], check=True, capture_output=True)


def public_python(directory):
    """The one that runs the tests may lie where only root can read."""
    subprocess.run(["/usr/bin/python3", "-m", "venv", "--without-pip", directory], check=True)
    [packages] = directory.glob("lib/*/site-packages")
    shutil.copytree(ROOT / "broker", packages / "broker")
    (packages / "tests.pth").write_text(f"import site; site.addsitedir({site.getsitepackages()[0]!r})\n")
    return directory / "bin/python"


@contextmanager
def serving(authority, crl):
    with open_directory() as top, account("gate", top / "gate") as own, account("far", top / "far") as user:
        (etc := top / "etc").mkdir()
        host, port = authority.host(), free_port()
        mappings = {"Alice": user.pw_name, "Root": "root", "Service": own.pw_name}
        (etc / "gridmap").write_text("".join(f'"/O=Example/CN={cn}" {to}\n' for cn, to in mappings.items()))
        (etc / "host.pem").write_bytes(host.chain + host.private)
        (etc / "ca.pem").write_bytes(authority.chain)
        (etc / "crl.pem").write_bytes(crl)
        remote = {"certificate": "host.pem", "key": "host.pem", "ca": "ca.pem", "crl": "crl.pem"}
        remote |= {"listen": f"127.0.0.1:{port}", "gridmap": "gridmap", "max_upload": "12M"}
        sites = {"here": {"scheduler": "direct", **QUICK}}
        config = {"service": {"user": own.pw_name}, "remote": remote, "sites": sites}
        config["portable"] = {"gridengine": {"-l rmem": {"as": "--mem-per-cpu {value}"}}}
        (etc / "broker.toml").write_text(tomlkit.dumps(config))
        command = [public_python(top / "python"), "-m", "broker", "serve"]
        with (log := top / "log").open("w") as errors:
            daemon = subprocess.Popen(command, cwd="/", env={"BROKER_HOME": str(etc)}, stderr=errors)
        try:
            until(lambda: "listening on" in log.read_text() or daemon.poll() is not None)
            assert daemon.poll() is None, log.read_text()
            yield Gateway(f"https://127.0.0.1:{port}", etc, Path(user.pw_dir, REMOTE_DIRECTORY), user.pw_uid)
        finally:
            daemon.terminate()
            daemon.wait()
        assert "Traceback" not in log.read_text(), log.read_text()

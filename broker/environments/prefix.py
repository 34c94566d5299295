"""Installs a lock's packages at the gateway, in the form that they need at their place at a site."""

import json
import re
from pathlib import Path
from shlex import quote

from broker.environments import conda, pypi
from broker.environments.lock import CondaLock, Lock, without_credentials
from broker.environments.packages import interpreter_for
from broker.environments.platforms import Platform, gateway_platform, parse_version
from broker.environments.tools import ToolError
from broker.staging.threads import in_thread
from broker.staging.urls import without_password

LONGEST_SHEBANG = 127  # Linux before 5.1 reads no more.

_SITE_PACKAGES = "lib/python*/site-packages"


async def install_packages(lock: Lock, platform: Platform, prefix: Path, final_prefix: str) -> None:
    assert lock.conda
    packages = await conda.for_platform(lock.conda, platform, prefix.parent)
    await conda.install(packages, prefix, final_prefix)
    interpreter = None
    if lock.requirements:
        interpreter = await interpreter_for(packages, prefix)
        await pypi.install(
            lock.requirements, prefix, interpreter, platform, Path(lock.directory or prefix.parent)
        )
    await in_thread(_check_runs, prefix, platform)
    await in_thread(_mend_shebangs, prefix, interpreter, final_prefix)
    await in_thread(_remove_credentials, prefix)
    await in_thread(_write_variables, prefix, lock.variables)
    await in_thread(_list_link_scripts, prefix, packages)


def _check_runs(prefix: Path, platform: Platform) -> None:
    """No solver has checked an explicit lock file, or a wheel that was compiled here."""
    for record in prefix.glob("conda-meta/*.json"):
        needed = re.search(rb'"__glibc >=([\d.]+)', record.read_bytes())
        if needed and parse_version(needed[1].decode()) > platform.glibc:
            raise ToolError(f"{record.stem} needs glibc {needed[1].decode()}")
    for info in () if platform.runs(gateway_platform()) else prefix.glob(f"{_SITE_PACKAGES}/*/uv_build.json"):
        if b"-linux_" in info.with_name("WHEEL").read_bytes():
            raise ToolError(
                f"{info.parent.stem} has no wheel for it, and was compiled for {gateway_platform()}; "
                "choose a version that has one, or use --conda"
            )


def _mend_shebangs(prefix: Path, interpreter: Path | None, final_prefix: str) -> None:
    """uv names the gateway's interpreter, and micromamba a path that the kernel may be unable to read."""
    here, there = re.escape(bytes(interpreter or prefix)), re.escape(final_prefix.encode())
    by_uv = re.compile(rb"#!(?:%b|/bin/sh\n'''exec' '%b' .*\n' ''')\n" % (here, here))
    by_micromamba = re.compile(rb"#!%b/bin/(\S+)\n" % there)
    for script in prefix.glob("bin/*"):
        if script.is_symlink() or not script.is_file():
            continue
        with script.open("rb") as file:
            head = file.read(4096)
        if found := by_uv.match(head) or by_micromamba.match(head):
            name = found[1].decode() if found.groups() else "python"
            line = f"#!{final_prefix}/bin/{name}"
            if len(line.encode()) > LONGEST_SHEBANG or re.search(r"\s", line):
                line = f"#!/usr/bin/env {name}"
            _rewrite(script, f"{line}\n".encode() + script.read_bytes()[found.end() :])


def _remove_credentials(prefix: Path) -> None:
    """The installers record where each package came from."""
    _rewrite(prefix / "conda-meta/history", b"")
    for record in (*prefix.glob("conda-meta/*.json"), *prefix.glob(f"{_SITE_PACKAGES}/*/direct_url.json")):
        text = record.read_text()
        clean = re.sub(r'https?://[^"\\\s]+', lambda url: without_password(without_credentials(url[0])), text)
        if clean != text:
            _rewrite(record, clean.encode())


def _write_variables(prefix: Path, own: dict[str, str]) -> None:
    """Conda would set these variables itself when it activates the environment."""
    files = sorted(prefix.glob("etc/conda/env_vars.d/*.json"))
    variables = {name: value for file in files for name, value in json.loads(file.read_bytes()).items()} | own
    if variables:
        (directory := prefix / "etc/conda/activate.d").mkdir(parents=True, exist_ok=True)
        exports = (f"export {quote(f'{name}={value}')}\n" for name, value in variables.items())
        (directory / "00-broker-variables.sh").write_text("".join(exports))


def _list_link_scripts(prefix: Path, lock: CondaLock) -> None:
    """The site runs the packages' post-link scripts in this order."""
    having = (
        each for each in conda.packages_of(lock) if (prefix / f"bin/.{each['name']}-post-link.sh").exists()
    )
    lines = (f"{each['name']} {each['version']} {each['build'].rpartition('_')[2]}\n" for each in having)
    (prefix / "conda-meta/post-link").write_text("".join(lines))


def _rewrite(path: Path, content: bytes) -> None:
    """The file may be a hard link into a tool's cache, which must stay as it is."""
    mode = path.stat().st_mode
    path.unlink()
    path.write_bytes(content)
    path.chmod(mode)

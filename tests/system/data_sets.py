"""Two plain sites for the tests of data sets, with tools that can be stopped in the middle of a step."""

import os
import shutil
from contextlib import contextmanager

from broker.model.resources import Needs
from broker.model.spec import Input, Output
from tests.cli.driver import until
from tests.system.harness import local_site, running

_WRAPPER = """#!/bin/sh
if { read -r pattern && read -r deed; } 2>/dev/null <"$0.trap"; then
    case "$*" in $pattern) real=%s && true >"$0.reached" && eval "$deed" ;; esac
fi
exec %s "$@"
"""
WAIT = 'while [ -e "$0.trap" ]; do sleep 0.05; done'


class Tools:
    """These wrappers come first on the PATH of the sites on this machine."""

    def __init__(self, directory):
        self.directory = directory
        directory.mkdir()
        for name in ("dd", "tar", "mv", "ln", "chmod", "tail", "df"):
            (directory / name).write_text(_WRAPPER % ((shutil.which(name),) * 2))
            (directory / name).chmod(0o755)

    @contextmanager
    def trap(self, name, pattern, deed=WAIT):
        """While the block runs, a call that matches runs `deed` first. Yield a function that awaits one."""
        trap, reached = (self.directory / f"{name}.{suffix}" for suffix in ("trap", "reached"))
        reached.unlink(missing_ok=True)
        trap.write_text(f"{pattern}\n{deed}\n")
        try:
            yield lambda: until(reached.exists)
        finally:
            trap.unlink(missing_ok=True)


@contextmanager
def two_sites(top, **others):
    with running(top, {"a": local_site(top / "a"), "b": local_site(top / "b"), **others}) as broker:
        broker.tools = Tools(top / "tools")
        broker.env["PATH"] = f"{broker.tools.directory}:{os.environ['PATH']}"
        broker("sites")
        yield broker


def reading(*names, at=None):
    return {"inputs": tuple(Input(f"data://{name}") for name in names), **on(at)}


def publishing(name, *others, at=None):
    return {"outputs": (Output("out/", f"data://{name}"), *map(Output, others)), **on(at)}


def on(site):
    return {"needs": Needs(sites=(site,))} if site else {}


def copies(broker, name):
    found = [each for each in broker.client.data_sets() if each.name == name]
    return {copy.site: copy for each in found for copy in each.copies}


def sent(broker, site=None):
    return broker.metric("broker_staged_bytes_total", direction="in", **({"site": site} if site else {}))


def tree(top):
    """Map each name under `top` to its contents, a link's target or None."""
    return {
        str(path.relative_to(top)): (
            os.readlink(path) if path.is_symlink() else path.read_bytes() if path.is_file() else None
        )
        for path in top.rglob("*")
    }


def write(top, files):
    for name, data in files.items():
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_bytes(data)
    return top

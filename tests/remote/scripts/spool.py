"""A spool with real scripts in it, and no daemon."""

import os
import shutil
import subprocess

from broker.adapters.direct import Direct
from broker.model.actions import AttemptSpec
from broker.model.evidence import Place
from broker.model.ids import JobId
from broker.model.records import Allocation, Role
from broker.model.resources import Layout
from broker.model.sites import SiteSettings
from broker.model.spec import JobSpec, Limit
from broker.remote.allocation_scripts import RUNNER, allocation_scripts
from broker.remote.jobscript import job_script
from broker.remote.spool import library
from broker.remote.spool_report import parse_report
from tests.cli.driver import until


class Spool:
    def __init__(self, root, shell, *, is_simple=True):
        """A job that is not simple starts in a shell of its own."""
        self.root, self.shell, self.attempt = root, shell, root / "token" / "1"
        self.limits = {} if is_simple else {Limit.CORE_SIZE: 0}
        (root / "inbox").mkdir()
        (root / "bin").mkdir()
        (root / "bin" / "sh").symlink_to(shutil.which(shell))
        self.env = {**os.environ, "PATH": f"{root}/bin:{os.environ['PATH']}"}

    def upload(self, script, walltime_s=None):
        self.upload_as(Role.NATIVE, "token", [script], walltime_s)

    def upload_as(self, role, token, scripts, walltime_s=None, **fields):
        """Each script is a line for `sh`, or a whole command."""
        commands = [("sh", "-c", each) if isinstance(each, str) else each for each in scripts]
        specs = [JobSpec(each, limits=self.limits) for each in commands]
        adapter = Direct(SiteSettings(name="here"))
        allocation = Allocation(
            token=token,
            site="here",
            queue="q",
            shape=specs[0].shape("me"),
            layout=Layout(walltime_s=walltime_s),
            tasks=len(specs),
            created_at=0,
            role=role,
            **fields,
        )
        for slot, spec in enumerate(specs, 1):
            attempt = self.root / token / str(slot)
            (attempt / "work").mkdir(parents=True)
            (attempt / "job.sh").write_text(
                job_script(AttemptSpec(Place(token, slot), JobId(slot), spec), allocation, adapter)
            )
            (attempt / "ticket.ready").touch()
        for name, text in allocation_scripts(allocation, adapter, str(self.root)).items():
            (self.root / token / name).write_text(text)
        return allocation

    def shorten(self, **limits):
        """Replace constants of the uploaded runner."""
        path = self.root / "token" / "attempt.sh"
        path.write_text(path.read_text() + "".join(f"{name}={value}\n" for name, value in limits.items()))

    def read_pid(self):
        return int(until(lambda: (path := self.root / "pid").exists() and path.read_text()))

    def runner(self, *before, token="token"):
        return subprocess.Popen([*before, self.root / "bin" / "sh", self.root / token / RUNNER], env=self.env)

    def call(self, command):
        words = [self.root / "bin" / "sh", "-c", f"{library()}\n{command}"]
        return subprocess.run(
            words, cwd=self.root, env=self.env, capture_output=True, text=True, input=""
        ).stdout

    def sighting(self):
        return parse_report(self.call("spool_report token/1"))[0]

    @property
    def runs(self):
        return len(log.read_text()) if (log := self.root / "runs").exists() else 0

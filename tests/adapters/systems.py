"""An adapter together with a way to run its commands: on a lab system over SSH, or on this host."""

import os
import secrets
import shlex
import subprocess
import time
from contextlib import contextmanager
from functools import partial

import msgspec

from broker.adapters.base import Request
from broker.adapters.registry import adapter_class
from broker.model.native import Accepted, NativeJob, Phase, Reply
from broker.model.resources import Layout
from broker.model.sites import SiteSettings
from tests.adapters.standins.env import standin_env
from tests.lab import lab


def eventually(look):
    deadline = time.monotonic() + 150
    while not (found := look()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.2)
    return found


class System:
    def __init__(self, name, scheduler, run, directory, **settings):
        self.name, self.run, self.directory = name, run, directory
        self.adapter = adapter_class(scheduler)(SiteSettings(name=name, **settings))
        self.queue = {"htcondor": "pool", "direct": "default"}.get(scheduler, "short")
        self.submitted = []

    def request(self, body="true", *, folder="job", settings=None, **fields):
        """Write a script that runs `body` in its own directory, and describe a job for it."""
        token = f"t{secrets.token_hex(6)}"
        directory = f"{self.directory}/{token}/{folder}"
        self.write(directory, {"run.sh": f"#!/bin/sh\ncd {shlex.quote(directory)} || exit\n{body}\n"})
        fields = {"queue": self.queue, "layout": Layout()} | fields
        merged = msgspec.structs.replace(self.adapter.site.for_queue(fields["queue"]), **(settings or {}))
        return Request(token=token, script=f"{directory}/run.sh", settings=merged, **fields)

    def write(self, directory, files):
        steps = [f"mkdir -p {shlex.quote(directory)}", f"cd {shlex.quote(directory)}"]
        for name, text in files.items():
            steps += [f"printf %s {shlex.quote(text)} >{name}", f"chmod +x {name}"]
        assert self.run(" && ".join(steps)).status == 0

    def beside(self, request, command):
        return self.run(f"cd {shlex.quote(os.path.dirname(request.script))} && {command}")

    def submit(self, request):
        native = self.adapter.submission(request)
        if native.files:
            self.write(os.path.dirname(request.script), native.files)
        outcome = self.adapter.parse_submit(request, self.beside(request, native.command))
        self.submitted += outcome.ids if isinstance(outcome, Accepted) else ()
        return outcome

    def start(self, request):
        outcome = self.submit(request)
        assert isinstance(outcome, Accepted), outcome
        return outcome.ids

    def read(self, request, name):
        """A file of the job's, once it has a whole line."""

        def whole():
            text = self.beside(request, f"cat {name}").stdout
            return text if text.endswith("\n") else None

        return eventually(whole).splitlines()

    def inventory(self):
        commands = self.adapter.inventory_commands()
        return self.adapter.parse_inventory({name: self.run(command) for name, command in commands.items()})

    def status(self, request):
        jobs = self.adapter.parse_status(self.run(self.adapter.status_command()))
        return {job.id: job for job in jobs if job.name == request.token}

    def still_running(self):
        """A process id is soon another's."""
        jobs = self.adapter.parse_status(self.run(self.adapter.status_command()))
        return [job.id for job in jobs if job.id in self.submitted]

    def phases(self, request):
        """Of the tasks that have not ended."""
        return {id: job.phase for id, job in self.status(request).items() if job.phase is not Phase.ENDED}

    def history(self, request, id):
        asked = NativeJob(id=id, name=request.token, phase=Phase.RUNNING)
        command = self.adapter.history_command([asked], 600)
        jobs = self.adapter.parse_history(self.run(command)) if command else []
        return next((job for job in jobs if (job.id, job.phase) == (id, Phase.ENDED)), None)

    def ending(self, request, id):
        """How a task ended: from the queue while it remembers, and otherwise from the history."""

        def look():
            job = self.status(request).get(id) or self.history(request, id)
            return job if job and job.phase is Phase.ENDED else None

        return eventually(look)

    def assert_ends(self, request, id, cause):
        """A plain host keeps no history, so there a task only leaves the listing."""
        if self.adapter.has_queue:
            assert self.ending(request, id).cause is cause
        else:
            eventually(lambda: id not in self.status(request))

    def cancel(self, ids):
        return self.run(self.adapter.cancel_command(ids))


def _run_locally(variables, command):
    done = subprocess.run(
        ["sh", "-c", command],
        env=os.environ | variables,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    return Reply(done.returncode, done.stdout, done.stderr)


@contextmanager
def open_system(name, scratch=None, **settings):
    """Afterwards, cancels the jobs that were submitted through it, and no others."""
    if name in lab.SCHEDULERS:
        run = partial(lab.ssh, name)
        values = lab.site_values(name)
        settings = {key: values[key] for key in values if key.endswith("_environment")} | settings
        directory = run('mktemp -d "$HOME/adapters.XXXXXX"').stdout.strip()
        system = System(name, values["scheduler"], run, directory, **settings)
    else:
        run = partial(_run_locally, {} if name == "direct" else standin_env(name, scratch / "system"))
        system = System(name, name, run, str(scratch / "spool"), **settings)
    try:
        yield system
    finally:
        if left := system.submitted if system.adapter.has_queue else system.still_running():
            system.cancel(left)
        run(f"rm -rf {shlex.quote(system.directory)}")

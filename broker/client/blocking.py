"""`Client` calls the daemon's API from blocking code."""

import logging
import os
import subprocess
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from typing import Any, Literal, TypeVar

import msgspec

from broker.client.connection import Connection
from broker.client.data_sets import add_request
from broker.client.job_files import read_file
from broker.client.submission import plan_request, submit_request, with_files
from broker.client.wire import Request, jobs_request, listing_requests
from broker.config.paths import Paths
from broker.model import views
from broker.model.amendments import Amendment, UpdateRequest
from broker.model.job_files import JobFile
from broker.model.selection import NativeListing
from broker.model.spec import JobSpec
from broker.model.states import Cause, Control, State

log = logging.getLogger(__name__)

_View = TypeVar("_View")


class Client:
    """A client calls the daemon at `paths`, by default the one that the `broker` command uses.

    With `autostart`, a personal daemon is started when none runs. Threads may share a client, and it needs no
    closing. A refusal is raised as the class of `broker.model.errors` that the daemon raised.
    """

    def __init__(self, paths: Paths | None = None, *, autostart: bool = True) -> None:
        self.connection = Connection(paths, autostart=autostart)

    def status(self) -> views.DaemonStatus:
        return self._call(Request("GET", "status"), views.DaemonStatus)

    def submit(self, spec: JobSpec, *, key: str | None = None) -> str:
        """Return the id of the new job or array. Its `directory` is taken relative to the current one.

        A submit that repeats an earlier one's `key` gets that one's id, and adds no job.
        """
        return self.submit_all([spec], key=key)[0]

    def submit_all(self, specs: Iterable[JobSpec], *, key: str | None = None) -> list[str]:
        """Return an id for each description. All are accepted, or none."""
        key = key or os.urandom(16).hex()
        with with_files(self.connection, specs, key=key) as jobs:
            return self._call(submit_request(jobs, key), views.Submitted).ids

    def plan(self, spec: JobSpec) -> views.Plan:
        """Tell where a submit would go now, and with which native command."""
        with with_files(self.connection, [spec], keep=False) as jobs:
            return self._call(plan_request(jobs), list[views.Plan])[0]

    def fetch(self, *ids: str, to: str | None = None, all: bool = False) -> list[str]:
        """Bring the results of ended jobs from a remote daemon. Returns notes on renamed files.

        With `all`, it brings what failed jobs have left at their sites, through any daemon.
        """
        from broker.client import transfers

        return (transfers.fetch_all if all else transfers.fetch)(self.connection, ids, to)

    def jobs(
        self,
        *ids: str,
        all: bool = False,
        name: str | None = None,
        labels: Mapping[str, str | None] | None = None,
        state: State | None = None,
        site: str | None = None,
        cause: Cause | None = None,
        user: str | None = None,
        fold: bool = False,
        limit: int | None = None,
        before: int | None = None,
    ) -> list[views.JobView]:
        """List unfinished jobs, unless `all`, ids, a state or a cause are given.

        `name` may hold wildcards, and a label of None takes any value. `fold` makes an array one entry.
        """
        label = [key if value is None else f"{key}={value}" for key, value in (labels or {}).items()]
        query: dict[str, Any] = {"name": name, "label": label, "state": state, "site": site, "cause": cause}
        request = Request(
            "GET", "jobs", id=ids, all=all, user=user, fold=fold, limit=limit, before=before, **query
        )
        return self._call(request, list[views.JobView])

    def native_jobs(self, site: str | None = None) -> NativeListing:
        """List your other jobs at the sites, which broker did not submit."""
        return self._call(Request("GET", "native-jobs", site=site), NativeListing)

    def job(self, id: str) -> views.JobView:
        """Return one job or a whole array, with its description."""
        return self._call(Request("GET", "jobs", id), views.JobView)

    def why(self, id: str) -> views.Explanation:
        return self._call(Request("GET", "jobs", id, "why"), views.Explanation)

    def logs(
        self,
        id: str,
        stream: Literal["stdout", "stderr"] = "stdout",
        *,
        follow: bool = False,
        offset: int = 0,
    ) -> Iterator[bytes]:
        """Yield the job's output so far, or with `follow` until the job has ended."""
        return self.connection.log(id, stream, follow=follow, offset=offset)

    def ls(self, id: str, path: str = ".") -> list[JobFile]:
        """List a directory of a running job, or of the one that a failed job has left at its site."""
        return self._call(Request("GET", "jobs", id, "files", path=path), list[JobFile])

    def cat(self, id: str, path: str, *, follow: bool = False) -> Iterator[bytes]:
        """Yield a file of the job as it is now, or with `follow` until the job has ended."""
        return read_file(self.connection, id, path, follow=follow)

    def fetch_partial(self, id: str, *, to: str | None = None) -> str:
        """Copy what a running job has written so far into a new directory in `to`, and return its path."""
        from broker.client.partial_copies import fetch_partial

        return fetch_partial(self.connection, id, to, log.warning)

    def shell(self, id: str, *command: str, input: bytes = b"") -> subprocess.CompletedProcess[bytes]:
        """Run a command beside a running job, in its directory and environment, and capture its output."""
        import asyncio
        from concurrent.futures import ThreadPoolExecutor

        from broker.client.relay import run_captured

        with ThreadPoolExecutor(1) as thread:  # The caller's thread may have an event loop, as in Jupyter.
            return thread.submit(asyncio.run, run_captured(self.connection, id, command, input)).result()

    def forward(self, id: str, port: int, local_port: int | None = None) -> AbstractContextManager[int]:
        """Forward a local port to the job, and give its number. The job's end raises WrongStateError."""
        from broker.client.forwarding import forwarded, forwarded_in_thread

        return forwarded_in_thread(forwarded(self.connection, id, port, local_port, log.warning))

    def progress(self, *ids: str) -> Iterator[views.Progress]:
        """Yield the jobs' progress at once, and then at each change until all have ended."""
        return (msgspec.convert(each, views.Progress) for each in self.connection.progress(ids))

    def wait(self, *ids: str) -> list[views.JobView]:
        """Return the jobs once all have ended, with arrays expanded. The wait outlasts daemon restarts."""
        resolved = self.connection.resolved(ids)
        deque(self.connection.progress(resolved), maxlen=0)
        return self._listed(resolved)

    def events(self, *ids: str, after: int | None = None, follow: bool = False) -> Iterator[views.Transition]:
        """Yield the changes of state with a `seq` above `after`, by default the last 50."""
        entries = self.connection.events(ids, after=after, follow=follow)
        return (msgspec.convert(each, views.Transition) for each in entries)

    def control(self, control: Control, *ids: str) -> int:
        """Cancel, hold, release, suspend, resume, migrate or retry. Returns how many jobs it applied to."""
        return self._call(jobs_request("controls", control, ids=ids), views.Controlled).count

    def retry(
        self,
        *ids: str,
        same: bool = False,
        resume: bool = False,
        failed: bool = False,
        memory_bytes: int | None = None,
        walltime_s: int | None = None,
    ) -> views.Controlled:
        """Run failed jobs again, with a fresh snapshot or the `same`. `resume` adds what they wrote."""
        query: dict[str, Any] = {"memory_bytes": memory_bytes, "walltime_s": walltime_s, "failed": failed}
        return self._call(
            jobs_request("controls", Control.RETRY, ids=ids, same=same, resume=resume, **query),
            views.Controlled,
        )

    def update(self, *ids: str, change: Amendment) -> views.Controlled:
        """Change what jobs ask for before they start."""
        body = msgspec.json.encode(UpdateRequest(list(ids), change))
        return self._call(Request("POST", "updates", body=body), views.Controlled)

    def clean(self, site: str | None = None, *, dry_run: bool = False) -> views.Cleaned:
        """Free the snapshots, caches, kept directories and extra copies that no unfinished job needs."""
        return self._call(Request("POST", "cleanups", site=site, dry_run=dry_run), views.Cleaned)

    def add_data_set(self, name: str, source: str, *, site: str | None = None) -> views.DataSetView:
        """Make a data set of a path or a URL, and return once a site has all of it."""
        return self._call(add_request(self.connection, name, source, site), views.DataSetView)

    def data_sets(self) -> list[views.DataSetView]:
        return self._call(Request("GET", "data-sets"), list[views.DataSetView])

    def remove_data_set(self, name: str) -> list[str]:
        """Delete the copies that broker made. Returns notes on the copies that stay."""
        return self._call(Request("POST", "data-sets", name, "remove"), list[str])

    def sites(self) -> list[views.SiteView]:
        return self._call(Request("GET", "sites"), list[views.SiteView])

    def queues(self, site: str | None = None) -> list[views.QueueView]:
        return self._call(Request("GET", "queues", site=site), list[views.QueueView])

    def machines(self, site: str | None = None) -> list[views.MachineView]:
        return self._call(Request("GET", "machines", site=site), list[views.MachineView])

    def _listed(self, ids: list[str]) -> list[views.JobView]:
        return [job for request in listing_requests(ids) for job in self._call(request, list[views.JobView])]

    def _call(self, request: Request, view: type[_View]) -> _View:
        return msgspec.json.decode(self.connection.fetch(request), type=view)

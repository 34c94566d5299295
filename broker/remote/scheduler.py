"""Runs an adapter's commands over a site's login, and parses the replies."""

import asyncio
from collections.abc import Callable, Collection, Mapping, Sequence
from shlex import quote

from msgspec.structs import replace

from broker.adapters.base import Adapter, NativeSubmission, Request
from broker.adapters.job_names import with_token_as_name
from broker.adapters.registry import adapter_class, adapter_names
from broker.adapters.replies import complaint
from broker.adapters.requests import as_written
from broker.model.actions import WatchedAttempt
from broker.model.errors import InvalidError, UnavailableError
from broker.model.evidence import AttemptStatus, Marker, Place
from broker.model.inventory import Inventory
from broker.model.native import Accepted, Advice, Doubtful, NativeJob, Phase, Refused, Reply, SubmitOutcome
from broker.model.records import Allocation, Role
from broker.remote.allocation_scripts import RUNNER, allocation_scripts, pool_of
from broker.remote.login import Login
from broker.remote.modules import MAX_AGE_S, is_outdated, read_modules
from broker.remote.spool import Spool

_CLIENTS = "sbatch qsub bsub condor_submit"
_ENVIRONMENT = "environment"
_ENTRY = "enter.sh"


async def detect(login: Login, on_call: Callable[[str], None]) -> str:
    """Name the site's adapter. A batch system that does not answer is an error, not a plain host."""
    *batch_systems, plain = adapter_names()
    for name in batch_systems:
        on_call("detect")
        if (await login.run(adapter_class(name).detect_command, scheduler=True)).status == 0:
            return name
    found_clients = await login.run(f"for name in {_CLIENTS}; do command -v $name; done", scheduler=True)
    clients = found_clients.stdout.split()
    if clients or login.prelude_problem:
        found = login.prelude_problem or f"it has {clients[0]}, but no batch system answers"
        advice = f'check its `prelude`, or set `scheduler` ("{plain}" for a plain host)'
        raise UnavailableError(f"{found}; {advice}")
    return plain


class Scheduler:
    def __init__(self, adapter: Adapter, login: Login, spool: Spool, on_call: Callable[[str], None]) -> None:
        self.adapter, self._login, self._spool, self._on_call = adapter, login, spool, on_call

    async def survey(self, earlier: Inventory | None = None, modules_age_s: float = MAX_AGE_S) -> Inventory:
        """Modules are slow to list and seldom change, so those of `earlier` are kept up to that age."""
        commands = self.adapter.inventory_commands()
        replies = {name: await self._ask("inventory", command) for name, command in commands.items()}
        inventory = await asyncio.to_thread(self.adapter.parse_inventory, replies)
        site, modules = self.adapter.site, earlier.modules if earlier else None
        if not site.match_modules:
            modules = None
        elif not modules or is_outdated(modules, modules_age_s):
            modules = await read_modules(self._login, site.timeout)
        user = self._login.facts.user if self._login.facts else None
        inventory = replace(inventory, user=user, modules=modules)
        await asyncio.to_thread(lambda: inventory.members)  # The engine would count them in the event loop.
        return inventory

    def native_submission(self, allocation: Allocation, label: str = "") -> NativeSubmission:
        return self.adapter.submission(self._request(allocation, label))

    def allocation_files(self, allocation: Allocation) -> Mapping[str, str]:
        """Return the scripts that all the attempts of an upload share."""
        return allocation_scripts(allocation, self.adapter, self._spool.path)

    async def submit(self, allocation: Allocation, label: str = "") -> SubmitOutcome:
        if allocation.role is Role.BUNDLE:
            await self._spool.offer_to_pool(allocation.token, pool_of(allocation))
            return Accepted(("",) * allocation.tasks)
        request = self._request(allocation, label)
        try:
            submission = self.adapter.submission(request)
        except InvalidError as error:
            return Refused(Advice.ELSEWHERE, str(error))
        if allocation.doubts and (earlier := await self._earlier_outcome(request, allocation.doubts)):
            return earlier
        files = submission.files.items()
        writes = "".join(f"printf %s {quote(text)} >{quote(name)} && " for name, text in files)
        if not self.adapter.passes_environment:
            writes += self._write_entry(allocation.token)
        self._on_call("submit")
        command = f"{writes}{{ {submission.command}\n}}"
        reply = await self._spool.submit(allocation.token, allocation.doubts, command)
        return self.adapter.parse_submit(request, reply)

    def _write_entry(self, token: str) -> str:
        """Return commands that write a script which loads the login's variables and starts the runner.

        Options such as `qsub -V` would show the variables to everyone who lists the job.
        """
        environment, runner = (quote(f"{self._spool.path}/{token}/{name}") for name in (_ENVIRONMENT, RUNNER))
        text = quote(f"#!/bin/sh\n. {environment}\nexec /bin/sh {runner}\n")
        # After a lost reply, a job may be reading these files already.
        write = f"printf %s {text} >{_ENTRY}.new && chmod +x {_ENTRY}.new && mv {_ENTRY}.new {_ENTRY}"
        return f"broker_save_environment {_ENVIRONMENT} && {write} && "

    async def _earlier_outcome(self, request: Request, doubts: int) -> SubmitOutcome | None:
        """Find a lost reply by its receipt or its token. Without either, a second submit does no harm."""
        if receipt := await self._spool.receipt(request.token, doubts):
            outcome = self.adapter.parse_submit(request, receipt)
            if not isinstance(outcome, Doubtful):
                return outcome
        ids = {job.task: job.id for job in await self.listing() if job.name == request.token}
        return Accepted(tuple(ids.get(task, "") for task in range(1, request.tasks + 1))) if ids else None

    async def listing(self) -> list[NativeJob]:
        listed = self.adapter.parse_status(await self._ask("status", self.adapter.status_command()))
        return list(map(with_token_as_name, listed))

    async def history(
        self,
        attempts: Sequence[WatchedAttempt],
        listed: Sequence[NativeJob],
        sightings: Sequence[AttemptStatus],
        age_s: int,
    ) -> list[NativeJob]:
        """Ask the scheduler's history about the attempts whose end the listing does not explain."""
        told = {(job.name, job.id) for job in listed if job.phase is not Phase.ENDED or job.cause}
        named = {each.place: (each.place.token, each.native_id) for each in attempts}
        named |= {each.place: (each.claimant, each.claimed_by) for each in sightings if each.claimant}
        slots = {native: place.slot for place, native in named.items() if native not in told}
        gone = [
            NativeJob(id=native_id, name=token, task=slot, phase=Phase.ENDED)
            for (token, native_id), slot in slots.items()
            if native_id
        ]
        command = self.adapter.history_command(gone, age_s) if gone else None
        ended = self.adapter.parse_history(await self._ask("history", command)) if command else []
        return list(map(with_token_as_name, ended))

    async def cancel(
        self, places: Sequence[Place], unless_started: Collection[Place] = ()
    ) -> list[NativeJob]:
        """Return the jobs in `unless_started` that were not cancelled because they have started."""
        listed, started = await self.listing(), (Phase.RUNNING, Phase.SUSPENDED)
        spared = [job for job in listed if (job.name, job.task) in unless_started and job.phase in started]
        if ids := self._live_ids([job for job in listed if job not in spared], places):
            reply = await self._ask("cancel", self.adapter.cancel_command(ids))
            # qdel also fails for a job that has just ended, and scancel can fail with status 0.
            is_doubtful = reply.status != 0 or "error" in reply.stderr
            if is_doubtful and set(ids).intersection(self._live_ids(await self.listing(), places)):
                raise UnavailableError(complaint(reply))
        return spared

    async def follow_markers(self, markers: Sequence[tuple[WatchedAttempt, Marker]]) -> None:
        """Suspend and resume through the scheduler too, where users may, to reach a job's other nodes."""
        for marker, build in (
            (Marker.SUSPEND, self.adapter.suspend_command),
            (Marker.RUN, self.adapter.resume_command),
        ):
            wanted = [watched for watched, its in markers if its is marker and watched.native_id]
            if wanted and build([wanted[0].native_id or ""]):
                ids = self._live_ids(await self.listing(), [watched.place for watched in wanted])
                if command := ids and build(ids):
                    await self._ask("control", command)

    @staticmethod
    def _live_ids(listed: Sequence[NativeJob], places: Sequence[Place]) -> list[str]:
        """Schedulers reuse ids, so take them from a fresh listing, by token."""
        wanted = set(places)
        return [job.id for job in listed if (job.name, job.task) in wanted and job.phase is not Phase.ENDED]

    def _request(self, allocation: Allocation, label: str) -> Request:
        needs = allocation.shape.needs
        script = RUNNER if self.adapter.passes_environment else _ENTRY
        return Request(
            token=allocation.token,
            label=label,
            script=f"{self._spool.path}/{allocation.token}/{script}",
            queue=allocation.queue,
            layout=allocation.layout,
            settings=self.adapter.site.for_job(allocation.queue, needs),
            tasks=allocation.tasks,
            reservation=needs.reservation,
            avoid_hosts=allocation.avoid_hosts,
            resources=allocation.shape.resources,
            written=as_written(allocation.shape, allocation.layout, self.adapter.name),
        )

    async def _ask(self, kind: str, command: str) -> Reply:
        self._on_call(kind)
        return await self._login.run(command, scheduler=True)

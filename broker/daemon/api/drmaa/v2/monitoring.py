"""The calls of monitoring sessions. Queues, machines and jobs from outside are named `site/name`."""

import asyncio
import re
from typing import TypeVar

from sqlalchemy import Connection

from broker.daemon.api.drmaa.v2.call import Call
from broker.daemon.api.drmaa.v2.infos import each_job, info_of, matches
from broker.daemon.api.drmaa.v2.templates import ARCH_NAMES, OS_NAMES
from broker.daemon.sites.agent import SiteAgent
from broker.daemon.views.sites import machine_views, queue_views, seen_by
from broker.drmaa.values import Cpu, JobInfo, JobRef, JobState, MachineInfo, Os, QueueInfo, Version
from broker.engine.queries import SiteStatus
from broker.model.callers import Caller
from broker.model.errors import NotFoundError
from broker.model.ids import JobId
from broker.model.inventory import Machine, MachineState
from broker.model.native import NativeJob, Phase
from broker.model.sites import login_owner
from broker.model.states import Health
from broker.model.units import KIB
from broker.store import queries
from broker.store.queries import Found

Named = TypeVar("Named", QueueInfo, MachineInfo)

RECENT_SUBMISSIONS = 1000

_ARCHS = {name: each for each, name in ARCH_NAMES.items()}
_SYSTEMS = {name: each for each, name in OS_NAMES.items()}
_STATES = {
    Phase.PENDING: JobState.QUEUED,
    Phase.HELD: JobState.QUEUED_HELD,
    Phase.RUNNING: JobState.RUNNING,
    Phase.SUSPENDED: JobState.SUSPENDED,
    Phase.STUCK: JobState.QUEUED_HELD,
}


async def queues(call: Call, everything: bool, names: list[str]) -> list[QueueInfo]:
    sites = await _sites(call)
    found = [
        QueueInfo(f"{site.settings.title}/{queue.name}") for site in sites for queue in queue_views(site)
    ]
    return found if everything else _among(found, names)


async def machines(call: Call, everything: bool, names: list[str]) -> list[MachineInfo]:
    found = [_machine(site, machine) for site in await _sites(call) for machine in machine_views(site)]
    return found if everything else _among(found, names)


async def _sites(call: Call) -> list[SiteStatus]:
    await call.daemon.agents.wait_for_new_sites(call.user)
    return [site for site in seen_by(call.daemon.loop.queries, call.user) if site.is_configured]


def _among(found: list[Named], names: list[str]) -> list[Named]:
    """As in a template, a name may also be a site's, or lack its site."""
    wanted = set(names)
    return [each for each in found if not wanted.isdisjoint(_spellings(each.name))]


def _spellings(name: str) -> list[str]:
    return [name, *name.split("/", 1)]


def _machine(site: SiteStatus, machine: Machine) -> MachineInfo:
    threads, sockets = machine.threads_per_core or 1, machine.sockets or 1
    release = re.search(r"(\d+)(?:\.(\d+))?", machine.os_version or "")
    return MachineInfo(
        name=f"{site.settings.title}/{machine.name}",
        available=machine.state is MachineState.UP and site.settings.enabled and not site.obstacle,
        sockets=sockets,
        cores_per_socket=machine.cores_per_socket or max(machine.cpus // sockets // threads, 1),
        threads_per_core=threads,
        load=machine.load,
        phys_memory=machine.memory_bytes and machine.memory_bytes // KIB,
        virt_memory=machine.virtual_memory_bytes and machine.virtual_memory_bytes // KIB,
        machine_arch=_ARCHS.get(machine.arch, Cpu.OTHER_CPU) if machine.arch else None,
        machine_os=_SYSTEMS.get(machine.os, Os.OTHER_OS) if machine.os else None,
        machine_os_version=Version(release[1], release[2] or "0") if release else None,
    )


async def all_jobs(call: Call, filter: JobInfo) -> list[JobRef]:
    daemon, takes_all = call.daemon, filter == JobInfo()
    found, viewer = await daemon.store.read(_ours, filter.job_id, call.user), daemon.viewer
    jobs = (job for each in found for job in each_job(each))
    ours = [call.ref(job) for job in jobs if takes_all or matches(info_of(job, viewer), filter)]
    if filter.job_id and "/" not in filter.job_id:
        return ours
    outside = await asyncio.gather(*(_outside(call, site) for site in await _sites(call)))
    return ours + [
        JobRef(info.job_id or "", info.job_name or "")
        for infos in outside
        for info in infos
        if matches(info, filter)
    ]


def _ours(connection: Connection, id: str | None, user: Caller) -> list[Found]:
    if id is not None:
        try:
            return queries.find(connection, queries.resolve(connection, [id], user))
        except NotFoundError:
            return []
    live = queries.newest(connection, live_only=True, owner=user.scope)
    recent = queries.newest(connection, live_only=False, limit=RECENT_SUBMISSIONS, owner=user.scope)
    return queries.find(connection, [JobId(n) for n in sorted({each.number for each in live + recent})])


async def outside_job(call: Call, id: str) -> JobInfo:
    site = next((each for each in await _sites(call) if each.settings.title == id.partition("/")[0]), None)
    for info in await _outside(call, site) if site else ():
        if info.job_id == id:
            return info
    raise NotFoundError(f"job {id:.200} is not listed any more; its site's accounting may say how it ended")


async def _outside(call: Call, site: SiteStatus) -> list[JobInfo]:
    if not (agent := call.daemon.agents.get(site.name)) or not (login_owner(site.name) or call.user.is_admin):
        return []
    if site.health is Health.UP and site.record.has_queue:
        # While we have jobs there the engine polls, and a listing of our own would double the rate.
        engine_polls = call.daemon.loop.queries.native_task_count(site.name) > 0
        await agent.foreign_jobs.refresh(site.settings.poll * (3 if engine_polls else 1))
    return [_outside_info(agent, job) for job in agent.foreign_jobs.others if site.record.has_queue]


def _outside_info(agent: SiteAgent, job: NativeJob) -> JobInfo:
    is_known = agent.foreign_jobs.is_current and agent.login.health is Health.UP
    return JobInfo(
        job_id=f"{agent.title}/{job.id}",
        job_name=job.name,
        annotation=job.reason or None,
        job_state=_STATES[job.phase] if is_known else JobState.UNDETERMINED,
        job_sub_state=job.phase.value,
        job_owner=agent.login.facts.user if agent.login.facts else None,
        queue_name=job.queue and f"{agent.title}/{job.queue}",
        site=agent.title,
        native_id=job.id,
    )


CALLS = (queues, machines, all_jobs)

"""Turn sites, queues and machines into the views that clients get."""

import time
from collections.abc import Iterable, Sequence

from msgspec.structs import asdict, replace

from broker.daemon.views.jobs import to_datetime
from broker.engine.queries import Queries, SiteStatus
from broker.model.callers import Caller
from broker.model.inventory import Machine, MachineState, Queue
from broker.model.sites import site_name_of
from broker.model.states import ON_THE_WAY, STARTED, Health
from broker.model.views import MachineView, QueueView, SiteView, Verdict
from broker.remote.login import Login


def seen_by(queries: Queries, caller: Caller) -> list[SiteStatus]:
    """Return the caller's login at each site or, where there is none, the site as it is defined."""
    known = queries.site_settings()
    names = {
        name: name
        for name, site in sorted(known.items())
        if name == site.title
        and (caller.is_admin or not site.groups or caller.groups.intersection(site.groups))
    }
    names |= {site.title: name for name, site in known.items() if caller.name in (site.members or ())}
    return list(map(queries.site, names.values()))


def with_site_titles(verdicts: list[Verdict]) -> list[Verdict]:
    return [replace(each, site=site_name_of(each.site)) for each in verdicts]


def site_view(site: SiteStatus, login: Login | None) -> SiteView:
    inventory = site.record.inventory
    up = _up(site.machines)
    obstacle = f"`broker site add {site.name}` adds your login" if _is_definition(site) else site.obstacle
    return SiteView(
        name=site.settings.title,
        state=_state(site),
        reason=_with_next_step(site, obstacle) if obstacle else site.other_problem,
        scheduler=site.settings.scheduler or site.record.scheduler,
        version=inventory.version if inventory else None,
        host=(login.host if login else None) or next(iter(site.settings.host), None),
        cpus=sum(machine.cpus for machine in up) if inventory else None,
        free_cpus=sum(machine.free_cpus for machine in up) if inventory else None,
        gpus=sum(sum(machine.gpus.values()) for machine in up) if inventory else None,
        pending_jobs=_pending_jobs(inventory.queues) if inventory else None,
        queued=sum(site.job_counts[state] for state in ON_THE_WAY),
        running=sum(site.job_counts[state] for state in STARTED),
        age_s=_age(site) if inventory else None,
        credentials_expire_at=to_datetime(login.credentials_expire_at) if login else None,
    )


def queue_views(site: SiteStatus) -> list[QueueView]:
    machines = {machine.name: machine for machine in site.machines}
    views = []
    for queue in site.record.inventory.queues if site.record.inventory else ():
        up = _up(machines[name] for name in queue.machines if name in machines)
        cpus = sum(machine.cpus for machine in up)
        cpus = min(cpus, queue.slots or cpus)
        free = min(sum(machine.free_cpus for machine in up), cpus)
        views.append(
            QueueView(**asdict(queue), site=site.settings.title, cpus=cpus, free_cpus=free, age_s=_age(site))
        )
    return views


def machine_views(site: SiteStatus) -> list[MachineView]:
    queues: dict[str, tuple[str, ...]] = {}
    for queue in site.record.inventory.queues if site.record.inventory else ():
        queues |= {name: (*queues.get(name, ()), queue.name) for name in queue.machines}
    return [
        MachineView(
            **asdict(machine), site=site.settings.title, queues=queues.get(machine.name, ()), age_s=_age(site)
        )
        for machine in site.machines
    ]


def _with_next_step(site: SiteStatus, obstacle: str) -> str:
    """Add a command to the cause of a site's trouble, unless the cause already names one."""
    if "`broker " in obstacle or _state(site) not in (Health.DOWN, "avoided"):
        return obstacle
    return (
        f"{obstacle}; it will be tried again, or test it now with `broker site check {site.settings.title}`"
    )


def _pending_jobs(queues: Sequence[Queue]) -> int | None:
    return None if any(each.hides_backlog for each in queues) else sum(each.pending_jobs for each in queues)


def _is_definition(site: SiteStatus) -> bool:
    return site.settings.members is not None and site.name == site.settings.title


def _state(site: SiteStatus) -> str:
    if site.record.abandoned:
        return "abandoned"
    if _is_definition(site):
        return "draining" if site.record.drained else "no-login"
    if site.health is not Health.UP:
        return site.health
    if site.survey_problem:
        return Health.DOWN
    return "draining" if site.record.drained else "avoided" if site.is_avoided else Health.UP


def _up(machines: Iterable[Machine]) -> list[Machine]:
    return [machine for machine in machines if machine.state is MachineState.UP]


def _age(site: SiteStatus) -> float:
    return round(time.time() - (site.record.surveyed_at or 0), 1)

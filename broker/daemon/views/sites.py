"""Sites, queues and machines as clients see them."""

import time
from collections.abc import Iterable, Sequence

from msgspec.structs import asdict, replace

from broker.daemon.views.jobs import moment
from broker.engine.state.site import WHOLE_SITE, Site
from broker.engine.state.world import World
from broker.model.callers import Caller
from broker.model.inventory import Machine, MachineState, Queue
from broker.model.sites import title_of
from broker.model.states import ON_THE_WAY, STARTED, Health
from broker.model.views import MachineView, QueueView, SiteView, Verdict
from broker.remote.login import Login


def seen_by(world: World, caller: Caller) -> list[Site]:
    """For each site, the caller's login there or, failing that, the site as it is defined."""
    sites = {name: site for name, site in sorted(world.sites.items()) if name == site.settings.title}
    sites = {
        name: site
        for name, site in sites.items()
        if caller.is_admin or not site.settings.groups or caller.groups.intersection(site.settings.groups)
    }
    own = (site for site in world.sites.values() if caller.name in (site.settings.members or ()))
    return list((sites | {site.settings.title: site for site in own}).values())


def titled(verdicts: list[Verdict]) -> list[Verdict]:
    return [replace(each, site=title_of(each.site)) for each in verdicts]


def site_view(site: Site, login: Login | None) -> SiteView:
    inventory = site.record.inventory
    up = _up(_machines(site))
    return SiteView(
        name=site.settings.title,
        state=_state(site),
        reason=(f"`broker site add {site.name}` adds your login" if _is_definition(site) else site.obstacle())
        or site.poll_problem
        or next(
            (f"a cancel failed, and is tried again: {why}" for why in site.cancel_problems.values()), None
        )
        or next((each.reason for each in site.ceilings.values()), None),
        scheduler=site.settings.scheduler or site.record.scheduler,
        version=inventory.version if inventory else None,
        host=(login.host if login else None) or next(iter(site.settings.host), None),
        cpus=sum(machine.cpus for machine in up) if inventory else None,
        free_cpus=sum(machine.free_cpus for machine in up) if inventory else None,
        gpus=sum(sum(machine.gpus.values()) for machine in up) if inventory else None,
        pending_jobs=_pending_jobs(inventory.queues) if inventory else None,
        queued=sum(site.states[state] for state in ON_THE_WAY),
        running=sum(site.states[state] for state in STARTED),
        age_s=_age(site) if inventory else None,
        credentials_expire_at=moment(login.credentials_expire_at) if login else None,
    )


def queue_views(site: Site) -> list[QueueView]:
    machines = {machine.name: machine for machine in _machines(site)}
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


def machine_views(site: Site) -> list[MachineView]:
    queues: dict[str, tuple[str, ...]] = {}
    for queue in site.record.inventory.queues if site.record.inventory else ():
        queues |= {name: (*queues.get(name, ()), queue.name) for name in queue.machines}
    return [
        MachineView(
            **asdict(machine), site=site.settings.title, queues=queues.get(machine.name, ()), age_s=_age(site)
        )
        for machine in _machines(site)
    ]


def _pending_jobs(queues: Sequence[Queue]) -> int | None:
    return None if any(each.hides_backlog for each in queues) else sum(each.pending_jobs for each in queues)


def _is_definition(site: Site) -> bool:
    return site.settings.members is not None and site.name == site.settings.title


def _state(site: Site) -> str:
    if site.record.abandoned:
        return "abandoned"
    if _is_definition(site):
        return "draining" if site.record.drained else "no-login"
    if site.health is not Health.UP:
        return site.health
    if site.survey_problem:
        return Health.DOWN
    return "draining" if site.record.drained else "avoided" if WHOLE_SITE in site.avoided else Health.UP


def _machines(site: Site) -> Iterable[Machine]:
    machines = site.record.inventory.machines if site.record.inventory else ()
    if site.record.has_queue:
        return machines
    used = sum(tally.added().cpus for tally in site.tallies.values())  # no scheduler counts these for us
    used += site.taken_by_siblings().cpus
    return [replace(machine, free_cpus=max(machine.free_cpus - used, 0)) for machine in machines]


def _up(machines: Iterable[Machine]) -> list[Machine]:
    return [machine for machine in machines if machine.state is MachineState.UP]


def _age(site: Site) -> float:
    return round(time.time() - (site.record.surveyed_at or 0), 1)

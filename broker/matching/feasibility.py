"""Find the queues of a site that could ever run a shape, and say why the others cannot."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from difflib import get_close_matches
from fnmatch import fnmatchcase
from pathlib import PurePosixPath

from msgspec import Struct
from msgspec.structs import replace

from broker.matching.expressions import parse_expression
from broker.matching.facts import CHANGING_FACTS, QueueFacts
from broker.matching.layout import MisfitError, lay_out, whole_cards
from broker.model.errors import FitsNowhereError, InvalidError
from broker.model.inventory import (
    Inventory,
    Machine,
    Machines,
    MachineState,
    Maintenance,
    Queue,
    canonical_arch,
)
from broker.model.resources import Layout, Needs, Shape
from broker.model.sites import SiteSettings
from broker.model.units import format_duration, format_size

UNLIMITED_S = 365 * 86400  # Slurm assumes this for a job with no limit.


class Candidate(Struct, frozen=True):
    queue: Queue
    layout: Layout
    machines: Machines  # those that could take a part of the job
    rank: float | None = None
    obstacle: str | None = None  # why it cannot take the job at present


class Rejection(Struct, frozen=True):
    queue: str | None
    reason: str


def check_site_values(needs: Needs, sites: Sequence[str]) -> None:
    """Refuse a value such as `alpha/proj1` that would hold nowhere."""

    def unknown(option: str, text: str, site: str) -> str:
        hint = "".join(f"; did you mean {near}?" for near in get_close_matches(site, sites, 1))
        return f"{option} {text}: there is no site {site!r} (the config has {', '.join(sites)}){hint}"

    for text in needs.named_queues:
        if (site := text.rpartition("/")[0]) and site not in sites:
            raise FitsNowhereError(unknown("--queue", text, site))
    for option, values in (("--account", needs.site_accounts), ("--qos", needs.site_qos)):
        named = [text.partition("/")[0] for text in values]
        for site, text in zip(named, values, strict=True):
            if site not in sites:
                escape = f"If the slash is part of the name, write {option} '*/{text}'."
                raise InvalidError(f"{unknown(option, text, site)}\n{escape}")
            if named.count(site) > 1:
                raise InvalidError(f"{option} is given several times for {site}; keep one")


def site_rejection(shape: Shape, site: SiteSettings, scheduler: str | None) -> str | None:
    """Return what rules a site out, whatever its inventory says."""
    needs = shape.needs
    if needs.sites and site.title not in needs.sites:
        return "the job asks for another site"
    if needs.named_queues and not needs.queues_at(site.title):
        return "the job asks for another site's queue; add --queue '*' to allow any queue at the others"
    if not site.enabled:
        return "it is disabled in the config"
    if needs.schedulers and scheduler and scheduler not in needs.schedulers:
        items = needs.directives.items if needs.directives else ()
        only = [word for each in items if not each.translated for word in each.words] or needs.submit_args
        remedy = f"only that may know {' '.join(only)}" if only else "try --portable"
        return f"it runs {scheduler}, and the job is written for {needs.schedulers[0]}; {remedy}"
    if missing := [name for name in needs.software if name not in site.software]:
        return f"its `software` in the config has no {', '.join(missing)}"
    if shape.shared_directory and not _shares(site, shape.shared_directory):
        return (
            f"it does not share {shape.shared_directory}; list that under its `shared_paths`, "
            "or have the files staged (without --in-place; in DRMAA, with --staged)"
        )
    return _price_rejection(shape, site) if site.price else None


def _price_rejection(shape: Shape, site: SiteSettings) -> str | None:
    if not shape.needs.paid:
        return f"it costs {site.price:g} a core-hour; --paid allows that"
    if site.budget is not None and not shape.resources.walltime_s:
        return "it has a `budget`, so a job's cost must have a bound; give --time"
    if site.budget is not None and shape.needs.pack:
        return "it has a `budget`, which cannot count the idle time of shared allocations; leave out --pack"
    return None


def _shares(site: SiteSettings, directory: str) -> bool:
    return not site.host or any(PurePosixPath(directory).is_relative_to(path) for path in site.shared_paths)


def module_rejection(needs: Needs, site: SiteSettings, inventory: Inventory) -> str | None:
    """A site's `software` runs before the job, and may make any module available."""
    modules = inventory.modules
    if not (needs.modules and modules and site.match_modules) or needs.software:
        return None
    if not (name := modules.first_missing(needs.modules)):
        return None
    others = f" (it has {', '.join(versions)})" if (versions := modules.versions_of(name)) else ""
    return f"it has no module {name}{others}; if the job runs without it, add `|| true` to the load"


def assess_queues(
    shape: Shape, site: SiteSettings, scheduler: str, inventory: Inventory
) -> list[Candidate | Rejection]:
    if reason := module_rejection(shape.needs, site, inventory):
        return [Rejection(None, reason)]
    wanted = shape.needs.queues_at(site.title)
    queues = [queue for queue in inventory.queues if not wanted or _is_among(queue.name, wanted)]
    if not queues:
        known = ", ".join(queue.name for queue in inventory.queues) or "none"
        return [Rejection(None, f"it has no queue {' or '.join(wanted) or 'open to you'} (it has: {known})")]
    results: list[Candidate | Rejection] = []
    for queue in queues:
        members = inventory.members[queue.name]
        try:
            results.append(_QueueCheck(shape, site, scheduler, queue, members, inventory.user).candidate())
        except MisfitError as misfit:
            results.append(Rejection(queue.name, str(misfit)))
    return results


def _is_among(name: str, patterns: Sequence[str]) -> bool:
    return name in patterns or any(fnmatchcase(name, pattern) for pattern in patterns)


class _QueueCheck(Struct):
    shape: Shape
    site: SiteSettings
    scheduler: str
    queue: Queue
    members: Machines
    user: str | None

    def candidate(self) -> Candidate:
        needs, resources = self.shape.needs, self.shape.resources
        if not self.site.for_queue(self.queue.name).enabled:
            raise MisfitError("it is disabled in the config")
        if (limit := self.queue.max_walltime_s) and (resources.walltime_s or 0) > limit:
            asked = format_duration(resources.walltime_s or 0)
            raise MisfitError(f"the job needs {asked}, and the limit is {format_duration(limit)}")
        chosen, obstacle = self._chosen_machines()
        restricted = len(chosen) < len(self.members)
        resources, chosen = whole_cards(resources, chosen, queue_is_named=self._is_named())
        layout, able = lay_out(resources, self.queue, chosen, name_hosts=restricted)
        self._check_limits(layout)
        self._check_consent()
        if not self.queue.schedules_memory:
            layout = replace(layout, memory_per_node=None)
        if needs.reservation:  # The machines of a reservation show as draining, but this job may use them.
            able = Machines(
                replace(each, state=MachineState.UP) if each.state is MachineState.DRAINING else each
                for each in able
            )
        ranking = parse_expression(needs.rank) if needs.rank else None
        rank = max(self._facts().evaluate(ranking.score, ranking.names, able)) if ranking else None
        return Candidate(self.queue, layout, able, rank, obstacle or self.queue.closed)

    def _is_named(self) -> bool:
        """A script's list of queues arrives as a requirement, such as `queue == "a" || queue == "b"`."""
        needs = self.shape.needs
        return self.queue.name in needs.queues_at(self.site.title) or any(
            f"{mark}{self.queue.name}{mark}" in (needs.requires or "") for mark in "\"'"
        )

    def _check_consent(self) -> None:
        """A queue that may kill a job, or charges for more than it uses, has to be chosen by a person."""
        queue = self.queue
        if queue.is_default or queue.name in self.site.queues or self._is_named():
            return
        remedy = "name it with --queue, or list it under the site's `queues`"
        if queue.preemptible:
            raise MisfitError(f"its jobs can be preempted; to accept that, {remedy}")
        if queue.whole_nodes and not self.shape.resources.exclusive:
            raise MisfitError(f"it gives only whole nodes; to accept that, give --exclusive, {remedy}")

    def _chosen_machines(self) -> tuple[Machines, str | None]:
        """Return the machines that meet the needs which a scheduler cannot be told, and any obstacle."""
        machines = _named_machines(self.shape.needs, self.site.title, self.members)
        for complaint, passes in _system_tests(self.shape.needs):
            if not (machines := machines.of_kinds(passes)):
                raise MisfitError(complaint)
        if not (text := self.shape.needs.requires):
            return machines, None
        requirement, facts = parse_expression(text), self._facts()
        if meeting := machines.select(facts.evaluate(requirement.holds, requirement.names, machines)):
            return meeting, None
        if unknown := sorted(name for name in requirement.names if not facts.is_reported(name, machines)):
            raise MisfitError(f"it reports no {', '.join(unknown)} for `{text}`; set its `attributes`")
        if requirement.names & CHANGING_FACTS:
            return machines, f"no machine meets `{text}` at present"
        raise MisfitError(f"no machine meets `{text}`")

    def _facts(self) -> QueueFacts:
        return QueueFacts(self.site, self.scheduler, self.queue, self.members, self.user)

    def _check_limits(self, layout: Layout) -> None:
        queue = self.queue
        limit = min(filter(None, (queue.max_cpus, queue.slots)), default=None)
        if limit and layout.cpus > limit:
            raise MisfitError(f"the job needs {layout.cpus} CPUs, and the limit is {limit}")
        if queue.max_memory_per_node and (layout.memory_per_node or 0) > queue.max_memory_per_node:
            asked, most = format_size(layout.memory_per_node or 0), format_size(queue.max_memory_per_node)
            raise MisfitError(f"the job needs {asked} on a node, and the limit is {most}")


def _named_machines(needs: Needs, site: str, machines: Machines) -> Machines:
    hosts = {host.lower() for host in needs.hosts}
    if not hosts or site.lower() in hosts:
        return machines
    names = hosts | {host.removeprefix(f"{site.lower()}/") for host in hosts}
    if named := machines.select(machine.name.lower() in names for machine in machines):
        return named
    raise MisfitError(f"it has none of the hosts {', '.join(needs.hosts)}")


def _system_tests(needs: Needs) -> Iterator[tuple[str, Callable[[Machine], bool]]]:
    if arch := needs.arch:
        yield f"no machine is {arch}", lambda machine: _runs(machine.arch, canonical_arch(arch))
    if system := needs.os:
        yield f"no machine runs {system}", lambda machine: machine.os in (None, system.lower())


def _runs(machine_arch: str | None, wanted: str) -> bool:
    return machine_arch in (None, wanted) or (machine_arch, wanted) == ("x86_64", "x86")


def clear_of(candidate: Candidate, windows: Iterable[Maintenance], now: float) -> Candidate:
    """Keep only the machines that stay up for long enough, or else make the maintenance an obstacle."""
    queue, layout = candidate.queue, candidate.layout
    limit = layout.walltime_s or queue.default_walltime_s or queue.max_walltime_s or UNLIMITED_S
    machines = candidate.machines
    for window in sorted(windows, key=lambda window: window.start):
        if window.start < now + limit and now < window.end:
            down = set(window.machines)
            machines = machines.select(each.name not in down for each in machines) if down else Machines()
            if len(machines) < layout.nodes:
                return replace(candidate, obstacle=candidate.obstacle or _maintenance_reason(window, now))
    return candidate if len(machines) == len(candidate.machines) else replace(candidate, machines=machines)


def _maintenance_reason(window: Maintenance, now: float) -> str:
    name = f"maintenance ({window.name})" if window.name else "maintenance"
    ends = format_duration(window.end - now)
    if window.start <= now:
        return f"it is down for {name} for another {ends}"
    begins = format_duration(window.start - now)
    return f"{name} begins in {begins} and is over in {ends}; with a --time below {begins} it could run first"

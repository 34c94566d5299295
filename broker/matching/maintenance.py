"""Keep a job off machines that go down for maintenance before its time limit."""

from collections.abc import Iterable

from msgspec.structs import replace

from broker.matching.feasibility import Candidate
from broker.model.inventory import Maintenance
from broker.model.units import format_duration

UNLIMITED_S = 365 * 86400  # Slurm assumes this for a job with no limit.


def clear_of(candidate: Candidate, windows: Iterable[Maintenance], now: float) -> Candidate:
    """Keep only the machines that stay up for long enough, or else make the maintenance an obstacle."""
    queue, layout = candidate.queue, candidate.layout
    limit = layout.walltime_s or queue.default_walltime_s or queue.max_walltime_s or UNLIMITED_S
    machines = candidate.machines
    for window in sorted(windows, key=lambda window: window.start):
        if window.start < now + limit and now < window.end:
            down = set(window.machines)
            machines = tuple(machine for machine in machines if down and machine.name not in down)
            if len(machines) < layout.nodes:
                return replace(candidate, obstacle=candidate.obstacle or _reason(window, now))
    return candidate if len(machines) == len(candidate.machines) else replace(candidate, machines=machines)


def _reason(window: Maintenance, now: float) -> str:
    name = f"maintenance ({window.name})" if window.name else "maintenance"
    ends = format_duration(window.end - now)
    if window.start <= now:
        return f"it is down for {name} for another {ends}"
    begins = format_duration(window.start - now)
    return f"{name} begins in {begins} and is over in {ends}; with a --time below {begins} it could run first"

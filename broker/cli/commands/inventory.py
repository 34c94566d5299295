"""`broker sites`, `broker queues` and `broker machines` list the sites' inventories."""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta

from broker.cli.command import JSON, Args, argument, command
from broker.cli.output import View, complain, print_json, print_table, shorten
from broker.cli.wording import duration, local_time, size
from broker.client.connection import Connection
from broker.client.wire import Request

_SITE = argument("--site", metavar="NAME", help="only this site's")
_EXPIRY_NOTICE = timedelta(days=1)

Columns = dict[str, Callable[[View], object]]

_SITE_COLUMNS: Columns = {
    "SITE": lambda site: site["name"],
    "STATE": lambda site: site["state"],
    "SCHEDULER": lambda site: " ".join(filter(None, (site["scheduler"], site["version"]))),
    "HOST": lambda site: site["host"],
    "FREE CPUS": lambda site: _share(site["free_cpus"], site["cpus"]),
    "GPUS": lambda site: site["gpus"] or None,
    "PENDING": lambda site: site["pending_jobs"],
    "QUEUED": lambda site: site["queued"],
    "RUNNING": lambda site: site["running"],
    "AGE": lambda site: duration(site["age_s"]),
    "REASON": lambda site: site["reason"] or _expiry(site["credentials_expire_at"]),
}
_QUEUE_KINDS = {"preemptible": "preemptible", "whole_nodes": "whole nodes"}
_QUEUE_COLUMNS: Columns = {
    "QUEUE": lambda queue: f"{queue['site']}/{queue['name']}{'*' if queue['is_default'] else ''}",
    "MACHINES": lambda queue: len(queue["machines"]),
    "FREE CPUS": lambda queue: _share(queue["free_cpus"], queue["cpus"]),
    "PENDING": lambda queue: None if queue["hides_backlog"] else queue["pending_jobs"],
    "MAX TIME": lambda queue: duration(queue["max_walltime_s"]),
    "MAX NODES": lambda queue: queue["max_nodes"],
    "MAX CPUS": lambda queue: queue["max_cpus"],
    "MAX MEM": lambda queue: size(queue["max_memory_per_node"]),
    "AGE": lambda queue: duration(queue["age_s"]),
    "KIND": lambda queue: ", ".join(word for key, word in _QUEUE_KINDS.items() if queue[key]) or None,
    "CLOSED": lambda queue: queue["closed"],
}
_MACHINE_COLUMNS: Columns = {
    "MACHINE": lambda machine: f"{machine['site']}/{machine['name']}",
    "STATE": lambda machine: machine["state"],
    "FREE CPUS": lambda machine: _share(machine["free_cpus"], machine["cpus"]),
    "FREE MEM": lambda machine: _share(size(machine["free_memory_bytes"]), size(machine["memory_bytes"])),
    "GPUS": lambda machine: ",".join(f"{kind}:{n}".lstrip(":") for kind, n in machine["gpus"].items()),
    "LOAD": lambda machine: None if machine["load"] is None else f"{machine['load']:.1f}",
    "SYSTEM": lambda machine: " ".join(filter(None, (machine["os"], machine["arch"]))),
    "QUEUES": lambda machine: shorten(",".join(machine["queues"]), 30),
    "AGE": lambda machine: duration(machine["age_s"]),
    "FEATURES": lambda machine: ", ".join(machine["features"]),
}


@command(JSON, examples=["sites", "sites --json"])
def sites(args: Args) -> None:
    """List the sites. PENDING counts the jobs of all users, QUEUED and RUNNING yours. AGE is the data's."""
    _list(Request("GET", "sites"), _SITE_COLUMNS, args.json)


@command(_SITE, JSON, examples=["queues", "queues --site alpha --json"])
def queues(args: Args) -> None:
    """List the sites' queues with their limits for one job. * marks a site's default. AGE is the data's."""
    _list(Request("GET", "queues", site=args.site), _QUEUE_COLUMNS, args.json)


@command(_SITE, JSON, examples=["machines", "machines --site alpha --json"])
def machines(args: Args) -> None:
    """List the sites' machines. AGE is the data's."""
    _list(Request("GET", "machines", site=args.site), _MACHINE_COLUMNS, args.json)


def _list(request: Request, columns: Columns, as_json: bool) -> None:
    views = Connection().json(request)
    if as_json:
        print_json(views)
    elif views:
        print_table(list(columns), ([cell(view) for cell in columns.values()] for view in views))
    else:
        complain("no inventory has come in yet; `broker sites` shows how the sites are")


def _share(free: object, total: object) -> str | None:
    return None if total is None else f"{'?' if free is None else free}/{total}"


def _expiry(moment: str | None) -> str | None:
    is_near = moment and datetime.fromisoformat(moment) - datetime.now(UTC) < _EXPIRY_NOTICE
    return f"credentials expire at {local_time(moment)}" if is_near else None

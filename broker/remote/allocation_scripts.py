"""Builds the runner and its helper scripts, which all the attempts of one upload share."""

import hashlib
from shlex import quote

import msgspec

from broker.adapters.base import Adapter
from broker.model.records import Allocation, Role
from broker.remote.spool import script

RUNNER = "run.sh"

_FIRST_SHAPE_FIELDS = ("owner", "resources", "needs", "shared_directory", "freight")
_RUNNING = ("common.sh", "usage.sh", "attempt.sh", "watcher.sh", "launch.sh")
_HELPERS = {
    Role.NATIVE: (*_RUNNING, "start.sh"),
    Role.RACING: (*_RUNNING, "start.sh"),
    Role.PILOT: (*_RUNNING, "pilot.sh", "worker.sh"),
    Role.BUNDLE: ("common.sh", "start.sh"),
}


def pool_of(allocation: Allocation) -> str:
    """Name the pool by the shape, because a pilot takes only bundles of its own shape.

    Pilots and bundles outlive an upgrade, so a field that `Shape` has gained counts only if it is set.
    """
    fields = msgspec.structs.asdict(allocation.shape)
    named = {name: value for name, value in fields.items() if value or name in _FIRST_SHAPE_FIELDS}
    return hashlib.sha256(msgspec.json.encode(named)).hexdigest()[:16]


def _measure(allocation: Allocation, adapter: Adapter) -> str:
    """Say where the runner may read a job's use. It sees one node, and a cgroup may hold other jobs too."""
    if allocation.role is Role.PILOT or adapter.name == "direct":
        return "processes"
    return "cgroup" if allocation.layout.nodes == 1 else "nothing"


def allocation_scripts(allocation: Allocation, adapter: Adapter, spool: str) -> dict[str, str]:
    scripts = {name: script(name) for name in _HELPERS[allocation.role]}
    if allocation.shape.environment:
        scripts["activate.sh"] = script("activate.sh")
    if allocation.role is Role.BUNDLE:
        return scripts
    settings = {
        "dir": quote(f"{spool}/{allocation.token}"),
        "token": allocation.token,
        "slot": f'"{adapter.task_expression}"' if allocation.tasks > 1 else 1,
        "id": f'"{adapter.id_expression}"',
        "walltime": allocation.layout.walltime_s or 0,
        "measure": _measure(allocation, adapter),
        "pool": "",
    }
    if allocation.role is Role.PILOT:
        resources = allocation.shape.resources
        settings |= {
            "walltime": resources.walltime_s or 0,  # This is each job's limit, not the pilot's.
            "pool": pool_of(allocation),
            "workers": allocation.workers,
            "gpus": resources.gpus_per_node or 0,
            "last_start": allocation.last_start_s,
        }
        scripts |= {f"{slot}/pilot": "" for slot in range(1, allocation.tasks + 1)}  # This creates each slot.
    variables = [f"broker_{name}={value}" for name, value in settings.items()]
    return scripts | {RUNNER: "\n".join(["#!/bin/sh", *variables, script("runner.sh")])}

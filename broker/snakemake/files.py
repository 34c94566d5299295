"""Lists the files that travel with a Snakemake job."""

import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any
from unittest.mock import patch

from snakemake.checkpoints import Checkpoint

from broker.model.errors import InvalidError
from broker.model.spec import IfExists, Input, Output
from broker.model.units import MIB

OWN_DIRECTORY = ".snakemake/broker"
LARGEST_SOURCE = 10 * MIB  # A larger file among the sources is data, which only some rules need.


def members(job: Any) -> list[Any]:
    """Return the jobs of a group in the order in which they run, or else the job itself."""
    return list(job) if job.is_group() else [job]


def name_at_site(source: str) -> str:
    """Sources outside the working directory keep their layout, so that `include` finds them."""
    path = os.path.relpath(source)
    return f"{OWN_DIRECTORY}/sources{os.path.abspath(path)}" if _is_outside(path) else path


def sources_of(workflow: Any, extra: Iterable[str]) -> set[str]:
    """Return what Snakemake needs to read the workflow again at a site."""
    for path in extra:
        if not os.path.exists(path):
            raise InvalidError(f"--broker-sources: {path} does not exist; correct the path")
    found = {*workflow.dag.get_sources(), *workflow.overwrite_configfiles, *_own_modules(workflow)}
    for directory in ("config", "workflow"):
        found.update(map(str, Path(directory).rglob("*")))
    products = {os.path.relpath(path) for job in workflow.dag.jobs for path in job.products()}
    files = (os.path.relpath(path) for path in found if os.path.isfile(path))
    small = {path for path in files if os.path.getsize(path) <= LARGEST_SOURCE and "__pycache__" not in path}
    return {path for path in small if not _is_within(path, products)} | set(map(os.path.relpath, extra))


def _own_modules(workflow: Any) -> Iterator[str]:
    homes = (os.getcwd(), workflow.basedir)
    for module in list(sys.modules.values()):
        path = Path(getattr(module, "__dict__", {}).get("__file__") or "/")
        installed = "site-packages" in path.parts or path.is_relative_to(Path(os.__file__).parent)
        if not installed and any(path.is_relative_to(home) for home in homes):
            yield str(path)


def listing_of(dag: Any) -> list[str]:
    """Return the names in the directories of the workflow's raw inputs, as `glob_wildcards` meets them."""
    products = {path for job in dag.jobs for path in job.products()}
    raw = {Path(path) for job in dag.jobs for path in job.input if path not in products}
    wanted = {parent for path in raw for parent in path.parents}
    names = []
    for directory, subdirectories, files in os.walk(".", followlinks=True):
        names += [str(Path(directory, name)) for name in (*files, *subdirectories)]
        subdirectories[:] = [name for name in subdirectories if Path(directory, name) in wanted]
    return names


def inputs_of(job: Any, sources: set[str], checkpoint_outputs: list[Any]) -> list[Input]:
    products = {_checked(path) for path in products_of(job)}
    declared = [path for each in members(job) for path in each.input]
    paths, copied_sources = set(), set()
    for path in filter(_travels, (*declared, *filter(os.path.exists, checkpoint_outputs))):
        if source := path.flags.get("sourcecache_entry"):
            copied_sources.add(str(source))
        elif not _is_within(_checked(path), products):
            paths.add(_checked(path))
    paths |= sources | set(map(os.path.relpath, filter(os.path.exists, copied_sources)))
    return [Input(os.path.abspath(path), name_at_site(path)) for path in _outermost(paths)]


def outputs_of(job: Any) -> list[Output]:
    """Snakemake itself reports a missing output, and a group may have removed its temporary ones."""
    if updated := [path for path in products_of(job) if "update" in path.flags]:
        raise InvalidError(
            f"{updated[0]} is marked `update`, and a failure at a site would lose it; set `localrule: True`"
        )
    paths = _outermost(set(map(_checked, products_of(job))))
    return [Output(path, if_exists=IfExists.OVERWRITE, optional=True) for path in paths]


def products_of(job: Any) -> list[Any]:
    """Return the outputs, logs and benchmarks."""
    return [path for each in members(job) for path in each.products() if _travels(path)]


def checkpoint_outputs_of(job: Any) -> list[Any]:
    """Return the outputs of the checkpoints that the job's functions ask for, as they will again at the site.

    Snakemake's graph forgets a checkpoint once it has finished, so the functions are called and watched.
    """
    workflow, outputs, original = job.dag.workflow, [], Checkpoint.get
    if not workflow.checkpoints.created_output:
        return []

    def get(checkpoint: Any, /, **wildcards: str) -> Any:
        finished = original(checkpoint, **wildcards)
        outputs.extend(finished.output)
        return finished

    with patch.object(Checkpoint, "get", get):
        for each in members(job):
            each.rule.expand_input(each.wildcards_dict, groupid=workflow.group_settings.local_groupid)
            each.rule.expand_params(each.wildcards_dict, each.input, each.output, each)
    return outputs


def _travels(path: Any) -> bool:
    """The site fetches files in storage itself, and a pipe exists only while its group runs."""
    return not (path.is_storage or "pipe" in path.flags or "service" in path.flags)


def _checked(path: str) -> str:
    if _is_outside(normal := os.path.normpath(path)) or normal == ".":
        raise InvalidError(
            f"{path} is not a relative path inside the working directory, so the site cannot have it under "
            "that name; use such a path, which may be a symbolic link, or set `localrule: True`"
        )
    return normal


def _is_outside(path: str) -> bool:
    return os.path.isabs(path) or path.split("/")[0] == ".."


def _is_within(path: str, others: set[str]) -> bool:
    return path in others or any(str(parent) in others for parent in Path(path).parents)


def _outermost(paths: set[str]) -> list[str]:
    return sorted(path for path in paths if not _is_within(os.path.dirname(path), paths))

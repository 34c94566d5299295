"""Enter a delivery in the log of writes. That comes first, so that a crash leaves no result unknown."""

import os
from collections.abc import Iterator

from broker.staging.compare import Verdict
from broker.staging.delivery_plan import DeliveryPlan, Step
from broker.staging.manifest import Entry, Kind
from broker.staging.write_log import OwnFile, Write, WriteLog, stamp_of


def log_steps(log: WriteLog, plan: DeliveryPlan, steps: list[Step]) -> bool:
    """Log the writes before they are made, so that a crash hides none. Return whether there were any."""
    request, results = plan.results.request, [each for each in steps if each.is_result]
    own = dict(_own_files(plan, steps))
    if not results and not own:
        return False
    earlier = [
        *log.of_job(request.job),
        *log.of_ancestors_at(request.ancestors, {each.path for each in results}),
    ]
    follows = {each.path: each.id for each in sorted(earlier, key=lambda each: each.id)}
    writes = (
        Write(
            request.job,
            each.file.name or "",
            each.path,
            each.target,
            each.file.kind,
            each.file.mode,
            each.file.size,
            each.file.mtime_ns,
            b"" if each.verdict is Verdict.APPEND else each.file.digest,
            plan.outcome,
            was_there=each.verdict in (Verdict.SAME, Verdict.APPEND),
            follows=follows.get(each.path),
        )
        for each in results
    )
    log.add(writes, own, [(each.target, each.old, each.aside) for each in steps if each.aside and each.old])
    return True


def _own_files(plan: DeliveryPlan, steps: list[Step]) -> Iterator[tuple[str, OwnFile]]:
    """Yield the files that a later submit of their directory must leave out."""
    named, made = _out_dir(plan), set[str]()
    for step in steps:
        file, folder = step.file, step.file.folder
        out_dir = folder.new_tree if plan.results.are_in_out_dir else named
        if out_dir and not f"{step.target}/".startswith(f"{out_dir}/"):
            out_dir = None
        is_copy = step.verdict is Verdict.RENAME or folder.note
        if (is_copy or out_dir) and step.verdict is not Verdict.SAME:
            stamp = stamp_of(file.kind, file.size, file.mtime_ns)
            yield step.target, OwnFile(stamp, None if is_copy else out_dir)
        directory = folder.actual if out_dir or folder.note else ""
        while len(directory) > len(folder.existing) and directory not in made:
            made.add(directory)
            yield directory, OwnFile(stamp_of(Kind.DIRECTORY, 0, 0), None if folder.note else out_dir)
            directory = os.path.dirname(directory)
        if step.aside:
            old = Entry.of("", "", os.lstat(step.target))
            yield step.aside, OwnFile(stamp_of(old.kind, old.size, old.mtime_ns))


def _out_dir(plan: DeliveryPlan) -> str | None:
    spec = plan.results.request.spec
    if not spec.out_dir:
        return None
    real = plan.results.folders.locate(spec.result_directory).actual
    return None if real == os.path.realpath(spec.directory) else real

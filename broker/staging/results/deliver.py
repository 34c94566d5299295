"""Gives results their real names. No existing file is lost unless the job asked for that."""

import os
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress

from broker.model.actions import Outcome, ResultRequest
from broker.model.errors import BrokerError, encodable
from broker.model.events import Delivery
from broker.model.evidence import Place
from broker.staging.durable_writes import append, sync_all
from broker.staging.results.compare import Verdict
from broker.staging.results.modes import make_directories, set_directory_mode
from broker.staging.results.plan import DeliveryPlan, Step
from broker.staging.results.unpack import AttemptResults, ReceivedFile
from broker.staging.store.bases import BaseReader
from broker.staging.store.manifest import Entry, Kind
from broker.staging.store.write_log import OwnFile, Write, WriteLog, stamp_of
from broker.staging.user_store import UserStore

MAX_NOTES = 10

OffsetFiles = Callable[[ResultRequest, str], str]  # names the offset file of one attempt's append to one file


def deliver(
    arrived: list[AttemptResults],
    store: UserStore,
    offset_files: OffsetFiles,
    lagging: Collection[Place] = (),
) -> list[Delivery]:
    """Deliver the results. This is safe to repeat after a crash, since delivered files are recognised.

    The results of a `lagging` attempt are incomplete. It waits for the next try, or else counts as failed.
    """
    due = [each for each in arrived if not (each.request.may_lag and each.request.place in lagging)]
    try:
        _deliver(due, store, offset_files, lagging)
    except BrokerError as error:
        for results in due:
            results.problem = str(error)
    except OSError as error:
        for results in due:
            results.fail(results.request.spec.result_directory, error)
    finally:
        for results in arrived:
            results.discard()
    return list(map(_delivery, arrived))


def _deliver(
    due: list[AttemptResults], store: UserStore, offset_files: OffsetFiles, lagging: Collection[Place]
) -> None:
    bases, plans = BaseReader(store.database), []
    for each in due:
        has_failed = each.request.place in lagging or _missing(each)
        plans.append(DeliveryPlan(each, Outcome.FAILED if has_failed else each.request.outcome, store, bases))
    sync_all([file.temporary for plan in plans for file in plan.files if file.temporary and file.size])
    changed, has_logged = set[str](), False
    for plan in plans:
        with store.writes.naming:
            steps = plan.steps()
            has_logged |= _log_steps(store.writes, plan, steps)
            changed |= _ResultWriter(plan, offset_files).write(steps)
    sync_all(list(filter(os.path.isdir, changed)))
    if has_logged:
        store.database.sync()


def _missing(results: AttemptResults) -> tuple[str, ...]:
    request = results.request
    owed = () if request.superseded else (*(request.spec.outputs or ()), *request.carried)
    return tuple(
        f"{each.name} (it is a link to {target}, which does not exist)"
        if (target := results.broken_links.get(each))
        else each.name
        for each in owed
        if not each.optional and each not in results.produced
    )


def _delivery(results: AttemptResults) -> Delivery:
    notes = list(dict.fromkeys(results.notes))
    if len(notes) > MAX_NOTES:
        notes = [*notes[:MAX_NOTES], f"and {len(notes) - MAX_NOTES} more of the kind"]
    return Delivery(
        results.request.place,
        tuple(map(encodable, _missing(results))),
        tuple(map(encodable, notes)),
        results.problem and encodable(results.problem),
        logs={log: encodable(path) for log, path in results.logs.items()},
        withheld=results.withheld,
    )


class _ResultWriter:
    def __init__(self, plan: DeliveryPlan, offset_files: OffsetFiles) -> None:
        self._plan, self._results, self._offset_files = plan, plan.results, offset_files
        self._umask = plan.results.request.spec.umask
        self._changed: set[str] = set()

    def write(self, steps: list[Step]) -> set[str]:
        """Return the directories whose entries have changed. A failed step does not stop the others."""
        moved = self._move_trees([each for each in steps if each.file.kind is Kind.FILE])
        for step in steps:
            file = step.file
            try:
                if file.kind is Kind.DIRECTORY:
                    _make_directory(file, self._umask)
                elif file.kind is Kind.LINK or file.folder.new_tree not in moved:
                    self._put(step)
            except OSError as error:
                self._results.fail(step.target, error)
            else:
                self._note_arrival(step)
        return self._changed

    def _move_trees(self, steps: list[Step]) -> set[str]:
        """Move each new directory whose files all keep their names by one rename, and return those."""
        trees = {each.file.folder.new_tree for each in steps} - self._plan.partial_trees - {""}
        for step in steps:
            folder = step.file.folder
            in_part = self._results.parts[folder.existing] + step.target[len(folder.existing) :]
            if step.verdict is not Verdict.CREATE or step.file.temporary != in_part:
                trees.discard(folder.new_tree)
        moved = set()
        for tree in trees:
            existing, _, name = tree.rpartition("/")
            with suppress(OSError):  # If another job has made it meanwhile, the files go one by one.
                os.rename(f"{self._results.parts[existing]}/{name}", tree)
                moved.add(tree)
        return moved

    def _put(self, step: Step) -> None:
        file = step.file
        if file.folder.new_tree and file.folder.actual not in self._changed:
            make_directories(file.folder.actual, self._umask)
        if step.verdict is Verdict.APPEND:
            offset_file = self._offset_files(self._results.request, f"{file.name or file.log} {step.target}")
            append(file.temporary or "", step.target, offset_file)
        elif step.verdict is Verdict.SAME:
            self._refresh(file, step.target)
        else:
            if step.aside:
                os.rename(step.target, step.aside)
            if file.temporary:
                os.rename(file.temporary, step.target)
            else:
                if step.verdict in (Verdict.OVERWRITE, Verdict.RENAME) and os.path.lexists(step.target):
                    os.unlink(step.target)
                os.symlink(file.digest, os.fsencode(step.target))

    def _refresh(self, file: ReceivedFile, path: str) -> None:
        """Update the time of a file that the job wrote again with the same contents, for `make` to see."""
        may_change = self._plan.outcome is not Outcome.FAILED and self._results.request.sent_at is not None
        with suppress(OSError):  # The file may be another user's.
            if may_change and file.kind is Kind.FILE and os.stat(path).st_mtime_ns < file.mtime_ns:
                os.utime(path, ns=(time.time_ns(), file.mtime_ns))

    def _note_arrival(self, step: Step) -> None:
        file, logs = step.file, self._results.logs
        if file.log and (file.name or file.log not in logs):
            logs[file.log] = step.target
        if file.folder.note:
            self._results.notes.append(file.folder.note)
        directory = step.target.rpartition("/")[0]
        while directory not in self._changed:
            self._changed.add(directory)
            if len(directory) > len(file.folder.existing):
                directory = directory.rpartition("/")[0]


def _make_directory(directory: ReceivedFile, umask: int | None) -> None:
    make_directories(directory.path, umask)
    set_directory_mode(directory.path, directory.mode)
    with suppress(PermissionError):  # Another user may have made it meanwhile.
        os.utime(directory.path, ns=(time.time_ns(), directory.mtime_ns))


def _log_steps(log: WriteLog, plan: DeliveryPlan, steps: list[Step]) -> bool:
    """Log the writes before they are made, so that a crash hides none. Return whether there were any."""
    request, results = plan.results.request, [each for each in steps if each.is_result]
    own = dict(_own_files(plan, steps))
    if not results and not own:
        return False
    paths = {each.path for each in results}
    earlier = [*log.of_job(request.job), *log.of_ancestors_at(request.ancestors, paths)]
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

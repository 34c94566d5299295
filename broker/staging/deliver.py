"""Give results their real names. No file that is at home is lost unless the job asked for that."""

import os
import stat
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath

from broker.model.actions import Outcome, ResultRequest
from broker.model.errors import BrokerError, encodable
from broker.model.events import Delivery
from broker.model.evidence import Place
from broker.model.spec import IfExists
from broker.staging.append import append
from broker.staging.compare import Comparison, Decision, Verdict
from broker.staging.folders import outdated_names, tagged_names
from broker.staging.fsync import sync_all
from broker.staging.ignore import is_log_or_checkpoint
from broker.staging.layers import Layer
from broker.staging.manifest import Entry, Kind
from broker.staging.unpack import AttemptResults, ReceivedFile
from broker.staging.user_store import UserStore
from broker.staging.write_log import OwnFile, Write, stamp_of

MAX_NOTES = 10

Books = Callable[[ResultRequest, str], str]  # names the book of one attempt's appending to one file

_YIELDS = (Verdict.YIELD, Verdict.YIELD_TO_JOB)


def deliver(
    arrived: list[AttemptResults], store: UserStore, books: Books, lagging: Collection[Place] = ()
) -> list[Delivery]:
    """It is safe to repeat after a crash, since a file that is home already is recognised.

    Of a `lagging` attempt not all has come. It waits for the next try, or else counts as failed.
    """
    layers: dict[tuple[str, bytes], Layer] = {}
    due = [each for each in arrived if not (each.request.may_lag and each.request.place in lagging)]
    try:
        writers = [_ResultWriter(each, store, books, layers, each.request.place in lagging) for each in due]
        sync_all([file.temporary for each in writers for file in each.files if file.temporary and file.size])
        for writer in writers:
            writer.write_all()
        sync_all(list(filter(os.path.isdir, {path for writer in writers for path in writer.directories})))
        if any(writer.has_logged for writer in writers):
            store.database.sync()
    except OSError as error:
        for results in due:
            results.fail(results.request.spec.result_directory, error)
    except BrokerError as error:
        for results in due:
            results.problem = str(error)
    finally:
        for results in arrived:
            results.discard()
    return list(map(_delivery, arrived))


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


@dataclass(slots=True)
class _Step:
    file: ReceivedFile
    decision: Decision
    target: str  # the name that it gets
    aside: str | None = None  # the name that the old file gets


class _ResultWriter:
    """For one attempt. Making it does the slow comparisons, so that `write_all` holds its lock briefly."""

    def __init__(
        self,
        results: AttemptResults,
        store: UserStore,
        books: Books,
        layers: dict[tuple[str, bytes], Layer],
        is_lagging: bool,
    ) -> None:
        self._results, self._request, self._store, self._books = results, results.request, store, books
        self._outcome = Outcome.FAILED if is_lagging or _missing(results) else results.request.outcome
        self._comparison = Comparison(results, self._outcome, store, layers)
        self._job, self._taken = str(results.request.job), set[str]()
        self.directories: set[str] = set()  # those whose entries have changed
        self.has_logged = False
        self.files: list[ReceivedFile] = []
        self._incomplete: set[str] = set()  # the new trees that hold a file which is not to be delivered
        for file in results.files.values():
            if self._comparison.is_unchanged_input(file) or (
                file.kind is Kind.LINK and not self._is_safe(file)
            ):
                self._incomplete.add(_tree_of(file))
            else:
                self.files.append(file)
                if file.kind is Kind.FILE and not file.folder.is_new:
                    self._comparison.decide(file)

    def write_all(self) -> None:
        # Links come last, so that nothing of this archive is written through one.
        files = sorted(
            (each for each in self.files if each.kind is not Kind.DIRECTORY), key=lambda each: each.kind
        )
        directories = [each for each in self.files if each.kind is Kind.DIRECTORY and each.folder.is_new]
        with self._store.writes.naming:
            absent = {tree for tree in set(map(_tree_of, files)) if tree and not os.path.lexists(tree)}
            steps = self._plan(files, absent)
            self._log(steps, directories)
            for step in self._after_moving_trees(steps, absent):
                try:
                    self._carry_out(step)
                except OSError as error:
                    self._results.fail(step.target, error)
            self._make_directories(directories)

    def _plan(self, files: list[ReceivedFile], absent: set[str]) -> list[_Step]:
        decisions = [
            Decision(Verdict.CREATE, each.path)
            if each.folder.is_new
            and _tree_of(each) in absent
            and each.destination.if_exists is not IfExists.APPEND
            else self._comparison.decide(each)
            for each in files
        ]
        rivals = [each.path for each in decisions if each.verdict is Verdict.YIELD_TO_JOB]
        if rivals:
            self._results.notes.append(
                f"{rivals[0]} was taken by another job, so all this job's results have {self._job} in their "
                "names; --out-dir 'results/{id}' gives each job a directory"
            )
        return [self._step(*pair, all_yield=bool(rivals)) for pair in zip(files, decisions, strict=True)]

    def _step(self, file: ReceivedFile, decision: Decision, *, all_yield: bool) -> _Step:
        verdict, step = decision.verdict, _Step(file, decision, decision.path)
        if verdict is Verdict.APPEND:
            return step
        if (
            verdict in _YIELDS
            or decision.path in self._taken
            or (all_yield and self._is_result(file) and not file.log)
        ):
            step.target = next(
                filter(lambda name: self._is_free_for(file, name), tagged_names(file.path, self._job))
            )
            step.decision = decision._replace(verdict=Verdict.YIELD)
            if not all_yield or file.log:
                self._results.notes.append(
                    f"{file.path} was taken, so this job's is {os.path.basename(step.target)}"
                )
        elif verdict is Verdict.REPLACE:
            step.aside = next(
                name for name in outdated_names(decision.path, self._job) if not os.path.lexists(name)
            )
            self._results.notes.append(f"the earlier {decision.path} is now {os.path.basename(step.aside)}")
        elif (
            verdict is Verdict.OVERWRITE
            and file.destination.if_exists is IfExists.OVERWRITE
            and not file.destination.is_private
        ):
            self._results.notes.append(f"{decision.path} was replaced")
        self._taken.add(step.target)
        return step

    def _is_free_for(self, file: ReceivedFile, name: str) -> bool:
        if name in self._taken or name in self._own_names:
            return False
        is_stale = self._outcome is not Outcome.FAILED and self._comparison.is_earlier_leg(name)
        return not os.path.lexists(name) or is_stale or self._comparison.is_same(file, name)

    @cached_property
    def _own_names(self) -> set[str]:
        return {each.path for each in self.files}

    def _is_result(self, file: ReceivedFile) -> bool:
        """The others are broker's own: the usual logs, checkpoints, and files on their way to a server."""
        if file.destination.is_private or is_log_or_checkpoint(file.basename):
            return False
        return not file.folder.actual.startswith(self._store.url_buffer)

    def _log(self, steps: list[_Step], directories: list[ReceivedFile]) -> None:
        """The log is written first, so that a crash leaves no result that it does not know."""
        made = [_Step(each, Decision(Verdict.CREATE, each.path), each.path) for each in directories]
        results = [each for each in (*steps, *made) if self._is_result(each.file)]
        own = dict(self._own_files(steps + made))
        if not results and not own:
            return
        request, log = self._request, self._store.writes
        paths = [_intended(each) for each in results]
        earlier = sorted(
            (*log.of_job(request.job), *log.of_ancestors_at(request.ancestors, set(paths))),
            key=lambda each: each.id,
        )
        follows = {each.path: each.id for each in earlier}
        writes = (
            Write(
                request.job,
                each.file.name or "",
                *(path, each.target, each.file.kind, each.file.mode, each.file.size, each.file.mtime_ns),
                b"" if each.decision.verdict is Verdict.APPEND else each.file.digest,
                self._outcome,
                each.decision.verdict in (Verdict.SAME, Verdict.APPEND),
                follows.get(path),
            )
            for each, path in zip(results, paths, strict=True)
        )
        moved = [
            (each.target, each.decision.old, each.aside) for each in steps if each.aside and each.decision.old
        ]
        log.add(writes, own, moved)
        self.has_logged = True

    def _own_files(self, steps: list[_Step]) -> Iterator[tuple[str, OwnFile]]:
        """The files that a later submit of their directory is to leave out."""
        spec = self._request.spec
        named = self._results.folders.locate(spec.result_directory).actual if spec.out_dir else None
        if named and named == os.path.realpath(spec.directory):
            named = None
        made: set[str] = set()
        for step in steps:
            file = step.file
            out_dir = _tree_of(file) if self._results.are_in_out_dir else named
            is_copy = step.decision.verdict is Verdict.YIELD or file.folder.note
            is_in_out_dir = out_dir and f"{step.target}/".startswith(f"{out_dir}/")
            if (is_copy or is_in_out_dir) and step.decision.verdict is not Verdict.SAME:
                yield (
                    step.target,
                    OwnFile(stamp_of(file.kind, file.size, file.mtime_ns), None if is_copy else out_dir),
                )
            if is_in_out_dir or file.folder.note:
                directory = file.folder.actual
                while directory not in made and len(directory) > len(file.folder.existing):
                    made.add(directory)
                    yield (
                        directory,
                        OwnFile(stamp_of(Kind.DIRECTORY, 0, 0), None if file.folder.note else out_dir),
                    )
                    directory = os.path.dirname(directory)
            if step.aside:
                old = Entry.of("", "", os.lstat(step.target))
                yield step.aside, OwnFile(stamp_of(old.kind, old.size, old.mtime_ns))

    def _after_moving_trees(self, steps: list[_Step], absent: set[str]) -> list[_Step]:
        """A new directory whose files all keep their names takes one rename. Returns the other steps."""
        whole = absent - self._incomplete
        files = [(each, _tree_of(each.file)) for each in steps]
        for step, tree in files:
            if step.file.kind is Kind.FILE and not self._is_in_place(step):
                whole.discard(tree)
        whole &= {tree for step, tree in files if step.file.kind is Kind.FILE}
        for tree in list(whole):
            existing, _, name = tree.rpartition("/")
            try:
                os.rename(f"{self._results.parts[existing]}/{name}", tree)
                self.directories.add(existing or "/")
            except OSError:
                whole.remove(tree)
        moved = [step for step, tree in files if tree in whole and step.file.kind is Kind.FILE]
        for step in moved:
            self._note_arrival(step)
        return [step for step, tree in files if tree not in whole or step.file.kind is not Kind.FILE]

    def _is_in_place(self, step: _Step) -> bool:
        """Whether renaming its tree would give the file the name that it is to have."""
        file = step.file
        part = self._results.parts[file.folder.existing]
        return (
            step.decision.verdict is Verdict.CREATE
            and file.temporary == part + step.target[len(file.folder.existing) :]
        )

    def _carry_out(self, step: _Step) -> None:
        file, verdict = step.file, step.decision.verdict
        if file.folder.is_new and file.folder.actual not in self.directories:
            os.makedirs(file.folder.actual, exist_ok=True)
        if verdict is Verdict.APPEND:
            book = self._books(self._request, f"{file.name or file.log} {step.target}")
            append(file.temporary or "", step.target, book)
        elif verdict is Verdict.SAME:
            self._refresh(file, step.target)
        else:
            if step.aside:
                os.rename(step.target, step.aside)
            if file.temporary:
                os.rename(file.temporary, step.target)
            else:
                if verdict is not Verdict.CREATE and not step.aside:
                    with suppress(FileNotFoundError):
                        os.unlink(step.target)
                os.symlink(file.digest, os.fsencode(step.target))
        self._note_arrival(step)

    def _refresh(self, file: ReceivedFile, path: str) -> None:
        """A job that is done has written these contents anew, and `make` must see that."""
        if (
            file.kind is Kind.FILE
            and self._outcome is not Outcome.FAILED
            and self._request.sent_at is not None
        ):
            with suppress(OSError):  # it may be another user's
                if os.stat(path).st_mtime_ns < file.mtime_ns:
                    os.utime(path, ns=(time.time_ns(), file.mtime_ns))

    def _note_arrival(self, step: _Step) -> None:
        file, logs = step.file, self._results.logs
        if file.log and (file.name or file.log not in logs):
            logs[file.log] = step.target
        if file.folder.note:
            self._results.notes.append(file.folder.note)
        self._note_directory(step.target.rpartition("/")[0], file.folder.existing)

    def _note_directory(self, directory: str, existing: str) -> None:
        while (directory or "/") not in self.directories:
            self.directories.add(directory or "/")
            if len(directory) <= len(existing):
                return
            directory = directory.rpartition("/")[0]

    def _make_directories(self, directories: list[ReceivedFile]) -> None:
        """The deepest come first, since making one changes the time of the one above."""
        for each in sorted(directories, key=lambda each: each.path, reverse=True):
            try:
                os.makedirs(each.path, exist_ok=True)
                self._note_arrival(_Step(each, Decision(Verdict.CREATE, each.path), each.path))
                with suppress(PermissionError):  # another user has made it meanwhile
                    inherited = os.stat(each.path).st_mode & stat.S_ISGID
                    os.chmod(each.path, each.mode | 0o700 | inherited)
                    os.utime(each.path, ns=(time.time_ns(), each.mtime_ns))
            except OSError as error:
                self._results.fail(each.path, error)

    def _is_safe(self, link: ReceivedFile) -> bool:
        """Only a link that stays among the job's own results is made."""
        target, path = os.fsdecode(link.digest), Path(link.destination.path)
        parts = PurePosixPath(target).parts
        climbs = parts.count("..")
        top = path.parents[max(link.destination.depth, 0)].resolve()
        landing = path.parent.resolve().joinpath(*parts[:climbs]).resolve()
        if (
            target
            and not os.path.isabs(target)
            and ".." not in parts[climbs:]
            and landing.is_relative_to(top)
        ):
            return True
        self._results.leave_out(
            f"the link {link.name} was left out: it points to {target}, outside the job's directory"
        )
        return False


def _tree_of(file: ReceivedFile) -> str:
    """The topmost directory on the file's way that did not exist, or nothing."""
    actual, existing = file.folder.actual, file.folder.existing
    if actual == existing:
        return ""
    end = actual.find("/", len(existing) + 1)
    return actual if end < 0 else actual[:end]


def _intended(step: _Step) -> str:
    """Where the result belongs, with links resolved."""
    file = step.file
    if step.decision.path != file.path:
        return step.decision.path
    return f"{file.folder.intended}/{file.basename}" if file.basename else file.folder.intended

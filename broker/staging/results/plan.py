"""Decides the name that each of an attempt's results gets, and what becomes of the file that has it now."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath

from broker.model.actions import Outcome
from broker.model.spec import IfExists
from broker.staging.inputs.ignore import is_log_or_checkpoint
from broker.staging.results.compare import Comparison, Decision, Verdict
from broker.staging.results.destinations import backup_names, tagged_names
from broker.staging.results.unpack import AttemptResults, ReceivedFile
from broker.staging.store.bases import BaseReader
from broker.staging.store.manifest import Kind
from broker.staging.user_store import UserStore


@dataclass(slots=True)
class Step:
    file: ReceivedFile
    verdict: Verdict
    path: str  # where it belongs, with links resolved
    target: str  # where it goes
    is_result: bool  # False for broker's own: the usual logs, checkpoints, and files on their way to a server
    aside: str | None = None  # the name that the old file gets
    old: bytes = b""  # the old file's digest, if it has been read


class DeliveryPlan:
    """The constructor does the slow comparisons, so that `steps` is quick while it holds the naming lock."""

    def __init__(
        self, results: AttemptResults, outcome: Outcome, store: UserStore, bases: BaseReader
    ) -> None:
        self.results, self.outcome = results, outcome
        self.files: list[ReceivedFile] = []  # those that are to be delivered
        self.partial_trees: set[str] = set()  # new directories that also hold an undelivered file
        self._comparison = Comparison(results, outcome, store, bases)
        self._job, self._url_buffer, self._taken = str(results.request.job), store.url_buffer, set[str]()
        for file in results.files.values():
            is_unchanged = self._comparison.is_unchanged_input(file)
            if is_unchanged or (file.kind is Kind.LINK and not self._is_safe(file)):
                self.partial_trees.add(file.folder.new_tree)
            else:
                self.files.append(file)
                if file.kind is Kind.FILE and not file.folder.new_tree:
                    self._comparison.decide(file)

    def steps(self) -> list[Step]:
        """Files come first, then links, and then the new directories with the deepest first."""
        named = [each for each in self.files if each.kind is not Kind.DIRECTORY]
        named.sort(key=lambda each: each.kind)
        trees = {each.folder.new_tree for each in named}
        absent = {tree for tree in trees if tree and not os.path.lexists(tree)}
        decisions = [
            Decision(Verdict.CREATE, each.path)
            if each.folder.new_tree in absent and each.destination.if_exists is not IfExists.APPEND
            else self._comparison.decide(each)
            for each in named
        ]
        pairs = list(zip(named, decisions, strict=True))
        if rival := next((each.path for each in decisions if each.verdict is Verdict.RENAME_ALL), None):
            self.results.notes.append(
                f"{rival} was taken by another job, so all this job's results have {self._job} in their "
                "names; --out-dir 'results/{id}' gives each job a directory"
            )
        steps = [self._step(file, decision, renames_all=bool(rival)) for file, decision in pairs]
        directories = [each for each in self.files if each.kind is Kind.DIRECTORY and each.folder.new_tree]
        for each in sorted(directories, key=lambda each: each.path, reverse=True):
            steps.append(Step(each, Verdict.CREATE, each.folder.intended, each.path, self._is_result(each)))
        return steps

    def _step(self, file: ReceivedFile, decision: Decision, *, renames_all: bool) -> Step:
        (verdict, path, old), notes, if_exists = decision, self.results.notes, file.destination.if_exists
        intended = f"{file.folder.intended}/{file.basename}" if path == file.path else path
        step = Step(file, verdict, intended, path, self._is_result(file), old=old)
        if verdict is Verdict.APPEND:
            return step
        is_renamed_with_all = renames_all and step.is_result and not file.log
        if is_renamed_with_all or verdict in (Verdict.RENAME, Verdict.RENAME_ALL) or path in self._taken:
            free = (name for name in tagged_names(file.path, self._job) if self._is_free_for(file, name))
            step.verdict, step.target = Verdict.RENAME, next(free)
            if not is_renamed_with_all:
                notes.append(f"{file.path} was taken, so this job's is {os.path.basename(step.target)}")
        elif verdict is Verdict.REPLACE:
            names = (name for name in backup_names(path, self._job) if name not in self._own_names)
            step.aside = next(name for name in names if not os.path.lexists(name))
            notes.append(f"the earlier {path} is now {os.path.basename(step.aside)}")
        elif verdict is Verdict.OVERWRITE and step.is_result and if_exists is IfExists.OVERWRITE:
            notes.append(f"{path} was replaced")
        self._taken.add(step.target)
        return step

    def _is_free_for(self, file: ReceivedFile, name: str) -> bool:
        if name in self._taken or name in self._own_names:
            return False
        if not os.path.lexists(name) or self._comparison.is_same(file, name):
            return True
        return self.outcome is not Outcome.FAILED and self._comparison.is_earlier_leg(name)

    @cached_property
    def _own_names(self) -> set[str]:
        return {each.path for each in self.files}

    def _is_result(self, file: ReceivedFile) -> bool:
        is_ours = file.destination.is_private or is_log_or_checkpoint(file.basename)
        return not is_ours and not file.folder.actual.startswith(self._url_buffer)

    def _is_safe(self, link: ReceivedFile) -> bool:
        """Allow a link only if it points among the job's own results, and no result lies beneath it."""
        target, path = os.fsdecode(link.digest), Path(link.destination.path)
        parts = PurePosixPath(target).parts
        climbs = parts.count("..")
        top = path.parents[max(link.destination.depth, 0)].resolve()
        landing = path.parent.resolve().joinpath(*parts[:climbs]).resolve()
        if link.path in self._needed_directories:
            why = "other results lie under its name"
        elif not target or os.path.isabs(target) or ".." in parts[climbs:] or not landing.is_relative_to(top):
            why = f"it points to {target}, outside the job's directory"
        else:
            return True
        self.results.leave_out(f"the link {link.name} was left out: {why}")
        return False

    @cached_property
    def _needed_directories(self) -> set[str]:
        folders = {each.folder.actual for each in self.results.files.values()}
        return {str(each) for folder in map(PurePosixPath, folders) for each in (folder, *folder.parents)}

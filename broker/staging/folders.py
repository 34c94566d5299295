"""The directories that one attempt's results go into, and other names for results whose own are taken."""

import os
from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

from broker.staging.ignore import is_spool


def tagged(path: str, tag: str, number: int) -> str:
    """`result.txt` becomes `result.TAG.txt`, then `result.TAG-2.txt`."""
    stem, suffix = os.path.splitext(path)
    return _extended(stem, tag, number, suffix[:50])


def tagged_names(path: str, job: str) -> Iterator[str]:
    return (tagged(path, job, number) for number in count(1))


def backup_names(path: str, job: str) -> Iterator[str]:
    """Put the tag last, so that `*.txt` does not match an old version."""
    return (_extended(path, f"before-{job}", number) for number in count(1))


def _extended(path: str, tag: str, number: int, suffix: str = "") -> str:
    directory, stem = os.path.split(path)
    ending = f".{tag}{f'-{number}' if number > 1 else ''}{suffix}"
    while len(os.fsencode(stem + ending)) > 255:
        stem = stem[:-1]
    return os.path.join(directory, stem + ending)


class Folder(NamedTuple):
    """A directory that receives results. All its paths have their links resolved."""

    intended: str
    actual: str  # differs if something other than a directory is in the way
    existing: str  # the deepest directory on the way to `actual` that was there before this delivery
    new_tree: str = ""  # the topmost directory that this delivery creates, if any
    note: str | None = None  # tells the user what is in the way
    is_in_spool: bool = False


class Folders:
    """Locates directories. With `confined_to`, a link that leads out of that directory is not used."""

    def __init__(self, job: str, confined_to: str | None = None) -> None:
        self._job, self._top = job, confined_to and os.path.realpath(confined_to)
        self._known: dict[str, Folder] = {"": Folder("", "", "")}
        if confined_to and self._top:
            self._known[confined_to.rstrip("/")] = Folder(self._top, self._top, self._top)

    def locate(self, directory: str) -> Folder:
        """The root directory is the empty path."""
        missing = []
        while directory not in self._known:
            missing.append(directory)
            directory = directory.rpartition("/")[0]
        folder = self._known[directory]
        for each in reversed(missing):
            folder = self._known[each] = self._step(folder, each.rpartition("/")[2])
        return folder

    def _step(self, above: Folder, name: str) -> Folder:
        if name in ("", "."):
            return above
        if name == "..":
            return self.locate(above.intended.rpartition("/")[0])
        intended, actual = f"{above.intended}/{name}", f"{above.actual}/{name}"
        if above.new_tree or not os.path.lexists(actual):
            return above._replace(intended=intended, actual=actual, new_tree=above.new_tree or actual)
        if self._is_usable(actual):
            real = os.path.realpath(actual).rstrip("/") if os.path.islink(actual) else actual
            is_in_spool = above.is_in_spool or (os.path.isdir(f"{real}/inbox") and is_spool(os.listdir(real)))
            return Folder(intended if above.note else real, real, real, "", above.note, is_in_spool)
        names = (_extended(actual, self._job, number) for number in count(1))
        other = next(each for each in names if not os.path.lexists(each) or self._is_usable(each))
        note = f"{actual} is {_describe(actual)}, so this job's directory is {os.path.basename(other)}"
        existing, new_tree = (other, "") if os.path.lexists(other) else (above.existing, other)
        return Folder(intended, other, existing, new_tree, note)

    def _is_usable(self, path: str) -> bool:
        is_inside = not self._top or f"{os.path.realpath(path)}/".startswith(f"{self._top.rstrip('/')}/")
        return os.path.isdir(path) and is_inside


def _describe(path: str) -> str:
    if not os.path.islink(path):
        return "a file"
    return f"a link to {os.readlink(path)}" + ("" if os.path.exists(path) else ", which does not exist")

"""Give results their real names. No file that is already there is lost unless the job asked for that."""

import filecmp
import os
import shutil
import threading
from functools import cached_property
from itertools import count
from pathlib import Path, PurePosixPath

from broker.files.inputs import Source, sources_of
from broker.files.unpacking import Arrival, Consignment
from broker.model.errors import InvalidError
from broker.model.events import Delivery
from broker.model.spec import IfExists
from broker.model.spool import returns_everything

MAX_NOTES = 10

# Looking whether a name is free, and taking it, is one step for all transfers.
_naming = threading.Lock()


def deliver(consignments: list[Consignment]) -> list[Delivery]:
    """Safe to repeat after a crash: a file that is home already is recognised."""
    directories: dict[str, list[Consignment]] = {}
    for consignment in consignments:
        courier = _Courier(consignment)
        # Links last, so that nothing of this archive is written through one.
        for arrival in sorted(consignment.arrivals.values(), key=lambda each: each.link is not None):
            try:
                courier.deliver(arrival)
                directories.setdefault(os.path.dirname(arrival.destination.path), []).append(consignment)
            except OSError as error:
                consignment.fail(arrival.destination.path, error)
        consignment.discard()
    for directory, concerned in directories.items():
        try:
            _sync(directory)
        except FileNotFoundError:
            pass  # all that came for it was an unchanged input
        except OSError as error:
            for consignment in concerned:
                consignment.fail(directory, error)
    return [_delivery(consignment) for consignment in consignments]


def _delivery(consignment: Consignment) -> Delivery:
    pickup, notes = consignment.pickup, consignment.notes
    owed = () if pickup.superseded else pickup.spec.outputs or ()
    missing = tuple(each.name for each in owed if not each.optional and each not in consignment.produced)
    if len(notes) > MAX_NOTES:
        notes = [*notes[:MAX_NOTES], f"and {len(notes) - MAX_NOTES} more of the kind"]
    return Delivery(pickup.place, missing, tuple(notes), consignment.problem, consignment.logs)


def _sync(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


class _Courier:
    def __init__(self, consignment: Consignment) -> None:
        self._pickup, self._note = consignment.pickup, consignment.notes.append
        self._logs = consignment.logs

    def deliver(self, arrival: Arrival) -> None:
        path = arrival.destination.path
        if arrival.link is not None:
            self._link(path, arrival.link, arrival.name or "")
        elif not arrival.temporary:
            if not self._origin(arrival) and not os.path.lexists(path):
                os.makedirs(path, exist_ok=True)
        elif not self._is_unchanged_input(arrival, arrival.temporary):
            if os.path.getsize(arrival.temporary):
                _sync(arrival.temporary)
            with _naming:
                path = self._file(arrival, arrival.temporary)
            if arrival.log and (arrival.name or arrival.log not in self._logs):
                self._logs[arrival.log] = path

    def _file(self, arrival: Arrival, temporary: str) -> str:
        """Returns the name that it got."""
        path, if_exists, _ = arrival.destination
        if if_exists is IfExists.APPEND:
            _append(temporary, path)
        elif not os.path.lexists(path):
            os.rename(temporary, path)
        elif _same(temporary, path):
            pass
        elif (
            if_exists is IfExists.KEEP_OLD
            or os.path.isdir(path)
            or os.lstat(path).st_ctime >= self._pickup.since
        ):
            other = _free_name(path, str(self._pickup.job), temporary)
            os.rename(temporary, other)
            self._note(f"{path} was taken, so this job's is {os.path.basename(other)}")
            return other
        elif if_exists is IfExists.OVERWRITE or self._origin(arrival) == os.path.normpath(path):
            os.rename(temporary, path)
            self._note(f"{path} was replaced")
        else:
            other = _free_name(path, f"before-{self._pickup.job}", path)
            os.rename(path, other)
            os.rename(temporary, path)
            self._note(f"the earlier {path} is now {os.path.basename(other)}")
        return path

    def _link(self, path: str, target: str, name: str) -> None:
        """Only a link that stays among the job's own results is made."""
        parts = PurePosixPath(target).parts
        climbs = parts.count("..")
        parent = os.path.dirname(path)
        top = Path(path).parents[min(name.count("/"), len(Path(path).parents) - 1)].resolve()
        landing = Path(parent).resolve().joinpath(*parts[:climbs]).resolve()
        if os.path.isabs(target) or ".." in parts[climbs:] or not landing.is_relative_to(top):
            self._note(f"the link {name} was left out: it points to {target}, outside the job's directory")
        elif not os.path.lexists(path):
            os.makedirs(parent, exist_ok=True)
            os.symlink(target, path)
        elif not os.path.islink(path) or os.readlink(path) != target:
            self._note(f"the link {name} to {target} was left out: {path} exists")

    def _is_unchanged_input(self, arrival: Arrival, temporary: str) -> bool:
        if not returns_everything(self._pickup.spec):
            return False
        for each in self._pickup.spec.inputs:
            if each.text is not None and each.name == arrival.name:
                text = each.text.encode()
                return os.path.getsize(temporary) == len(text) and Path(temporary).read_bytes() == text
        origin = self._origin(arrival)
        return origin is not None and _same(temporary, origin)

    def _origin(self, arrival: Arrival) -> str | None:
        """The input that the job was given under this name."""
        for source in self._sources if arrival.name else ():
            name = PurePosixPath(arrival.name or "")
            if name.is_relative_to(source.name):
                path = os.path.normpath(os.path.join(source.path, name.relative_to(source.name)))
                if os.path.exists(path):
                    return path
        return None

    @cached_property
    def _sources(self) -> list[Source]:
        spec, found = self._pickup.spec, []
        for each in spec.inputs:
            try:
                found += sources_of(each, spec.directory)
            except InvalidError:
                continue  # the user has removed it since
        return found


def _same(one: str, other: str) -> bool:
    filecmp.clear_cache()
    return os.path.isfile(other) and filecmp.cmp(one, other, shallow=False)


def _free_name(path: str, tag: str, content: str) -> str:
    """`result.txt` becomes `result.TAG.txt`."""
    stem, suffix = os.path.splitext(path)
    names = (f"{stem}.{tag}{f'-{n}' if n > 1 else ''}{suffix}" for n in count(1))
    return next(name for name in names if not os.path.lexists(name) or _same(content, name))


def _append(temporary: str, path: str) -> None:
    """Twice, if the daemon dies between this and its commit. Appending cannot be undone or recognised."""
    with open(temporary, "rb") as source, open(path, "ab") as file:
        size = file.tell()
        try:
            shutil.copyfileobj(source, file)
            file.flush()
        except OSError:
            os.truncate(path, size)
            raise
        os.fsync(file.fileno())

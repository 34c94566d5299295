"""Give results their real names. No file that is already there is lost unless the job asked for that."""

import contextlib
import filecmp
import os
import threading
from collections.abc import Callable
from functools import cached_property, partial
from itertools import count
from pathlib import Path, PurePosixPath

from broker.files.appending import append
from broker.files.inputs import sources_of
from broker.files.syncing import sync_all
from broker.files.unpacking import Arrival, Consignment
from broker.model.actions import Pickup
from broker.model.errors import InvalidError, encodable
from broker.model.events import Delivery
from broker.model.spec import IfExists
from broker.model.spool import returns_everything

MAX_NOTES = 10

Books = Callable[[Pickup, str], str]  # names the book of one attempt's appending to one file

# Looking whether a name is free, and taking it, is one step for all transfers. With many locks,
# comparing one large file holds up few others.
_naming = [threading.Lock() for _ in range(256)]


def deliver(consignments: list[Consignment], books: Books) -> list[Delivery]:
    """Safe to repeat after a crash: a file that is home already is recognised."""
    arrivals = [arrival for consignment in consignments for arrival in consignment.arrivals.values()]
    try:
        sync_all([arrival.temporary for arrival in arrivals if arrival.temporary and arrival.size])
        for consignment in consignments:
            _Courier(consignment, books).deliver_all()
        directories = {arrival.destination.path.rpartition("/")[0] or "/" for arrival in arrivals}
        sync_all(list(filter(os.path.isdir, directories)))
    except OSError as error:
        for consignment in consignments:
            consignment.fail(consignment.pickup.spec.directory, error)
    for consignment in consignments:
        consignment.discard()
    return [_delivery(consignment) for consignment in consignments]


def _delivery(consignment: Consignment) -> Delivery:
    pickup, notes = consignment.pickup, consignment.notes
    owed = () if pickup.superseded else (*(pickup.spec.outputs or ()), *pickup.carried)
    missing = tuple(each.name for each in owed if not each.optional and each not in consignment.produced)
    if len(notes) > MAX_NOTES:
        notes = [*notes[:MAX_NOTES], f"and {len(notes) - MAX_NOTES} more of the kind"]
    problem = consignment.problem and encodable(consignment.problem)
    return Delivery(pickup.place, missing, tuple(map(encodable, notes)), problem, logs=consignment.logs)


class _Courier:
    def __init__(self, consignment: Consignment, books: Books) -> None:
        self._consignment, self._books = consignment, books
        self._pickup, self._note = consignment.pickup, consignment.notes.append

    def deliver_all(self) -> None:
        # Links last, so that nothing of this archive is written through one.
        for arrival in sorted(self._consignment.arrivals.values(), key=lambda each: each.link is not None):
            try:
                self._deliver(arrival)
            except OSError as error:
                self._consignment.fail(arrival.destination.path, error)

    def _deliver(self, arrival: Arrival) -> None:
        path, logs = arrival.destination.path, self._consignment.logs
        if arrival.link is not None:
            self._link(arrival, arrival.link)
        elif not arrival.temporary:
            if not self._origin(arrival) and not os.path.lexists(path):
                os.makedirs(path, exist_ok=True)
        elif not self._is_unchanged_input(arrival, arrival.temporary):
            with _naming[hash(path.rpartition("/")[2]) % len(_naming)]:
                path = self._file(arrival, arrival.temporary)
            if arrival.log and (arrival.name or arrival.log not in logs):
                logs[arrival.log] = path

    def _file(self, arrival: Arrival, temporary: str) -> str:
        """Returns the name that it got."""
        path, if_exists, *_ = arrival.destination
        if if_exists is IfExists.APPEND:
            append(temporary, path, self._books(self._pickup, f"{arrival.name or arrival.log} {path}"))
        elif not os.path.lexists(path):
            os.rename(temporary, path)
            arrival.temporary = None
        elif _same(temporary, path):
            pass
        elif (
            if_exists is IfExists.KEEP_OLD
            or os.path.isdir(path)
            or os.lstat(path).st_ctime >= self._pickup.since
        ):
            other = _free_name(partial(tagged, path, str(self._pickup.job)), temporary)
            os.rename(temporary, other)
            self._note(f"{path} was taken, so this job's is {os.path.basename(other)}")
            return other
        elif if_exists is IfExists.OVERWRITE or self._origin(arrival) == os.path.normpath(path):
            os.rename(temporary, path)
            self._note(f"{path} was replaced")
        else:
            other = _free_name(partial(_outdated, path, str(self._pickup.job)), path)
            os.rename(path, other)
            os.rename(temporary, path)
            self._note(f"the earlier {path} is now {os.path.basename(other)}")
        return path

    def _link(self, arrival: Arrival, target: str) -> None:
        """Only a link that stays among the job's own results is made."""
        (path, _, _, depth), name = arrival.destination, arrival.name
        parts = PurePosixPath(target).parts
        climbs = parts.count("..")
        parent = os.path.dirname(path)
        top = Path(path).parents[max(depth, 0)].resolve()
        landing = Path(parent).resolve().joinpath(*parts[:climbs]).resolve()
        if os.path.isabs(target) or ".." in parts[climbs:] or not landing.is_relative_to(top):
            self._note(f"the link {name} was left out: it points to {target}, outside the job's directory")
        elif not os.path.lexists(path):
            os.makedirs(parent, exist_ok=True)
            os.symlink(target, path)
        elif not os.path.islink(path) or os.readlink(path) != target:
            self._note(f"the link {name} to {target} was left out: {path} exists")

    def _is_unchanged_input(self, arrival: Arrival, temporary: str) -> bool:
        spec = self._pickup.spec
        if not spec.inputs or not returns_everything(spec):
            return False
        for each in spec.inputs:
            if each.text is not None and each.name == arrival.name:
                text = each.text.encode()
                return arrival.size == len(text) and Path(temporary).read_bytes() == text
        origin = self._origin(arrival)
        return origin is not None and _same(temporary, origin)

    def _origin(self, arrival: Arrival) -> str | None:
        """The input that the job was given under this name."""
        parts = arrival.name.split("/") if arrival.name and self._sources else []
        for length in range(len(parts), -1, -1) if parts else ():
            if source := self._sources.get("/".join(parts[:length]) or "."):
                path = os.path.normpath(os.path.join(source, *parts[length:]))
                if os.path.exists(path):
                    return path
        return None

    @cached_property
    def _sources(self) -> dict[str, str]:
        """The inputs' paths by their names."""
        spec, found = self._pickup.spec, dict[str, str]()
        for each in spec.inputs:
            with contextlib.suppress(InvalidError):  # the user has removed it since
                found |= {name: path for path, name in sources_of(each, spec.directory)}
        return found


def tagged(path: str, tag: str, number: int) -> str:
    """`result.txt` becomes `result.TAG.txt`, then `result.TAG-2.txt`."""
    stem, suffix = os.path.splitext(path)
    return _extended(stem, tag, number, suffix[:50])


def _outdated(path: str, job: str, number: int) -> str:
    """The tag goes last, so that `*.txt` does not pick up what a failed try left."""
    return _extended(path, f"before-{job}", number)


def _extended(path: str, tag: str, number: int, suffix: str = "") -> str:
    directory, stem = os.path.split(path)
    ending = f".{tag}{f'-{number}' if number > 1 else ''}{suffix}"
    while len(os.fsencode(stem + ending)) > 255:
        stem = stem[:-1]
    return os.path.join(directory, stem + ending)


def _same(one: str, other: str) -> bool:
    filecmp.clear_cache()
    return os.path.isfile(other) and filecmp.cmp(one, other, shallow=False)


def _free_name(numbered: Callable[[int], str], content: str) -> str:
    return next(name for name in map(numbered, count(1)) if not os.path.lexists(name) or _same(content, name))

"""Read an archive of results into temporary files beside their destinations.

The archive is a site's word, not ours: its names only select among the destinations that the jobs asked for.
"""

import contextlib
import hashlib
import os
import shutil
import tarfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import IO

from broker.files.destinations import (
    Destination,
    destinations,
    is_joined,
    log_destination,
    log_named,
    stream_of,
)
from broker.model.actions import Pickup
from broker.model.spec import Output
from broker.model.spool import output_root
from broker.model.units import KIB

_BUFFER = 64 * KIB


@dataclass
class Arrival:
    destination: Destination
    name: str | None  # under the job's directory; None for a log that the runner kept
    log: str | None = None  # `stdout` or `stderr`, if it is one of them
    temporary: str | None = None  # for a file
    link: str | None = None  # with neither, it is a directory


@dataclass
class Consignment:
    """What has come for one attempt."""

    pickup: Pickup
    arrivals: dict[str, Arrival] = field(default_factory=dict)  # by destination
    produced: set[Output] = field(default_factory=set)
    notes: list[str] = field(default_factory=list)
    logs: dict[str, str] = field(default_factory=dict)
    problem: str | None = None

    def fail(self, path: str, error: OSError) -> None:
        self.problem = (
            self.problem or f"{path} cannot be written ({error.strerror}); free space or allow writing there"
        )

    def discard(self) -> None:
        for arrival in self.arrivals.values():
            if arrival.temporary:
                with contextlib.suppress(OSError):
                    os.unlink(arrival.temporary)


class Unpacker:
    def __init__(self, pickups: Sequence[Pickup]) -> None:
        self.consignments = {(each.place.token, str(each.place.slot)): Consignment(each) for each in pickups}
        self._received: dict[str, str] = {}  # temporary files by their names in the archive, for hard links

    def read(self, stream: IO[bytes]) -> None:
        """`xargs` may have run tar several times, so read on past the end of each archive."""
        with tarfile.open(fileobj=stream, mode="r|", ignore_zeros=True, bufsize=_BUFFER) as archive:
            for member in archive:
                token, slot, *rest = *PurePosixPath(member.name).parts, "", ""
                if (consignment := self.consignments.get((token, slot))) and ".." not in rest:
                    for arrival in _arrivals(consignment, PurePosixPath(*rest), member):
                        self._take(archive, member, consignment, arrival)

    def discard(self) -> None:
        for consignment in self.consignments.values():
            consignment.discard()

    def _take(
        self, archive: tarfile.TarFile, member: tarfile.TarInfo, consignment: Consignment, arrival: Arrival
    ) -> None:
        path = arrival.destination.path
        if member.issym():
            arrival.link = member.linkname
        elif not member.isdir():
            # The same name on every try, so that a crash leaves nothing that the next try does not clear.
            key = hashlib.sha256(os.fsencode(f"{consignment.pickup.place}{path}")).hexdigest()[:16]
            arrival.temporary = os.path.join(os.path.dirname(path), f".broker-part-{key}")
        consignment.arrivals[path] = arrival
        try:
            if arrival.temporary:
                self._write(archive, member, arrival.temporary)
        except OSError as error:
            consignment.fail(path, error)
            with contextlib.suppress(OSError):
                os.unlink(consignment.arrivals.pop(path).temporary or "")

    def _write(self, archive: tarfile.TarFile, member: tarfile.TarInfo, temporary: str) -> None:
        os.makedirs(os.path.dirname(temporary), exist_ok=True)
        earlier = self._received.get(member.linkname if member.islnk() else member.name)
        if member.islnk() and not earlier:
            raise OSError(0, "it is a hard link to a file that did not arrive")
        mode = 0o777 if member.mode & 0o100 else 0o666
        mode &= 0o700 if not member.mode & 0o077 else 0o777  # what the job kept private stays so
        descriptor = os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW, mode)
        with (
            open(descriptor, "wb") as file,
            open(earlier, "rb") if earlier else _contents(archive, member) as source,
        ):
            shutil.copyfileobj(source, file, 4 * _BUFFER)
        self._received[member.name] = temporary


def _contents(archive: tarfile.TarFile, member: tarfile.TarInfo) -> IO[bytes]:
    contents = archive.extractfile(member)
    assert contents, "only files get here"
    return contents


def _arrivals(consignment: Consignment, name: PurePosixPath, member: tarfile.TarInfo) -> list[Arrival]:
    pickup = consignment.pickup
    spec = pickup.spec
    if str(name) in ("stdout", "stderr"):
        stream = stream_of(spec, str(name))
        unused = (
            pickup.superseded or (stream and stream.at_site) or (str(name) == "stderr" and is_joined(spec))
        )
        wanted = member.isreg() and (member.size or not unused)
        found = (
            [Arrival(log_destination(pickup, str(name), pickup.superseded), None, str(name))]
            if wanted
            else []
        )
    elif name.is_relative_to(root := output_root(spec)) and not pickup.superseded:
        inside = name.relative_to(root)
        found = [
            Arrival(destination, str(inside), log_named(spec, inside))
            for destination in destinations(spec, inside)
        ]
        consignment.produced.update(each.destination.output for each in found if each.destination.output)
        if found and not (member.isreg() or member.isdir() or member.issym() or member.islnk()):
            consignment.notes.append(f"{inside} was left out: it is not a file, a directory or a link")
            return []
    else:
        return []
    fresh = {
        each.destination.path: each for each in found if each.destination.path not in consignment.arrivals
    }
    return [each for path, each in fresh.items() if path != os.devnull]

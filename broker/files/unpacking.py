"""Read an archive of results into temporary files beside their destinations.

The archive is a site's word, not ours: its names only select among the destinations that the jobs asked for.
"""

import contextlib
import hashlib
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import IO

from broker.files import tar
from broker.files.destinations import Destination, Routes, is_joined, log_destination, parts_of, stream_of
from broker.files.syncing import begin_sync
from broker.model.actions import Pickup
from broker.model.spec import Output
from broker.model.spool import output_root
from broker.model.units import MIB

_CREATE = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW


@dataclass(slots=True)
class Arrival:
    destination: Destination
    name: str | None  # under the job's directory; None for a log that the runner kept
    log: str | None = None  # `stdout` or `stderr`, if it is one of them
    temporary: str | None = None  # for a file
    size: int = 0
    link: str | None = None  # with neither that nor `temporary`, it is a directory


@dataclass
class Consignment:
    """What has come for one attempt."""

    pickup: Pickup
    arrivals: dict[tuple[str, str | None], Arrival] = field(default_factory=dict)  # by destination and origin
    produced: set[Output] = field(default_factory=set)
    notes: list[str] = field(default_factory=list)
    logs: dict[str, str] = field(default_factory=dict)
    problem: str | None = None

    def __post_init__(self) -> None:
        self.routes = Routes(self.pickup.spec, self.pickup.carried)
        self.root = parts_of(output_root(self.pickup.spec))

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
    def __init__(
        self, pickups: Sequence[Pickup], on_temporary: Callable[[Pickup, str], None] = lambda *_: None
    ) -> None:
        self._on_temporary = on_temporary
        self.consignments = {(each.place.token, str(each.place.slot)): Consignment(each) for each in pickups}
        self._received: dict[str, str] = {}  # temporary files by their names in the archive, for hard links

    def read(self, stream: IO[bytes]) -> None:
        archive = tar.Reader(stream)
        for member in archive:
            parts = parts_of(member.name)
            if len(parts) > 2 and (consignment := self.consignments.get((parts[0], parts[1]))):
                for arrival in _arrivals(consignment, parts[2:], member) if ".." not in parts else ():
                    self._take(archive, member, consignment, arrival)

    def discard(self) -> None:
        for consignment in self.consignments.values():
            consignment.discard()

    def _take(self, archive: tar.Reader, member: tar.Member, consignment: Consignment, new: Arrival) -> None:
        key = (path := new.destination.path), new.name or new.log
        if path == os.devnull or consignment.arrivals.setdefault(key, new) is not new:
            return
        if member.kind == tar.LINK:
            new.link = member.link
        elif member.kind != tar.DIRECTORY:
            # The same name on every try, so that a crash leaves nothing that the next try does not clear.
            mark = hashlib.blake2s(os.fsencode(f"{member.name}{path}"), digest_size=10)
            new.temporary = f"{path.rpartition('/')[0]}/.broker-part-{mark.hexdigest()}"
            self._on_temporary(consignment.pickup, new.temporary)
            try:
                new.size = self._write(archive, member, new.temporary)
            except OSError as error:
                consignment.fail(path, error)
                with contextlib.suppress(OSError):
                    os.unlink(new.temporary)
                del consignment.arrivals[key]

    def _write(self, archive: tar.Reader, member: tar.Member, temporary: str) -> int:
        earlier = self._received.get(member.link if member.kind == tar.HARD_LINK else member.name)
        if member.kind == tar.HARD_LINK and not earlier:
            raise OSError(0, "it is a hard link to a file that did not arrive")
        mode = 0o777 if member.mode & 0o100 else 0o666
        mode &= 0o700 if not member.mode & 0o077 else 0o777  # what the job kept private stays so
        try:
            descriptor = os.open(temporary, _CREATE, mode)
        except FileNotFoundError:
            os.makedirs(os.path.dirname(temporary), exist_ok=True)
            descriptor = os.open(temporary, _CREATE, mode)
        try:
            size = _fill(descriptor, _contents(earlier) if earlier else archive.contents(), member.size)
        finally:
            os.close(descriptor)
        self._received[member.name] = temporary
        return size


def _fill(descriptor: int, chunks: Iterable[bytes], expected: int) -> int:
    size = begun = 0
    for chunk in chunks:
        size += len(chunk)
        while (written := os.write(descriptor, chunk)) < len(chunk):
            chunk = chunk[written:]
        if size - begun >= 16 * MIB:
            begin_sync(descriptor, begun, size)
            begun = size
    if size < expected:  # another copy of it could not be written, and has used the start up
        raise OSError(0, "it did not arrive whole")
    return size


def _contents(path: str) -> Iterator[bytes]:
    with open(path, "rb") as file:
        while chunk := file.read(tar.CHUNK):
            yield chunk


def _arrivals(consignment: Consignment, parts: list[str], member: tar.Member) -> list[Arrival]:
    pickup, routes, root = consignment.pickup, consignment.routes, consignment.root
    if parts in (["stdout"], ["stderr"]):
        log, spec = parts[0], pickup.spec
        stream = stream_of(spec, log)
        unused = pickup.superseded or (stream and stream.at_site) or (log == "stderr" and is_joined(spec))
        wanted = member.kind == tar.FILE and (member.size or not unused)
        return [Arrival(log_destination(pickup, log, pickup.superseded), None, log)] if wanted else []
    if pickup.superseded or parts[: len(root)] != root:
        return []
    inside = parts[len(root) :]
    name, found = "/".join(inside) or ".", routes.destinations(inside)
    if found and member.kind not in (tar.FILE, tar.DIRECTORY, tar.LINK, tar.HARD_LINK):
        consignment.notes.append(f"{name} was left out: it is not a file, a directory or a link")
        return []
    if member.kind != tar.LINK:  # a link that was asked for by name comes as what it points to, if anything
        consignment.produced.update([each.output for each in found if each.output])
    return [Arrival(destination, name, routes.logs.get(name)) for destination in found]

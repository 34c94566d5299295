"""Reads an archive of results into temporary directories beside their destinations.

The site's archive is not trusted: its names only select among the destinations that the jobs asked for.
"""

import os
import shutil
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import IO

from blake3 import blake3

from broker.model.actions import ResultRequest
from broker.model.spec import Output
from broker.model.spool import output_root
from broker.model.units import GIB, MIB
from broker.staging import tar
from broker.staging.durable_writes import begin_sync
from broker.staging.inputs.ignore import PART_PREFIX
from broker.staging.results.destinations import (
    Destination,
    DestinationMap,
    Folder,
    Folders,
    is_joined,
    log_destination,
    parts_of,
    stream_of,
)
from broker.staging.results.modes import make_directories
from broker.staging.store.digests import open_file, read_range
from broker.staging.store.manifest import Kind

LARGEST_HASHED_HOLES = GIB  # A larger sparse file gets no digest, since hashing its holes takes long.

_CREATE = os.O_WRONLY | os.O_CREAT | os.O_EXCL
_KINDS = {tar.FILE: Kind.FILE, tar.HARD_LINK: Kind.FILE, tar.DIRECTORY: Kind.DIRECTORY, tar.LINK: Kind.LINK}


@dataclass(slots=True, eq=False)
class ReceivedFile:
    """A file, a directory or a link."""

    destination: Destination
    name: str | None  # under the job's directory; None for a log that the runner kept
    log: str | None  # `stdout` or `stderr`, if it is one of them
    kind: Kind
    folder: Folder  # the directory that holds it, or the directory itself
    basename: str
    mode: int
    mtime_ns: int
    size: int = 0
    digest: bytes = b""  # a file's hash, or a link's target
    temporary: str | None = None  # where a file waits for its real name

    @property
    def path(self) -> str:
        return f"{self.folder.actual}/{self.basename}" if self.basename else self.folder.actual


@dataclass
class AttemptResults:
    """Everything that has been received for one attempt."""

    request: ResultRequest
    folders: Folders
    # The key is the destination, with the file's name in the job.
    files: dict[tuple[str, str | None], ReceivedFile] = field(default_factory=dict)
    parts: dict[str, str] = field(default_factory=dict)  # the temporary directories, by their parents
    produced: set[Output] = field(default_factory=set)
    broken_links: dict[Output, str] = field(default_factory=dict)  # outputs that are links to nothing
    notes: list[str] = field(default_factory=list)
    logs: dict[str, str] = field(default_factory=dict)
    problem: str | None = None
    withheld: bool = False
    are_in_out_dir: bool = False  # set by a remote client, which does not know each job's --out-dir

    def __post_init__(self) -> None:
        self.destinations = DestinationMap(self.request)
        self.root = parts_of(output_root(self.request.spec))

    def fail(self, path: str, error: OSError) -> None:
        problem = f"{path} cannot be written ({error.strerror}); free space or allow writing there"
        self.problem = self.problem or problem

    def leave_out(self, note: str) -> None:
        self.notes.append(note)
        self.withheld = True

    def discard(self) -> None:
        for directory in self.parts.values():
            shutil.rmtree(directory, ignore_errors=True)


class Unpacker:
    """`on_temporary` is called with each temporary directory before it is made."""

    def __init__(
        self,
        requests: Sequence[ResultRequest],
        on_temporary: Callable[[ResultRequest, str], None] = lambda *_: None,
        confined_to: str | None = None,
    ) -> None:
        self.results = {
            each.directory: AttemptResults(each, Folders(str(each.job), confined_to)) for each in requests
        }
        self._on_temporary = on_temporary
        self._received: dict[str, ReceivedFile] = {}  # by their names in the archive, for hard links

    def read(self, stream: IO[bytes], prefix: str = "") -> None:
        """`prefix` is put before each name of the archive."""
        archive = tar.Reader(stream)
        special: dict[str, tar.Member] = {}
        for member in archive:
            # Symbolic links and pipes can have hard links too, which are of the same kind.
            if member.kind == tar.HARD_LINK and member.link in special:
                member = special[member.link]._replace(name=member.name)
            elif member.kind not in (tar.FILE, tar.HARD_LINK, tar.DIRECTORY):
                special[member.name] = member
            parts = parts_of(prefix + member.name)
            results = self.results.get("/".join(parts[:2]))
            if not results or len(parts) < 3 or ".." in parts:
                continue
            for destination, name, log in _wanted(results, parts[2:], member):
                if destination.path == os.devnull or (destination.path, name or log) in results.files:
                    continue
                if not self._take(archive, member, results, destination, name, log):
                    break  # The failed copy may have consumed the start of the contents.

    def discard(self) -> None:
        for results in self.results.values():
            results.discard()

    def _take(
        self,
        archive: tar.Reader,
        member: tar.Member,
        results: AttemptResults,
        destination: Destination,
        name: str | None,
        log: str | None,
    ) -> bool:
        kind, path = _KINDS[member.kind], destination.path
        directory, _, basename = (path, "", "") if kind is Kind.DIRECTORY else path.rpartition("/")
        mtime_ns = min(max(member.mtime_ns, 0), time.time_ns())
        try:
            folder = results.folders.locate(directory)
            mode = (member.mode & 0o777 if name else 0o666) & ~(results.request.spec.umask or 0)
            file = ReceivedFile(destination, name, log, kind, folder, basename, mode, mtime_ns)
            if folder.is_in_spool and name and not log:  # A copied ticket could start a job again.
                return True
            if kind is Kind.LINK:
                file.digest = os.fsencode(member.link)
            elif kind is Kind.FILE:
                self._write(archive, member, results, file)
        except OSError as error:
            results.fail(path, error)
            return False
        results.files[path, name or log] = file
        return True

    def _write(
        self, archive: tar.Reader, member: tar.Member, results: AttemptResults, file: ReceivedFile
    ) -> None:
        earlier = self._received.get(member.link if member.kind == tar.HARD_LINK else member.name)
        if member.kind == tar.HARD_LINK and not earlier:
            raise OSError(0, "it is a hard link to a file that did not arrive")
        descriptor, file.temporary = self._create(results, file)
        try:
            size = member.size if member.sparse_size is None else member.sparse_size
            runs, file.size = (_copy_of(earlier), earlier.size) if earlier else (archive.runs(member), size)
            is_sparse = not earlier and member.sparse_size is not None
            file.digest = _fill(descriptor, runs, file.size, is_sparse=is_sparse)
            if file.name or results.request.spec.umask is not None:  # A log has no mode of its own.
                os.fchmod(descriptor, file.mode | 0o400)
            os.utime(descriptor, ns=(time.time_ns(), file.mtime_ns))
        except OSError:
            os.unlink(file.temporary)
            raise
        finally:
            os.close(descriptor)
        self._received[member.name] = file

    def _create(self, results: AttemptResults, file: ReceivedFile) -> tuple[int, str]:
        """Create new directories inside the temporary one, so that each can be renamed whole."""
        folder = file.folder
        part = results.parts.get(folder.existing) or self._make_part(results, folder.existing)
        directory = part + folder.actual[len(folder.existing) :]
        path = f"{directory}/{file.basename}"
        try:
            return os.open(path, _CREATE, 0o666), path
        except FileNotFoundError:
            make_directories(directory, results.request.spec.umask)
        except (FileExistsError, NotADirectoryError):  # Another result has this destination too.
            path = f"{part}/{PART_PREFIX}{len(results.files)}"
        return os.open(path, _CREATE, 0o666), path

    def _make_part(self, results: AttemptResults, existing: str) -> str:
        """Use the same name on every try, so that the next try clears what a crash has left."""
        request = results.request
        part = f"{existing}/{PART_PREFIX}{request.place.token}-{request.place.slot}"
        self._on_temporary(request, part)
        try:
            os.mkdir(part, 0o700)
        except FileExistsError:
            shutil.rmtree(part)
            os.mkdir(part, 0o700)
        results.parts[existing] = part
        return part


def _fill(descriptor: int, runs: Iterable[tuple[int, bytes]], size: int, *, is_sparse: bool) -> bytes:
    """Write the runs, and return the digest of the whole file."""
    hasher, end, begun = blake3(), 0, 0
    is_hashed = not is_sparse or size <= LARGEST_HASHED_HOLES
    for offset, data in runs:
        if not end <= offset <= size - len(data):
            raise tar.DamagedArchiveError("a sparse file's map is garbled")
        if is_hashed:
            _hash_hole(hasher, offset - end)
            hasher.update(data)
        end = offset + len(data)
        while (written := os.pwrite(descriptor, data, end - len(data))) < len(data):
            data = data[written:]
        if end - begun >= 16 * MIB:
            begin_sync(descriptor, begun, end)
            begun = end
    if is_sparse:
        os.ftruncate(descriptor, size)
        _hash_hole(hasher, (size - end) * is_hashed)
    return hasher.digest() if is_hashed else b""


def _hash_hole(hasher: blake3, size: int) -> None:
    for start in range(0, size, MIB):
        hasher.update(bytes(min(size - start, MIB)))


def _copy_of(earlier: ReceivedFile) -> Iterator[tuple[int, bytes]]:
    offset = 0
    with open_file(earlier.temporary or "") as descriptor:
        for data in read_range(descriptor, 0, earlier.size):
            yield offset, data
            offset += len(data)


def _wanted(
    results: AttemptResults, parts: list[str], member: tar.Member
) -> list[tuple[Destination, str | None, str | None]]:
    """Return the member's destinations, each with its name in the job's directory and its log, if any."""
    request, root = results.request, results.root
    if parts in (["stdout"], ["stderr"]):
        log, spec = parts[0], request.spec
        stream = stream_of(spec, log)
        unused = request.superseded or (stream and stream.at_site) or (log == "stderr" and is_joined(spec))
        is_wanted = member.kind == tar.FILE and (member.size or not unused) and not request.kept_as
        return [(log_destination(request, log, request.superseded), None, log)] if is_wanted else []
    if request.superseded or parts[: len(root)] != root:
        return []
    inside = parts[len(root) :]
    name, found = "/".join(inside) or ".", results.destinations.destinations(inside)
    if member.kind == tar.LINK and name in results.destinations.data_sets:
        return []
    if not found:
        results.withheld |= ".git" in inside
        return []
    if member.kind not in _KINDS:
        results.leave_out(f"{name} was left out: it is not a file, a directory or a link")
        return []
    if member.kind == tar.LINK:
        # If an output names a link whose target exists, that target came earlier in the stream.
        named = [each.output for each in found if each.output and parts_of(each.output.name) == inside]
        results.broken_links |= dict.fromkeys(named, member.link)
        found = [each for each in found if each.output not in named]
    else:
        results.produced.update([each.output for each in found if each.output])
    return [(destination, name, results.destinations.logs.get(name)) for destination in found]

"""The gateway's side of a remote client's transfers. All of this runs under the user's own uid.

Each submit has an upload, ~/.broker-remote/NAME. Its `files` mirrors the client's file system, so that
relative paths keep their meaning. Its receipt lists the files that the client has; all others are results.
"""

import json
import os
import re
import shutil
import tarfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal
from weakref import WeakValueDictionary

import msgspec

from broker.model.errors import InvalidError, NotFoundError, UnavailableError
from broker.model.validation import leaves_directory
from broker.model.views import CHUNK_BYTES, MAX_FILES, REMOTE_DIRECTORY
from broker.staging.client_contents import ContentIndex, RemoteFile, copy_if_intact, write_file
from broker.staging.durable_writes import sync, sync_all

FETCHED = "fetched"  # This file holds the upload's size, and has the time of the fetch.
ORIGIN = "origin.json"  # This file names the daemon, since several may share a home, and the submit's key.

_IN_UPLOAD = re.compile(rf"/{re.escape(REMOTE_DIRECTORY)}/([0-9a-f]{{32}})/files")
_BLOCK = 4096
_locks: WeakValueDictionary[str, threading.RLock] = WeakValueDictionary()
_finding_lock = threading.Lock()

Part = Literal["inputs.tar", "manifest.json"]


def directory_of(home: str, name: str) -> str:
    if not re.fullmatch(r"[0-9a-f]{32}", name):
        raise InvalidError(f"{name!r} cannot name luggage; use 32 hexadecimal digits")
    return os.path.join(home, REMOTE_DIRECTORY, name)


def upload_in(directory: str) -> re.Match[str] | None:
    """Find the upload in a job's directory. The group is its name, and the client's path follows."""
    return _IN_UPLOAD.search(directory)


def create(place: str, installation: str, key: str) -> None:
    with using(place):
        Path(place).parent.mkdir(0o700, exist_ok=True)
        Path(place).mkdir(0o700, exist_ok=True)
        _record_origin(place, installation, key)
        Path(place, "inputs.tar").touch()


def write(place: str, part: Part, offset: int, piece: bytes) -> None:
    with using(place), open(f"{place}/{part}", "ab") as file:
        if offset > file.tell():
            raise InvalidError(f"the piece at {offset} would leave a gap; send the pieces in order")
        file.truncate(offset)
        file.write(piece)


def match(place: str, most_bytes: int) -> list[str]:
    """Make the manifest's files from earlier uploads, and return the digests of the contents that lack."""
    with using(place):
        if _receipt_file(place).exists():
            return []
        manifest = _manifest(place)
        _check_limits(len(manifest), sum(each.size for each in manifest), most_bytes)
        known = ContentIndex(Path(place).parent).find({each.digest for each in manifest})
        for each in manifest:
            path = _below(place, each.path)
            if each.digest in known and not copy_if_intact(known[each.digest], each, path):
                del known[each.digest]
        return sorted({each.digest for each in manifest} - known.keys())


def unpack(place: str, directory: str, most_bytes: int) -> None:
    """Create only files and directories, so that no link can lead out. Results come from `directory`."""
    with using(place):
        if not _receipt_file(place).exists():
            manifest = _manifest(place)
            paths = _extract_all(place, manifest, most_bytes)
            (top := _below(place, directory.lstrip("/"))).mkdir(parents=True, exist_ok=True)
            versions = _versions(place, top)
            sync_all([os.path.join(top, name) for name in versions])
            _save(_receipt_file(place), {"top": str(top), "sent": versions})
            ContentIndex(Path(place).parent).add(Path(place).name, paths)
        for part in ("inputs.tar", "manifest.json"):
            Path(place, part).unlink(missing_ok=True)


def pack_results(place: str) -> int:
    """Archive the results that have not been fetched, and return the size of the archive."""
    with using(place):
        receipt = _load(_receipt_file(place))
        versions = _versions(place, top := Path(receipt["top"]))
        names = [name for name in _results(receipt, versions) if not leaves_directory(name)]
        if not names and Path(place, FETCHED).exists():
            raise _fetched_already(place)
        _save(Path(place, "packed.json"), receipt | {"sent": versions})
        return _archive(place, top, names)


def pack_files(place: str, directory: str, stems: Sequence[str]) -> int:
    """Archive the files of a directory whose names, up to their first dots, are among `stems`."""
    with using(place):
        top, wanted = _below(place, directory.lstrip("/")), set(stems)
        files = (each for each in top.iterdir() if each.name.partition(".")[0] in wanted and each.is_file())
        return _archive(place, top, [each.name for each in files])


def read(place: str, offset: int) -> bytes:
    with using(place), open(f"{place}/results.tar", "rb") as archive:
        archive.seek(offset)
        return archive.read(CHUNK_BYTES)


def mark_fetched(place: str, installation: str) -> None:
    """Record that the client has what was last packed."""
    with using(place):
        Path(place, "results.tar").unlink(missing_ok=True)
        with suppress(FileNotFoundError):  # The request may be a repeat.
            Path(place, "packed.json").replace(_receipt_file(place))
            _record_origin(place, installation, "")  # An upload of the first release has none.
            _save(Path(place, FETCHED), size_of(place))


def has_results(place: str) -> bool:
    """Tell whether the upload has files that its client lacks."""
    with using(place):
        if not _receipt_file(place).exists():
            return False
        receipt = _load(_receipt_file(place))
        return bool(_results(receipt, _versions(place, Path(receipt["top"]))))


def size_of(place: str) -> int:
    """Each file counts as at least a block, so that a limit of size is also one of number."""
    return sum(max(each.st_size, _BLOCK) for _, each in _walk(place))


def remove(place: str, spares_results: bool) -> None:
    with using(place):
        if os.path.lexists(place) and not (spares_results and has_results(place)):
            shutil.rmtree(place)
            ContentIndex(Path(place).parent).forget(Path(place).name)


@contextmanager
def using(place: str) -> Iterator[None]:
    """Lock the upload, since a request that was cut off may still be at work when it is repeated."""
    with _finding_lock:
        lock = _locks.setdefault(place, threading.RLock())
    try:
        with lock:
            yield
    except tarfile.TarError as error:
        raise InvalidError(f"the inputs are no whole tar archive ({error}); send them again") from None
    except OSError as error:
        if os.path.isdir(os.path.dirname(place)) and isinstance(error, FileNotFoundError):
            raise _fetched_already(place) from None
        raise UnavailableError(
            f"the gateway cannot use {error.filename or place} ({error.strerror}); check your home there"
        ) from None


def _fetched_already(place: str) -> NotFoundError:
    return NotFoundError(f"the gateway has no results in {place}; they have been fetched already")


def _below(place: str, name: str) -> Path:
    if leaves_directory(name) or "\0" in name:
        raise InvalidError(f"{name!r} leads out of the luggage; use a relative path without ..")
    return Path(place, "files", name)


def _manifest(place: str) -> list[RemoteFile]:
    if not (file := Path(place, "manifest.json")).exists():
        return []
    try:
        return msgspec.convert(_load(file), list[RemoteFile])
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise InvalidError(f"the manifest is no list of files ({error}); send it again") from None


def _check_limits(count: int, size: int, most_bytes: int) -> None:
    if size > most_bytes or count > MAX_FILES:
        raise InvalidError(
            f"the inputs pass {most_bytes:,} bytes (`max_upload`) or {MAX_FILES:,} files; "
            "send fewer, or name large ones by URL"
        )


def _extract_all(place: str, manifest: list[RemoteFile], most_bytes: int) -> dict[str, str]:
    """Complete the upload's files from its archive, and return a path for each digest."""
    digests, sizes = dict[str, str](), {each.path: each.size for each in manifest}
    total = sum(sizes.values())
    with tarfile.open(f"{place}/inputs.tar", "r:") as archive:
        for count, member in enumerate(archive, 1):
            total += max(member.size - sizes.pop(member.name, 0), 0)
            _check_limits(count, total, most_bytes)
            if digest := _extract(archive, member, _below(place, member.name)):
                digests[member.name] = digest
    _check_limits(len(manifest), total, most_bytes)
    paths = {digest: path for path, digest in digests.items()}
    for each in manifest:
        path, twin = _below(place, each.path), paths.get(each.digest)
        if each.path in digests:
            is_there = digests[each.path] == each.digest
        else:
            is_there = path.exists() or bool(twin and copy_if_intact(_below(place, twin), each, path))
        if not is_there:
            raise InvalidError(f"the input /{each.path} changed while it was being sent; submit again")
    return paths | {each.digest: each.path for each in manifest}


def _extract(archive: tarfile.TarFile, member: tarfile.TarInfo, path: Path) -> str | None:
    if member.isdir():
        path.mkdir(parents=True, exist_ok=True)
        path.chmod(member.mode & 0o777 | 0o700)
        return None
    if not member.isfile() or not (content := archive.extractfile(member)):
        raise InvalidError(f"{member.name!r} is neither a file nor a directory; send what it points to")
    mtime_ns = 0
    with suppress(ValueError, OverflowError):
        seconds, _, fraction = member.pax_headers.get("mtime", str(int(member.mtime))).partition(".")
        mtime_ns = int(seconds + fraction[:9].ljust(9, "0"))
    return write_file(content, path, member.mode, mtime_ns)


def _archive(place: str, top: Path, names: Sequence[str]) -> int:
    with tarfile.open(f"{place}/results.tar", "w") as archive:
        for name in names:
            archive.inodes.clear()  # type: ignore[attr-defined]  # Send hard links as files.
            archive.add(top / name, name, recursive=False)
    return os.path.getsize(f"{place}/results.tar")


def _results(receipt: Any, versions: dict[str, list[int]]) -> list[str]:
    """The client still has a file that a result has replaced, so the copy that was set aside is no result."""
    sent = receipt["sent"]
    at_client = set(map(tuple, filter(None, sent.values())))
    return [
        name
        for name, version in versions.items()
        if sent.get(name) != version and not (".before-" in name and tuple(version) in at_client)
    ]


def _versions(place: str, top: Path) -> dict[str, list[int]]:
    """Names are relative to `top`, and a directory's version is empty."""
    return {
        os.path.relpath(each.path, top): (
            [] if each.is_dir(follow_symlinks=False) else [status.st_ino, status.st_size, status.st_mtime_ns]
        )
        for each, status in _walk(f"{place}/files")
        if each.path != str(top)
    }


def _walk(top: str) -> Iterator[tuple[os.DirEntry[str], os.stat_result]]:
    pending = [top]
    while pending:
        with os.scandir(pending.pop()) as listing:
            for each in listing:
                yield each, each.stat(follow_symlinks=False)
                if each.is_dir(follow_symlinks=False):
                    pending.append(each.path)


def _record_origin(place: str, installation: str, key: str) -> None:
    if not Path(place, ORIGIN).exists():
        _save(Path(place, ORIGIN), {"installation": installation, "key": key})


def _receipt_file(place: str) -> Path:
    return Path(place, "receipt.json")


def _load(file: Path) -> Any:
    return json.loads(file.read_bytes())


def _save(file: Path, value: object) -> None:
    (draft := file.with_suffix(".part")).write_text(json.dumps(value))
    sync(str(draft))
    draft.replace(file)

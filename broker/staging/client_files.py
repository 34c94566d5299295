"""The gateway's side of a remote client's transfers. All of this runs under the mapped user's uid.

~/.broker-remote/NAME/files mirrors the client's file system, so that relative paths keep their meaning.
"""

import json
import os
import re
import shutil
import tarfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from broker.model.errors import InvalidError, NotFoundError, UnavailableError
from broker.model.validation import leaves_directory
from broker.model.views import CHUNK_BYTES, MAX_FILES, REMOTE_DIRECTORY


def directory_of(home: str, name: str) -> str:
    if not re.fullmatch(r"[0-9a-f]{32}", name):
        raise InvalidError(f"{name!r} cannot name luggage; use 32 hexadecimal digits")
    return os.path.join(home, REMOTE_DIRECTORY, name)


def create(place: str) -> None:
    with _reporting(place):
        Path(place).parent.mkdir(0o700, exist_ok=True)
        Path(place).mkdir(0o700, exist_ok=True)
        Path(place, "inputs.tar").touch()


def write(place: str, offset: int, piece: bytes) -> None:
    with _reporting(place), open(f"{place}/inputs.tar", "r+b") as archive:
        if offset > archive.seek(0, os.SEEK_END):
            raise InvalidError(f"the piece at {offset} would leave a gap; send the pieces in order")
        archive.seek(offset)
        archive.write(piece)


def unpack(place: str, directory: str, most_bytes: int) -> None:
    """Create only files and directories, so that no link can lead out. Results come from `directory`."""
    files, receipt = Path(place, "files"), Path(place, "receipt.json")
    with _reporting(place):
        if receipt.exists():
            return
        with tarfile.open(f"{place}/inputs.tar", "r:") as archive:
            for count, member in enumerate(archive, 1):
                most_bytes -= member.size
                if most_bytes < 0 or count > MAX_FILES:
                    raise InvalidError(f"the inputs pass `max_upload` or {MAX_FILES:,} files; send fewer")
                _extract(archive, member, _below(files, member.name))
        (top := _below(files, directory.lstrip("/"))).mkdir(parents=True, exist_ok=True)
        receipt.write_text(json.dumps({"top": str(top), "sent": dict(_versions(top))}))
        os.unlink(f"{place}/inputs.tar")


def pack_results(place: str) -> int:
    """Archive everything that is new or changed, and return the size of the archive."""
    with _reporting(place):
        receipt = json.loads(Path(place, "receipt.json").read_text())
        top, inputs = Path(receipt["top"]), set(map(tuple, filter(None, receipt["sent"].values())))
        with tarfile.open(f"{place}/results.tar", "w") as archive:
            for name, version in _versions(top):
                # The client still has an input that a result has replaced, so the old copy is not sent.
                is_set_aside = ".before-" in name and tuple(version) in inputs
                if receipt["sent"].get(name) != version and not is_set_aside:
                    archive.inodes.clear()  # type: ignore[attr-defined]  # Send hard links as files.
                    archive.add(top / name, name, recursive=False)
        return os.path.getsize(f"{place}/results.tar")


def read(place: str, offset: int) -> bytes:
    with _reporting(place), open(f"{place}/results.tar", "rb") as archive:
        archive.seek(offset)
        return archive.read(CHUNK_BYTES)


def remove(place: str) -> None:
    with _reporting(place):
        if os.path.lexists(place):
            shutil.rmtree(place)


def _below(files: Path, name: str) -> Path:
    if leaves_directory(name) or "\0" in name:
        raise InvalidError(f"{name!r} leads out of the luggage; use a relative path without ..")
    return files / name


def _extract(archive: tarfile.TarFile, member: tarfile.TarInfo, path: Path) -> None:
    if member.isdir():
        path.mkdir(parents=True, exist_ok=True)
        path.chmod(member.mode & 0o777 | 0o700)
    elif member.isfile() and (content := archive.extractfile(member)):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)  # An earlier try may have left it read-only.
        with path.open("wb") as file:
            shutil.copyfileobj(content, file)
        path.chmod(member.mode & 0o777 | 0o400)
        with suppress(ValueError, OverflowError):
            seconds, _, fraction = member.pax_headers.get("mtime", str(int(member.mtime))).partition(".")
            os.utime(path, ns=(time.time_ns(), int(seconds + fraction[:9].ljust(9, "0"))))
    else:
        raise InvalidError(f"{member.name!r} is neither a file nor a directory; send what it points to")


def _versions(top: Path) -> Iterator[tuple[str, list[int]]]:
    for directory, directories, files in os.walk(top):
        for path in (Path(directory, name) for name in (*directories, *files)):
            status, is_directory = path.lstat(), path.is_dir() and not path.is_symlink()
            version = [] if is_directory else [status.st_ino, status.st_size, status.st_mtime_ns]
            yield str(path.relative_to(top)), version


@contextmanager
def _reporting(place: str) -> Iterator[None]:
    try:
        yield
    except tarfile.TarError as error:
        raise InvalidError(f"the inputs are no whole tar archive ({error}); send them again") from None
    except OSError as error:
        if os.path.isdir(os.path.dirname(place)) and isinstance(error, FileNotFoundError):
            raise NotFoundError(f"the gateway has no {place}; it has been fetched already") from None
        raise UnavailableError(
            f"the gateway cannot use {error.filename or place} ({error.strerror}); check your home there"
        ) from None

"""Put the results from a gateway into a directory. Nothing there is replaced, and nothing lands outside."""

import filecmp
import os
import shutil
import tarfile
from itertools import chain, count
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import IO

from broker.files.delivering import tagged
from broker.model.errors import UnavailableError
from broker.model.validation import leaves_directory


def put_results(stream: IO[bytes], directory: str, job: str) -> list[str]:
    """Safe to repeat. Returns a note on each file that did not get its own name."""
    notes, top = [], Path(directory).resolve()
    try:
        top.mkdir(parents=True, exist_ok=True)
        with tarfile.open(fileobj=stream, mode="r|") as archive:
            for member in archive:
                path = top / member.name
                if leaves_directory(member.name) or not path.parent.resolve().is_relative_to(top):
                    raise tarfile.TarError(f"{member.name!r} leads out of it")
                if member.isdir():
                    path.mkdir(exist_ok=True)
                elif member.isfile() and (content := archive.extractfile(member)):
                    if (other := _put(content, path, member.mode, job)) != path:
                        notes.append(f"{member.name} was taken, so job {job}'s is {other.name}")
                elif member.issym() and not leaves_directory(member.linkname) and not os.path.lexists(path):
                    path.symlink_to(member.linkname)
                else:
                    notes.append(f"the link {member.name} to {member.linkname} was left out")
    except (OSError, tarfile.TarError) as error:
        raise UnavailableError(
            f"the results cannot be put into {top} ({error}); they stay at the gateway "
            f"for `broker fetch {job} --to DIR`"
        ) from None
    return notes


def _put(content: IO[bytes], path: Path, mode: int, job: str) -> Path:
    with NamedTemporaryFile(dir=path.parent, prefix=".broker-", delete=False) as new:
        try:
            shutil.copyfileobj(content, new)
            new.flush()
            os.fsync(new.fileno())  # the gateway's copy is about to be removed
            os.chmod(new.name, mode & 0o755 | 0o600)
            names = chain([path], (Path(tagged(str(path), job, number)) for number in count(1)))
            while os.path.lexists(name := next(names)):
                if name.is_file() and filecmp.cmp(new.name, name, shallow=False):
                    return name
            return Path(new.name).rename(name)
        finally:
            Path(new.name).unlink(missing_ok=True)

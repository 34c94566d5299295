"""Keep the pickles, results and logs of one executor in a private directory."""

import fcntl
import json
import os
import re
import secrets
import shutil
import time
from contextlib import suppress
from pathlib import Path

from broker.client import Client
from broker.config.paths import Paths
from broker.futures.pickling import write_once
from broker.model.errors import InvalidError, NotFoundError
from broker.model.states import State

_ABANDONED_S = 7 * 86400


def private_directory(paths: Paths) -> Path:
    """The state directory of a shared service is not the user's to write to."""
    own = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state", "broker/state")
    directory = (own if paths.are_shared else Path(paths.state)).with_name("futures")
    directory.parent.mkdir(0o700, parents=True, exist_ok=True)
    directory.mkdir(0o700, exist_ok=True)
    return directory


class RunDirectory:
    """A directory with a name outlasts its program, so that the next run finds the jobs and results."""

    def __init__(self, parent: Path, name: str | None) -> None:
        if name is not None and not (isinstance(name, str) and re.fullmatch(r"\w[\w.-]{0,99}", name)):
            raise InvalidError(f"resume= takes a name of letters, digits, dots and dashes, not {name!r}")
        _remove_abandoned(parent)
        self.path = parent / (f"resume-{name}" if name else f"run-{secrets.token_hex(8)}")
        self.objects = self.path / "objects"
        self.objects.mkdir(parents=True, exist_ok=True)
        if (lock := _lock(self.path)) is None:
            raise InvalidError(f"another executor is using resume={name!r}; end it, or choose another name")
        self._lock: int | None = lock
        # The token is part of each submit's key, so a run that has ended shares no job with the next.
        write_once(self.path / "token", secrets.token_hex(8).encode())
        self.token = (self.path / "token").read_text()

    def close(self, *, keep: bool) -> None:
        lock, self._lock = self._lock, None
        if lock is not None:
            if not keep:
                (self.path / "token").unlink(missing_ok=True)
                shutil.rmtree(self.path, ignore_errors=True)
            os.close(lock)


def recorded_jobs(directory: Path) -> dict[int, str]:
    """Return the id of the latest job of each index of a submit."""
    file = directory / "jobs.json"
    return dict(json.loads(file.read_text())) if file.exists() else {}


def record_jobs(directory: Path, jobs: dict[int, str]) -> None:
    (draft := directory / "jobs.part").write_text(json.dumps(list(jobs.items())))
    draft.replace(directory / "jobs.json")


def usable_jobs(client: Client, jobs: dict[int, str]) -> set[str]:
    """Return the jobs that are done or under way. The others must run again."""
    usable: set[str] = set()
    for array in {each.partition(".")[0] for each in jobs.values()}:
        with suppress(NotFoundError):
            usable.update(
                job.id for job in client.jobs(array) if job.state not in (State.FAILED, State.CANCELLED)
            )
    return usable


def _lock(directory: Path) -> int | None:
    descriptor = os.open(directory / "lock", os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        return None
    return descriptor


def _remove_abandoned(parent: Path) -> None:
    """A program that was killed could not remove its directory."""
    for directory in parent.glob("run-*"):
        with suppress(OSError):
            if directory.stat().st_mtime < time.time() - _ABANDONED_S and (lock := _lock(directory)):
                shutil.rmtree(directory, ignore_errors=True)
                os.close(lock)

"""The lock that keeps a state directory to one process, even if several machines mount it.

A POSIX lock keeps out the processes of this machine, and on NFS and GPFS those of others. Lustre with
`localflock` keeps every lock to one machine, so the file `holder` names the machine as well.
"""

import asyncio
import fcntl
import logging
import os
import struct
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import BinaryIO

from broker.config.heartbeat import remove_heartbeat, write_heartbeat
from broker.config.holder import holder_path, read_holder, this_process
from broker.model.errors import InvalidError, UnavailableError, WrongStateError
from broker.staging.threads import in_thread
from broker.store import backups

log = logging.getLogger(__name__)

WATCH_S = 1
HEARTBEAT_S = 60
_WHOLE_FILE = struct.pack("hhqqi4x", fcntl.F_WRLCK, os.SEEK_SET, 0, 0, 0)


@contextmanager
def sole_use_of(state: str) -> Iterator[None]:
    with closing(_lock(state)):
        _sign(state)
        try:
            yield
        finally:
            with suppress(OSError):
                if read_holder(state) == this_process():
                    os.unlink(holder_path(state))


def check_not_used_elsewhere(state: str) -> None:
    if (holder := read_holder(state)) and holder.is_elsewhere:
        raise UnavailableError(holder.refusal(state))


def forget_holder(state: str, host: str) -> bool:
    """Take the user's word that the daemon on `host` has ended. Return False if none is recorded."""
    if not (holder := read_holder(state)):
        return False
    if holder.host != host:
        raise InvalidError(f"the daemon of {state} was last on {holder.host}, not on {host}; check that one")
    with closing(_lock(state)):
        if read_holder(state) == holder:
            os.unlink(holder_path(state))
    return True


async def exit_when_taken_over(state: str) -> None:
    """Exit abruptly, because closing SQLite would checkpoint a write-ahead log that another daemon uses."""
    while True:
        await asyncio.sleep(WATCH_S)
        with suppress(OSError):  # An unreachable file server is no sign of a takeover.
            if await in_thread(read_holder, state) != this_process():
                log.error("%s no longer names this daemon, so it ends; jobs carry on", holder_path(state))
                os._exit(os.EX_TEMPFAIL)


async def keep_heartbeat(state: str, has_jobs: Callable[[], bool]) -> None:
    """Keep the heartbeat file fresh while there are unfinished jobs, and absent while there are none."""
    while True:
        had_jobs = has_jobs()
        await in_thread(write_heartbeat if had_jobs else remove_heartbeat, state)
        due = time.monotonic() + HEARTBEAT_S
        while has_jobs() == had_jobs and time.monotonic() < due:
            await asyncio.sleep(WATCH_S)


def _lock(state: str) -> BinaryIO:
    try:
        os.makedirs(state, mode=0o700, exist_ok=True)
        lock = open(os.open(os.path.join(state, "lock"), os.O_RDWR | os.O_CREAT, 0o600), "r+b")  # noqa: SIM115
    except OSError as error:
        raise UnavailableError(f"cannot use {state} ({error.strerror}); set BROKER_HOME elsewhere") from None
    try:
        # A daemon that was started before an upgrade may hold only an flock, which a POSIX lock does not see.
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        fcntl.flock(lock, fcntl.LOCK_UN)
        fcntl.fcntl(lock, fcntl.F_OFD_SETLK, _WHOLE_FILE)
    except (BlockingIOError, PermissionError):
        lock.close()
        if (holder := read_holder(state)) and holder.is_elsewhere:
            raise UnavailableError(
                f"the daemon of {state} runs on {holder.host} (process {holder.pid}) and holds its lock; "
                f"work on {holder.host}, or run `broker stop` there"
            ) from None
        raise WrongStateError(f"another daemon uses {state}; `broker stop` ends it") from None
    except OSError as error:
        lock.close()
        raise UnavailableError(
            f"the file system of {state} gives no locks ({error.strerror}); "
            "set BROKER_HOME to a directory on another one"
        ) from None
    return lock


def _sign(state: str) -> None:
    """Create the holder file with `link`, which only one machine can win even where locks do not work."""
    path = holder_path(state)
    try:
        with backups.draft_beside(path) as draft:
            with open(draft, "w") as file:
                print(*this_process(), sep="\n", file=file)
            backups.sync(draft)
            while True:
                with suppress(FileExistsError):
                    return os.link(draft, path)
                if holder := read_holder(state):
                    if holder.is_elsewhere:
                        raise UnavailableError(holder.refusal(state))
                    return os.replace(draft, path)  # The lock was free, so the old holder has ended.
                if os.path.islink(path):
                    os.unlink(path)
    except OSError as error:
        raise UnavailableError(
            f"cannot write {path} ({error.strerror}); make room there, or set BROKER_HOME elsewhere"
        ) from None

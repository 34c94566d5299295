"""The modes of results, which follow the umask that their owner had at the submit."""

import os
import re
import stat
from contextlib import suppress
from pathlib import Path

PRIVATE = 0o077


def umask_of(pid: int) -> int:
    """Read a process's umask from Linux. For a process that is gone or hidden, give the strictest in use."""
    with suppress(OSError):
        if found := re.search(rb"^Umask:\s*([0-7]+)", Path(f"/proc/{pid}/status").read_bytes(), re.MULTILINE):
            return int(found[1], 8)
    return PRIVATE


def make_directories(path: str, umask: int | None) -> None:
    """Work as `mkdir -p` does under this umask. The process's own cannot be set, because threads share it."""
    missing, parent = [], path
    while umask is not None and parent and not os.path.lexists(parent):
        missing.append(parent)
        parent = os.path.dirname(parent)
    os.makedirs(path, exist_ok=True)
    for each in missing:
        set_directory_mode(each, 0o777 & ~(umask or 0))


def set_directory_mode(path: str, mode: int) -> None:
    with suppress(PermissionError):  # Another user may have made it meanwhile.
        os.chmod(path, mode | 0o700 | os.stat(path).st_mode & stat.S_ISGID)

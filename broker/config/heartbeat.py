"""The `heartbeat` file, which outlasts a personal daemon that is killed while it has unfinished jobs."""

import os
import time
from contextlib import suppress
from pathlib import Path


def write_heartbeat(state: str) -> None:
    with suppress(OSError):  # The store reports a full disk.
        _path(state).write_bytes(_boot())


def remove_heartbeat(state: str) -> None:
    with suppress(OSError):
        _path(state).unlink()


def describe_interruption(state: str) -> str | None:
    """Word the news for whoever starts the next daemon. Return None if there is none."""
    try:
        seen_at, (host, _, boot) = _path(state).stat().st_mtime, _path(state).read_bytes().partition(b"\n")
    except OSError:
        return None
    this_host, _, this_boot = _boot().partition(b"\n")
    cause = (
        "this machine was restarted"
        if host == this_host and boot != this_boot
        else "it was killed or crashed"
    )
    when = time.strftime("%Y-%m-%d %H:%M", time.localtime(seen_at))
    return (
        f"your daemon ended at about {when} with jobs unfinished, because {cause}. Jobs at other machines "
        "carried on, but none was sent or fetched until now. A new daemon has taken over. To have it come "
        "back by itself, run it under systemd, or `broker socket` from cron"
    )


def _path(state: str) -> Path:
    return Path(state, "heartbeat")


def _boot() -> bytes:
    """Name the machine and, on Linux, its present boot."""
    boot = b""
    with suppress(OSError):
        boot = Path("/proc/sys/kernel/random/boot_id").read_bytes()
    return os.fsencode(os.uname().nodename) + b"\n" + boot

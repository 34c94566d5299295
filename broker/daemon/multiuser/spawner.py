"""The only part of a shared service that stays root. It is run as a script, and uses no third-party code.

Each request on its input is a uid, with a socket and a pipe. It starts a worker for that user on those.
A uid with only a socket asks whether that account is locked or has expired.
"""

import ctypes
import os
import pwd
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress

from broker.daemon.multiuser.cgroups import delegate_cgroup

FIRST_UID, NOBODY = 1000, 65534
USABLE = "is usable"
_WORKER = (sys.executable, "-I", "-m", "broker.daemon.multiuser.worker")


def is_person(uid: int) -> bool:
    return uid >= FIRST_UID and uid != NOBODY


class _Shadow(ctypes.Structure):
    """These are the first fields of `struct spwd`. Python 3.13 has no module for it."""

    _fields_ = (
        *((name, ctypes.c_char_p) for name in ("name", "password")),
        *((name, ctypes.c_long) for name in ("changed", "least", "most", "warn", "inactive", "expire")),
    )


def _state_of(uid: int) -> str:
    """A bare ! or * is how an account with only keys looks, so only a hash behind the ! counts as a lock."""
    getspnam = ctypes.CDLL(None).getspnam
    getspnam.restype = ctypes.POINTER(_Shadow)
    try:
        found = getspnam(os.fsencode(pwd.getpwuid(uid).pw_name))
    except KeyError:
        return "is gone"
    if found and 0 <= found.contents.expire <= time.time() // 86400:
        return "has expired"
    if found and (password := found.contents.password or b"").startswith(b"!") and b"$" in password:
        return "is locked"
    return USABLE


def _start(uid: int, service_uid: int, channel: int, errors: int) -> subprocess.Popen[bytes]:
    if not is_person(uid) or uid == service_uid:
        raise ValueError(f"uid {uid} is a system account")
    account = pwd.getpwuid(uid)
    return subprocess.Popen(
        _WORKER,
        user=uid,
        group=account.pw_gid,
        extra_groups=os.getgrouplist(account.pw_name, account.pw_gid),
        env={
            "HOME": account.pw_dir,
            "USER": account.pw_name,
            "LOGNAME": account.pw_name,
            "SHELL": account.pw_shell,
            "PATH": "/usr/local/bin:/usr/bin:/bin",
            "LANG": "C.UTF-8",
        },
        umask=0o077,
        cwd="/",
        stdin=channel,
        stdout=subprocess.DEVNULL,
        stderr=errors,
        start_new_session=True,
    )


def _main(service_uid: int) -> None:
    daemon = socket.socket(fileno=0)
    workers: list[subprocess.Popen[bytes]] = []
    signal.signal(signal.SIGCHLD, lambda *_: [worker.poll() for worker in workers])
    while (request := socket.recv_fds(daemon, 16, 2))[0]:
        uid, descriptors, *_ = request
        if len(descriptors) == 1:
            with suppress(OSError), socket.socket(fileno=descriptors[0]) as asker:
                asker.send(_state_of(int(uid)).encode())
            continue
        channel, errors = descriptors
        workers = [worker for worker in workers if worker.poll() is None]
        try:
            worker = _start(int(uid), service_uid, channel, errors)
            delegate_cgroup(int(uid), worker.pid)
            workers.append(worker)
        except (OSError, KeyError, ValueError) as error:
            os.write(errors, f"it cannot be started: {error}\n".encode())
        os.close(channel)
        os.close(errors)


if __name__ == "__main__":
    _main(int(sys.argv[1]))

"""The only part of a shared service that stays root. It is run as a script, with the standard library alone.

Each request on its input is a uid, with a socket and a pipe. It starts a worker for that user on those.
"""

import os
import pwd
import signal
import socket
import subprocess
import sys

FIRST_UID, NOBODY = 1000, 65534
_WORKER = (sys.executable, "-I", "-m", "broker.daemon.shared.worker")


def is_person(uid: int) -> bool:
    return uid >= FIRST_UID and uid != NOBODY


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
        uid, (channel, errors), *_ = request
        workers = [worker for worker in workers if worker.poll() is None]
        try:
            workers.append(_start(int(uid), service_uid, channel, errors))
        except (OSError, KeyError, ValueError) as error:
            os.write(errors, f"it cannot be started: {error}\n".encode())
        os.close(channel)
        os.close(errors)


if __name__ == "__main__":
    _main(int(sys.argv[1]))

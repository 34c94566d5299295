"""The few things that a shared service does as root, before it reads a byte from anyone."""

import grp
import os
import pwd
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from broker.config.paths import Paths
from broker.config.tables import Service
from broker.daemon.multiuser import spawner
from broker.model.errors import ForbiddenError, InvalidError, UnavailableError


def account_of(paths: Paths, service: Service) -> pwd.struct_passwd:
    try:
        account = pwd.getpwnam(service.user)
        if service.admin_group:
            grp.getgrnam(service.admin_group)
    except KeyError as error:
        raise InvalidError(f"{paths.config}: under [service], {error.args[0]}; create it") from None
    if account.pw_uid == 0:
        raise InvalidError(f"{paths.config}: `user` under [service] cannot be root; make an account for it")
    return account


def start_spawner(paths: Paths, service: Service) -> socket.socket:
    """Return a socket to the spawner, which ends when that socket is closed."""
    if os.geteuid() != 0:
        raise ForbiddenError(f"{paths.config} has [service], so root has to start it; ask an administrator")
    uid = account_of(paths, service).pw_uid
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with theirs:
        command = (sys.executable, "-I", spawner.__file__, str(uid))
        subprocess.Popen(command, stdin=theirs.fileno(), cwd="/", env={}, start_new_session=True)
    ours.setblocking(False)
    return ours


def become_service(paths: Paths, service: Service | None) -> None:
    """Give up root for good, so that nothing in the state directory comes to belong to root."""
    if not service or os.geteuid() != 0:
        return
    account = account_of(paths, service)
    try:
        if not os.path.exists(paths.state):
            os.makedirs(paths.state, mode=0o700)
            os.chown(paths.state, account.pw_uid, account.pw_gid)
    except OSError as error:
        raise UnavailableError(f"cannot make {paths.state} ({error.strerror})") from None
    os.initgroups(account.pw_name, account.pw_gid)
    os.setgid(account.pw_gid)
    os.setuid(account.pw_uid)
    os.umask(0o077)
    os.environ.update(HOME=account.pw_dir, USER=account.pw_name, LOGNAME=account.pw_name)
    os.environ.pop("SSH_AUTH_SOCK", None)
    if not os.access(sys.modules[__name__].__file__ or "", os.R_OK) or not os.access(os.__file__, os.R_OK):
        raise InvalidError(
            f"{service.user} cannot read {sys.prefix} or its Python; install them for everyone"
        )


@contextmanager
def acting_as(service: Service | None) -> Iterator[None]:
    """Give root only the rights of the service's account, if that exists, until the block ends."""
    with ExitStack() as undo:
        if service and os.geteuid() == 0:
            with suppress(KeyError):
                account = pwd.getpwnam(service.user)
                undo.callback(os.setgroups, os.getgroups())
                os.initgroups(account.pw_name, account.pw_gid)
                undo.callback(os.setegid, os.getegid())
                os.setegid(account.pw_gid)
                undo.callback(os.seteuid, 0)
                os.seteuid(account.pw_uid)
        yield

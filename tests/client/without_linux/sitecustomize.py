"""Take from Python what only Linux has. The laptop's processes load this, and have no /proc either."""

import _socket
import fcntl
import os
import select
import signal
import time

_LINUX_ONLY = {
    os: "O_PATH O_TMPFILE O_NOATIME O_DIRECT copy_file_range eventfd fdatasync getrandom getresuid getxattr "
    "listxattr memfd_create pidfd_open pipe2 posix_fadvise posix_fallocate sched_getaffinity setxattr splice "
    "waitid",
    _socket: "AF_NETLINK MSG_MORE MSG_NOSIGNAL SO_PASSCRED SO_PEERCRED SOCK_CLOEXEC SOCK_NONBLOCK TCP_CORK "
    "TCP_KEEPIDLE TCP_USER_TIMEOUT",
    fcntl: "F_GETPIPE_SZ F_SETPIPE_SZ F_OFD_SETLK",
    select: "epoll",
    signal: "pidfd_send_signal sigtimedwait sigwaitinfo",
    time: "CLOCK_BOOTTIME",
}

for module, names in _LINUX_ONLY.items():
    for name in names.split():
        vars(module).pop(name, None)

"""Give each user a cgroup under broker-jobs.service, in which their jobs on the gateway get their own."""

import os
from contextlib import suppress
from pathlib import Path


def delegate_cgroup(uid: int, worker: int) -> None:
    """Move a new worker into its user's cgroup. Without the two units, it stays where it is."""
    with suppress(OSError):
        own = Path("/sys/fs/cgroup" + Path("/proc/self/cgroup").read_text().removeprefix("0::").strip())
        if own.name != "broker.service":
            return
        user = own.with_name("broker-jobs.service") / f"user-{uid}"
        with suppress(FileExistsError):
            user.mkdir()
            # A cgroup that limits its children may hold no processes itself.
            (user / "helpers").mkdir()
            controllers = (user / "cgroup.controllers").read_text().split()
            (user / "cgroup.subtree_control").write_text(" ".join(f"+{name}" for name in controllers))
            for path in (user / "cgroup.procs", user):
                os.chown(path, uid, -1)
        (user / "helpers/cgroup.procs").write_text(str(worker))

"""The faults. Each breaks something, repairs it, and returns whether it affected any work, or an `Effect`."""

import os
import re
import signal
import subprocess
import threading
import time
from collections.abc import Callable
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from broker.model.errors import BrokerError
from broker.model.states import State
from tests.faults.chaos.arena import TIMEOUT_S, processes
from tests.faults.chaos.workload import REFERENCE
from tests.lab import lab

SESSIONS = r"sshd(-session)?: "
CLIENTS = r"(\S*/)?(s(batch|queue|cancel|control|info)|q(sub|stat|del|host|conf)|condor_(submit|q|rm))\b"
TAR = {"up": "tar xof", "down": "tar cf"}
NO_ROOM = re.compile("No space left|disk is full|disk at .* was full|its disk has room")


class Effect(NamedTuple):
    """This is the outcome of a fault that can make jobs fail."""

    hit: bool
    victims: frozenset = frozenset()  # These are the tokens of the uploads that the fault reached.


def kill_daemon(arena, site, rng):
    """This counts if the daemon was serving and had jobs at a site."""
    if hit := arena.client.connection.is_up() and any(each.has_jobs() for each in arena.sites.values()):
        arena.daemon.kill()
    return hit


def kill_sshd(arena, site, rng):
    """Kill the sessions and the listener. This counts if there was a session and the site had jobs."""
    sessions = [each.pid for each in site.processes(SESSIONS)]
    if hit := bool(sessions) and site.has_jobs():
        _signal([site.pid_of("sshd"), *sessions], signal.SIGKILL)
        time.sleep(rng.uniform(0.2, 2))
        site.revive("sshd")
    return hit


def freeze_sshd(arena, site, rng):
    """This counts if the site had jobs and the daemon called it meanwhile."""
    sessions = [each.pid for each in site.processes(SESSIONS)]
    if not sessions or not site.has_jobs():
        return False
    with _frozen([site.pid_of("sshd"), *sessions]):
        before = site.wire.bytes["up"]
        time.sleep(_outage(rng))
        was_called = site.wire.bytes["up"] > before
    # nsenter stops itself when its child is stopped, and nothing else would continue it.
    _signal([each.pid for each in processes() if each.name == "nsenter"], signal.SIGCONT)
    return was_called


def kill_controller(arena, site, rng):
    """The victims are the allocations that the controller may have forgotten."""
    if not site.has_jobs():
        return False
    os.kill(site.pid_of("controller"), signal.SIGKILL)
    victims = site.tokens()
    time.sleep(rng.uniform(0.5, 2))
    site.revive("controller")
    return Effect(True, victims)


def resume_drained_nodes(site):
    """Slurm drains a node to which it has sent a forgotten id again, and an administrator resumes it."""
    if site.settings["scheduler"] == "slurm":
        lab.admin(site.name, "sinfo -hN -t drain -o %N | xargs -I@ scontrol update nodename=@ state=resume")


def freeze_controller(arena, site, rng):
    """This counts if the site had jobs and one of the daemon's commands hung on the controller."""
    if not site.has_jobs():
        return False
    with _frozen([site.pid_of("controller")]):
        end, seen, hung = time.monotonic() + 1 + _outage(rng), set(), False
        while time.monotonic() < end:
            time.sleep(0.5)
            earlier, seen = seen, set(site.processes(CLIENTS))
            hung |= bool(earlier & seen)
    return hung


def cut(direction, arena, site, rng):
    """This counts if over a MiB had just passed and `tar` was still at work at the site."""
    sprung = threading.Event()

    def trap():
        if site.processes(TAR[direction]) and site.wire.traps.pop(direction, None):
            sprung.set()
        return sprung.is_set()

    site.wire.traps[direction] = trap
    sprung.wait(15)
    return site.wire.traps.pop(direction, None) is None


def fill(disk_of, arena, site, rng):
    """This counts if the daemon then mentions a full disk. The victims had their files on that disk."""
    log_size = os.path.getsize(arena.broker.paths.log)
    seq = max((each.seq for each in arena.client.events()), default=0)
    disk, said = disk_of(arena, site), []
    with disk.full() as top_up:
        victims = site.tokens() if site else frozenset()
        for _ in range(rng.randint(20, 80)):
            top_up()
            time.sleep(0.05)
            victims |= site.tokens() if site else frozenset()  # An upload can come and go meanwhile.
        with suppress(BrokerError):  # a new reason in the same state makes no event
            said += [each.reason or "" for each in arena.client.jobs(state=State.STAGING_OUT)]
        victims |= site.tokens() if site else frozenset()
    time.sleep(1)
    with open(arena.broker.paths.log, errors="replace") as log:
        log.seek(log_size)
        said += log.read().splitlines()
    with suppress(BrokerError):
        said += [each.reason or "" for each in arena.client.events(after=seq)]
    names = (str(disk.mount_point), f"disk at {disk.path.name} ")
    hit = any(NO_ROOM.search(line) and any(name in line for name in names) for line in said)
    return Effect(hit, victims)


def remove_spool(arena, site, rng):
    """Remove the spool file by file, as a purge does, except for data sets that nothing could mend."""
    if not site.has_jobs():
        return False
    copies = [copy for each in arena.client.data_sets() if each.name == REFERENCE for copy in each.copies]
    doomed = {part for copy in copies for part in Path(copy.path).parts}
    spared = [path for path in site.spool.glob("*/data/*/*") if path.name not in doomed]
    pruned = [word for path in spared for word in ("!", "-path", path, "!", "-path", f"{path}/*")]
    # Jobs may write meanwhile, and directories that are spared cannot be removed.
    removed = subprocess.run(
        ["find", site.spool, *pruned, "-delete", "-printf", "%P\\n"], capture_output=True, text=True
    )
    return Effect(True, frozenset(part for path in removed.stdout.split() for part in path.split("/")[1:2]))


def edit_at_home(arena, site, rng):
    """Append a line to each file that an unfinished submission was given. This counts if there was one."""
    live = {view.id for view in arena.client.jobs(fold=True)}
    batches = [each for each in arena.batches[-100:] if each.id in live]
    hit = False
    for batch in batches:
        for path in batch.own_files(arena.inputs, arena.results.path):
            line = f"edit {rng.random()}\n".encode()
            # The disk may be full, and a delivery may have set the file aside for an instant.
            with suppress(OSError), open(os.open(path, os.O_WRONLY | os.O_APPEND), "wb", buffering=0) as file:
                batch.edits.setdefault(path, []).append(line[: file.write(line)])
                hit = True
    return hit


def _outage(rng):
    """Draw the length of a freeze. One in five outlasts the site's `timeout`."""
    return TIMEOUT_S + rng.uniform(1, 4) if rng.random() < 0.2 else rng.uniform(1, 3)


def _signal(pids, number):
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, number)


@contextmanager
def _frozen(pids):
    _signal(pids, signal.SIGSTOP)
    try:
        yield
    finally:
        _signal(pids, signal.SIGCONT)


class Kind(NamedTuple):
    strike: Callable
    weight: int
    target: str  # two faults never have the same one at once
    at_site: bool = True


KINDS = {
    "kill the daemon": Kind(kill_daemon, 4, "daemon", at_site=False),
    "kill sshd": Kind(kill_sshd, 6, "sshd"),
    "freeze sshd": Kind(freeze_sshd, 6, "sshd"),
    "kill a controller": Kind(kill_controller, 3, "controller"),
    "freeze a controller": Kind(freeze_controller, 6, "controller"),
    "cut an upload": Kind(partial(cut, "up"), 8, "uploads"),
    "cut a download": Kind(partial(cut, "down"), 8, "downloads"),
    "fill a spool's disk": Kind(partial(fill, lambda arena, site: site.disk), 3, "disk"),
    "fill the store's disk": Kind(partial(fill, lambda arena, site: arena.state), 3, "store", at_site=False),
    "fill the results' disk": Kind(
        partial(fill, lambda arena, site: arena.results), 2, "results", at_site=False
    ),
    "remove a spool": Kind(remove_spool, 1, "spool"),
    "edit files at home": Kind(edit_at_home, 3, "home", at_site=False),
}

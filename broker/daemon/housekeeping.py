"""Periodic work beside the main loop: checks of the database and accounts, and removal of what is old."""

import asyncio
import logging
import math
import time
from contextlib import suppress
from functools import partial

from broker.daemon.context import Daemon
from broker.daemon.multiuser.registry import MultiuserRegistry
from broker.model.errors import BrokerError
from broker.model.events import Tick
from broker.model.spool import MIN_ORPHAN_DAYS
from broker.model.states import Health
from broker.remote.transports.login_files import FileWatch
from broker.staging.kept_directories import expire_kept
from broker.store import retention
from broker.tasks import SupervisedTasks

log = logging.getLogger(__name__)

CONFIRM_S = 1
QUICKEST_ROUND_S, SLOWEST_ROUND_S = 1, 6 * 3600
SUBMISSIONS_PER_SECOND = 5000
UPLOADS_S = 3600
ACCOUNT_FILES = ("/etc/passwd", "/etc/shadow", "/etc/group")
ACCOUNT_FILES_S = 0.25
ACCOUNTS_S = 30  # A directory service changes none of those files, so accounts are also polled.


def start(daemon: Daemon, tasks: SupervisedTasks) -> None:
    for chore in (_confirm_ownership, _apply_retention, _free_snapshots, _expire_kept_directories):
        tasks.keep_running(chore, daemon)
    tasks.keep_running(_expire_uploads, daemon)
    if isinstance(daemon.agents, MultiuserRegistry):
        tasks.keep_running(_follow_accounts, daemon.agents)


async def _confirm_ownership(daemon: Daemon) -> None:
    """An idle daemon commits nothing, and would not notice that another has taken PostgreSQL over."""
    while daemon.settings.store.url:
        await asyncio.sleep(CONFIRM_S)
        with suppress(BrokerError):  # The main loop has logged it.
            await daemon.loop.confirm_ownership()


def _is_due(done_at: float, keep_s: float) -> bool:
    return time.monotonic() >= done_at + min(keep_s / 10, SLOWEST_ROUND_S)


async def _apply_retention(daemon: Daemon) -> None:
    done_at = -math.inf
    while True:
        await asyncio.sleep(QUICKEST_ROUND_S)
        if (keep_s := daemon.settings.store.keep_s) is None or not _is_due(done_at, keep_s):
            continue
        done_at = time.monotonic()
        try:
            await _delete_old_jobs(daemon, time.time() - keep_s)
        except BrokerError as error:
            log.warning("old jobs stay for now: %s", error)
        await daemon.agents.wait_for_new_sites()
        for agent in daemon.agents:
            try:
                if agent.login.health is Health.UP:
                    await agent.orphans.remove(max(math.ceil(keep_s / 86400), MIN_ORPHAN_DAYS))
            except BrokerError as error:
                log.warning("%s: leftovers in its spool stay for now: %s", agent.name, error)


async def _delete_old_jobs(daemon: Daemon, cutoff: float) -> None:
    store, deleted = daemon.store, []

    async def delete(numbers: list[int]) -> Tick:
        """This runs between two steps, so that no step reads a submission that is gone by its commit."""
        deleted.append(await store.write(retention.delete_submissions, numbers, cutoff))
        daemon.totals.clear()  # The totals follow the log, in which a deletion leaves no entry.
        return Tick(time.time())

    numbers = [0]
    while numbers := await store.read(retention.candidates, cutoff, numbers[-1]):
        if expired := await store.read(retention.expired, numbers, cutoff):
            await daemon.loop.ask(partial(delete, expired))
    numbers = [0]
    while numbers := await store.read(retention.partly_deleted, numbers[-1]):
        while await store.write(retention.delete_some_rows, numbers):
            pass
    if sum(deleted):
        log.info("forgot %d submissions that ended longer ago than `keep`", sum(deleted))


async def _free_snapshots(daemon: Daemon) -> None:
    """Each user's review is a task of its own, so that a hung home directory holds up no other user."""
    if not daemon.settings.service:
        daemon.snapshots.note_user(daemon.owner.name)
    async with asyncio.TaskGroup() as reviews:
        while True:
            # A review walks all the live submissions, so it is rarer when there are many.
            live = daemon.loop.queries.submission_count()
            await asyncio.sleep(QUICKEST_ROUND_S + live / SUBMISSIONS_PER_SECOND)
            for owner in daemon.snapshots.due():
                reviews.create_task(daemon.snapshots.review(owner))


async def _expire_uploads(daemon: Daemon) -> None:
    while True:
        await asyncio.sleep(UPLOADS_S)
        await daemon.uploads.review_all(() if daemon.settings.service else [daemon.owner])


async def _expire_kept_directories(daemon: Daemon) -> None:
    done_at: dict[str, float] = {}
    while True:
        await asyncio.sleep(QUICKEST_ROUND_S)
        keep_s = daemon.settings.files.keep_failed
        for agent in daemon.agents:
            if _is_due(done_at.get(agent.name, -math.inf), keep_s) and agent.login.health is Health.UP:
                done_at[agent.name] = time.monotonic()
                try:
                    await expire_kept(agent.spool, time.time() - keep_s)
                except BrokerError as error:
                    log.warning("%s: failed jobs' directories stay there for now: %s", agent.name, error)


async def _follow_accounts(agents: MultiuserRegistry) -> None:
    files, reviewed_at = FileWatch(), -math.inf
    while True:
        if files.changed() or time.monotonic() >= reviewed_at + ACCOUNTS_S:
            files, reviewed_at = FileWatch(), time.monotonic()
            files.add(ACCOUNT_FILES)
            await agents.review_accounts()
        await agents.dismiss_barred()
        await asyncio.sleep(ACCOUNT_FILES_S)

"""Chores beside the main loop: keep hold of the database, and forget what is old."""

import asyncio
import logging
import math
import time
from contextlib import suppress
from functools import partial

from broker.daemon.context import Daemon
from broker.model.errors import BrokerError
from broker.model.events import Tick
from broker.model.spool import LEAST_STRAY_DAYS
from broker.model.states import Health
from broker.staging.kept_directories import expire_kept
from broker.store import retention

log = logging.getLogger(__name__)

CONFIRM_S = 1
QUICKEST_ROUND_S, SLOWEST_ROUND_S = 1, 6 * 3600
SUBMISSIONS_PER_SECOND = 5000


async def run(daemon: Daemon) -> None:
    await asyncio.gather(
        _keep_hold(daemon), _keep_tidy(daemon), _free_snapshots(daemon), _expire_kept(daemon)
    )


async def _keep_hold(daemon: Daemon) -> None:
    """An idle daemon has to notice too. It asks through the loop, which knows what to do about a failure."""

    async def confirm() -> Tick:
        await daemon.store.confirm()
        return Tick(time.time())

    while daemon.agents.settings.store.url:
        await asyncio.sleep(CONFIRM_S)
        with suppress(BrokerError):
            await daemon.loop.ask(confirm)


async def _keep_tidy(daemon: Daemon) -> None:
    tidied_at = -math.inf
    while True:
        await asyncio.sleep(QUICKEST_ROUND_S)
        keep_s = daemon.agents.settings.store.keep_s
        if keep_s is None or time.monotonic() < tidied_at + min(keep_s / 10, SLOWEST_ROUND_S):
            continue
        tidied_at = time.monotonic()
        try:
            await _forget_jobs(daemon, time.time() - keep_s)
        except BrokerError as error:
            log.warning("old jobs stay for now: %s", error)
        await daemon.agents.first_contact()
        for name in [agent.name for agent in daemon.agents]:
            try:
                if (agent := daemon.agents[name]).login.health is Health.UP:
                    await agent.strays.remove(max(math.ceil(keep_s / 86400), LEAST_STRAY_DAYS))
            except BrokerError as error:
                log.warning("%s: leftovers in its spool stay for now: %s", name, error)


async def _free_snapshots(daemon: Daemon) -> None:
    """Each user has a task of their own, so that one whose home hangs holds up no other."""
    if not daemon.agents.settings.service:
        daemon.snapshots.note_user(daemon.owner.name)
    async with asyncio.TaskGroup() as reviews:
        while True:
            # A review walks all the live submissions, so it is rarer when there are many.
            await asyncio.sleep(QUICKEST_ROUND_S + len(daemon.loop.world.entries) / SUBMISSIONS_PER_SECOND)
            for owner in daemon.snapshots.due():
                reviews.create_task(daemon.snapshots.review(owner))


async def _expire_kept(daemon: Daemon) -> None:
    looked_at: dict[str, float] = {}
    while True:
        await asyncio.sleep(QUICKEST_ROUND_S)
        keep_s = daemon.agents.settings.files.keep_failed
        for agent in daemon.agents:
            is_due = time.monotonic() >= looked_at.get(agent.name, -math.inf) + min(
                keep_s / 10, SLOWEST_ROUND_S
            )
            if is_due and agent.login.health is Health.UP:
                looked_at[agent.name] = time.monotonic()
                try:
                    await expire_kept(agent.spool, time.time() - keep_s)
                except BrokerError as error:
                    log.warning("%s: failed jobs' directories stay there for now: %s", agent.name, error)


async def _forget_jobs(daemon: Daemon, cutoff: float) -> None:
    store, forgotten = daemon.store, []

    async def strike(numbers: list[int]) -> Tick:
        """Between two steps, so that none has read a submission that is gone by its commit."""
        forgotten.append(await store.write(retention.strike, numbers, cutoff))
        return Tick(time.time())

    numbers = [0]
    while numbers := await store.read(retention.candidates, cutoff, numbers[-1]):
        if expired := await store.read(retention.expired, numbers, cutoff):
            await daemon.loop.ask(partial(strike, expired))
    numbers = [0]
    while numbers := await store.read(retention.struck, numbers[-1]):
        while await store.write(retention.erase_some, numbers):
            pass
    if sum(forgotten):
        log.info("forgot %d submissions that ended longer ago than `keep`", sum(forgotten))

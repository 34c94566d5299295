"""The main loop on a real store and engine, with no site."""

import asyncio
import threading
import time
from contextlib import closing

import pytest

from broker.daemon import loop as main_loop
from broker.daemon.loop import MainLoop
from broker.model.errors import NotFoundError, UnavailableError
from broker.model.events import Configured, DrainAsked, ResumeAsked, Tick
from broker.model.scheduling import Scheduling
from broker.model.sites import SiteSettings
from broker.store import commit
from broker.store.database import StoreError
from broker.store.store import Store


class Executor:
    resets = 0

    def start(self, actions):
        pass

    async def reset(self):
        self.resets += 1
        return [Configured((SiteSettings(name="alpha"),), Scheduling())]


@pytest.fixture
async def parts(tmp_path, monkeypatch):
    monkeypatch.setattr(main_loop, "RECOVERY_PAUSE_S", 0)
    with closing(Store(str(tmp_path / "db"))) as store:
        loop, executor = MainLoop(store, lambda *_: None), Executor()
        await loop.start(executor)
        running = asyncio.create_task(loop.run())
        yield loop, executor, store
        running.cancel()


@pytest.mark.parametrize(
    "error", [NotFoundError("job 7 has been forgotten"), StoreError("damaged"), KeyError()]
)
async def test_one_requests_failure_touches_no_other_request_and_no_site(parts, error):
    loop, executor, store = parts

    async def failing():
        raise error

    answers = await asyncio.gather(loop.ask(failing), loop.ask(DrainAsked("alpha")), return_exceptions=True)
    assert answers == [error, None]
    assert (await store.read(commit.load)).sites[0].drained
    assert (executor.resets, loop.problem) == (1, None)


async def test_a_failed_check_of_the_database_starts_a_recovery(parts, monkeypatch):
    loop, executor, store = parts

    async def confirm():
        raise StoreError("the server is away")

    monkeypatch.setattr(store, "confirm", confirm)
    with pytest.raises(UnavailableError, match="nothing was changed, because the server is away"):
        await loop.confirm_ownership()
    await loop.ask(Tick(time.time()))
    assert executor.resets == 3


async def test_queries_know_the_sites_throughout_a_recovery(parts, monkeypatch):
    loop, _, store = parts
    monkeypatch.setattr(main_loop, "WORK_S", 0)
    before = loop.queries

    async def confirm():
        raise StoreError("the disk is full")

    monkeypatch.setattr(store, "confirm", confirm)
    with pytest.raises(UnavailableError):
        await loop.confirm_ownership()
    while loop.queries is before:
        await asyncio.sleep(0)
    assert loop.queries.site("alpha").is_configured


async def test_a_commit_that_waits_for_the_disk_does_not_stop_the_event_loop(parts, monkeypatch):
    loop, _, _ = parts
    real, threads = commit.commit, []
    monkeypatch.setattr(
        commit, "commit", lambda *given: (threads.append(threading.current_thread()), real(*given))
    )
    await loop.ask(DrainAsked("alpha"))
    assert threads
    assert threading.current_thread() not in threads


async def test_queries_are_answered_in_the_middle_of_a_long_step(parts, monkeypatch):
    loop, _, _ = parts
    monkeypatch.setattr(main_loop, "WORK_S", 0)
    monkeypatch.setattr(main_loop, "LONGEST_PAUSE_S", 0)
    events = [DrainAsked("alpha"), Tick(time.time()), ResumeAsked("alpha")]
    step, drained = asyncio.gather(*map(loop.ask, events)), set()
    while not step.done():
        drained.add(loop.queries.site("alpha").record.drained)
        await asyncio.sleep(0)
    assert drained == {False, True}

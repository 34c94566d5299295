"""The main loop: take the pending events, step the engine, commit, and only then answer and act."""

import asyncio
import logging
import secrets
import time
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NamedTuple, Protocol

from broker.config.policies import load_policy
from broker.daemon.notifier import ChangeNotifier
from broker.engine.engine import Engine
from broker.engine.state.world import World
from broker.model.actions import Action
from broker.model.errors import BrokerError, UnavailableError
from broker.model.events import Event, Tick
from broker.model.records import Changes
from broker.store import commit
from broker.store.database import CommitInDoubtError, LostOwnershipError
from broker.store.store import Store

log = logging.getLogger(__name__)

RECOVERY_PAUSE_S = 0.5
FEW_RECORDS = 50
_IN_DOUBT = "this may have taken effect or not (see `broker ps --all` before you repeat it)"

# An event that carries facts from the store. It is made between two steps, so that they cannot be stale.
Prepared = Callable[[], Awaitable[Event]]


class ActionExecutor(Protocol):
    """What carries the engine's actions out."""

    def start(self, actions: Sequence[Action]) -> None: ...

    async def start_over(self) -> list[Event]:
        """Drop all that is under way, and return what a new engine has to be told."""


class _Pending(NamedTuple):
    event: Event | Prepared
    answer: asyncio.Future[Any] | None


class MainLoop:
    def __init__(self, store: Store, on_commit: Callable[[Changes, float], None]) -> None:
        self.bells = ChangeNotifier()
        self.problem: str | None = None
        self.turned_at = time.monotonic()
        self._store, self._on_commit = store, on_commit
        self._pending: deque[_Pending] = deque()
        self._wake = asyncio.Event()
        self._engine: Engine
        self._hands: ActionExecutor

    @property
    def world(self) -> World:
        """To read only. It may be one commit ahead of the store."""
        return self._engine.world

    def post(self, event: Event) -> None:
        self._pending.append(_Pending(event, None))
        self._wake.set()

    async def ask(self, event: Event | Prepared) -> Any:
        """The engine's answer, once it is committed."""
        answer = asyncio.get_running_loop().create_future()
        self._pending.append(_Pending(event, answer))
        self._wake.set()
        return await answer

    async def tick(self) -> None:
        self._wake.set()

    async def start(self, hands: ActionExecutor) -> None:
        self._hands = hands
        for answer in await self._step(await self._reload()):
            if isinstance(answer, BrokerError):
                raise answer

    async def run(self) -> None:
        briefing: list[Event] = []
        while True:
            await self._wake.wait()
            batch = self._take_batch()
            try:
                answers = await self._step(briefing + [await self._prepare(each) for each in batch])
            except Exception as error:  # whatever it was, the store still holds a sound state
                briefing = await self._recover(error, batch)
                continue
            for pending, answer in zip(batch, answers[len(briefing) :], strict=True):
                _answer(pending, answer)
            briefing = []

    def _take_batch(self) -> list[_Pending]:
        """All that is pending. An event with facts from the store comes first in its batch, or waits."""
        self.turned_at = time.monotonic()
        batch: list[_Pending] = []
        while self._pending and (not batch or isinstance(self._pending[0].event, Event)):
            batch.append(self._pending.popleft())
        if not self._pending:
            self._wake.clear()
        return batch

    async def _prepare(self, pending: _Pending) -> Event:
        return pending.event if isinstance(pending.event, Event) else await pending.event()

    async def _step(self, events: list[Event]) -> list[object]:
        step = self._engine.step([Tick(time.time()), *events])
        if step.changes:
            began = time.monotonic()
            write = self._store.write_little if len(step.changes) <= FEW_RECORDS else self._store.write
            await write(commit.commit, step.changes)
            self.problem = None
            self._on_commit(step.changes, time.monotonic() - began)
            self.bells.ring({*step.changes.submissions, *(job.number for job in step.changes.jobs)})
        self._hands.start(step.actions)
        return step.answers[1:]

    async def _reload(self) -> list[Event]:
        snapshot = await self._store.write(commit.load)
        self._engine = Engine(snapshot, seed=secrets.randbits(128), now=time.time(), policies=load_policy)
        return await self._hands.start_over()

    async def _recover(self, error: Exception, batch: list[_Pending]) -> list[Event]:
        """Forget what was not committed, just as a restart would."""
        while True:
            known = isinstance(error, BrokerError)
            problem = str(error) if known else f"the daemon met a fault of its own ({error!r}); see its log"
            if problem != self.problem:
                log.error("%s", problem, exc_info=None if known else error)
            self.problem = problem
            outcome = _IN_DOUBT if isinstance(error, CommitInDoubtError) else "nothing was changed"
            for pending in batch:
                _answer(pending, UnavailableError(f"{outcome}, because {problem}"))
            if isinstance(error, LostOwnershipError):
                raise error
            await self._hands.start_over()
            await asyncio.sleep(RECOVERY_PAUSE_S)
            self._pending = deque(each for each in self._pending if each.answer)
            try:
                return await self._reload()
            except BrokerError as again:
                error, batch = again, self._take_batch()


def _answer(pending: _Pending, answer: object) -> None:
    if pending.answer and not pending.answer.done():
        if isinstance(answer, BrokerError):
            pending.answer.set_exception(answer)
        else:
            pending.answer.set_result(answer)

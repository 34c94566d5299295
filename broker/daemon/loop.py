"""The main loop: take the pending events, step the engine, commit, and only then answer and act."""

import asyncio
import logging
import secrets
import sys
import time
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NamedTuple, Protocol

from broker.config.policies import load_policy
from broker.daemon.notifier import ChangeNotifier
from broker.engine.engine import REVIEW_S, Engine, Step
from broker.engine.queries import Queries
from broker.model.actions import Action
from broker.model.errors import BrokerError, UnavailableError
from broker.model.events import Event, Tick
from broker.model.records import Changes
from broker.store import commit
from broker.store.database import CommitInDoubtError, LostOwnershipError
from broker.store.store import Store
from broker.tasks import describe_failure

log = logging.getLogger(__name__)

TICK_S = REVIEW_S
RECOVERY_PAUSE_S = 0.5
# A long step works for this long, and then pauses for half the time that it took, to let queries be answered.
WORK_S, LONGEST_PAUSE_S = 0.002, 0.005
# A query gives up the interpreter's lock dozens of times. By default, each costs 5 ms beside a busy thread.
SWITCH_INTERVAL_S = 0.0002
_IN_DOUBT = "this may have taken effect or not (see `broker ps --all` before you repeat it)"

# An event factory runs between two steps, so the facts that it reads from the store cannot be stale.
EventFactory = Callable[[], Awaitable[Event]]


class ActionExecutor(Protocol):
    def start(self, actions: Sequence[Action]) -> None: ...

    async def reset(self) -> list[Event]:
        """Drop all actions that are under way, and return the events that a new engine needs first."""


class _Pending(NamedTuple):
    event: Event | EventFactory
    answer: asyncio.Future[Any] | None


class MainLoop:
    def __init__(self, store: Store, on_commit: Callable[[Changes, float], None]) -> None:
        self.notifier = ChangeNotifier()
        self.problem: str | None = None
        self.stepped_at = time.monotonic()
        self.queries: Queries
        self._store, self._on_commit = store, on_commit
        self._pending: deque[_Pending] = deque()
        self._wake = asyncio.Event()
        self._engine: Engine
        self._executor: ActionExecutor

    def post(self, event: Event) -> None:
        self._pending.append(_Pending(event, None))
        self._wake.set()

    async def ask(self, event: Event | EventFactory) -> Any:
        """Return the engine's answer to the event, once its effects are committed."""
        answer = asyncio.get_running_loop().create_future()
        self._pending.append(_Pending(event, answer))
        self._wake.set()
        return await answer

    async def tick(self) -> None:
        self._wake.set()

    async def confirm_ownership(self) -> None:
        """Check that the database is still ours. A failure counts as a failed commit."""
        await self.ask(self._confirmation)

    async def start(self, executor: ActionExecutor) -> None:
        self._executor = executor
        sys.setswitchinterval(SWITCH_INTERVAL_S)
        await self._load_engine()
        self.queries = Queries(self._engine.world)  # The shared service's first reset reads the stored jobs.
        for answer in await self._step(await executor.reset()):
            if isinstance(answer, BrokerError):
                raise answer

    async def run(self) -> None:
        first_events: list[Event] = []
        while True:
            await self._wake.wait()
            batch = self._take_batch()
            try:
                events = await self._events_of(batch)
                answers = await self._step(first_events + events)
            except Exception as error:  # Whatever failed, the store still holds a sound state.
                first_events = await self._recover(error, batch)
                self._wake.set()
                continue
            for pending, answer in zip(batch, answers[len(first_events) :], strict=True):
                _answer(pending, answer)
            first_events = []

    def _take_batch(self) -> list[_Pending]:
        """Take the pending events. A factory has to come first in its batch, or it waits for the next."""
        self.stepped_at = time.monotonic()
        batch: list[_Pending] = []
        while self._pending and (not batch or isinstance(self._pending[0].event, Event)):
            batch.append(self._pending.popleft())
        if not self._pending:
            self._wake.clear()
        return batch

    async def _events_of(self, batch: list[_Pending]) -> list[Event]:
        """A factory that fails has changed nothing, so only its own request fails and leaves the batch."""
        events = []
        for pending in list(batch):
            try:
                events.append(pending.event if isinstance(pending.event, Event) else await pending.event())
            except Exception as error:
                if pending.event == self._confirmation:
                    raise
                _answer(pending, error)
                del batch[0]
        return events

    async def _confirmation(self) -> Tick:
        await self._store.confirm()
        return Tick(time.time())

    async def _step(self, events: list[Event]) -> list[object]:
        step = await self._step_with_pauses([Tick(time.time()), *events])
        # A reloaded engine knows the sites only after its first step, so queries use the old one until here.
        self.queries = Queries(self._engine.world)
        if step.changes:
            began = time.monotonic()
            await self._store.write(commit.commit, step.changes)
            self.problem = None
            self._on_commit(step.changes, time.monotonic() - began)
            self.notifier.notify({*step.changes.submissions, *(job.number for job in step.changes.jobs)})
        self._executor.start(step.actions)
        if self._engine.is_behind:
            asyncio.get_running_loop().call_later(WORK_S, self._wake.set)
        return step.answers[1:]

    async def _step_with_pauses(self, events: list[Event]) -> Step:
        parts, began = self._engine.step_in_parts(events), time.monotonic()
        while True:
            try:
                next(parts)
            except StopIteration as end:
                step: Step = end.value
                return step
            if (worked_s := time.monotonic() - began) >= WORK_S:
                await asyncio.sleep(min(worked_s / 2, LONGEST_PAUSE_S))
                began = time.monotonic()

    async def _load_engine(self) -> None:
        snapshot = await self._store.write(commit.load)
        self._engine = Engine(snapshot, seed=secrets.randbits(128), now=time.time(), policies=load_policy)

    async def _recover(self, error: Exception, batch: list[_Pending]) -> list[Event]:
        """Discard what was not committed and load the engine again, as a restart would."""
        while True:
            if (problem := describe_failure(error)) != self.problem:
                log.error("%s", problem, exc_info=None if isinstance(error, BrokerError) else error)
            self.problem = problem
            outcome = _IN_DOUBT if isinstance(error, CommitInDoubtError) else "nothing was changed"
            for pending in batch:
                _answer(pending, UnavailableError(f"{outcome}, because {problem}"))
            if isinstance(error, LostOwnershipError):
                raise error
            await self._executor.reset()
            await asyncio.sleep(RECOVERY_PAUSE_S)
            self._pending = deque(each for each in self._pending if each.answer)
            try:
                await self._load_engine()
                return await self._executor.reset()
            except BrokerError as again:
                error, batch = again, self._take_batch()


def _answer(pending: _Pending, answer: object) -> None:
    if pending.answer and not pending.answer.done():
        if isinstance(answer, Exception):
            pending.answer.set_exception(answer)
        else:
            pending.answer.set_result(answer)

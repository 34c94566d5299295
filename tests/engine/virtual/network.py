"""The connections to the sites. They lose, delay and repeat what they carry."""

from collections.abc import Coroutine
from functools import partial
from typing import NamedTuple

from broker.model import actions
from broker.model.errors import BrokerError, UnavailableError
from tests.engine.virtual.store import copy

LONGEST_DELAY_S = 9


class Task(NamedTuple):
    """An action that an agent is carrying out."""

    action: actions.Action
    coroutine: Coroutine
    generation: int  # of the daemon that awaits the answer


class Network:
    def __init__(self, grid):
        self._grid = grid
        self._scheduled = []

    def is_busy(self):
        return bool(self._scheduled)

    def deliver_due(self):
        now = self._grid.now
        due = [work for at, work in self._scheduled if at <= now]
        self._scheduled = [each for each in self._scheduled if each[0] > now]
        for work in due:
            work()

    def send(self, action):
        grid = self._grid
        grid.clusters[action.site].calls[type(action).__name__] += 1
        if isinstance(action, actions.Upload | actions.Submit):
            action = copy(action)  # The engine goes on changing its allocation.
        task = Task(action, grid.agents[action.site].answer(action), grid.generation)
        first_call = task.coroutine.send(None)
        has_files = isinstance(action, actions.Upload) and action.attempts
        self._after(grid.upload_s if has_files else 0, partial(self._request, task, first_call))

    def reply(self, event, generation):
        grid = self._grid

        def arrive():
            if generation == grid.generation:
                grid.post(event)

        if grid.happens("repeated reply", event):
            self._after(self._delay(), arrive)
        if grid.happens("late reply", event):
            self._after(self._delay(), arrive)
        else:
            arrive()

    def _request(self, task, call):
        grid, action = self._grid, task.action
        if grid.now < grid.clusters[action.site].down_until or grid.happens("lost request", action):
            self._time_out(task)
        elif call.may_be_late and grid.happens("request outlives its timeout", action):
            self._time_out(task)
            self._after(self._delay(), partial(self._run_at_site, task, call, is_awaited=False))
        elif call.may_be_late and grid.happens("late request", action):
            self._after(self._delay(), partial(self._run_at_site, task, call))
        else:
            self._run_at_site(task, call)

    def _run_at_site(self, task, call, is_awaited=True):
        """A call that is on its way is made even if the daemon has died, but the next one is not."""
        grid = self._grid
        grid.trace("reaches the site", task.action)
        is_awaited = is_awaited and task.generation == grid.generation
        if not is_awaited and isinstance(task.action, actions.Submit):
            grid.unawaited_submits.add(task.action.allocation.token)
        try:
            resume = partial(task.coroutine.send, call.work())
        except BrokerError as error:
            resume = partial(task.coroutine.throw, error)
        if is_awaited and grid.happens("lost reply", task.action):
            self._time_out(task)
        elif is_awaited:
            self._resume(task, resume, partial(self._answer, task))

    def _time_out(self, task):
        if task.generation == self._grid.generation:
            error = UnavailableError("no reply came")
            self._resume(task, partial(task.coroutine.throw, error), self._grid.post)

    def _resume(self, task, resume, on_answer):
        try:
            call = resume()
        except StopIteration as done:
            on_answer(done.value)
        else:
            self._request(task, call)

    def _answer(self, task, event):
        if self._grid.reply_s:
            self._after(self._grid.reply_s, partial(self.reply, event, task.generation))
        else:
            self.reply(event, task.generation)

    def _delay(self):
        return self._grid.random.uniform(0, LONGEST_DELAY_S)

    def _after(self, seconds, work):
        self._scheduled.append((self._grid.now + seconds, work))

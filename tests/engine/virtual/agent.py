"""The real `SiteAgent` and the real `Scheduler`, connected to a virtual site instead of a login.

Their coroutines run without an event loop. Each call to the site suspends the coroutine and hands a `Call`
to whoever drives it, so a fault can fall between any two calls.
"""

from collections.abc import Callable
from functools import cache, partial
from types import SimpleNamespace
from typing import NamedTuple

from broker.daemon.metrics.counters import Metrics
from broker.daemon.sites.agent import SiteAgent
from broker.daemon.sites.data_sets import DataSetKeeper
from broker.model import actions, events
from broker.model.errors import BrokerError
from broker.model.native import Reply
from broker.remote.scheduler import Scheduler
from tests.engine.virtual import batch, spool


class Call(NamedTuple):
    """One round trip to a site. `work` runs at the site, and returns the reply or raises a BrokerError."""

    work: Callable[[], object]
    may_be_late: bool = True

    def __await__(self):
        return (yield self)


def make_agent(agent_class, settings, make_login, staging, allocations, post):
    """Make an agent without a daemon. `allocations` stands in for the engine's, and `post` gets its news."""
    queries = SimpleNamespace(allocations=lambda name=None: allocations, unended_attempts=lambda *_: [])
    loop = SimpleNamespace(queries=queries, post=post)
    data_sets = DataSetKeeper(loop, staging, lambda name: None)
    return agent_class(settings, "test", make_login, loop, staging, data_sets, _metrics())


@cache
def _metrics():
    return Metrics()


class VirtualAgent(SiteAgent):
    @classmethod
    def at(cls, grid, site, post):
        agent = make_agent(cls, site.settings, lambda *_: _Login(), _NoStaging(), site.allocations, post)
        agent.grid, agent.site, agent.spool = grid, site, _Spool(grid, site)
        return agent

    async def scheduler(self):
        return Scheduler(_Adapter(self.grid, self.site), self.login, self.spool, lambda kind: None)

    async def answer(self, action):
        """Carry out an action, and return the event that answers it."""
        try:
            match action:
                # Real transfers need threads and files, so these two are modelled.
                case actions.Upload(allocation=allocation):
                    await Call(partial(spool.receive, self.grid, self.site, action))
                    return events.Uploaded(self.name, allocation.token)
                case actions.Collect(requests=requests):
                    deliveries = await Call(partial(spool.send, self.grid, self.site, requests))
                    return events.Collected(self.name, deliveries)
                case actions.Sweep():  # The agent's answer is in hash order, which differs between processes.
                    swept = await self._carry_out(action)
                    return events.Swept(self.name, tuple(sorted(swept.tokens)), tuple(sorted(swept.busy)))
            return await self._carry_out(action)
        except BrokerError as error:
            return events.ActionFailed(self.name, action, str(error))


class _NoStaging:
    executor_of = None

    async def forget(self, tokens, kept, owner_of):
        pass


class _Login:
    async def run(self, command, scheduler):
        return await command


class _Spool:
    path = "/spool"

    def __init__(self, grid, site):
        self._grid, self._site = grid, site

    def offer_to_pool(self, token, pool):
        return Call(partial(spool.offer_to_pool, self._site, token))

    def submit(self, token, attempt, command):
        return Call(partial(spool.submit, self._grid, self._site, token))

    def receipt(self, token, attempt):
        return Call(partial(self._site.receipts.get, token))

    def report(self, places):
        return Call(partial(spool.report, self._grid, self._site, places))

    def recall(self, names):
        return Call(partial(spool.recall, self._grid, self._site, list(names)))

    def choose(self, places):
        return Call(partial(spool.choose, self._grid, self._site, places))

    def mark(self, markers):
        return Call(partial(spool.mark, self._site, markers))

    async def keep(self, directories):
        """The sweep that follows removes these directories, and the model does not look at kept ones."""

    def sweep(self, tokens, places):
        return Call(partial(spool.sweep, self._grid, self._site, tokens, places))


class _Adapter:
    """The adapter of the virtual batch system. Its commands are calls, and its replies need no parsing."""

    name, passes_environment = "virtual", True

    def __init__(self, grid, site):
        self.site = site.settings
        self._grid, self._cluster = grid, site

    def submission(self, request):
        return SimpleNamespace(command="", files={})

    def parse_submit(self, request, outcome):
        return outcome

    def status_command(self):
        return Call(partial(batch.listing, self._grid, self._cluster))

    def history_command(self, jobs, age_s):
        return Call(partial(batch.history, self._grid, self._cluster, {job.id for job in jobs}))

    def parse_status(self, jobs):
        return list(jobs)

    parse_history = parse_status

    def cancel_command(self, ids):
        # The ids are from the listing just before. No real scheduler reuses an id that quickly.
        return Call(partial(self._cancel, ids), may_be_late=False)

    def _cancel(self, ids):
        if self._cluster.cancel_problem or self._grid.happens("cancel fails"):
            return Reply(1, stderr=self._cluster.cancel_problem or "the cancel failed")
        batch.cancel(self._grid, self._cluster, ids)
        return Reply(0)

    def suspend_command(self, ids):
        return None

    resume_command = suspend_command

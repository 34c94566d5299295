"""One interface over a real site on this machine and over a virtual site.

Every job runs until the test calls `finish`, so a test can look at each stage for as long as it likes.
"""

import asyncio
import os
import secrets
import shutil
import signal
import subprocess
import time
from contextlib import asynccontextmanager
from pathlib import Path

from broker.daemon.sites.agent import SiteAgent
from broker.model import actions, events
from broker.model.errors import BrokerError
from broker.model.ids import JobId
from broker.model.records import Allocation, Role
from broker.model.resources import Layout
from broker.model.sites import SiteSettings
from broker.model.spec import JobSpec
from broker.remote.login import Login
from broker.remote.spool import library
from broker.staging.executor import LocalExecutor
from broker.staging.transfers import Staging
from tests.engine.virtual import VirtualGrid, batch, cluster, runner, spool
from tests.engine.virtual.agent import make_agent

NAME = "here"
REAL_PATIENCE_S, VIRTUAL_PATIENCE_S = 60, 15

_JOB = """
echo $$ >>"$0/$BROKER_JOB_ID.pids"
until [ -s "$0/$BROKER_JOB_ID.code" ] || [ ! -d "$0" ]; do sleep 0.05; done
echo made >"result-$BROKER_JOB_ID"
exit "$(cat "$0/$BROKER_JOB_ID.code")"
"""


class Site:
    """What the tests do to either site. It is all built on `do`, which has the agent carry out an action."""

    def __init__(self, spec):
        self.spec = spec
        self.allocations, self.jobs = {}, {}

    def new_upload(self, tasks=1, role=Role.NATIVE, shape=None):
        allocation = Allocation(
            token="b" + secrets.token_hex(7)[:13],
            site=NAME,
            queue="q",
            shape=shape or self.spec.shape("me"),
            layout=Layout(),
            tasks=tasks,
            created_at=0,
            role=role,
            workers=1,
            last_start_s=3600,
        )
        self.allocations[allocation.token] = allocation
        places = [] if role is Role.PILOT else [allocation.place(slot + 1) for slot in range(tasks)]
        for place in places:
            self.jobs[place] = JobId(len(self.jobs) + 1)
        attempts = tuple(actions.AttemptSpec(place, self.jobs[place], self.spec) for place in places)
        return actions.Upload(NAME, allocation, attempts)

    async def upload(self, tasks=1, role=Role.NATIVE, shape=None):
        """Upload a new allocation, and return the places of its tasks."""
        upload = self.new_upload(tasks, role, shape)
        assert await self.do(upload) == events.Uploaded(NAME, upload.allocation.token)
        return [upload.allocation.place(slot + 1) for slot in range(tasks)]

    async def submit(self, place):
        """Submit the allocation that holds this place, and return the outcome."""
        return (await self.do(actions.Submit(NAME, self.allocations[place.token]))).outcome

    async def start(self, tasks=1):
        places = await self.upload(tasks)
        await self.submit(places[0])
        await self.until(lambda: all(map(self.executions, places)))
        return places

    async def poll(self, place):
        return await self.do(actions.Poll(NAME, (actions.WatchedAttempt(place, None),), 1))

    async def sighting(self, place):
        return (await self.poll(place)).sightings[0]

    async def listed_ids(self, place):
        return {job.id for job in (await self.poll(place)).listed if (job.name, job.task) == place}

    async def recall(self, place, name):
        return (await self.do(actions.Recall(NAME, ((place, name),)))).sightings[0]

    async def mark(self, place, marker):
        answer = await self.do(actions.Mark(NAME, ((actions.WatchedAttempt(place, None), marker),)))
        assert answer == events.Marked(NAME, ((place, marker),))

    async def collect(self, place, **fields):
        fields = {"outcome": actions.Outcome.DONE, "sent_at": time.time(), "recorded": True} | fields
        request = actions.ResultRequest(place, self.jobs[place], self.spec, **fields)
        return (await self.do(actions.Collect(NAME, (request,)))).deliveries[0]

    async def until(self, condition):
        while not condition():
            await self.pause()

    async def until_sighting(self, place, condition):
        while not condition(sighting := await self.sighting(place)):
            await self.pause()
        return sighting

    async def until_unlisted(self, place):
        while await self.listed_ids(place):
            await self.pause()


class RealSite(Site):
    """The real agent, staging and shell scripts, over the local transport and with the `direct` adapter."""

    def __init__(self, root):
        self._home, self._control = root / "home", root / "control"
        self._home.mkdir()
        self._control.mkdir()
        super().__init__(JobSpec(("sh", "-c", _JOB, str(self._control)), directory=str(self._home)))
        self._deadline = time.monotonic() + REAL_PATIENCE_S
        self._answers = asyncio.Queue()
        self._executor = LocalExecutor(str(root / "state"), "test", None)
        settings = SiteSettings(name=NAME, scheduler="direct", spool=str(root / "spool"))
        login = Login(settings, state_dir=str(root), library=library(), on_change=bool, on_connect=bool)
        staging = Staging(lambda owner: self._executor, None, lambda *counted: None)
        self._agent = make_agent(SiteAgent, settings, lambda *_: login, staging, self.allocations, self._post)

    @asynccontextmanager
    async def connected(self):
        await self._agent.login.connect()
        try:
            yield self
            everything = [
                each.place(slot + 1) for each in self.allocations.values() for slot in range(each.tasks)
            ]
            await self.do(actions.Cancel(NAME, tuple(everything)))
        finally:
            shutil.rmtree(self._control)  # Any job that is left ends by itself now.
            await self._agent.stop_work()
            await self._agent.login.close()
            self._executor.store.database.close()

    def _post(self, event):
        if not isinstance(event, events.Cached):
            self._answers.put_nowait(event)

    async def do(self, action):
        self._agent.start(action)
        return await self._answers.get()

    async def do_cut_off(self, upload):
        async def receive_half(allocation, archive, on_arrival):
            async def first_half():
                whole = b"".join([chunk async for chunk in archive])
                yield whole[: len(whole.rstrip(b"\0")) // 2]

            await receive(allocation, first_half(), on_arrival)

        receive, self._agent.spool.receive = self._agent.spool.receive, receive_half
        return await self.do(upload)

    async def pause(self):
        assert time.monotonic() < self._deadline, "the condition never held"
        await asyncio.sleep(0.05)

    async def inbox(self):
        return await self._agent.spool.inbox()

    async def revoke_tickets(self, token):
        await self._agent.spool.revoke_tickets([token])

    def finish(self, place, code=0):
        (self._control / f"{self.jobs[place]}.code").write_text(f"{code}\n")

    def terminate_runner(self, native_id):
        os.kill(int(native_id), signal.SIGTERM)

    def remove_upload(self, token):
        shutil.rmtree(Path(self._agent.spool.path, token))

    def lose_receipts(self, token):
        for receipt in Path(self._agent.spool.path, token).glob("receipt-*"):
            receipt.unlink()

    def executions(self, place):
        return len(self._pids(place))

    def job_state(self, place):
        ps = ["ps", "-o", "stat=", "-p", self._pids(place)[0]]
        letter = subprocess.run(ps, capture_output=True, text=True).stdout.strip()[:1]
        return {"": "ended", "Z": "ended", "T": "suspended"}.get(letter, "running")

    def has_result(self, place):
        return (self._home / f"result-{self.jobs[place]}").exists()

    def _pids(self, place):
        path = self._control / f"{self.jobs[place]}.pids"
        return path.read_text().split() if path.exists() else []


class VirtualSite(Site):
    """The model that the fault histories run. The grid's engine is never stepped."""

    def __init__(self):
        super().__init__(JobSpec(("work",)))
        self._codes = {}
        self._site = cluster(NAME, run_s=10**6, outcome=lambda job, host: self._codes[job])
        self._grid = VirtualGrid(self._site)
        self._deadline = self._grid.now + VIRTUAL_PATIENCE_S

    async def do(self, action):
        coroutine = self._grid.agents[NAME].answer(action)
        try:
            call = coroutine.send(None)
            while True:
                try:
                    reply = call.work()
                except BrokerError as error:
                    call = coroutine.throw(error)
                else:
                    call = coroutine.send(reply)
        except StopIteration as done:
            return done.value

    async def do_cut_off(self, upload):
        self._grid.chances["cut-off upload"] = 1
        return await self.do(upload)

    async def pause(self):
        assert self._grid.now < self._deadline, "the condition never held"
        self._grid.now += 0.5
        batch.schedule(self._grid, self._site)

    async def inbox(self):
        return spool.inbox(self._grid, self._site)

    async def revoke_tickets(self, token):
        spool.revoke_tickets(self._site, [token])

    def finish(self, place, code=0):
        self._codes[self.jobs[place]] = code
        self._site.spool[place].run.ends_at = self._grid.now

    def terminate_runner(self, native_id):
        (task,) = (each for each in self._site.live() if each.id == native_id)
        runner.kill(self._grid, self._site, task, "the test", gently=True)

    def remove_upload(self, token):
        spool.remove(self._site, [place for place in self._site.spool if place.token == token])

    def lose_receipts(self, token):
        del self._site.receipts[token]

    def executions(self, place):
        return self._grid.executions[self.jobs[place]]

    def job_state(self, place):
        run = self._site.spool[place].run
        return "ended" if run.is_over else "suspended" if run.is_suspended else "running"

    def has_result(self, place):
        return self.jobs[place] in self._grid.delivered

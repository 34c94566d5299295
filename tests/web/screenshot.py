"""Take the README's picture: the real page, over an invented afternoon.

python -m tests.web.screenshot docs/images/web.png [light|dark] [WIDTH]
"""

import asyncio
import heapq
import random
import sys
from collections import Counter
from datetime import UTC, datetime, timedelta

from aiohttp.test_utils import TestServer
from msgspec import structs

from broker.model.states import State
from broker.model.views import AttemptView, DaemonStatus, Explanation, JobView, SiteView
from broker.web.server import application
from tests.cli.driver import until
from tests.web.browser import chromium, dress, texts

NOW = datetime.now(UTC)


def ago(minutes):
    """None for what has yet to happen."""
    return NOW - timedelta(minutes=minutes) if minutes > 0 else None


def view(kind, **fields):
    return kind(**{field.name: None for field in structs.fields(kind) if field.required} | fields)


def site(name, system, cpus, free, gpus, pending, queued, running, state="up", reason=None):
    scheduler, _, version = system.partition(" ")
    figures = {"cpus": cpus, "free_cpus": free, "gpus": gpus, "pending_jobs": pending, "age_s": 2460}
    about = {"name": name, "state": state, "reason": reason, "scheduler": scheduler, "version": version}
    return view(SiteView, **about, **figures, queued=queued, running=running)


def job(id, name, place, submitted, placed=0, started=0, ended=0, outcome=State.DONE, reason=None):
    """Times are minutes ago."""
    reached = [(ended, outcome), (started, State.RUNNING), (placed, State.QUEUED), (1, State.WAITING)]
    times = {"started_at": ago(started), "ended_at": ago(ended)}
    return view(
        JobView,
        id=str(id),
        name=name,
        state=next(state for minutes, state in reached if minutes > 0),
        reason=reason,
        site=place if placed > 0 else None,
        submitted_at=ago(submitted),
        attempts=[view(AttemptView, placed_at=ago(placed), **times)] if placed > 0 else [],
        **times,
    )


def array(id, name, place, submitted, size, slots, minutes):
    chance = random.Random(id)
    free = sorted(-submitted + chance.uniform(2, 14) for _ in range(slots))
    members = []
    for _ in range(size):
        start = -heapq.heappop(free)
        end = start - minutes * chance.uniform(0.7, 1.3)
        heapq.heappush(free, -end)
        members.append(job(id, name, place, submitted, min(start + 9, submitted), start, end))
    whole = job(id, name, place, submitted, submitted, submitted, -max(free))
    whole.counts = Counter(member.state for member in members)
    return whole, members


class Afternoon:
    """Answers as a client would."""

    def __init__(self):
        full = "aurora/cpu: it is full, with 9 in line; basalt/all.q: it is full"
        aligning = array(41, "align-reads", "aurora,basalt", 150, 400, 64, 32)
        aligning[0].reason = f"{aligning[0].counts[State.WAITING]} of its jobs wait: {full}"
        scanning = array(38, "param-scan", "aurora,basalt,workstation", 232, 120, 30, 26)
        self.members = {whole.id: members for whole, members in (aligning, scanning)}
        limit = "it reached its time limit of 1h"
        self.rows = [
            job(37, "md-equilibrate", "aurora/gpu", 240, 239, 212, 96),
            scanning[0],
            job(39, "mesh-refine", "basalt/all.q", 196, 195, 178, 118, State.FAILED, limit),
            job(40, "md-production", "aurora/gpu", 170, 96, 81),
            aligning[0],
            job(42, "call-variants", None, 148, reason="it waits for job 41"),
            job(43, "mesh-refine", "basalt/all.q", 104, 103, 92),
            job(44, "train-surrogate", "aurora/gpu", 58, 57, reason="the scheduler says: Resources"),
            job(45, "plot-scan", "workstation", 34, 34, 33.5, 21),
        ]

    async def jobs(self, *ids, **_):
        return self.members[ids[0]] if ids else self.rows

    async def why(self, id):
        [row] = (row for row in self.rows if row.id == id)
        return view(Explanation, id=id, state=row.state, reason=row.reason, verdicts=[])

    async def status(self):
        return view(DaemonStatus)

    async def sites(self):
        queued = self.rows[4].counts[State.QUEUED]
        login = "it asks for a one-time code; run `broker site login cirrus`"
        return [
            site("aurora", "slurm 23.11", 9216, 184, 96, 412, queued - 3, 49),
            site("basalt", "gridengine 8.1.9", 640, 32, 0, 27, 4, 17),
            site("cirrus", "pbs 22.05", 2304, 1480, 16, 3, 0, 0, "needs-login", login),
            site("workstation", "direct", 32, 32, 2, 0, 0, 0),
        ]


def photograph(address, path, scheme="light", width=1280):
    with chromium() as browser:
        dress(browser, scheme, int(width))
        browser.get(address)
        until(lambda: texts(browser, "summary"))
        height = browser.execute_script("return document.body.offsetHeight")
        dress(browser, scheme, int(width), height, scale=1.5)
        browser.save_screenshot(path)


async def main():
    async with TestServer(application(Afternoon(), "token")) as server:
        await asyncio.to_thread(photograph, str(server.make_url("/token/")), *sys.argv[1:])


if __name__ == "__main__":
    asyncio.run(main())

"""Take the README's picture: the real page, over an invented afternoon.

python -m tests.web.screenshot docs/images/web.png [light|dark] [WIDTH] [QUERY]
"""

import asyncio
import heapq
import random
import sys
import time
from collections import Counter
from urllib.parse import urlsplit

import msgspec
from aiohttp.test_utils import TestServer
from msgspec import structs

from broker.model.search import Row, SearchResult, Span
from broker.model.states import Cause, State
from broker.model.units import GIB, HOUR
from broker.model.views import DaemonStatus, Diagnosis, Failure, ResourceUse, SiteView, Spread
from broker.web.server import application
from tests.web.browser import chromium, dress, shows

NOW = time.time()


def view(kind, **fields):
    return kind(**{field.name: None for field in structs.fields(kind) if field.required} | fields)


def site(name, system, cpus, free, gpus, pending, queued, running, state="up", reason=None):
    scheduler, _, version = system.partition(" ")
    figures = {"cpus": cpus, "free_cpus": free, "gpus": gpus, "pending_jobs": pending, "age_s": 2460}
    about = {"name": name, "state": state, "reason": reason, "scheduler": scheduler, "version": version}
    return view(SiteView, **about, **figures, queued=queued, running=running)


def timeline(submitted, placed=0, started=0, ended=0, outcome=State.DONE):
    """Times are minutes ago, so what has yet to happen is not above 0."""
    times = [NOW - 60 * each for each in (submitted, placed, started, ended) if each > 0]
    phases = (State.WAITING, State.QUEUED, outcome if ended > 0 else State.RUNNING)
    return list(map(Span, phases, times, [*times[1:], None]))


def job(id, name, place, *times, reason=None):
    spans = timeline(*times)
    state, start, end = spans[-1]
    about = {"id": str(id), "name": name, "owner": "ada", "labels": {}, "place": place, "reason": reason}
    ran_s = (end or NOW) - start if len(spans) == 3 else None
    return Row(**about, state=state, timelines=[spans], ran_s=ran_s)


def array(id, name, place, submitted, size, slots, minutes, failing=()):
    chance, timelines = random.Random(id), []
    free = sorted(-submitted + chance.uniform(2, 14) for _ in range(slots))
    for index in range(size):
        start = -heapq.heappop(free)
        end = start - minutes * chance.uniform(0.7, 1.3)
        heapq.heappush(free, -end)
        outcome = State.FAILED if index in failing else State.DONE
        timelines.append(timeline(submitted, min(start + 9, submitted), start, end, outcome))
    whole = job(id, name, place, submitted, submitted, submitted, -max(free))
    counts = Counter(each[-1].phase for each in timelines)
    return structs.replace(whole, timelines=timelines, counts=counts)


def jobs():
    aligning = array(41, "align-reads", "aurora, basalt", 150, 400, 64, 32, failing=(17, 88, 131))
    aligning.reason = f"{aligning.counts[State.WAITING]} waiting: aurora/cpu is full; basalt/all.q is full"
    limit = "it reached its time limit of 1h"
    rows = [
        job(45, "plot-scan", "workstation", 34, 34, 33.5, 21),
        job(44, "train-surrogate", "aurora/gpu", 58, 57, reason="the scheduler says: Resources"),
        job(42, "call-variants", "", 148, reason="it waits for job 41"),
        aligning,
        job(40, "md-production", "aurora/gpu", 170, 96, 81),
        job(39, "mesh-refine", "basalt/all.q", 196, 195, 178, 118, State.FAILED, reason=limit),
        array(38, "param-scan", "aurora, basalt, workstation", 232, 120, 30, 26),
        job(37, "md-equilibrate", "aurora/gpu", 240, 239, 212, 96),
    ]
    totals = sum((Counter(row.counts or [row.state]) for row in rows), Counter())
    return SearchResult(now=NOW, totals=totals, array=None, rows=rows, next=None)


def sites(totals):
    login = "it asks for a one-time code; run `broker site login cirrus`"
    return [
        site("aurora", "slurm 23.11", 9216, 184, 96, 412, totals["queued"] - 4, totals["running"] - 17),
        site("basalt", "gridengine 8.1.9", 640, 32, 0, 27, 4, 17),
        site("cirrus", "pbs 22.05", 2304, 1480, 16, 3, 0, 0, "needs-login", login),
        site("workstation", "direct", 32, 32, 2, 0, 0, 0),
    ]


def diagnosis():
    memory = Failure(
        cause=Cause.MEMORY,
        count=3,
        jobs=["41.17", "41.88", "41.131"],
        reason="it ran out of memory",
        stderr=["loading the index of chr1", "slurmstepd: error: Detected 1 oom_kill event"],
        advice="Ask for more memory",
        remedy="broker retry 41.17 41.88 41.131 --mem 16G",
    )
    too_long = Failure(
        cause=Cause.TIME_LIMIT,
        count=1,
        jobs=["39"],
        reason="it reached its time limit of 1h",
        stderr=["pass 7 of 9: 14,220,118 cells"],
        advice="Ask for more time",
        remedy="broker retry 39 --time 2h",
    )
    use = ResourceUse(
        jobs=250,
        peak_memory_bytes=Spread(3.1 * GIB, 5.4 * GIB, 8 * GIB),
        cpu_seconds=Spread(4900, 7000, 9100),
        walltime_s=Spread(1350, 1920, 2490),
        cpu_efficiency=0.91,
        asked_memory_bytes=8 * GIB,
        asked_cpus=4,
        asked_walltime_s=HOUR,
    )
    return Diagnosis(failures=[memory, too_long], use=use)


class Afternoon:
    """This answers as a daemon would."""

    async def reply(self, request):
        answers = {"search": jobs(), "status": view(DaemonStatus), "diagnoses": diagnosis()}
        answers["sites"] = sites(answers["search"].totals)
        return msgspec.json.encode(answers[urlsplit(request.target).path.removeprefix("/v1/")])


def photograph(address, path, scheme="light", width=1280, query=""):
    with chromium() as browser:
        dress(browser, scheme, int(width))
        browser.get(f"{address}?{query}")
        shows(browser, "#failures", "failed")
        height = browser.execute_script(
            "return document.querySelector('main').getBoundingClientRect().bottom"
        )
        dress(browser, scheme, int(width), int(height) + 20, scale=1.5)
        browser.save_screenshot(path)


async def main():
    async with TestServer(application(Afternoon(), "token")) as server:
        await asyncio.to_thread(photograph, str(server.make_url("/token/")), *sys.argv[1:])


if __name__ == "__main__":
    asyncio.run(main())

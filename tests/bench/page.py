"""The page of `broker web` over few jobs and over many: `python -m tests.bench.page [COUNT]`."""

import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from msgspec.structs import replace

from broker.client.stop import stop_daemon
from broker.model.ids import JobId
from broker.model.indices import Indices
from broker.model.records import Changes
from broker.model.spec import Array
from broker.model.states import State
from broker.store import commit
from tests.bench.scale import past
from tests.bench.scale.measuring import figure, row, verdict
from tests.bench.scale.standins import daemon_of, installed
from tests.daemon.plain_http import fetch
from tests.system.harness import local_site
from tests.web.browser import chromium, dress, page, shows, texts

FEW, MANY, ROUNDS = 100, 100_000, 5
SEARCHES = {
    "a refresh": "",
    "by id": "text=1",
    "by name": "text=ple-77",
    "by site": "site=here",
    "by state": "state=failed",
}


def fill_array(broker, record, count):
    """Store one finished array, in which each job has a name of its own."""
    submission, job, _ = record
    spec = replace(submission.spec, name="sample-{index}", array=Array(Indices.span(1, count)))
    changes = Changes()
    changes.submissions[1] = replace(submission, spec=spec, counts={State.DONE: count})
    changes.accepted = [changes.submissions[1]]
    changes.jobs = {JobId(1, index): replace(job, id=JobId(1, index)) for index in range(1, count + 1)}
    with past.database_of(broker) as database:
        database.claim()
        database.write(lambda connection: commit.commit(connection, changes))


def answer_ms(broker, address, rounds):
    """Return the median time of an answer, and the daemon's mean CPU time for one."""
    daemon, samples = daemon_of(broker), []
    cpu_s = daemon.cpu_s()
    for _ in range(rounds):
        broker.job("true", hold=True)  # No answer can come from a store that has not changed.
        began = time.perf_counter()
        assert fetch(address).status == 200
        samples.append(time.perf_counter() - began)
    return 1000 * median(samples), 1000 * (daemon.cpu_s() - cpu_s) / rounds


def redraw_ms(browser):
    """Return the CPU time of the browser's main thread from one refresh to the next."""

    def spent_by_next_refresh():
        drawn = texts(browser, "#updated")
        while texts(browser, "#updated") == drawn:
            time.sleep(0.5)
        metrics = browser.execute_cdp_cmd("Performance.getMetrics", {})["metrics"]
        return next(each["value"] for each in metrics if each["name"] == "TaskDuration")

    browser.execute_cdp_cmd("Performance.enable", {"timeDomain": "threadTicks"})
    spent = [spent_by_next_refresh() for _ in range(4)]
    browser.execute_cdp_cmd("Performance.disable", {})
    return 1000 * (spent[-1] - spent[0]) / (len(spent) - 1)


def measure(broker, browser):
    with page(broker) as address:
        figures = {"the first answer": answer_ms(broker, f"{address}overview", 1)}
        for name, query in SEARCHES.items():
            figures[name] = answer_ms(broker, f"{address}overview?{query}", ROUNDS)
        browser.get(address)
        shows(browser, "#updated", "live")
        return figures, redraw_ms(browser), len(texts(browser, "*"))


def main(count):
    stores = {
        f"{FEW} jobs": (past.fill, FEW),
        f"{count:,} jobs": (past.fill, count),
        f"array of {count:,}": (fill_array, count),
    }
    with ExitStack() as stack:
        root = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        dress(browser := stack.enter_context(chromium()))
        with installed(root, {"here": local_site(root)}) as broker:
            broker.finish(job := broker.job("true"))
            stop_daemon(broker.paths)
            record = past.record_of(broker, job)
        results = []
        for at, (fill, size) in enumerate(stores.values()):
            with installed(root / str(at), {"here": local_site(root / str(at))}) as broker:
                fill(broker, record, size)
                results.append(measure(broker, browser))
    answers, redraws, elements = zip(*results, strict=True)
    row("ms to answer (ms of the daemon's CPU)", *stores)
    for name in answers[0]:
        row(f"  {name}", *(f"{figure(each[name][0])} ({figure(each[name][1])})" for each in answers))
    row("ms of the browser's CPU for a refresh", *map(figure, redraws))
    row("elements on the page", *elements)
    slowest = max(each[name][0] for each in answers for name in SEARCHES)
    verdict("every search is answered within 1,000 ms", slowest, at_most=1000)
    verdict("a refresh takes the browser at most 100 ms", max(redraws), at_most=100)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else MANY)

"""`broker web` over a real daemon: its guards and its data, and then the page in a browser."""

import json
import re
from contextlib import contextmanager
from urllib.parse import urlsplit

import pytest

from broker.client import AsyncClient
from broker.client.stop import stop_daemon
from broker.model.spec import JobSpec
from broker.web import overview
from tests.cli.driver import gated, until
from tests.daemon.plain_http import fetch
from tests.system.harness import local_site, running
from tests.web.browser import chromium, click, dress, texts

MARKUP = "<img src=x onerror=document.title=1>"


@contextmanager
def page(broker):
    with broker.start("web") as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.terminate()
        assert process.communicate() == ("", "")
    assert process.returncode == 0


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    """On one CPU: 1 is a finished array, 2 failed twice, 3 runs, 4 waits for room and 5 for job 3."""
    directory = tmp_path_factory.mktemp("web")
    with running(directory, {"here": local_site(directory, cpus=1)}) as broker, page(broker) as address:
        broker.client.wait(broker.submit("--array", "1-3", "--", "true"), broker.job("false", retries=1))
        broker.reach(broker.job(*gated(directory / "gate"), name=MARKUP), "running")
        broker.reach(broker.job("true"), "waiting", "full")
        broker.submit("--after", "3", "--", "true")
        yield broker, address


def test_the_page_needs_its_secret_address(scene):
    _, address = scene
    origin, token = re.fullmatch(r"(http://127\.0\.0\.1:\d+)/([\w-]{32})/", address).groups()
    for path in ("/", "/overview", f"/{token[:-1]}/", f"/{token}x/overview", f"/x/{token}/", "/%C3%A9/"):
        refusal = fetch(origin + path)
        assert refusal.status == 403
        assert token not in refusal.text
    for host in ("elsewhere.example", "127.0.0.1.example:80", "localhost.example", ""):
        assert fetch(address, Host=host).status == 403
    assert fetch(address, Host="localhost:8000").status == 200
    assert fetch(address.rstrip("/")).headers["Location"] == f"/{token}/"
    assert "default-src 'none'" in fetch(address).headers["Content-Security-Policy"]


def test_the_server_is_read_only_and_serves_only_its_own_files(scene):
    _, address = scene
    assert fetch(f"{address}overview", "POST").status == 405
    for path in ("v1/jobs", "server.py", "../server.py", "%2E%2E/server.py"):
        assert fetch(address + path).status == 404
    assert "there is no job 99" in fetch(f"{address}why/99").text
    assert fetch(f"{address}why/..%2F..%2Fstatus").status == 400


def test_a_port_that_cannot_be_had_is_named(scene):
    broker, address = scene
    assert "leave --port out" in broker.refusal("web", "--port", str(urlsplit(address).port))
    assert "up to 65535" in broker.refusal("web", "--port", "70000")


def test_the_overview_has_each_jobs_timeline_and_why_it_waits(scene):
    rows = json.loads(fetch(f"{scene[1]}overview").text)["rows"]
    run = ["waiting", "queued"]
    assert [[[span[0] for span in timeline] for timeline in row["timelines"]] for row in rows] == [
        [["waiting"]],
        [["waiting"]],
        [[*run, "running"]],
        [[*run, "failed", *run, "failed"]],
        [[*run, "done"]] * 3,
    ]
    assert [row["timelines"][0][-1][2] is None for row in rows] == [True, True, True, False, False]
    assert rows[0]["reason"] == "it waits for job 3"
    assert "here/default: it is full" in rows[1]["reason"]


async def test_a_truncated_overview_keeps_unfinished_jobs_and_folds_large_arrays(scene, monkeypatch):
    monkeypatch.setattr(overview, "MAX_MEMBERS", 2)
    async with AsyncClient(scene[0].paths) as client:
        array = (await overview.OverviewBuilder(client).overview()).rows[-1]
        monkeypatch.setattr(overview, "MAX_ROWS", 3)
        cut = await overview.OverviewBuilder(client).overview()
    assert [[span.state for span in timeline] for timeline in array.timelines] == [["waiting", "done"]]
    assert ([row.id for row in cut.rows], cut.is_cut) == (["5", "4", "3"], True)


@pytest.mark.slow
@pytest.mark.lab
def test_the_page_in_a_browser(scene):
    def background(scheme):
        dress(browser, scheme)
        return browser.execute_script("return getComputedStyle(document.body).backgroundColor")

    _, address = scene
    with chromium() as browser:
        browser.get(address)
        assert until(lambda: texts(browser, "summary .id")) == ["5", "4", "3", "2", "1"]
        assert texts(browser, ".site h2") == ["here"]
        assert "0 of 1 CPUs free" in texts(browser, ".site")[0]
        assert texts(browser, "[data-id='3'] b") == [MARKUP]
        assert (texts(browser, "img"), browser.title) == ([], "broker")
        assert texts(browser, "[data-id='5'] .reason") == ["it waits for job 3"]

        click(browser, "[data-id='4'] summary")
        assert until(lambda: texts(browser, ".why td"))[:2] == ["here/default", "later"]
        drawn = texts(browser, "#updated")
        until(lambda: texts(browser, "#updated") != drawn)
        assert texts(browser, "[open] td")[0] == "here/default"

        browser.find_element("name", "which").send_keys("Failed")
        assert texts(browser, "summary .id") == ["2"]
        assert background("light") != background("dark")
        loaded = browser.execute_script("return performance.getEntriesByType('resource').map(e => e.name)")
        assert loaded
        assert all(each.startswith(address) for each in loaded)
        assert browser.get_log("browser") == []


@pytest.mark.slow
@pytest.mark.lab
def test_the_page_from_no_jobs_to_thousands_to_no_daemon(broker):
    with page(broker) as address, chromium() as browser:
        browser.get(address)
        until(lambda: "No jobs yet" in texts(browser, "#shown")[0])
        held = {"command": ("true",), "directory": str(broker.directory), "hold": True}
        broker.client.submit_all(JobSpec(name=f"step-{number}", **held) for number in range(3000))
        broker.submit("--hold", "--array", "1-4000", "--", "true")
        until(lambda: texts(browser, "#totals") == ["5,999 held"])
        assert texts(browser, "#shown") == ["100 of 2,000 shown. broker ps --all has older ones."]
        click(browser, "#more")
        assert len(texts(browser, "summary")) == 200
        browser.find_element("name", "search").send_keys("STEP-1234")
        assert texts(browser, "summary b") == ["step-1234"]

        stop_daemon(broker.paths)
        until(lambda: "no daemon listens" in texts(browser, "#problem")[0])
        assert not broker.client.connection.is_up()

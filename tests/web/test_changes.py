"""What the page shows as the jobs and the daemon change, in a real browser."""

import os
import signal
import socket
import time

import pytest

from broker.client.stop import stop_daemon
from broker.model.spec import JobSpec
from tests.cli.driver import gated, until
from tests.web.browser import click, page, shows, texts

pytestmark = [pytest.mark.slow, pytest.mark.lab]

ABSENCE_S = 6


def width(browser, selector):
    return browser.execute_script("return document.querySelector(arguments[0]).getBBox().width", selector)


def test_a_job_that_ends_while_the_daemon_is_stopped_shows_its_true_run_time(broker, browser, tmp_path):
    job = broker.job(*gated(tmp_path / "gate", after=f"touch {tmp_path}/ended"))
    broker.reach(job, "running")
    stop_daemon(broker.paths)
    (tmp_path / "gate").touch()
    until((tmp_path / "ended").exists)
    time.sleep(ABSENCE_S)  # The length of the absence is what this test is about.
    [attempt] = broker.finish(job).attempts
    assert (attempt.ended_at - attempt.started_at).total_seconds() > attempt.walltime_s + ABSENCE_S - 2
    with page(broker) as address:
        browser.get(address)
        [shown] = until(lambda: texts(browser, ".progress"))
        assert int(shown.removeprefix("ran ").removesuffix("s")) == pytest.approx(attempt.walltime_s, abs=0.6)
        # The axis is 30 seconds and 1000 units long.
        assert width(browser, "path.done") * 30 / 1000 == pytest.approx(attempt.walltime_s, abs=0.3)


def test_the_legs_of_a_job_are_shown_as_progress(broker, browser, tmp_path):
    third_waits = gated(tmp_path / "gate", "echo >> n; [ $(wc -l < n) = 3 ] || exit 0", "touch finished")
    broker.submit("--continue-until", "finished", "--checkpoint", "n", "--", *third_waits)
    with page(broker) as address:
        browser.get(address)
        shows(browser, ".progress", "leg 3, ran")
        (tmp_path / "gate").touch()
        shows(browser, ".progress", "3 legs, ran")
        assert browser.find_element("css selector", "path.leg").get_attribute("d").count("M") == 2
        assert texts(browser, "path.failed, .failure") == []


def test_a_job_whose_inputs_are_on_their_way_is_in_the_totals(broker, browser):
    with socket.create_server(("127.0.0.1", 0)) as silent, page(broker) as address:
        broker.submit("--in", f"http://127.0.0.1:{silent.getsockname()[1]}/data", "--", "true")
        browser.get(address)
        shows(browser, "#totals a", ["1 staging-in"])


def test_the_page_says_that_it_is_stale_while_the_daemon_hangs(broker, browser):
    with page(broker) as address:
        browser.get(address)
        shows(browser, "#updated", "live")
        pid = broker.client.status().pid
        os.kill(pid, signal.SIGSTOP)
        try:
            shows(browser, "#problem", "waiting for the daemon's answer")
            assert texts(browser, "#problem b")[0].startswith("Stale since ")
            assert "stale" in texts(browser, "#updated")[0]
        finally:
            os.kill(pid, signal.SIGCONT)
        shows(browser, "#updated", "live")
        assert texts(browser, "#problem") == [""]


def test_the_page_says_that_it_is_stale_while_text_is_selected(broker, browser):
    broker.job("true", name="chosen", hold=True)
    with page(broker) as address:
        browser.get(address)
        shows(browser, ".name", ["chosen"])
        browser.execute_script("getSelection().selectAllChildren(document.querySelector('.name'))")
        broker.job("true", name="later", hold=True)
        shows(browser, "#problem", "paused while text is selected")
        assert browser.execute_script("return getSelection().toString()") == "chosen"
        assert texts(browser, ".name") == ["chosen"]
        click(browser, "#updated")
        shows(browser, ".name", ["later", "chosen"])
        assert texts(browser, "#problem") == [""]


def test_the_page_from_no_jobs_to_a_hundred_thousand_to_no_daemon_to_no_server(broker, browser):
    with page(broker) as address:
        browser.get(address)
        shows(browser, "#pages", "No jobs yet")
        held = {"command": ("true",), "directory": str(broker.directory), "hold": True}
        broker.client.submit_all(JobSpec(name=f"step-{number}", **held) for number in range(3000))
        broker.submit("--hold", "--array", "1-97000", "--", "true")
        shows(browser, "#totals", ["100,000 held"])
        assert len(texts(browser, "summary")) == 50
        assert len(texts(browser, "*")) < 1200
        browser.find_element("name", "text").send_keys("step-0")
        shows(browser, ".name", ["step-0"])

        stop_daemon(broker.paths)
        shows(browser, "#problem", "no daemon listens")
        assert not broker.client.connection.is_up()
    shows(browser, "#problem", "run broker web again")

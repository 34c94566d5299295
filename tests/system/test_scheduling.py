"""why, top and usage through the command, and a policy from another package."""

import csv
import io
import time

import pytest

from tests.cli.driver import gated, until
from tests.system.harness import local_site, running

OUTSIDE_POLICY = """
from broker.matching.policies import Policy

class LastListed(Policy):
    def score(self, prospect):
        return {"from the end": -prospect.position}
"""


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    directory = tmp_path_factory.mktemp("scheduling")
    sites = {"free": local_site(directory / "f", cpus=2), "cloud": local_site(directory / "c", price=3600)}
    with running(directory, sites) as broker:
        yield broker


def test_why_and_top_show_a_job_that_waits(broker, tmp_path):
    blocker = broker.submit("--cpus", "2", "--name", "[bold]\x1b[2J", "--", *gated(tmp_path / "gate"))
    broker.await_state(blocker, "running")
    broker.submit("--array", "1-3", "--", "true")
    last = broker.submit("--", "true")

    why = broker("why", last).stdout
    assert "It is number 4 in line at the gateway, after 3 of yours." in why
    assert "= wait 900 + transfer 0 + run 1800" in why
    assert "it costs 3600 a core-hour; --paid allows that" in why
    assert "with --paid, it would start now at cloud" in why

    keys = iter("q")
    screen = broker.on_terminal("top", on_output=lambda screen: "3 waiting" in screen and next(keys, ""))
    assert "1 running" in screen and "5 unfinished" in screen and screen.count("\x1b[?1049l") == 1
    assert r"[bold]\x1b[2J" in broker("top").stdout
    (tmp_path / "gate").touch()
    broker("wait", last)


def test_usage_adds_up_and_outlives_the_daemon(broker):
    project = '=HYPERLINK(1),"x"'
    job = broker.submit(
        *(
            "--project",
            project,
            "--paid",
            "--site",
            "cloud",
            "--cpus",
            "2",
            "--array",
            "1-2",
            "--",
            "sleep",
            "0.3",
        )
    )
    broker("wait", job)
    seconds = sum(view.attempts[0].walltime_s for view in broker.client.jobs(job))
    broker.kill()

    (row,) = [row for row in broker.json("usage", "--since", "2h") if row["project"] == project]
    assert seconds > 0 and (row["site"], row["runs"], row["gpu_hours"]) == ("cloud", 2, 0)
    assert (row["core_hours"] * 3600, row["cost"]) == pytest.approx((2 * seconds, 2 * seconds))
    table = list(csv.DictReader(io.StringIO(broker("usage", "--by", "Project", "--csv").stdout)))
    assert (table[-1]["project"], table[-1]["runs"]) == (f"'{project}", "2")
    assert f"{row['cost']:.2f}" in broker("usage", "--by", "site").stdout
    assert broker.json("usage", "--since", time.strftime("%Y-%m-%d", time.localtime(time.time() + 2e5))) == []


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("usage", "--since", "lately"), "write 7d"),
        (("usage", "--since", "2030-13-01"), "write 7d"),
        (("usage", "--by", "queue"), "user, project, site"),
        (("usage", "--csv", "--json"), "keep one"),
        (("submit", "--project", "x" * 101, "--", "true"), "1 to 100 characters"),
        (("top", "--interval", "0"), "from 0.1s"),
    ],
)
def test_bad_options_are_refused(broker, words, message):
    assert message in broker(*words, status=2).stderr


def test_a_policy_from_another_package_and_a_change_of_policy(tmp_path, monkeypatch):
    (info := tmp_path / "outside-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: outside\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[broker.policies]\nlast = outside:LastListed\n")
    (tmp_path / "outside.py").write_text(OUTSIDE_POLICY)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    sites = {name: local_site(tmp_path / name) for name in "abc"}
    with running(tmp_path, sites, scheduling={"policy": "last"}) as broker:
        broker("sites")
        until(lambda: all(site.cpus for site in broker.client.sites()))
        assert broker.finish(broker.job("true")).site == "c"
        broker.configure(sites, scheduling={"policy": "preference"})
        broker("reload")
        assert broker.finish(broker.job("true")).site == "a"

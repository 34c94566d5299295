"""A real daemon with one site of each condition, the real Prometheus, and the files of config/."""

import json
import math
import re
import shutil
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlencode

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from tests.cli.driver import gated, until
from tests.daemon.plain_http import fetch, from_metrics_port
from tests.sshd.server import Sshd, free_port, write_key
from tests.system.harness import local_site, running

pytestmark = [pytest.mark.lab]

ROOT = Path(__file__).parents[3]
CONFIG = ROOT / "config" / "prometheus"
PROGRAMS = Path("/var/tmp/broker-prometheus/usr/bin")  # see setup.sh
RULES = [
    rule for group in yaml.safe_load((CONFIG / "alerts.yml").read_text())["groups"] for rule in group["rules"]
]
MANUAL = (ROOT / "docs" / "monitoring.md").read_text()
PRIVATE = "top-secret"


def promtool(*words, **settings):
    done = subprocess.run([PROGRAMS / "promtool", *words], capture_output=True, text=True, **settings)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    directory = tmp_path_factory.mktemp("metrics")
    with Sshd() as sshd:
        authority = write_key(directory / "authority")
        sshd.authorize(authority, "cert-authority")
        certificate = authority.generate_user_certificate(
            write_key(sshd.key), "me", principals=[sshd.user], valid_before=int(time.time()) + 3600
        )
        certificate.write_certificate(f"{sshd.key}-cert.pub")
        sites = {
            "here": local_site(directory / "a b 7 8 9% c", cpus=1),
            "certified": sshd.config(scheduler="direct", enabled=False),
            "locked": sshd.config(scheduler="direct", enabled=False, key=str(directory / "authority")),
        }
        with running(directory, sites, metrics={"listen": free_port()}) as broker:
            yield broker


@contextmanager
def prometheus(target, directory):
    """The shipped config, but quicker and on other ports. Gives a function that asks its API."""
    config = (CONFIG / "prometheus.yml").read_text()
    (directory / "prometheus.yml").write_text(
        config.replace("127.0.0.1:9464", target).replace("15s", "500ms")
    )
    shutil.copy(CONFIG / "alerts.yml", directory)
    log = directory / "log"

    def ask(route, **query):
        reply = fetch(f"http://{address}/api/v1/{route}?{urlencode(query)}")
        assert reply.status == 200, (query, reply.text)
        return json.loads(reply.text)["data"]

    command = [PROGRAMS / "prometheus", "--config.file=prometheus.yml", "--web.listen-address=127.0.0.1:0"]
    with log.open("w") as stderr, subprocess.Popen(command, cwd=directory, stderr=stderr) as server:
        try:
            until(lambda: "Server is ready" in log.read_text() or server.poll() is not None)
            assert server.poll() is None, log.read_text()
            address = re.search(r'"Listening on" address=(\S+)', log.read_text())[1]
            yield ask
        finally:
            server.terminate()


def dashboard_queries():
    for path in sorted((ROOT / "config" / "grafana").glob("*.json")):
        for panel in json.loads(path.read_text())["panels"]:
            assert panel["targets"], panel["title"]
            for target in panel["targets"]:
                yield target["expr"].replace("$site", ".*").replace("$__rate_interval", "5m")


def test_the_config_is_sound_and_every_alert_is_tested_and_has_a_remedy():
    promtool("check", "config", "prometheus.yml", cwd=CONFIG)
    promtool("test", "rules", "alerts.test.yml", cwd=CONFIG)
    tests = yaml.safe_load((CONFIG / "alerts.test.yml").read_text())["tests"]
    fired = {case["alertname"] for test in tests for case in test["alert_rule_test"] if "exp_alerts" in case}
    assert fired == {rule["alert"] for rule in RULES} == set(re.findall(r"^\| `(Broker\w+)`", MANUAL, re.M))


def test_prometheus_has_data_for_every_dashboard_and_alert(broker, tmp_path):
    def has_data(query):
        return any(math.isfinite(float(each["value"][1])) for each in ask("query", query=query)["result"])

    def alerts():
        return {(each["labels"]["alertname"], each["labels"].get("site")) for each in ask("alerts")["alerts"]}

    with prometheus(broker.client.status().metrics_address, tmp_path) as ask:
        until(lambda: has_data("broker_build_info"))
        assert broker.finish(broker.job("true")).state == "done"
        for query in dashboard_queries():
            print(query)  # the last one shows, should it fail
            until(lambda query=query: has_data(query))
        for name in {name for rule in RULES for name in re.findall(r"broker_\w+", rule["expr"])}:
            assert has_data(name), name
        until(
            lambda: (
                {("BrokerCredentialExpiring", "certified"), ("BrokerSiteNeedsLogin", "locked")} <= alerts()
            )
        )
        assert {name for name, _ in alerts()}.isdisjoint({"BrokerDown", "BrokerLoopStalled"})


def test_the_figures_follow_the_jobs_and_tell_nothing_of_them(broker, tmp_path):
    def age(state):
        return broker.metric("broker_oldest_job_age_seconds", state=state)

    done, failed = (broker.metric("broker_jobs_finished_total", state=state) for state in ("done", "failed"))
    submitted, began = broker.metric("broker_jobs_submitted_total"), time.time()
    first = broker.job(*gated(tmp_path / PRIVATE), name=PRIVATE)
    broker.reach(first, "running")
    child = broker.submit("--after", first, "--", "false")
    assert age("waiting") == 0  # it is not late while its parent runs
    array = broker.submit("--array", "1-3", "--", "true")
    assert broker.metric("broker_jobs", state="waiting", site="") == 4
    assert broker.metric("broker_jobs", state="running", site="here") == 1
    assert broker.metric("broker_site_free_cpus", site="here") == 0
    assert 0 < age("waiting") < age("running") < time.time() - began

    text = from_metrics_port(broker, "/metrics").text
    promtool("check", "metrics", input=text)
    assert PRIVATE not in text
    families = list(text_string_to_metric_families(text))
    labels = {label for family in families for sample in family.samples for label in sample.labels}
    assert labels == {"site", "state", "kind", "result", "direction", "version", "le"}
    exported = set(re.findall(r"^# TYPE (broker_\w+)", text, re.M))
    assert exported == set(re.findall(r"^\| `(broker_\w+)`", MANUAL, re.M))

    (tmp_path / PRIVATE).touch()
    broker.client.wait(child, array)
    assert broker.metric("broker_jobs_submitted_total") == submitted + 5
    assert broker.metric("broker_jobs_finished_total", state="done") == done + 4
    assert broker.metric("broker_jobs_finished_total", state="failed") == failed + 1
    assert broker.metric("broker_jobs") == broker.metric("broker_oldest_job_age_seconds") == 0


def test_disks_and_budgets(broker):
    size = shutil.disk_usage(broker.home).total
    assert until(lambda: broker.metric("broker_site_spool_size_bytes", site="here")) == size
    assert 0 < broker.metric("broker_site_spool_free_bytes", site="here") < size
    assert 0 < broker.metric("broker_state_free_bytes") < broker.metric("broker_state_size_bytes") == size
    assert until(
        lambda: broker.metric("broker_site_spool_size_bytes", site="certified")
    )  # it has no spool yet
    assert broker.metric("broker_site_budget_connects_per_hour", site="certified") == 60
    assert broker.metric("broker_site_budget_scheduler_calls_per_hour", site="certified") == 180
    assert broker.metric("broker_ssh_connects_total", site="certified") == 1

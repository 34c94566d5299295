"""Every planted secret has `zq7` in it, or is the number."""

import json
import os
import socket
from pathlib import Path

import pytest

from broker.admin.redact import Redactor
from broker.cli.main import main
from tests.cli.driver import until

PIN = "48151623"
CONFIG = f"""
[sites.local]
scheduler = "direct"
poll = "30s"
account = "zq7account"
software = {{ tool = "export KEY=zq7software" }}
attributes = {{ zq7key = {PIN} }}

[sites.broken]
scheduler = "direct"
prelude = "echo the token is zq7prelude; echo {PIN}; false"

[hooks]
on_end = ["sh", "-c", "echo zq7hook >&2; exit 3"]

[categories]
private = "--env KEY=zq7category"
"""


def assert_clean(report):
    assert [line for line in report.splitlines() if "zq7" in line.lower() or PIN in line] == []


def test_a_working_installation(own):
    own.config.write_text(CONFIG)
    own.env["BROKER_TOKEN"] = "zq7environment"
    words = ("--site", "local", "--name", "zq7name", "--env", "KEY=zq7variable")
    own("run", *words, "--", "sh", "-c", "exit 4", "zq7argument", status=4)
    own("run", *words, "--", "zq7program", status=127)
    own.submit(
        *words, "--hold", "--in", "https://zq7user:zq7password@127.0.0.1:1/zq7path?t=zq7", "--", "true"
    )
    log = Path(own.paths.log)
    until(lambda: "zq7prelude" in log.read_text() and "zq7hook" in log.read_text())

    report = own("doctor").stdout
    assert_clean(report)
    for line in (
        "sites.local.poll = 30s",
        "sites.broken.prelude = ***",
        "name=local state=up",
        "BROKER_TOKEN",
    ):
        assert line in report
    assert "id=1 state=failed site=local cause=exited exit_code=4" in report
    assert "WARNING job 1: the hook" in report

    own("stop")
    afterwards = own.json("doctor")
    assert_clean(json.dumps(afterwards))
    assert "no daemon listens" in afterwards["daemon"][0]
    assert afterwards["log"][-1].endswith("INFO stopped")


@pytest.fixture
def doctor(tmp_path, monkeypatch, capsys):
    def report():
        assert main(["doctor"]) == 0
        return capsys.readouterr().out

    monkeypatch.setenv("BROKER_HOME", str(tmp_path))
    return report


@pytest.mark.parametrize(
    ("config", "told"),
    [
        (b'[store]\nurl = "postgresql://zq7:zq7@zq7/zq7"', "store.url = ***"),
        (b'[sites.alpha]\nhost = "me:zq7@zq7"', "2: sites.alpha.host: *** is more than a host name"),
        (b'[sites.alpha]\npoll = "zq7"\npassword = "zq7"\nzq7 = 1', "sites.alpha.password = ***"),
        (b"[sites.alpha]\nprelude = export KEY=zq7", "not valid TOML: Invalid value (at line 2, column 11)"),
        (b'sites = "zq7"', "expected a table"),
        (b"\xffzq7", "not UTF-8"),
    ],
)
def test_any_config_is_reported_and_no_daemon_starts(doctor, tmp_path, config, told):
    (tmp_path / "broker.toml").write_bytes(config)
    report = doctor()
    assert told in report
    assert_clean(report)
    assert os.listdir(tmp_path) == ["broker.toml"]


def test_a_daemon_that_hangs(doctor, tmp_path, monkeypatch):
    monkeypatch.setattr("broker.admin.doctor._PATIENCE_S", 0.1)
    with socket.socket(socket.AF_UNIX) as silent:
        silent.bind(str(tmp_path / "broker.sock"))
        silent.listen()
        assert "the daemon did not answer" in doctor()


def test_a_traceback_keeps_its_places_and_loses_its_data():
    log = [
        "2030-01-31 18:00:00,123 ERROR alpha: an unexpected fault",
        "Traceback (most recent call last):",
        '  File "/home/zq7/lib/broker/daemon/sites/agent.py", line 1270, in run',
        "    raise zq7",
        f"KeyError: 'open the door' sftp://me:zq7@host/x password={PIN} {PIN} (open-the-door)",
    ]
    assert list(Redactor(["alpha"]).log(log)) == [
        *log[:2],
        "  sites/agent.py, line 1270, in run",
        "KeyError: *** (***)",
    ]

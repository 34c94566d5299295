"""A user's own daemon under a booted systemd, with and without its units."""

import pytest

from tests.manual.pages import commands, example
from tests.systemd import checks
from tests.systemd.checks import Unit, advised
from tests.systemd.guest import CHECKOUT, RELEASED_CHECKOUT, new_guest, until

pytestmark = [pytest.mark.lab, pytest.mark.slow, pytest.mark.timeout(3600)]

PAGE, CONFIG = "systemd/README.md", ".config/broker/broker.toml"
UNITS = "~/.config/systemd/user/"


def install_the_released_version(user):
    user(f"python3 -m venv venv; venv/bin/pip install {RELEASED_CHECKOUT}")
    user("mkdir -p .local/bin .config/broker; ln -s ~/venv/bin/broker .local/bin")
    user.write(CONFIG, '[sites.local]\nscheduler = "direct"\ncpus = 8\npoll = "10s"\n')


def enable_the_units(user, checkout):
    script = example(PAGE, "broker stop\nmkdir").script
    # The last command follows the log until the reader ends it.
    user(f'journalctl() {{ command journalctl "${{@/#-f/--no-pager}}"; }}; cd {checkout}\n{script}')


def upgrade(user):
    user(advised(PAGE, "systemctl --user stop broker.socket broker"))
    user(f"venv/bin/pip install {CHECKOUT}; cp {CHECKOUT}/systemd/user/* {UNITS}")
    user(advised(PAGE, "systemctl --user daemon-reload"))
    user(advised(PAGE, "systemctl --user start broker"))


def check_jobs_outlast_the_daemon(root, unit, user):
    job = user.start_gated("long")
    assert "/broker-jobs.service/job_" in checks.cgroup_of_gated(user, "long")
    user("broker backup backup.db")
    unit("restart broker")
    checks.check_socket_activation(unit, user)
    checks.check_it_comes_back_when_killed(unit, root)
    checks.check_the_watchdog(unit, root)
    checks.check_an_invalid_config(unit, user, CONFIG, user)
    user(
        "systemctl --user stop broker.socket broker; broker restore backup.db; systemctl --user start broker"
    )
    pid = unit["MainPID"]
    user.log_out()
    until(lambda: not root(f"loginctl show-user --value -p Sessions {user.name}").count(" "))
    user.finish_gated("long", job)
    assert unit["MainPID"] == pid


def check_the_units_stay_on_one_node(root, unit, user):
    user(commands(PAGE, "Your own daemon")[1].script)
    unit("stop broker.socket broker")
    root("hostname other")
    unit("start broker")
    assert user("find .local/state/broker -name '*.sock'") == ""
    root("hostname gateway")
    unit("start broker")
    assert unit["ActiveState"] == "active"


def check_cron_brings_it_back(user):
    line = advised("docs/data.md", "*/10 * * * * $HOME/.local/bin/broker socket >/dev/null")
    user.write("table", f"{line.replace('*/10', '*')} 2>>mail\n")
    user("crontab table")
    until(lambda: user.succeeds("test -s mail"))
    assert "with jobs unfinished, because this machine was restarted" in user("cat mail")


def test_a_personal_daemon(tmp_path):
    guest = new_guest(tmp_path)
    with guest.switched_on():
        root, ada = guest.root, guest.add_person("ada")
        unit = Unit(ada, "systemctl --user")
        install_the_released_version(ada)
        enable_the_units(ada, RELEASED_CHECKOUT)
        job = ada.start_gated("old")
        upgrade(ada)
        ada.finish_gated("old", job)
        check_jobs_outlast_the_daemon(root, unit, ada)
        checks.check_jobs_are_held_to_their_requests(ada, "local")
        check_the_units_stay_on_one_node(root, unit, ada)
        held = ada.submit("true", "--hold")
    with guest.switched_on():
        until(lambda: root.succeeds("pgrep -u ada -f 'broker serve'"))  # Ada has not logged in.
        ada("broker ps")
        assert "Traceback" not in root("journalctl")
        unit("disable --now broker.socket broker")
        ada("broker socket")
        until(lambda: ada.succeeds("test -e .local/state/broker/state/heartbeat"))
    with guest.switched_on():
        check_cron_brings_it_back(ada)
        ada(f"broker release {held}; broker wait {held}")
        enable_the_units(ada, CHECKOUT)
        assert unit["ActiveState"] == "active"

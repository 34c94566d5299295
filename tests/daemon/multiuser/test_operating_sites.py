"""What an administrator does about sites, logins and the config, and finds in the log."""

import pwd
import re
import shutil
import subprocess

import pytest

from tests.cli.driver import gated, until
from tests.daemon.multiuser.operated import add_login, operated_service, reach, sites_of, stop
from tests.daemon.multiuser.service import ACCOUNT, owned
from tests.sshd.server import write_key

pytestmark = [pytest.mark.lab, pytest.mark.slow]


@pytest.fixture(scope="module")
def service(python):
    with operated_service(python) as service:
        yield service


def other_key(service, name):
    key = write_key(path := service.root / name)
    return key, path.read_text()


@pytest.mark.parametrize("transport", ["asyncssh", "openssh"])
def test_a_replaced_key_is_tried_on_a_new_connection(python, transport):
    with operated_service(python, transport=transport) as service:
        root, sshd = service.superuser, service.sshd
        root("site", "check", "common")
        key, text = other_key(service, "new")
        owned(service.key, text, ACCOUNT)
        assert "has been replaced, and a new connection fails" in root("reload", status=2)
        assert "a new one fails" in root("site", "check", "common", status=1)
        assert "the old one stays in use" in root("site", "login", "common", status=2)
        service.ada("run", "--site", "common", "--paid", "--", "true")

        sshd.authorize(key)
        before = sshd.count("Accepted publickey")
        root("site", "login", "common")
        assert sshd.count("Accepted publickey") == before + 2
        root("reload")
        service.ada("run", "--site", "common", "--paid", "--", "true")

        add_login(service.eve, "own", text)
        service.eve("site", "login", "own")
        before = sshd.count("Accepted publickey")
        service.eve("site", "login", "own", "--renew")
        assert sshd.count("Accepted publickey") == before + 2
        service.eve("run", "--site", "own", "--", "true")
        assert not re.search("is down|is needs-login", service.log)


def test_a_config_is_checked_against_the_machine_with_and_without_the_daemon(service):
    root, config = service.superuser, service.root / "broker.toml"
    assert "is valid, and has 3 sites" in root("config", "check")
    account = service.sites["common"]["community"]["physics"]
    roots = owned(service.root / "roots", "", "root")
    (loose := owned(service.root / "loose", "", ACCOUNT)).chmod(0o644)
    keys = {"lost": service.root / "lost", "roots": roots, "loose": loose}
    community = {name: account | {"key": str(key)} for name, key in keys.items()}
    faulty = service.sites | {
        "common": service.sites["common"] | {"community": community, "groups": ["fysics"]}
    }
    service.configure(faulty, scheduling={"users": {"broker-t-adda": {"max_jobs": 1}}})
    try:
        said = root("config", "check", status=2)
        assert said == root("reload", status=2)
        lines = config.read_text().splitlines()
        for fault, culprit in [
            ("No such file", "/lost"),
            ("Permission denied", "/roots"),
            ("mode 644", "/loose"),
            ("no group 'fysics'", "fysics"),
            ("no user 'broker-t-adda'", "adda"),
        ]:
            [line] = re.findall(rf"broker.toml:(\d+): .*{fault}", said)
            assert culprit in lines[int(line) - 1]
        service.configure(service.sites)
        config.chmod(0o666)
        for words in (["config", "check"], ["reload"], ["serve"]):
            assert "has mode 666" in root(*words, status=2)
    finally:
        service.configure(service.sites)
    assert "cannot read it" in root("config", "check", "missing.toml", status=2)


def test_root_gets_answers_that_fit_an_administrator(service):
    root = service.superuser
    service.ada("run", "--site", "here", "--", "true")
    states = {name: site["state"] for name, site in sites_of(root).items() if "@" not in name}
    assert states == {"common": "up", "here": "up", "own": "unused"}
    answers = [root("sites"), root("queues", "--site", "common")]
    answers += [root("site", "check", name) for name in states]
    assert (
        "common/" in answers[1]
        and "common@+physics" in answers[2]
        and f"here@{service.ada.name}" in answers[3]
    )
    assert not re.search("FAILED|ask to join|site add|no-login", "\n".join(answers))
    assert "no community account" in root("site", "login", "own", status=2)


def test_a_users_refused_key_raises_no_alert_and_an_administrator_removes_the_login(service):
    eve, ops, login = service.eve, service.ops, f"own@{service.eve.name}"
    add_login(eve, "own", other_key(service, "wrong")[1])
    until(lambda: sites_of(eve)["own"]["state"] == "needs-login")
    job = eve("submit", "--site", "own", "--", "true")
    assert "check `user` and `key`" in eve.json("show", job)["reason"]
    assert re.findall(r'broker_site_state{site="own",state="(.*)"} 1', ops.call("GET", "/metrics")) == [
        "unused"
    ]
    assert f"{login} is needs-login" in ops("site", "check", "own")
    assert "only an administrator" in service.bob("site", "remove", login, status=2)
    ops("site", "remove", login)
    assert sites_of(eve)["own"]["state"] == "no-login"
    eve("cancel", job)


def test_the_log_has_one_warning_for_an_outage_and_says_what_a_reload_did(service):
    root = service.superuser
    root("site", "check", "common")
    start = len(service.log)
    service.sshd.stop()
    until(lambda: "refused" in (sites_of(root)["common"]["reason"] or "").lower())
    assert "FAILED" in root("site", "check", "common", status=1)
    service.sshd.start()
    root("site", "login", "common")
    service.configure(
        service.sites | {"here": service.sites["here"] | {"cpus": 3}, "more": service.sites["here"]}
    )
    root("reload")
    for _ in range(3):
        service.ops.call("GET", "/v1/overview")
    log = service.log[start:]
    assert re.findall(r"(WARNING|ERROR|INFO) common@\+physics is (\w+)", log) == [
        ("WARNING", "down"),
        ("INFO", "up"),
    ]
    assert "again: changed sites.here.cpus, added sites.more\n" in log
    assert log.count("/v1/overview") == 1


def test_a_restore_names_what_is_newer_than_the_backup(python):
    with operated_service(python) as service:
        root, ada, backup = service.superuser, service.ada, service.root / "state/backup.db"
        root("backup", backup)
        add_login(ada, "common")
        job = ada("submit", "--site", "common", "--paid", "--", *gated(gate := service.root / "gate"))
        directory = reach(ada, job, "running")["attempts"][0]["directory"].rpartition("/")[0]
        root("site", "drain", "own", "--reason", "repairs")
        root("user", "suspend", service.bob.name)
        stop(service)

        for hidden in (root.directory / "copy.db", service.root / "copy.db"):
            shutil.copy(backup, hidden)
            assert f"the account {ACCOUNT} cannot read {hidden}" in root("restore", hidden, status=2)
        said = root("restore", backup)
        for named in (
            f"login common@{ada.name}",
            "drain of own",
            f"{service.bob.name} was suspended",
            directory,
        ):
            assert named in said
        service.start()
        assert "repairs" in sites_of(ada)["own"]["reason"]
        assert "suspended by root" in service.bob("submit", "--", "true", status=2)
        ada("run", "--site", "common", "--paid", "--", "true")
        assert [line["community"] for line in ada.json("accounting")] == [None]
        assert directory in service.log
        gate.touch()

        stop(service)
        (service.root / "state/broker.db").write_bytes(b"damaged" * 1000)
        assert "suspensions made since the backup are lost" in root("restore", backup)


def test_a_full_disk_is_logged_once(python):
    with operated_service(python) as service:
        stop(service)
        state, ada = service.root / "state", service.ada
        shutil.rmtree(state)
        state.mkdir()
        subprocess.run(
            [
                "mount",
                "-t",
                "tmpfs",
                "-o",
                f"size=8m,mode=700,uid={pwd.getpwnam(ACCOUNT).pw_uid}",
                "none",
                state,
            ],
            check=True,
        )
        try:
            service.start()
            job = ada("submit", "--site", "here", "--", *gated(gate := service.root / "gate"))
            reach(ada, job, "running")
            with pytest.raises(OSError, match="No space"):
                (state / "filler").write_bytes(bytes(9 * 2**20))
            # A checkpoint can free the whole write-ahead log, so a submit must be larger than the store.
            stored = shutil.disk_usage(state).used - (state / "filler").stat().st_size
            words = ["x" * 50_000] * (stored // 50_000 + 2)
            gate.touch()
            for _ in range(6):
                assert "has room" in ada("submit", "--", "echo", *words, status=2)
            (state / "filler").unlink()
            ada("wait", job)
            assert service.log.count("ERROR") == 1, service.log
        finally:
            stop(service)
            subprocess.run(["umount", "--lazy", state], check=True)

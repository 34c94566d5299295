"""Real Unix users of one service: each gets their work done, and none gets at another's."""

import json
import os
import pwd
import signal
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

import pytest

from tests.cli.driver import gated, until
from tests.daemon.multiuser.service import ACCOUNT, PHYSICS, owned, python_for_all, service_of
from tests.lab import lab
from tests.sshd.server import Sshd, descendants, write_key
from tests.system.harness import QUICK

pytestmark = pytest.mark.lab

SECRET, TOKEN = "what-ada-knows", "0" * 32
LOG_IN = """
import os, socket
peer = socket.socket(socket.AF_UNIX)
peer.connect(os.environ["BROKER_HOME"] + "/broker.sock")
peer.sendall(b"POST /v1/sites/own/login HTTP/1.0\\r\\n\\r\\n")
for line in peer.makefile():
    if line.startswith("{"):
        print(line, end="")
"""


@pytest.fixture(scope="module")
def python():
    with python_for_all() as path:
        yield path


@pytest.fixture(scope="module")
def sshd():
    with Sshd() as server:
        yield server


@pytest.fixture(scope="module")
def service(python, sshd):
    with service_of(python) as service:
        root = service.root
        service.key = owned(root / "key", sshd.key.read_text(), ACCOUNT)
        (spools := root / "spools").mkdir()
        spools.chmod(0o1777)
        plain = {"scheduler": "direct", "spool": str(spools), "cpus": 1, **QUICK}
        far = plain | sshd.config(user=None, key=None)
        community = {"physics": {"user": sshd.user, "key": str(service.key), "groups": [PHYSICS]}}
        service.configure(
            {
                "here": plain | {"shared_paths": [str(root)]},
                "own": far,
                "common": far | {"community": community, "groups": [PHYSICS]},
            },
            {"max_waiting": 50, "max_request": "64K"},
            hooks={"on_end": ["sh", "-c", 'id -un >"$BROKER_DIRECTORY/hook-$BROKER_JOB_ID"']},
        )
        service.start()
        service.secret = service.ada.write("secret", SECRET)
        service.held = service.ada("submit", "--hold", "--name", SECRET, "--", "true")
        yield service


def uid_of(pid):
    return int(Path(f"/proc/{pid}/status").read_text().split("Uid:")[1].split()[1])


def test_data_sets_are_their_owners_alone(service):
    ada, bob = service.ada, service.bob
    ada("data", "add", "ref", service.secret, "--site", "here")
    assert bob.json("data", "ls") == service.ops.json("data", "ls") == []
    assert "no data set" in bob("submit", "--in", "data://ref", "--", "true", status=2)
    assert "no data set" in bob("data", "rm", "ref", status=2)
    assert "cannot be read" in bob("data", "add", "ref", service.secret, "--site", "common", status=2)
    assert "a login of your own" in bob("data", "add", "ref", "site://common/etc", status=2)
    bob("data", "add", "ref", bob.write("ref", "what-bob-knows"), "--site", "common")
    for person, text in ((ada, SECRET), (bob, "what-bob-knows")):
        assert person("run", "--site", "common", "--in", "data://ref", "--", "cat", "ref") == text
    directories = {Path(each.json("data", "ls")[0]["copies"][-1]["path"]).parents[1] for each in (ada, bob)}
    assert len(directories) == 2
    ada("data", "rm", "ref"), bob("data", "rm", "ref")
    assert not any(map(os.listdir, directories))


def test_a_job_on_the_gateway_its_files_and_its_hook_are_its_owners(service):
    ada = service.ada
    said = ada("run", "--site", "here", "--in", "secret", "--", "sh", "-c", "cp secret copy; id -nG; env")
    assert said.splitlines()[0].split() == [ada.name, PHYSICS]
    assert "BROKER_SITE=here\n" in f"{said}\n" and "ROOTS_SECRET" not in said
    job = ada.json("show", "last")
    assert (job["owner"], job["site"]) == (ada.name, "here")
    assert ((ada.directory / "copy").read_text(), (ada.directory / "copy").owner()) == (SECRET, ada.name)
    hook = ada.directory / f"hook-{job['id']}"
    assert until(lambda: hook.exists() and hook.read_text()) == f"{ada.name}\n"
    assert {each.stat().st_mode & 0o077 for each in (service.root / "spools").iterdir()} == {0}


def test_piped_input_reaches_a_job(service):
    piping = (
        "import sys; from subprocess import run\n"
        "run([sys.executable, *'-m broker run --site here -- cat'.split()], input=b'x', check=True)"
    )
    assert service.ada.python("-c", piping) == "x"


def test_only_the_spawner_is_root(service):
    assert uid_of(service.process.pid) == pwd.getpwnam(ACCOUNT).pw_uid
    processes = Path(f"/proc/{service.process.pid}/task/{service.process.pid}/children").read_text().split()
    assert [uid_of(pid) for pid in processes] == [0]
    assert b"spawner.py" in Path(f"/proc/{processes[0]}/cmdline").read_bytes()


def test_anothers_job_cannot_be_seen_named_or_changed(service):
    eve, job = service.eve, service.held
    for command in ("show", "why", "logs", "wait", "cancel", "release", "events"):
        assert f"you have no job {job}" in eve(command, job, status=2)
    assert f"you have no job {job}" in eve("submit", "--after", job, "--", "true", status=2)
    for target in ("/v1/jobs?all=true", "/v1/jobs/last", "/v1/events?after=0", "/v1/usage", "/v1/overview"):
        assert service.ada.name not in (said := eve.call("GET", target)) and SECRET not in said
        assert f'"job":"{job}"' not in said
    metrics = eve.call("GET", "/metrics")
    assert "broker-t-" not in eve.call("GET", "/v1/sites") + metrics
    assert 'broker_site_state{site="here"' in metrics and SECRET not in metrics
    assert service.ada.json("show", job)["state"] == "held"


def test_the_page_shows_only_its_users_jobs(service):
    fetch = build_opener(ProxyHandler({})).open
    service.eve("submit", "--hold", "--name", "what-eve-does", "--", "true")
    with service.eve.running("-m", "broker", "web") as said:
        address = said.readline().strip()
        overview = fetch(f"{address}overview").read().decode()
        assert "what-eve-does" in overview and SECRET not in overview and service.ada.name not in overview
        with pytest.raises(HTTPError) as refused:
            fetch(f"{address}why/{service.held}")
        assert f"you have no job {service.held}" in refused.value.read().decode()


def test_idempotency_keys_are_each_users_own(service):
    def submit(person):
        spec = {"command": ["true"], "directory": str(person.directory), "hold": True}
        return json.loads(person.call("POST", "/v1/jobs", json.dumps({"jobs": [spec], "key": "k"})))["ids"]

    assert submit(service.ada) == submit(service.ada) != submit(service.bob)


def test_neither_anothers_file_nor_the_services_key_can_be_an_input(service):
    eve = service.eve
    (eve.directory / "link").symlink_to(service.key)
    for source in (service.secret, f"file://{service.secret}", "link", service.root / "state/broker.db"):
        assert "Permission denied" in eve("submit", "--in", source, "--", "true", status=2)


def test_links_made_after_the_submit_lead_nowhere(service):
    eve = service.eve
    eve.write("bait", "")
    fixed = eve("submit", "--hold", "--in", "bait", "--", "cat", "bait")
    job = eve("submit", "--hold", "--in-late", "bait", "--", "cat", "bait")
    (eve.directory / "bait").unlink()
    (eve.directory / "bait").symlink_to(service.key)
    eve("release", fixed, job)
    eve("wait", fixed)
    assert eve("logs", fixed) == ""
    eve("wait", job, status=1)
    assert "Permission denied" in eve.json("show", job)["reason"]

    job = eve("submit", "--hold", "--", "sh", "-c", "echo mine; echo mine >result")
    (eve.directory / "result").symlink_to(service.secret)
    eve("release", job)
    eve("wait", job)
    assert service.secret.read_text() == SECRET
    (eve.directory / f"broker-{job}.out").unlink()
    (eve.directory / f"broker-{job}.out").symlink_to(service.key)
    assert "Permission denied" in eve("logs", job, status=2)


def test_drmaa_sessions_and_files_are_each_users_own(service):
    ada, eve = service.ada, service.eve

    def call(person, name, fields=""):
        return person.call("POST", f"/v1/drmaa/{name}", f"{TOKEN}|same/1|{fields}")

    def run(person, native):
        template = f"2|drmaa_remote_command|1|true|drmaa_native_specification|1|{native}|"
        return call(person, "run_job", f"{person.directory}|{person.directory}|0|{template}")

    error, job, _ = run(ada, "--hold").split("|")
    assert error == "0"
    assert call(eve, "control", "DRMAA_JOB_IDS_SESSION_ALL|4|") == "0|"
    assert call(eve, "job_ps", f"{job}|").startswith("18|")
    assert ada.json("show", job)["state"] == "held"
    assert "Permission denied" in run(eve, f"--each {service.secret}")
    assert ada.call("POST", "/v1/drmaa2/create_session", f"{TOKEN}|study||").startswith("0|")
    assert "study" in ada.call("POST", "/v1/drmaa2/session_names", f"{TOKEN}||")
    assert eve.call("POST", "/v1/drmaa2/session_names", f"{TOKEN}||") == "0|0|"
    assert "no session" in eve.call("POST", "/v1/drmaa2/destroy_session", f"{TOKEN}|study|")


def test_a_user_adds_a_login_with_a_key_that_they_can_read(service, sshd):
    ada, eve = service.ada, service.eve
    assert "no login at own" in ada("submit", "--site", "own", "--", "true", status=2)
    ada("site", "add", "own", "--user", sshd.user, "--key", ada.write("key", sshd.key.read_text()))
    assert "own runs jobs" in ada("site", "check", "own")
    (sshd.home / "there").write_text("far away")
    assert ada("run", "--site", "here", "--in", "site://own/~/there", "--", "cat", "there") == "far away"
    assert "login of your own" in eve("run", "--in", "site://own/~/there", "--", "true", status=1)
    eve("site", "add", "own", "--user", sshd.user, "--key", service.key)
    assert f"cannot read {service.key}" in eve("site", "check", "own", status=1)
    eve("site", "remove", "own")


def test_the_prompts_of_a_login_are_for_its_user_alone(service, sshd):
    bob, locked = service.bob, service.bob.directory / "locked"
    with open(sshd.authorized_keys, "a") as keys:
        keys.write(write_key(locked, "what-bob-knows").export_public_key().decode())
    bob("site", "add", "own", "--user", sshd.user, "--key", owned(locked, locked.read_text(), bob.name))
    with bob.running("-c", LOG_IN) as said:
        prompt = json.loads(said.readline())
        assert str(locked) in prompt["prompt"]
        answer = json.dumps({"ticket": prompt["ticket"], "answer": "what-bob-knows"})
        for other in (service.eve, service.ops):
            assert "stopped waiting" in other.call("POST", "/v1/answers", answer)
            assert "no site" in other("site", "login", f"own@{bob.name}", status=2)
        bob.call("POST", "/v1/answers", answer)
        assert json.loads(said.readline())["ok"]
    assert "what-bob-knows" not in service.log
    assert "only an administrator" in bob("site", "login", "common", status=2)
    bob("site", "remove", "own")


def test_own_and_community_logins_run_jobs_on_slurm(python):
    with service_of(python) as service:
        root, key = service.root, (lab.LAB_DIR / "id_ed25519").read_text()
        (known_hosts := root / "known_hosts").write_text((lab.LAB_DIR / "known_hosts").read_text())
        known_hosts.chmod(0o644)
        account = {"user": lab.ACCOUNT, "key": str(owned(root / "key", key, ACCOUNT)), "groups": [PHYSICS]}
        site = {"host": "127.0.0.1", "port": 2201, "known_hosts": str(known_hosts), **QUICK}
        service.configure({"slurm": site | {"community": {"physics": account}}})
        service.start()
        service.eve("site", "add", "slurm", "--user", lab.ACCOUNT, "--key", service.eve.write("key", key))
        job = ("--in", "mine", "--", "sh", "-c", 'echo "$(cat mine) $(id -un) ${SLURM_JOB_ID:+slurm}" >back')
        for person in (service.ada, service.eve):
            person.write("mine", person.name)
            person("submit", *job)
        for person in (service.ada, service.eve):
            person("wait", "last")
            back = person.directory / "back"
            assert (back.read_text(), back.owner()) == (f"{person.name} {lab.ACCOUNT} slurm\n", person.name)
        names = {site["name"] for site in service.ops.json("sites")}
        assert {"slurm@+physics", f"slurm@{service.eve.name}"} <= names


def test_a_community_account_serves_its_group_alone(service, sshd):
    for person in (service.ada, service.bob):
        person.write("mine", person.name * 400_000)
        job = ("--in", "mine", "--", "sh", "-c", "id -un; cp mine back")
        assert person("run", "--site", "common", *job) == sshd.user
        back = person.directory / "back"
        assert (back.read_text() == person.name * 400_000, back.owner()) == (True, person.name)
    assert "is for the groups" in service.eve("submit", "--site", "common", "--", "true", status=2)
    assert [site["name"] for site in service.eve.json("sites")] == ["here", "own"]


def test_a_selection_reaches_other_users_jobs_only_when_an_administrator_names_them(service):
    ada, bob, ops = service.ada, service.bob, service.ops
    job = ada("submit", "--hold", "--name", "chosen", "--", "true")
    assert bob.json("ps", "--name", "chosen") == []
    assert "only an administrator" in bob("cancel", "--user", ada.name, status=2)
    assert ada.name in ops("ps", "--name", "chosen")
    assert ada.name not in ada("ps", "--name", "chosen")
    assert "no job matches --name chosen" in ops("cancel", "--name", "chosen", status=2)
    ops("cancel", "--name", "chosen", "--user", ada.name)
    assert ada.json("show", job)["state"] == "cancelled"


def test_administrators_see_and_control_all_and_it_is_logged(service):
    ops, job = service.ops, service.bob("submit", "--hold", "--", "true")
    for words in (("stop",), ("reload",), ("site", "drain", "here"), ("site", "abandon", "here")):
        assert "only an administrator" in service.bob(*words, status=2)
    assert "Permission denied" in service.bob("backup", "copy.db", status=2)
    assert job in [each["id"] for each in ops.json("ps")]
    assert "ask them" in ops("logs", job, status=2)
    assert f"only {service.bob.name} may see" in ops("show", job, "--secrets", status=2)
    ops("cancel", job)
    ops("reload")
    assert service.bob.json("show", job)["state"] == "cancelled"
    assert f"administrator {ops.name}: cancel {job}" in service.log


def test_limits_are_for_each_user(service):
    assert "max_waiting" in service.bob("submit", "--hold", "--array", "1-51", "--", "true", status=2)
    assert "a request is at most" in service.bob("submit", "--", "echo", "x" * 70_000, status=2)


def test_users_share_the_gateways_cpus_and_jobs_outlive_the_daemon(service):
    ada, bob, gate = service.ada, service.bob, service.root / "gate"
    first = ada("submit", "--site", "here", "--", *gated(gate))
    until(lambda: ada.json("show", first)["state"] == "running")
    second = bob("submit", "--site", "here", "--", "test", "-e", gate)
    assert bob.json("show", second)["state"] == "waiting"

    def helpers(pids):
        found = []
        for pid in pids:
            try:
                found += [pid] * (b"daemon" in Path(f"/proc/{pid}/cmdline").read_bytes())
            except OSError:
                continue
        return found

    before = helpers(descendants(service.process.pid))
    assert len(before) >= 3
    os.kill(service.process.pid, signal.SIGKILL)
    service.process.wait()
    until(lambda: not helpers(before))
    assert "tell its administrator" in ada("ps", status=2)
    service.start()
    gate.touch()
    ada("wait", first)
    bob("wait", second)

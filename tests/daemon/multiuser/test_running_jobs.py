"""At a shared service, only a job's owner looks into it, and reads no more than the owner may."""

from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.daemon.multiuser.service import ACCOUNT, PHYSICS, owned, python_for_all, service_of
from tests.sshd.server import Sshd
from tests.system.harness import QUICK
from tests.system.running_jobs import WEB_SERVER, page_at

pytestmark = [pytest.mark.lab, pytest.mark.slow]

SECRET = "what-ada-knows"
GET = "import sys, urllib.request; print(urllib.request.urlopen(sys.argv[1]).read().decode())"


@pytest.fixture(scope="module")
def service():
    with python_for_all() as python, Sshd() as sshd, service_of(python) as service:
        key = owned(service.root / "key", sshd.key.read_text(), ACCOUNT)
        (spools := service.root / "spools").mkdir()
        spools.chmod(0o1777)
        plain = {"scheduler": "direct", "spool": str(spools), "cpus": 8, **QUICK}
        community = {"physics": {"user": sshd.user, "key": str(key), "groups": [PHYSICS]}}
        far = plain | sshd.config(user=None, key=None) | {"community": community}
        service.configure({"here": plain, "common": far})
        service.start()
        yield service


@contextmanager
def job_of(person, site, before, *arguments, options=()):
    """Yield the id and the directory of a job that has run `before`, and still runs."""
    script = f"here=$PWD; {before}; echo $here; sleep 600"
    job = person("submit", "--site", site, *options, "--", "sh", "-c", script, "sh", *arguments)
    try:
        with person.running("-m", "broker", "logs", "-f", job) as output:
            directory = Path(output.readline().strip())
        yield job, directory
    finally:
        person("cancel", job)


def test_another_user_and_an_administrator_are_refused(service):
    with job_of(service.ada, "here", f"echo {SECRET} >notes") as (job, _):
        assert service.ada("shell", job, "--", "sh", "-c", "id -un; cat notes").split() == [
            service.ada.name,
            SECRET,
        ]
        for person, refusal in ((service.bob, "no job"), (service.ops, "ask them")):
            for command, *words in (["ls"], ["cat", "notes"], ["fetch"], ["shell"], ["forward", "0:1"]):
                assert refusal in person(command, job, *words, status=2), (person.name, command)
            assert not any(person.directory.iterdir())


def test_a_link_gives_no_more_than_its_owner_may_read(service):
    bob, secret = service.bob, service.ada.write("secret", SECRET)
    links = 'ln -s "$1" adas; ln -s "$2" key; ln -s "$3" own'
    with job_of(bob, "here", links, secret, service.root / "key", bob.write("own", "mine")) as (job, _):
        assert bob("cat", job, "own") == "mine"
        assert "has no file" in bob("cat", job, "adas", status=2)
        assert "may not read" in bob("cat", job, "key", status=2)
        assert "relative path" in bob("cat", job, secret, status=2)
    (bob.directory / "own").unlink()


def test_nothing_leads_out_of_a_job_at_a_community_account(service):
    bob, links = service.bob, 'echo mine >own; ln -s own in; ln -s "$1" d; ln -s "$1/notes" f; ln -s .. up'
    with job_of(service.ada, "common", f"echo {SECRET} >notes") as (_, adas):
        with job_of(bob, "common", links, adas) as (job, _):
            assert bob("cat", job, "in") == "mine"
            for command, path in (("cat", "f"), ("cat", "d/notes"), ("ls", "d"), ("ls", "up")):
                assert "leads out" in bob(command, job, path, status=2)
            assert "without `..`" in bob("ls", job, "d/..", status=2)
            copy = Path(bob("fetch", job, "--to", "copies"))
            assert sorted(each.name for each in copy.iterdir()) == ["in", "own"]
            for command, *words in (["shell"], ["forward", "0:1"]):
                assert "community account" in bob(command, job, *words, status=2)
        with job_of(bob, "common", 'mv "$here" "$here.old"; ln -s "$1" "$here"', adas) as (job, _):
            for command, *words in (["ls"], ["cat", "notes"], ["fetch"]):
                assert "leads out" in bob(command, job, *words, status=2)
        with job_of(bob, "common", "true", options=("--site-dir", adas)) as (job, _):
            assert "outside the spool" in bob("cat", job, "notes", status=2)


def test_a_forwarded_port_is_on_loopback_and_serves_only_its_owner(service):
    ada, server = service.ada, 'perl -e "$1" & until [ -s port ]; do sleep 0.1; done'
    with job_of(ada, "here", server, WEB_SERVER) as (job, _):
        served = ada("cat", job, "port")
        with ada.running("-m", "broker", "forward", job, served) as output:
            url = output.readline().strip()
            port = int(url.removeprefix("http://127.0.0.1:"))
            assert ada.python("-c", GET, url) == f"job {job}"
            assert f"job {job}" not in service.bob.python("-c", GET, url, status=1)
            with pytest.raises(ConnectionError):
                page_at(("127.0.0.1", port))
            assert f" 0100007F:{port:04X} 00000000:0000 0A " in Path("/proc/net/tcp").read_text()

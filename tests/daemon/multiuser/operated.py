"""A shared service for tests of its operation: the gateway, a site for own logins, and a community's."""

from contextlib import contextmanager

from tests.cli.driver import until
from tests.daemon.multiuser.service import ACCOUNT, PHYSICS, Person, owned, service_of
from tests.sshd.server import Sshd
from tests.system.harness import QUICK


@contextmanager
def operated_service(python, **login):
    with Sshd() as sshd, service_of(python) as service:
        service.sshd, service.superuser = sshd, Person(service, "root")
        service.key = owned(service.root / "key", sshd.key.read_text(), ACCOUNT)
        (spools := service.root / "spools").mkdir()
        spools.chmod(0o1777)
        plain = {"scheduler": "direct", "spool": str(spools), "cpus": 2, **QUICK}
        far = plain | sshd.config(user=None, key=None) | login
        community = {"physics": {"user": sshd.user, "key": str(service.key), "groups": [PHYSICS]}}
        service.sites = {
            "here": plain,
            "own": far,
            "common": far | {"community": community, "groups": [PHYSICS], "price": 36},
        }
        service.configure(service.sites)
        service.start()
        yield service


def add_login(person, site, key=None):
    sshd = person.service.sshd
    person(
        "site", "add", site, "--user", sshd.user, "--key", person.write("key", key or sshd.key.read_text())
    )


def sites_of(person):
    return {site["name"]: site for site in person.json("sites")}


def reach(person, job, state):
    return until(lambda: (view := person.json("show", job))["state"] == state and view)


def stop(service):
    service.process.terminate()
    service.process.wait()

"""Environments through a shared service, a remote client and DRMAA, and after a lost state directory."""

import os
import shutil

import pytest
from uv import find_uv_bin

from broker import drmaa
from tests.cli.driver import Broker, until
from tests.daemon.api.tls.authority import Identity
from tests.daemon.api.tls.gateway import serving
from tests.daemon.multiuser.service import ACCOUNT, PHYSICS, owned, python_for_all, service_of
from tests.environments import samples
from tests.lab import lab
from tests.store.server import running_server
from tests.system.harness import QUICK, local_site, running

pytestmark = [pytest.mark.lab, pytest.mark.slow]


def described(shared):
    samples.conda_package(
        shared / "channel", "greet", "1.0", {"bin/greet": '#!/bin/sh\necho "$CONDA_PREFIX"\n'}
    )
    return f"channels: [{shared.as_uri()}/channel]\ndependencies: [greet]\n"


def test_the_users_of_a_community_account_have_environments_of_their_own(shared):
    with python_for_all() as python, service_of(python) as service:
        shutil.copy(find_uv_bin(), python.parent)
        key = owned(service.root / "key", (lab.LAB_DIR / "id_ed25519").read_text(), ACCOUNT)
        hosts = owned(service.root / "hosts", (lab.LAB_DIR / "known_hosts").read_text(), ACCOUNT)
        hosts.chmod(0o644)
        site = {"host": "127.0.0.1", "port": 2202, "known_hosts": str(hosts), "scheduler": "direct", **QUICK}
        community = {"physics": {"user": lab.ACCOUNT, "key": str(key), "groups": [PHYSICS]}}
        service.configure({"common": site | {"spool": str(shared / "spool"), "community": community}})
        service.start()
        prefixes = set()
        for person in (service.ada, service.bob):
            person.write("environment.yml", described(shared))
            prefixes.add(person("run", "--conda", "environment.yml", "--", "greet"))
        assert len(prefixes) == 2 and all(each.startswith(str(shared)) for each in prefixes)
        assert "cannot be read" in service.bob(
            "submit",
            "--conda",
            service.ada.write("secret.yml", "").rename(shared / "e.yml"),
            "--",
            "true",
            status=2,
        )
        until(lambda: service.ada("clean") and sum(map(os.path.exists, prefixes)) == 1)


def test_a_remote_client_sends_what_the_gateway_resolves(tmp_path, shared):
    authority = Identity("CN=Authority,O=Example")
    alice = authority.issue("Alice")
    (proxy := tmp_path / "proxy.pem").write_bytes(alice.chain + alice.private)
    (work := tmp_path / "work/src").mkdir(parents=True)
    files = {
        "requirements.txt": "-r more.txt\n-e .\n",
        "more.txt": "six\n",
        "absolute.txt": f"-r {work.parent}/more.txt\n",
        "pyproject.toml": "[project]\nname = 'own'\nversion = '1'\n",
        "src/own.py": "WORD = 'far'\n",
        "fit.py": "import own, six\nprint(own.WORD)\n",
    }
    for name, text in files.items():
        (work.parent / name).write_text(text)
    with serving(authority, authority.revocations(authority.issue("Revoked"))) as gateway:
        shutil.copy(find_uv_bin(), gateway.etc.parent / "python/bin")
        client = Broker(tmp_path, work.parent)
        trust = {"X509_USER_PROXY": str(proxy), "X509_CERT_DIR": str(gateway.etc / "ca.pem")}
        client.env |= {"BROKER_URL": gateway.url, **trust}
        assert client("run", "--python", "requirements.txt", "fit.py").stdout == "far\n"
        assert "use a relative path" in client.refusal("submit", "--python", "absolute.txt", "fit.py")


def test_a_native_specification_takes_an_environment(tmp_path, shared, monkeypatch):
    with running(tmp_path, {"here": local_site(tmp_path)}) as broker:
        (broker.directory / "environment.yml").write_text(described(shared))
        broker("ps")
        monkeypatch.setenv("BROKER_HOME", str(broker.home))
        monkeypatch.chdir(broker.directory)
        template = drmaa.JobTemplate("greet", native_specification="--conda environment.yml")
        template.output_path = str(broker.directory / "out")
        with drmaa.create_job_session("environments") as session:
            assert broker.finish(session.run_job(template).id).state == "done"
        assert broker.read("out").endswith("/prefix\n")


def test_the_database_alone_is_enough_for_a_build(tmp_path, shared):
    sites = {"here": local_site(tmp_path)}
    with running_server() as server, running(tmp_path, sites, store={"url": server.new_database()}) as broker:
        (file := broker.directory / "environment.yml").write_text(described(shared))
        job = broker.submit("--hold", "--conda", "environment.yml", "--", "greet")
        broker.kill()
        shutil.rmtree(broker.paths.state)
        file.unlink()
        broker("release", job)
        assert broker.finish(job).state == "done"

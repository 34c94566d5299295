"""The forms of an ssh:// URL, and the directory of its sockets."""

import os

import pytest

from broker.client.ssh import SshEndpoint
from broker.model.errors import ForbiddenError, InvalidError


@pytest.mark.parametrize(
    ("url", "ending", "program"),
    [
        ("ssh://gate/", ["--", "gate"], "broker"),
        ("ssh://ada@lab@gate.org:22", ["-l", "ada@lab", "-p", "22", "--", "gate.org"], "broker"),
        ("ssh://[::1]/opt/bin/broker", ["--", "::1"], "/opt/bin/broker"),
        ("ssh://gate/~/venv/bin/broker", ["--", "gate"], "~/venv/bin/broker"),
    ],
)
def test_a_url_names_the_login_and_the_program(url, ending, program):
    gateway = SshEndpoint(url)
    assert (gateway.ssh()[-len(ending) :], gateway.program) == (ending, program)


@pytest.mark.parametrize(
    "url", ["ssh://", "ssh:gate", "ssh://-v", "ssh://gate:0", "ssh://gate/a b", "ssh://a:b@c"]
)
def test_a_malformed_url_is_refused(url):
    with pytest.raises(InvalidError, match="write ssh://"):
        SshEndpoint(url)


def test_sockets_lie_only_in_a_private_directory(tmp_path_factory, monkeypatch):
    monkeypatch.setattr("broker.client.ssh._LONGEST_PARENT", 1000)
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(parent := tmp_path_factory.mktemp("run")))
    (directory := parent / f"broker-{os.geteuid()}").mkdir()
    directory.chmod(0o777)
    with pytest.raises(ForbiddenError, match="not a private directory"):
        SshEndpoint("ssh://gate").socket(autostart=True)

"""site add and site login, against a real sshd."""

import pytest

from tests.cli.driver import until
from tests.lab.lab import SSH_CONFIG
from tests.sshd.pam import Secrets
from tests.sshd.server import Sshd

pytestmark = pytest.mark.lab

WITH_CODE = {"KbdInteractiveAuthentication": "yes", "AuthenticationMethods": "publickey,keyboard-interactive"}


def options_for(sshd):
    return [f"--{key.replace('_', '-')}={value}" for key, value in sshd.config().items()]


def test_add_detects_the_scheduler(own):
    assert "added slurm (slurm)" in own("site", "add", "slurm", "--ssh-config", str(SSH_CONFIG)).stdout
    assert [site["name"] for site in own.json("sites")] == ["local", "slurm"]
    assert 'scheduler = "slurm"' in own.config.read_text()


def test_login_relays_a_password_and_a_code_without_showing_them(own):
    with Sshd(pam="code", options=WITH_CODE) as sshd, Secrets(sshd.user) as secrets:
        assert "give --scheduler" in own.refusal("site", "add", "alpha", *options_for(sshd))
        assert "alpha" not in own.config.read_text()
        own("site", "add", "alpha", "--scheduler", "direct", *options_for(sshd))
        until(lambda: "needs-login" in own("sites").stdout)
        assert "run this in a terminal" in own("site", "login", "alpha", status=2).stderr

        answers = {"Password": secrets.password, "One-time password": secrets.code()}

        def type_answer(screen):
            return next((answers.pop(prompt) + "\n" for prompt in list(answers) if prompt in screen), None)

        screen = own.on_terminal("site", "login", "alpha", on_output=type_answer)
        assert answers == {}
        assert secrets.password not in screen
        assert secrets.code() not in screen
        assert own("run", "--site", "alpha", "--", "whoami").stdout == f"{sshd.user}\n"

        answers |= {"Password": secrets.password, "One-time password": secrets.code(1)}
        tries = secrets.tries
        own.on_terminal("site", "login", "alpha", "--renew", on_output=type_answer)
        assert (answers, secrets.tries) == ({}, tries + 1)
        assert own.json("sites")[-1]["state"] == "up"

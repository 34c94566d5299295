"""A shared service contacts each URL with the rights of whoever gave it."""

import pwd

import pytest

from tests.daemon.hooks.receiver import TOKEN, receiving
from tests.daemon.multiuser.service import ACCOUNT, python_for_all, service_of
from tests.system.harness import QUICK

pytestmark = [pytest.mark.lab, pytest.mark.slow]


def test_a_users_url_is_contacted_by_that_user_and_the_configs_by_the_service():
    with receiving() as receiver, python_for_all() as python, service_of(python) as service:
        site = {"scheduler": "direct", "spool": str(service.root / "spools"), **QUICK}
        service.configure({"here": site}, hooks={"notify": f"{receiver.url}/config"})
        service.start()
        job = service.ada("submit", "--hold", "--notify", f"{receiver.url}/own", "--", "true")
        service.ada("cancel", job)
        assert {message["path"]: message["uid"] for message in receiver.messages(2)} == {
            f"/{TOKEN}/own": service.ada.account.pw_uid,
            f"/{TOKEN}/config": pwd.getpwnam(ACCOUNT).pw_uid,
        }
        assert TOKEN not in service.ops("show", job, "--json") + service.log

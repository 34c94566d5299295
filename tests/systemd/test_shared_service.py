"""docs/operations.md, followed under a booted systemd. Installing is slow, so each test checks much."""

import subprocess

import pytest

from tests.manual.pages import FENCED, ROOT, commands, example
from tests.release.released import RELEASED
from tests.systemd import checks
from tests.systemd.checks import Unit, advised
from tests.systemd.guest import CHECKOUT, RELEASED_CHECKOUT, new_guest

pytestmark = [pytest.mark.lab, pytest.mark.slow, pytest.mark.timeout(3600)]

PAGE, CONFIG = "docs/operations.md", "/etc/broker/broker.toml"
AT_GATEWAY = "--site gateway"


def furnish(guest):
    """Make what the page takes for granted. Its sites alpha and beta are the guest's own sshd."""
    guest.root("groupadd physics; groupadd chemistry")
    guest.root("echo 'StrictHostKeyChecking accept-new' >/etc/ssh/ssh_config.d/typed-yes.conf")
    ada, bob = guest.add_person("ada", "physics"), guest.add_person("bob")
    ada("mkdir -p .ssh; ssh-keygen -q -t ed25519 -N '' -f .ssh/alpha")
    ada("cp .ssh/alpha.pub .ssh/authorized_keys; echo 'IdentityFile ~/.ssh/alpha' >.ssh/config")
    guest.add_person("phys01")
    guest.root.write("/bin/nvidia-smi", "#!/bin/sh\necho 0, GPU-a0, A100; echo 1, GPU-a1, A100\n")
    guest.root("chmod +x /bin/nvidia-smi")
    guest.root("ssh-keygen -q -t ed25519 -N '' -f beta.key")
    guest.root("install -D -m 644 beta.key.pub ~phys01/.ssh/authorized_keys")
    return ada, bob


def install(guest, checkout, script, config):
    guest.root(f"cd {checkout}\n{script}")
    # The guest has one CPU, and the tests keep several jobs running. A short `poll` only saves time.
    guest.root.write(CONFIG, config.replace('"direct"', '"direct"\ncpus = 8\npoll = "10s"'))
    guest.root(advised(PAGE, "systemctl enable --now broker"))
    return Unit(guest.root, "systemctl")


def back_up(root):
    root(advised(PAGE, "broker backup /var/lib/broker/backup.db"))


def restore(root, file):
    root(advised(PAGE, "systemctl stop broker.socket broker"))
    root(advised(PAGE, "broker restore FILE").replace("FILE", file))
    root(advised(PAGE, "systemctl start broker"))


def check_the_logins(root, ada):
    root(example(PAGE, "install -o broker").script)
    ada(advised(PAGE, "broker site check beta"))
    assert "phys01" in ada("broker run --site beta -- id -un")
    ada(example(PAGE, "broker sites  ").script)


def check_the_hardening(root, ada):
    seen = ada(f"broker run {AT_GATEWAY} -- cat /proc/self/status /proc/self/mounts")
    assert all(line in seen for line in ("NoNewPrivs:\t1", "Seccomp:\t2", " /etc ext4 ro,"))
    root("chmod 0 /etc/shadow; usermod -e 1 phys01")
    assert "has expired" in root("runuser -u phys01 -- broker submit -- true", status=2)


def check_two_users_never_share_a_gpu(ada, bob):
    jobs = {user: user.start_gated("gpu", f"{AT_GATEWAY} --gpus 1") for user in (ada, bob)}
    given = {user("grep -z CUDA_VISIBLE /proc/$(cat gpu.starts)/environ") for user in jobs}
    assert given == {"CUDA_VISIBLE_DEVICES=0\0", "CUDA_VISIBLE_DEVICES=1\0"}
    for user, job in jobs.items():
        user.finish_gated("gpu", job)


def check_jobs_outlast_the_daemon(root, unit, ada, bob):
    jobs = {user: user.start_gated("long", AT_GATEWAY) for user in (ada, bob)}
    for user in jobs:
        assert f"/broker-jobs.service/user-{user('id -u')}/job_" in checks.cgroup_of_gated(user, "long")
    back_up(root)
    unit("restart broker")
    checks.check_socket_activation(unit, ada)
    checks.check_it_comes_back_when_killed(unit, root)
    checks.check_the_watchdog(unit, root)
    checks.check_an_invalid_config(unit, root, CONFIG, ada)
    unit("restart broker-jobs", status=4)
    restore(root, "/var/lib/broker/backup.db")
    for user, job in jobs.items():
        user.finish_gated("long", job)


def test_a_new_service(tmp_path):
    guest = new_guest(tmp_path)
    with guest.switched_on():
        root, (ada, bob) = guest.root, furnish(guest)
        script, config = (example(PAGE, start).text for start in ("python3 -m venv", "[service]"))
        unit = install(guest, CHECKOUT, script, config)
        check_the_logins(root, ada)
        check_the_hardening(root, ada)
        check_two_users_never_share_a_gpu(ada, bob)
        check_jobs_outlast_the_daemon(root, unit, ada, bob)
        checks.check_jobs_are_held_to_their_requests(bob, "gateway")
        held = bob.submit("true", "--hold")
    with guest.switched_on():
        assert unit["ActiveState"] == "active"
        bob(f"broker release {held}; broker wait {held}")
        assert "Traceback" not in root("journalctl -u broker")


def test_an_upgrade_with_jobs_in_flight(tmp_path):
    old_page = subprocess.check_output(["git", "show", f"{RELEASED}:{PAGE}"], cwd=ROOT, text=True)
    (_, script), (_, config), *_ = FENCED.findall(old_page)
    with new_guest(tmp_path).switched_on() as guest:
        root, (ada, bob) = guest.root, furnish(guest)
        install(guest, RELEASED_CHECKOUT, script, config)
        ada(example(PAGE, "broker sites  ").script)
        ended = bob.submit("echo before", AT_GATEWAY)
        bob(f"broker wait {ended}")
        remote, local = ada.start_gated("remote", "--site alpha"), bob.start_gated("local", AT_GATEWAY)
        waiting = bob.submit("cat local >child", f"--after {local} --in local")

        [upgrade] = commands(PAGE, "Upgrade")
        root(f"cd {CHECKOUT}\n{upgrade.script}")
        ada.finish_gated("remote", remote)
        checks.check_jobs_are_held_to_their_requests(ada, "gateway")

        restore(root, "/var/lib/broker/before-upgrade.db")  # The released version has written this file.
        assert [bob.show(job)["state"] for job in (ended, waiting)] == ["done", "held"]
        bob.finish_gated("local", local)
        bob(f"broker release {waiting}; broker wait {waiting}")
        assert bob("cat child") == "bob"
        assert "Traceback" not in root("journalctl -u broker")

"""`ls`, `cat`, `fetch`, `shell` and `forward` on real batch systems, and over both SSH transports."""

import random
import secrets
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from broker.model.errors import UnavailableError
from broker.model.frames import WINDOW
from broker.model.indices import Indices
from broker.model.resources import Needs
from broker.model.spec import Array
from broker.remote.shell_pool import MOST_INTERACTIVE
from tests.cli.commands.test_site_login import WITH_CODE
from tests.cli.driver import until
from tests.environments import samples
from tests.lab import lab
from tests.sshd.pam import Secrets
from tests.sshd.server import Sshd, free_port
from tests.system.harness import QUICK, lab_site, running
from tests.system.running_jobs import WEB_SERVER, Screen, forwarding, page_at

pytestmark = pytest.mark.lab

slow = pytest.mark.slow
UNTIL_TOLD = "echo first >log; until [ -e stop ]; do sleep 0.2; done; echo last >>log"


@pytest.fixture
def centre():
    spool = f"/users/{lab.ACCOUNT}/spool-{secrets.token_hex(4)}"
    yield {**lab.site_values("centre"), "spool": spool, **QUICK}
    lab.admin("centre", f"rm -rf {spool}")


def first_line(broker, job, path):
    with closing(broker.client.cat(job, path, follow=True)) as pieces:
        return next(pieces).decode().strip()


def look_into_a_job(broker, variable):
    """Use each command on one job. `variable` is the scheduler's own, which only its jobs have."""
    job = broker.sh(f'perl -e "$1" & {UNTIL_TOLD}; kill $!', WEB_SERVER)
    with broker.start("cat", "-f", job, "log") as following:
        try:
            assert following.stdout.readline() == "first\n"
            with forwarding(broker, job, first_line(broker, job, "port")) as (_, address):
                assert page_at(address) == f"job {job}"
            assert [each.name for each in broker.client.ls(job)] == ["log", "port"]
            copy = broker.client.fetch_partial(job, to=str(broker.directory))
            assert Path(copy, "log").read_text() == "first\n"

            data = random.Random(1).randbytes(2 * WINDOW)
            done = broker.client.shell(job, "sh", "-c", f"cat; echo ${variable} >&2; exit 3", input=data)
            assert done.returncode == 3 and done.stdout == data
            assert done.stderr.decode().strip() == broker.client.job(job).native_id.partition(".")[0]
            with closing(Screen(broker, "shell", job)) as screen:
                screen.check_terminal()

            broker.client.shell(job, "sh", "-c", "(sleep 1; touch stop) & wait")
            assert (following.stdout.read(), following.wait()) == ("last\n", 0)
        finally:
            following.kill()
    assert broker.finish(job).state == "done"


@pytest.mark.parametrize("transport", ["asyncssh", pytest.param("openssh", marks=slow)])
def test_each_command_works_at_a_centre(tmp_path, centre, transport):
    with running(tmp_path, {"centre": centre | {"transport": transport}}) as broker:
        look_into_a_job(broker, "SLURM_JOB_ID")


@slow
def test_each_command_works_on_grid_engine(tmp_path, shared):
    with running(tmp_path, {"sge": lab_site("sge", shared)}) as broker:
        look_into_a_job(broker, "JOB_ID")


@slow
def test_each_command_works_on_htcondor(tmp_path, shared):
    with running(tmp_path, {"condor": lab_site("condor", shared)}) as broker:
        look_into_a_job(broker, "(sed -n 's/^ClusterId = //p' $_CONDOR_JOB_AD)")


@slow
@pytest.mark.parametrize("pack", [False, True])
def test_a_shell_is_in_the_named_job_of_an_array(tmp_path, centre, pack):
    with running(tmp_path, {"centre": centre}) as broker:
        array = broker.sh(UNTIL_TOLD, array=Array(Indices.parse("1-3")), needs=Needs(pack=pack))
        assert f"such as {array}.1" in broker.refusal("shell", array)
        for job in (f"{array}.{index}" for index in (1, 2, 3)):
            done = broker.client.shell(job, "sh", "-c", "echo $BROKER_JOB_ID $(uname -n | tee mark)")
            assert done.stdout.split()[0].decode() == job
            assert "mark" in [each.name for each in broker.client.ls(job)]


@slow
def test_a_shell_ends_with_its_job_and_says_so(tmp_path, centre):
    with running(tmp_path, {"centre": centre}) as broker:
        job = broker.sh(UNTIL_TOLD)
        with closing(Screen(broker, "shell", job)) as screen:
            screen.expect(r"[$#] $")
            broker("cancel", job)
            screen.expect("no longer running")
            assert screen.process.wait() != 0 and screen.echoes()


@slow
@pytest.mark.parametrize("transport", ["asyncssh", "openssh"])
def test_one_code_is_enough_and_open_ports_leave_room_for_jobs(tmp_path, shared, transport):
    with Sshd(pam="code", options=WITH_CODE) as sshd, Secrets(sshd.user) as known:
        site = {**sshd.config(), "scheduler": "direct", "spool": str(shared), "cpus": 2, **QUICK}
        with running(tmp_path, {"secure": site | {"transport": transport}}) as broker, ExitStack() as ports:
            until(lambda: "needs-login" in broker("sites").stdout)
            answers = {"Password": known.password, "One-time password": known.code()}

            def type_answer(screen):
                return next((answers.pop(each) + "\n" for each in list(answers) if each in screen), None)

            broker.on_terminal("site", "login", "secure", on_output=type_answer)
            job = broker.sh(UNTIL_TOLD)
            assert first_line(broker, job, "log") == "first"
            assert broker.client.shell(job, "cat", "log").stdout == b"first\n"
            for _ in range(MOST_INTERACTIVE):
                ports.enter_context(forwarding(broker, job, free_port()))
            with pytest.raises(UnavailableError, match="end another"):
                broker.client.shell(job, "true")
            assert broker.finish(broker.sh("true")).state == "done"


@slow
def test_a_site_with_one_session_keeps_it_for_the_daemon(tmp_path, shared):
    with Sshd(options={"MaxSessions": "1"}) as sshd:
        site = {**sshd.config(), "scheduler": "direct", "spool": str(shared), "cpus": 2, **QUICK}
        with running(tmp_path, {"narrow": site}) as broker:
            job = broker.sh(UNTIL_TOLD)
            with pytest.raises(UnavailableError, match="MaxSessions"):
                broker.client.shell(job, "true")
            assert first_line(broker, job, "log") == "first"


@slow
def test_a_shell_is_in_the_jobs_container(tmp_path, centre):
    with running(tmp_path, {"centre": centre}) as broker:
        samples.docker_archive(broker.directory / "image.tar", "hello")
        job = broker.submit("--container", "image.tar", "--env", "COLOUR=a $b", "--", "sh", "-c", UNTIL_TOLD)
        assert first_line(broker, job, "log") == "first"
        done = broker.client.shell(job, "sh", "-c", 'cat /greeting log; echo "$COLOUR"')
        assert done.stdout == b"hello\nfirst\na $b\n", done.stderr

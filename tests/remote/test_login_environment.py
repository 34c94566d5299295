"""The scheduler's shell has the environment of a login, whatever the login shell."""

import os
import shlex
import signal

import pytest

from broker.model.errors import UnavailableError
from broker.model.native import Reply
from broker.model.sites import SiteSettings
from broker.remote.spool import Spool
from tests.remote.test_login_nodes import put
from tests.remote.world import ODD_TEXT, pid_in

# Each is read by a login shell only.
PROFILES = {
    "bash": (".bash_profile", "export PLACE=north"),
    "dash": (".profile", "export PLACE=north"),
    "zsh": (".zprofile", "export PLACE=north"),
    "tcsh": (".login", "setenv PLACE north"),
    "fish": (".config/fish/config.fish", "status is-login; and set -x PLACE north"),
}
UPLOAD = "b0123456789abc"


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    return tmp_path


def local(**settings):
    return SiteSettings(name="local", **settings)


async def said(login, script):
    reply = await login.run(script, scheduler=True)
    assert reply.status == 0, reply.stderr
    return reply.stdout


@pytest.mark.lab
@pytest.mark.parametrize("shell", PROFILES)
async def test_any_login_shell_gives_its_variables_and_module(world, shell):
    sshd = world.sshd(shell)
    name, line = PROFILES[shell]
    put(sshd.home / name, f"echo Welcome; {line}\n")
    login = await world.connected(sshd.site())
    assert await said(login, 'echo "$PLACE"; env | grep -c =BASH_FUNC_module') == "north\n1\n"
    assert login.prelude_problem is None
    assert await login.run('echo "${PLACE:-unset}"') == Reply(0, "unset\n")


async def test_any_value_the_umask_and_the_limits_arrive(world, home):
    odd = f"export ODD={shlex.quote(ODD_TEXT)} LATIN=$(printf '\\351') LANG=C.UTF-8"
    put(home / ".profile", f"{odd} TMOUT=1; umask 027; ulimit -S -n 321")
    login = await world.connected(local())
    assert await said(login, 'printf %s "$ODD"') == ODD_TEXT
    asked = 'printf %s "$LATIN" | od -An -to1; umask; ulimit -n; echo "${TMOUT:-unset}"'
    assert (await said(login, asked)).split() == ["351", "0027", "321", "unset"]


async def test_the_daemons_variables_reach_no_shell(world, home, monkeypatch):
    monkeypatch.setenv("API_TOKEN", "secret")
    monkeypatch.setenv("PATH", f"/secret/bin:{os.environ['PATH']}")
    login = await world.connected(local())
    assert "API_TOKEN" not in (await login.run("env")).stdout
    assert "secret" not in await said(login, "env")


@pytest.mark.parametrize(
    "profile",
    [
        "case $- in *i*) ;; *) return ;; esac; export PLACE=north",
        "export PLACE=north; case $- in *i*) exec sh ;; esac",
        "export PLACE=north; read -r answer",
        "export PLACE=north; set -u; cd /; printf 'no line end'",
    ],
)
async def test_profiles_that_expect_a_person(world, home, profile):
    put(home / ".profile", profile)
    assert await said(await world.connected(local()), 'echo "$PLACE $PWD"') == f"north {home}\n"


async def test_an_agent_that_a_profile_starts_holds_up_nothing(world, home):
    put(home / ".profile", "export PLACE=north; sleep 600 & echo $! >~/pid")
    try:
        assert await said(await world.connected(local()), "echo $PLACE") == "north\n"
    finally:
        os.kill(await pid_in(home / "pid"), signal.SIGKILL)


@pytest.mark.parametrize("profile", ["exit 1", pytest.param("exec sleep 600", marks=pytest.mark.slow)])
async def test_a_login_that_fails_is_named_and_the_scheduler_still_answers(world, home, profile):
    put(home / ".profile", profile)
    login = await world.connected(local(timeout=9))
    assert await said(login, "echo fine") == "fine\n"
    assert "jobs lack a login's environment" in login.prelude_problem


async def test_an_edited_profile_counts_at_once_and_is_otherwise_read_once(world, home):
    put(home / ".profile", "echo >>~/logins; export OLD=1")
    login = await world.connected(local(prelude='export SEEN="${OLD:-}${NEW:-}"'))
    assert [await said(login, "echo $SEEN") for _ in range(3)] == ["1\n"] * 3
    assert (home / "logins").read_text() == "\n"
    put(home / ".profile", "export NEW=2")
    assert await said(login, "echo $SEEN") == "2\n"


async def test_a_scheduler_stays_on_a_path_that_the_profile_resets(world, home, monkeypatch):
    put(home / "batch/bsub", "#!/bin/sh\necho found\n", 0o755)
    put(home / ".profile", "PATH=/usr/bin:/bin")
    monkeypatch.setenv("PATH", f"{home}/batch:{os.environ['PATH']}")
    assert await said(await world.connected(local()), "bsub") == "found\n"


async def test_a_saved_environment_yields_to_what_the_scheduler_sets(world, home):
    put(home / ".profile", "export PLACE=north CUDA_VISIBLE_DEVICES= TMPDIR=/login HOSTNAME=login1")
    job = "env -i PLACE=south CUDA_VISIBLE_DEVICES=3 HOSTNAME=node7 sh -c"
    shown = "'. ./saved; echo $PLACE $CUDA_VISIBLE_DEVICES $TMPDIR $HOSTNAME'"
    login = await world.connected(local())
    assert await said(login, f"broker_save_environment saved && {job} {shown}") == "north 3 /login node7\n"
    assert (home / "saved").stat().st_mode & 0o777 == 0o600


async def spool_of(world, text):
    login = await world.connected(local(spool=text))
    return Spool(login, "local", text, "1234")


@pytest.mark.parametrize(
    ("text", "path"), [("$SCRATCH/x", "/big disk/x"), ("/a/${SCRATCH}y/$$", "/a/big disky/$")]
)
async def test_variables_in_the_spool_are_a_logins(world, home, text, path):
    put(home / ".profile", "export SCRATCH='/big disk'")
    assert os.path.dirname((await spool_of(world, text)).path) == path


@pytest.mark.parametrize(
    ("text", "words"), [("$SCRATCH/x", r"does not set \$SCRATCH"), ("$(id)/x", r"write a variable as \$NAME")]
)
async def test_a_spool_that_cannot_be_filled_in_is_refused(world, home, monkeypatch, text, words):
    monkeypatch.setenv("SCRATCH", "/the/daemons")
    with pytest.raises(UnavailableError, match=words):
        await (await spool_of(world, text)).try_writing()


async def test_a_variable_that_is_set_later_is_found(world, home):
    login = await world.connected(local(spool="$SCRATCH"))
    put(home / ".profile", "export SCRATCH=/late")
    await login.connect()
    assert Spool(login, "local", "$SCRATCH", "1234").path.startswith("/late/")


async def test_a_spool_moves_only_when_it_holds_no_job(world, home):
    """Versions that filled in no variables left their jobs in a directory called `$SCRATCH`."""
    for scratch, expected in (("a", "$SCRATCH"), ("a", "a"), ("b", "a"), ("b", "b")):
        put(home / ".profile", f"export SCRATCH=~/{scratch}")
        if stays := scratch != expected:
            (upload := home / expected / "own" / UPLOAD).mkdir(parents=True)
        assert os.path.dirname((await spool_of(world, "$SCRATCH")).path) == str(home / expected)
        if stays:
            upload.rmdir()

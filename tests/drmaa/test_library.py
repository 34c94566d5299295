"""The C library: what it links and exports, and how it behaves under the sanitizers when things go wrong."""

import os
import re
import socket
import subprocess
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from broker.drmaa.building import DRMAA_1, build_library
from tests.cli.driver import until
from tests.drmaa.account import PROGRAMS
from tests.system.harness import local_site, running

SANITIZED = ["-g", "-O1", "-Wextra", "-Werror", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]


@pytest.fixture(scope="module")
def exercise(tmp_path_factory):
    directory = tmp_path_factory.mktemp("sanitized")
    build_library(DRMAA_1, directory, SANITIZED)
    linking = [f"-L{directory}", "-ldrmaa", f"-Wl,-rpath,{directory}", "-pthread"]
    compiling = ["cc", *SANITIZED, f"-I{directory}", PROGRAMS / "exercise.c"]
    subprocess.run([*compiling, "-o", directory / "exercise", *linking], check=True)
    return directory / "exercise"


@pytest.fixture
def broker(tmp_path):
    with running(tmp_path, {"here": local_site(tmp_path)}) as broker:
        yield broker


def start(broker, *command, **variables):
    env = {name: value for name, value in (broker.env | variables).items() if value is not None}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.Popen(command, cwd=broker.directory, env=env, text=True, **pipes)


def finish(program):
    output = program.communicate()[0]
    assert program.returncode == 0, output
    return output


def test_the_library_is_built_once_needs_only_libc_and_exports_only_the_standard(broker):
    library = Path(broker("drmaa", "lib").stdout.strip())
    assert broker("drmaa", "lib", env=broker.env | {"CC": "false"}).stdout.strip() == str(library)
    dynamic = subprocess.check_output(["readelf", "-d", library], text=True)
    assert re.findall(r"\(SONAME\).*\[(.*)\]", dynamic) == ["libdrmaa.so.1.0"]
    assert re.findall(r"\(NEEDED\).*\[(.*)\]", dynamic) == ["libc.so.6"]
    exported = subprocess.check_output(["nm", "-Dj", "--defined-only", library], text=True).split()
    assert sorted(exported) == sorted(
        re.findall(r"\b(drmaa_\w+)\(", library.with_name("drmaa.h").read_text())
    )
    assert len(exported) == 36


@pytest.mark.parametrize(
    ("compiler", "words"), [("no-such-cc", "no `no-such-cc`"), ("false", "could not build")]
)
def test_a_missing_or_broken_compiler_is_named(broker, compiler, words):
    assert words in broker.refusal("drmaa", "lib", env=broker.env | {"CC": compiler})
    assert list((broker.home / "cache").iterdir()) == []


def test_every_function_under_the_sanitizers(tmp_path, exercise):
    with running(tmp_path / ("deep" * 30), {"here": local_site(tmp_path)}) as broker:
        assert finish(start(broker, exercise, "all", BROKER_HOME="../home")) == ""


def test_a_blocked_wait_outlives_the_daemon_and_starts_another(broker, exercise):
    script = "echo ran >>runs; until [ -e gate ]; do sleep 0.05; done; exit 7"
    program = start(broker, exercise, "run", script, PYTHONHOME="/the/callers/own")
    until((broker.directory / "runs").exists)
    broker.kill()
    (broker.directory / "gate").touch()
    assert finish(program) == "exit code 7\n"
    assert broker.read("runs") == "ran\n"


def test_a_daemon_that_cannot_start_says_why(broker, exercise):
    broker.config.write_text("[sites.a]\nhots = 1\n")
    assert re.match(r"error 10: .*broker.toml:2: .*hots", finish(start(broker, exercise, "init")))


@contextmanager
def impostor(directory, reply):
    """Says this to every caller, and hangs up without having listened."""
    directory.mkdir(parents=True)
    with socket.socket(socket.AF_UNIX) as listener:
        descriptor = os.open(directory, os.O_RDONLY)
        listener.bind(f"/proc/self/fd/{descriptor}/broker.sock")
        os.close(descriptor)
        listener.listen()

        def answer():
            with suppress(OSError):
                while True:
                    with listener.accept()[0] as peer:
                        peer.sendall(reply)

        threading.Thread(target=answer, daemon=True).start()
        yield
        listener.shutdown(socket.SHUT_RDWR)


def whole(body, status=200):
    return b"HTTP/1.0 %d X\r\ncontent-length: %d\r\n\r\n%s" % (status, len(body), body)


@pytest.mark.parametrize(
    ("reply", "said"),
    [
        (b"", "error 10: the daemon keeps hanging up"),
        (whole(b"0\0handle\0contact\0")[:-3], "error 10: the daemon keeps hanging up"),
        (whole(b""), "error 10: the daemon refused the call: it gave no reason"),
        (whole(b"not yours", 409), "error 10: the daemon refused the call: not yours"),
        (whole(b"0\0"), "error 1: the daemon's reply is too short"),
        (whole(b"7\0" + b"long" * 999), "error 7: longlong"),
    ],
    ids=["silent", "cut off", "empty", "refusing", "short", "long"],
)
def test_a_bad_reply_is_an_error_and_raises_no_sigpipe(broker, exercise, tmp_path, reply, said):
    with impostor(tmp_path / "impostor", reply):
        assert finish(start(broker, exercise, "init", BROKER_HOME=str(tmp_path / "impostor"))).startswith(
            said
        )


@pytest.mark.parametrize(
    ("variables", "place"),
    [
        ({"BROKER_HOME": "~/mine"}, "mine"),
        ({"XDG_STATE_HOME": "{home}/xdg"}, "xdg/broker"),
        ({"BROKER_HOME": "", "XDG_STATE_HOME": "relative"}, ".local/state/broker"),
    ],
)
def test_the_socket_is_found_where_the_command_finds_it(broker, exercise, variables, place):
    variables = {"BROKER_HOME": None} | {
        name: text.format(home=broker.home) for name, text in variables.items()
    }
    with impostor(broker.home / place, whole(b"7\0found\0")):
        assert finish(start(broker, exercise, "init", **variables)) == "error 7: found\n"

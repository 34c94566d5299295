"""What `run` and `submit` do with their own standard input."""

import os
import shlex
import subprocess

import pytest

from tests.cli.driver import COMMAND, gated, until

BROKER = shlex.join(COMMAND)


def script(cli, text):
    command = ["bash", "-c", text.replace("broker ", f"{BROKER} ")]
    done = subprocess.run(
        command, cwd=cli.directory, env=cli.env, stdin=subprocess.DEVNULL, capture_output=True
    )
    assert b"Traceback" not in done.stderr
    return done.stdout, done.stderr.decode()


def test_a_pipe_reaches_the_job_byte_for_byte_and_leaves_nothing(cli):
    assert script(cli, r"printf 'x\0\377\n' | broker run -- cat") == (b"x\0\377\n", "")
    assert not list(cli.home.glob("stdin-*"))


def test_a_slow_writer_in_a_pipeline_is_waited_for(cli):
    writer = f"until ls {cli.home}/stdin-* >/dev/null 2>&1; do sleep 0.05; done; echo late"
    assert script(cli, f"{{ {writer}; }} | broker run -- cat") == (b"late\n", "")


def test_a_program_can_pipe_input_to_run(cli):
    with cli.start("run", "--", "cat", stdin=subprocess.PIPE) as run:
        assert run.communicate("x\n") == ("x\n", "")


def test_an_idle_inherited_pipe_is_neither_waited_for_nor_read(cli):
    theirs, ours = os.pipe()
    with cli.start(
        "run", "--", *gated(gate := cli.directory / "gate", before="cat; echo ran"), stdin=theirs
    ) as run:
        assert run.stdout.readline() == "ran\n"
        os.write(ours, b"for the caller")
        gate.touch()
        assert "standard input was not sent" in run.communicate()[1]
    os.close(ours)
    with open(theirs) as left:
        assert left.read() == "for the caller"


@pytest.mark.parametrize(("before", "after"), [("cat list |", ""), ("", "<list")])
def test_a_shell_loop_keeps_its_own_input(cli, before, after):
    (cli.directory / "list").write_text("a\nb\n")
    said, _ = script(
        cli, f'{before} while read -r line; do broker run -- sh -c "cat; echo $line"; done {after}'
    )
    assert said == b"a\nb\n"


def test_a_scripts_own_input_is_sent_when_asked_for(cli):
    assert script(cli, "echo x | { broker run --stdin - -- cat; :; }") == (b"x\n", "")


def test_submit_sends_a_redirected_file_and_warns_of_a_pipe(cli):
    (cli.directory / "data").write_text("x\n")
    job, said = script(cli, "broker submit -- cat <data")
    log = cli.directory / f"broker-{int(job)}.out"
    assert (until(lambda: log.exists() and log.read_text()), said) == ("x\n", "")
    assert "standard input was not sent" in script(cli, "echo x | broker submit --dry-run -- cat")[1]
    assert "cannot take a pipe" in script(cli, "echo x | broker submit --stdin - -- cat")[1]
    table = r"printf 'a\n1\n' | broker submit --dry-run --each /dev/stdin -- echo '{a}'"
    assert script(cli, table)[1] == ""


@pytest.mark.slow
def test_an_endless_pipe_is_refused(cli):
    assert "was piped in; save it to a file" in script(cli, "yes | broker run -- head -1")[1]
    assert not list(cli.home.glob("stdin-*"))

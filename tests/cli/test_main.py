"""What holds for every command, with no daemon."""

import os
import shlex
import subprocess
from importlib.metadata import version
from pathlib import Path

import pytest

from broker.cli.command import COMMANDS, find_command
from broker.cli.main import main
from broker.cli.output import print_table
from broker.formats.options import OPTIONS
from tests.cli.driver import COMMAND

MANUAL = Path(__file__).parents[2] / "docs" / "cli.md"


@pytest.mark.parametrize("name", COMMANDS)
def test_help_has_examples_that_parse(name, capsys, monkeypatch):
    assert main([*name.split(), "--help"]) == 0
    examples = capsys.readouterr().out.partition("examples:\n")[2].splitlines()
    calls = [part.split(" 2>")[0].split(" > ")[0] for line in examples for part in line.split("&&")]
    own = [words[1:] for call in calls if " ".join(words := shlex.split(call)).startswith(f"broker {name}")]
    assert own
    command = find_command(name)
    monkeypatch.setattr(command, "handler", lambda args: 7)
    assert {main(words) for words in own} == {7}


def test_the_manual_has_every_job_option():
    manual = MANUAL.read_text()
    assert [each.flag for group in OPTIONS.values() for each in group if f"`{each.flag}" not in manual] == []


def test_overview_and_version(capsys):
    assert main([]) == main(["--version"]) == 0
    said = capsys.readouterr().out
    assert "site add" in said
    first = [line.split()[0] for line in said.partition("every day:\n")[2].partition("\n\n")[0].splitlines()]
    assert (len(first), first[:3]) == (10, ["submit", "run", "ps"])
    assert said.index("every day:") < said.index("simulate")
    assert "socket" not in said
    assert said.endswith(f"broker {version('gridbroker')}\n")


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["sumbit"], "did you mean `broker submit`?"),
        (["site", "ad", "x"], "did you mean `broker site add`?"),
        (["show"], "say which job: give an ID"),
        (["cat", "12"], "give both a job and a PATH"),
        (["cancel", "--yes"], "say which job: give an ID"),
        (["cancel", "--name", ""], "--name: it is empty"),
        (["hold", "--state", "done"], "hold applies only to jobs that are waiting"),
        (["ps", "--cause", "ram"], "'ram' is not one of exited"),
        (["show", ""], "cannot be empty"),
        (["ps", "--state", "ded"], "'ded' is not one of waiting, held"),
        (["submit"], "name a job file, or give a command after --"),
        (["run", "hostname"], "to run a command, put -- before it"),
        (["run", "echo", "hello"], "go after --"),
        (["run", "--cpu", "2", "--", "true"], "there is no option --cpu"),
        (["run", "--", "./absent"], "./absent: there is no such file here"),
        (["run", "--each", "absent.tsv", "--", "true"], "absent.tsv: cannot read it"),
        (["run", "--out", "../x", "--", "true"], "the output '../x'"),
        (["run", "--", "echo", os.fsdecode(b"caf\xe9")], r"'caf\xe9' is not UTF-8"),
        (["check", "."], "Is a directory"),
        (["check", "\x1b[2J"], r"\x1b[2J: cannot read it"),
        (["site", "add", "a", "b", "--local"], "leave out either"),
    ],
)
def test_a_refusal_is_one_line_and_starts_no_daemon(own, words, said):
    message = own.refusal(*words)
    assert said in message
    assert message.count("\n") == 1
    assert not os.path.exists(own.paths.log)


def test_a_refusal_in_json_is_one_value(own):
    problem = own.json("check", "absent", status=2)
    assert problem == {"code": "invalid", "message": "absent: cannot read it: No such file or directory"}


def test_a_deleted_directory(own):
    script = 'mkdir gone && cd gone && rmdir ../gone && exec "$@" run -- true'
    result = subprocess.run(
        ("sh", "-c", script, "-", *COMMAND), cwd=own.directory, env=own.env, capture_output=True, text=True
    )
    assert result.returncode == 2
    assert "the current directory has been deleted" in result.stderr


def test_output_that_cannot_be_written(own):
    reader, writer = os.pipe()
    os.close(reader)
    assert own("--help", stdout=writer, status=141).stderr == ""
    assert own("ps", "--help", stdout=writer, status=141).stderr == ""
    os.close(writer)
    with open("/dev/full", "w") as full:
        assert "No space left on device" in own("--help", stdout=full, status=2).stderr


def test_tables_align_escape_and_drop_empty_columns(capsys):
    print_table(("NAME", "UNUSED", "N"), [("日本", None, 0), ("a\n\x1b\u202e", "", None)])
    assert capsys.readouterr().out.splitlines() == [
        "NAME           N",
        "日本           0",
        r"a\n\x1b\u202e  -",
    ]

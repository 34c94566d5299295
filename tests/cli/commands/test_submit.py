"""submit and run, on the real daemon."""

import json
import signal

import pytest

from tests.cli.driver import gated


def test_run_passes_on_both_streams_and_the_code(cli):
    result = cli("run", "--", "sh", "-c", "echo out; echo err >&2; exit 42", status=42)
    assert result.stdout == "out\n"
    assert result.stderr.startswith("err\n")


def test_arguments_arrive_unchanged(cli):
    words = ["a b", "", "it's", "$(date)", "x\ny", "é", "--", "--json", "{print $1}"]
    assert cli("run", "--", "printf", "%s|", *words).stdout == "".join(f"{word}|" for word in words)


def test_run_shows_output_as_it_comes_and_ctrl_c_cancels(cli):
    with cli.start("run", "--", *gated(cli.directory / "gate", before='echo "$BROKER_JOB_ID"')) as run:
        job = run.stdout.readline().strip()
        run.send_signal(signal.SIGINT)
        assert run.wait() == 130
        assert run.stderr.read() == f"broker: cancelling job {job}\n"
    assert cli.json("wait", job, status=1)[0]["state"] == "cancelled"


def test_a_closed_pipe_cancels_a_run(cli):
    with cli.start("run", "--", "sh", "-c", 'while echo "$BROKER_JOB_ID"; do sleep 0.1; done') as run:
        job = run.stdout.readline().strip()
        run.stdout.close()
        assert run.wait() == 141
    assert cli.json("wait", job, status=1)[0]["state"] == "cancelled"


def test_run_of_an_array_shows_outputs_in_order(cli):
    script = "echo {index}; [ {index} != 2 ] || exit 9"
    assert cli("run", "--array", "1-3", "--", "sh", "-c", script, status=9).stdout == "1\n2\n3\n"


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b'#!/bin/sh\necho "got $1"\n', ["--", "./go.sh", "x"]),
        (b'\xef\xbb\xbf#!/bin/sh\r\necho "got $1"\r\n', ["go.sh", "--", "x"]),
        (b'echo "got $1"\n', ["--in", "go.sh", "--", "go.sh", "x"]),
    ],
)
def test_a_local_script_runs_however_it_was_saved(cli, content, words):
    (cli.directory / "go.sh").write_bytes(content)
    assert cli("run", *words).stdout == "got x\n"
    assert (cli.directory / "go.sh").read_bytes() == content


def test_in_place_refuses_a_script_that_could_not_start(cli):
    script = cli.directory / "go.sh"
    script.write_bytes(b"#!/bin/sh\r\ntrue\r\n")
    assert "chmod +x" in cli.refusal("run", "--in-place", "go.sh")
    script.chmod(0o755)
    assert "dos2unix" in cli.refusal("run", "--in-place", "go.sh")


def test_errors_in_a_table_name_their_row(cli):
    (cli.directory / "table.csv").write_text("sample,reads\nliver,a\nlung,b\nskin,c\n")
    (cli.directory / "b").write_text("text")
    words = ("--each", "table.csv", "--in", "{reads}", "--", "test", "-s", "{reads}")
    first, second = cli.refusal("submit", *words).splitlines()
    assert f"row 1: the input {cli.directory}/a does not exist" in first
    assert f"row 3: the input {cli.directory}/c does not exist" in second

    (cli.directory / "a").write_text("text")
    (cli.directory / "c").touch()
    job = cli.submit(*words)
    assert cli("wait", job, status=1).stderr.startswith(f"broker: job {job}.3 (test skin) failed")
    assert f": broker retry {job}.3" in cli.on_terminal("wait", job)


def test_a_password_in_the_first_column_stays_out_of_the_name(cli):
    (cli.directory / "table.csv").write_text("url\nftp://me:secret@localhost/a\n")
    job = cli.submit("--hold", "--each", "table.csv", "--", "echo", "{url}")
    assert [each["name"] for each in cli.json("ps", job)] == ["echo"]
    cli("cancel", job)


def test_each_row_gets_its_own_files(cli):
    (cli.directory / "s.csv").write_bytes(b"\xef\xbb\xbfsample;file\r\nliver;a 1.txt\r\n\r\nlung;b.txt\r\n")
    (cli.directory / "a 1.txt").write_text("A")
    (cli.directory / "b.txt").write_text("B")
    job = cli.submit("--each", "s.csv", "--in", "{file}", "--", "cp", "{file}", "{sample}.{index}")
    cli("wait", job)
    assert [(cli.directory / name).read_text() for name in ("liver.1", "lung.2")] == ["A", "B"]


@pytest.mark.parametrize(
    ("words", "warning"),
    [
        (["--each", "s.tsv", "--", "echo", "{smaple}"], "{smaple} is not filled in; did you mean {sample}?"),
        (["--each", "s.tsv", "--", "echo", "{reads}"], "the table has {sample}"),
        (["--each", "s.tsv", "--", "echo"], "uses no column"),
        (["--", "echo", "{index}"], "add --array"),
        (["--", "cat", "s.tsv"], "add --in s.tsv"),
        (["--", "./job.sh"], "the directives in ./job.sh are not read"),
        (["--each", "s.tsv", "--", "sh", "-c", "echo {sample} ${samples} | awk '{print}'"], None),
    ],
)
def test_likely_mistakes_draw_a_warning(cli, words, warning):
    (cli.directory / "s.tsv").write_text("sample\na\n")
    (cli.directory / "job.sh").write_text("#!/bin/sh\n#SBATCH --mem=1G\n")
    said = cli("submit", "--dry-run", *words).stderr
    assert warning in said if warning else said == ""


def test_options_win_over_a_batch_script(cli):
    (cli.directory / "job.sh").write_text("#!/bin/sh\n#SBATCH --job-name=old --time=01:00:00\ntrue\n")
    reply = cli("submit", "--json", "--portable", "job.sh", "--time", "5m", "--tasks", "2", "--hold")
    [job] = json.loads(reply.stdout)["ids"]
    spec = cli.json("show", job)["spec"]
    assert (spec["name"], spec["resources"]["walltime_s"], spec.get("launch")) == ("old", 300, None)


def test_a_dry_run_names_the_site_and_submits_nothing(cli):
    before = cli.submit("--hold", "--", "true")
    assert cli("submit", "--dry-run", "--", "true").stdout.startswith("true would go to local/")
    assert cli.json("show", "last")["id"] == before


def test_the_daemons_refusals(cli):
    assert "absent.txt" in cli.refusal("submit", "--in", "absent.txt", "--", "true")
    assert "local" in cli.refusal("submit", "--cpus", "100000", "--", "true")
    assert "999999" in cli.refusal("submit", "--after", "999999", "--", "true")


def test_a_renamed_result_is_reported(cli):
    cli("run", "--", "sh", "-c", "echo 1 > result.txt")
    assert "result.txt" in cli("run", "--", "sh", "-c", "echo 2 > result.txt").stderr
    assert "result.txt" in cli("wait", "last").stderr
    assert "\nnote " in cli("show", "last").stdout

"""Listings, waits and controls, on the real daemon."""

import json
import re
import subprocess
import sys

from tests.cli.driver import gated, until


def test_the_table_folds_arrays_and_json_expands_them(cli):
    job = cli.submit("--hold", "--array", "1-3", "--name", "sweep", "--", "true")
    heading, row = cli("ps", job).stdout.splitlines()
    assert heading.split()[:3] == ["ID", "NAME", "STATE"]
    assert row.split()[:3] == [job, "sweep", "held"]
    assert "3 held" in row
    assert [each["id"] for each in cli.json("ps", job)] == [f"{job}.{index}" for index in (1, 2, 3)]
    assert cli("cancel", job).stdout == "cancelling 3 jobs\n"
    cli("wait", job, status=1)
    assert f"{job}.1" not in [each["id"] for each in cli.json("ps")]
    assert f"{job}.1" in [each["id"] for each in cli.json("ps", "--all")]


def test_ps_imports_nothing_heavy(cli):
    cli.submit("--hold", "--", "true")
    script = "import sys; from broker.cli.main import main; main(['ps']); print(*sys.modules)"
    said = subprocess.check_output((sys.executable, "-c", script), env=cli.env, text=True).split()
    assert "held" in said
    assert not {"msgspec", "asyncio", "rich", "lxml", "socket", "subprocess", "shutil", "typing"} & set(said)


def test_control_characters_never_reach_the_terminal(cli):
    job = cli.submit("--hold", "--name", "a\x1b[2J\nb", "--env", "X=\x07", "--", "echo", "\x9b31m")
    for words in (["ps", job], ["show", job], ["show", job, "--json"]):
        assert re.fullmatch(r"[ -~\n]+", cli(*words).stdout)
    assert r"a\x1b[2J\nb" in cli("ps", job).stdout


def test_wait_names_the_failures_and_retry_runs_only_them(cli):
    fixed = cli.directory / "fixed"
    job = cli.submit("--array", "1-2", "--", "sh", "-c", f"[ {{index}} = 1 ] || [ -e '{fixed}' ]")
    failure, remedy = cli("wait", job, status=1).stderr.splitlines()
    assert remedy.endswith(f": broker retry {job}.2")
    assert failure.startswith(f"broker: job {job}.2 failed: ")
    fixed.touch()
    assert cli.json("retry", "--failed", job) == {"count": 1}
    assert [len(each["attempts"]) for each in cli.json("wait", job)] == [1, 2]
    attempts = cli("show", f"{job}.2").stdout.partition("ATTEMPT")[2].partition("\n\n")[0].splitlines()[1:]
    assert [line.split()[0] for line in attempts] == ["1", "2"]


def test_a_jobs_life_through_the_controls(cli):
    gate = cli.directory / "gate"
    job = cli.submit("--hold", "--", *gated(gate, before="echo one; echo oops >&2", after="echo two"))
    assert cli("why", job).stdout.startswith(f"Job {job} is held")
    assert "can be moved" in cli.refusal("migrate", job)
    cli("release", job)
    with cli.start("logs", "-f", job) as logs:
        assert logs.stdout.readline() == "one\n"
        cli.await_state(job, "running")
        cli("suspend", job)
        cli.await_state(job, "suspended")
        cli("resume", job)
        gate.touch()
        assert logs.stdout.read() == "two\n"
    cli("wait", job)
    assert cli("logs", "--stderr", job).stdout == "oops\n"
    states = [event["state"] for event in cli.json("events", job)]
    assert (states[0], states[-1], "suspended" in states) == ("held", "done", True)
    assert "done" in cli("events", job).stdout.splitlines()[-1].split()
    assert job in cli.refusal("hold", job)


def test_events_are_pushed(cli):
    job = cli.submit("--hold", "--", "true")
    with cli.start("events", "-f", "--json", job) as events:
        try:
            assert json.loads(events.stdout.readline())["state"] == "held"
            cli("cancel", job)
            assert json.loads(events.stdout.readline())["state"] == "cancelled"
        finally:
            events.terminate()


def test_a_terminal_gets_a_progress_bar(cli):
    gate = cli.directory / "gate"
    job = cli.submit("--", *gated(gate))
    assert "1 running" in cli.on_terminal(
        "wait", job, on_output=lambda seen: "1 running" in seen and gate.touch()
    )


def test_unknown_ids(cli):
    for command in ("show", "logs", "wait", "why", "cancel", "ps"):
        assert "999999" in cli.refusal(command, "999999")
    assert "'a b/c' is not a job id" in cli.refusal("show", "a b/c")


def test_inventory_listings_show_the_age_of_their_data(cli):
    [machine] = until(lambda: cli.json("machines"))
    [site] = cli.json("sites")
    assert (site["name"], site["state"], site["scheduler"]) == ("local", "up", "direct")
    for listing in ("sites", "queues", "machines"):
        heading, row = cli(listing).stdout.splitlines()
        assert row.startswith("local")
        assert re.search(rf" \d+/{machine['cpus']} ", row)
        assert re.match(r"\d+[sm]", row[heading.index("AGE") :])

"""What `show`, `ps` and `check` keep hidden."""

import msgspec
import pytest

from broker.model.ids import JobId
from broker.model.indices import Indices
from broker.model.spec import Array, Input, JobSpec
from broker.staging.redaction import redacted_text, secret_columns, spec_for_display

SECRET = "hunter2"
FILES = {
    "job.sh": f"#!/bin/sh\n#SBATCH --export=ALL,API_TOKEN={SECRET},MODE=fast\ntrue\n",
    "job.rsl": f"&(executable=/bin/true)(environment=(PGPASSWORD {SECRET})(MODE fast))"
    f'(stdin="https://example.org/in?sig={SECRET}")',
}


def test_show_hides_variables_and_queries_unless_their_owner_asks(cli):
    variables = ("--env", f"DB={SECRET}", "--env", "THREADS=4", "--env", "PIN=123")
    job = cli.submit("--hold", *variables, "--in", f"http://127.0.0.1:1/a?token={SECRET}", "--", "true")
    spec = cli.json("show", job)["spec"]
    assert spec["env"] == {"DB": "***", "THREADS": "4", "PIN": "***"}
    assert spec["inputs"][0]["source"] == "http://127.0.0.1:1/a?***"
    assert SECRET not in cli("show", job).stdout
    assert cli("show", job, "--secrets").stdout.count(SECRET) == 2


@pytest.mark.parametrize("naming", [(), ("--name", "{password}-{user}")])
def test_a_secret_column_is_in_no_name_and_no_command(cli, naming):
    (cli.directory / "t.csv").write_text(f"password,user\n{SECRET},ada\n")
    job = cli.submit("--hold", "--each", "t.csv", *naming, "--", "echo", "{user}", "{password}")
    member = cli.json("show", f"{job}.1")
    assert (member["name"], member["spec"]["command"]) == (
        "***-ada" if naming else "echo",
        ["echo", "ada", "***"],
    )
    assert SECRET not in str([member, cli.json("show", job), cli.json("ps", job)])


@pytest.mark.parametrize("name", FILES)
def test_check_hides_secrets_and_shows_other_variables(own, name):
    (own.directory / name).write_text(FILES[name])
    for result in (own("check", name), own("check", name, "--json")):
        assert SECRET not in result.stdout + result.stderr and "fast" in result.stdout


@pytest.mark.parametrize(
    "use",
    [
        {"env": {"GITHUB_TOKEN": "{a}"}},
        {"command": ("login", "--password", "{a}")},
        {"command": ("login", "--api-key={a}")},
        {"command": ("curl", "https://{a}@example.org/{b}")},
        {"inputs": (Input("https://example.org/{b}?sig={a}"),)},
        {"inputs": (Input("ftp://me:{a}@example.org/{b}"),)},
    ],
)
def test_a_column_is_secret_by_its_use(use):
    table = Array(Indices.of([1]), columns=("a", "b"), rows=((SECRET, "plain"),))
    spec = JobSpec(**{"command": ("true",), "array": table} | use)
    assert secret_columns(spec) == {"a"}
    assert SECRET.encode() not in msgspec.json.encode(
        [spec_for_display(spec, None), spec_for_display(spec, JobId(1, 1))]
    )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "TOKEN='a b' run --max-tokens=5 --key=2 author=me",
            "TOKEN=*** run --max-tokens=5 --key=2 author=me",
        ),
        ("curl 'https://example.org/a?b=c' && ls a?b", "curl 'https://example.org/a?***' && ls a?b"),
        ("sftp://me@example.org/a?b", "sftp://me@example.org/a?b"),
    ],
)
def test_redaction_keeps_the_rest_of_a_text(text, expected):
    assert redacted_text(text) == expected

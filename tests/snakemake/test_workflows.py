"""Workflows at a site on this machine, where each job still has only its private directory."""

import os
import signal
import subprocess

import pytest

from tests.cli.driver import until
from tests.manual.pages import example
from tests.snakemake.driver import HERE, ON_BROKER, files_in, finish, snakemake, start, variables

pytestmark = pytest.mark.lab  # setup.sh needs root.


def write(broker, snakefile, files=()):
    for name, text in {"Snakefile": snakefile, **dict(files)}.items():
        (broker.directory / name).parent.mkdir(parents=True, exist_ok=True)
        (broker.directory / name).write_text(text)


def last_job(broker):
    return broker.client.job(broker.client.jobs(all=True, limit=1)[0].id)


def test_the_manual_s_recipe_runs_and_then_has_nothing_to_do(broker):
    write(broker, example("docs/snakemake.md", "SAMPLES").text, {"data/a.txt": "x y\n", "data/b.txt": "z\n"})
    command = ("sh", "-ec", example("docs/snakemake.md", "snakemake --executor").script)
    subprocess.run(command, cwd=broker.directory, env=variables(broker), check=True, timeout=200)
    assert broker.read("total.txt") == "2\n1\n"
    made = {"counts/a.txt", "counts/b.txt", "total.txt"}
    assert files_in(broker.directory) == {"Snakefile", "data/a.txt", "data/b.txt", *made}
    assert not list(broker.directory.glob(".snakemake/broker/*.log"))
    assert "Nothing to be done" in snakemake(broker)


def test_what_cannot_work_is_refused_with_the_rule_and_the_cause(broker):
    write(
        broker,
        """
rule all:
    input: "absolute", "named", "nowhere", "updated", "wordy"
rule absolute:
    input: "/etc/passwd"
    output: touch("absolute")
    shell: "true"
rule named:
    output: "named"
    conda: "base"
    shell: "true"
rule nowhere:
    output: "nowhere"
    resources: site="atlantis", licences=1
    shell: "true"
rule updated:
    output: update("updated")
    shell: "true"
rule wordy:
    output: "wordy"
    resources: gpu="many"
    shell: "true"
""",
    )
    said = snakemake(broker, "--keep-going", "--sdm", "conda", status=1)
    assert "absolute was not submitted: /etc/passwd is not a relative path" in said
    assert "named was not submitted: its `conda` names an environment" in said
    assert "updated was not submitted: updated is marked `update`" in said
    assert "wordy was not submitted: its resource gpu is 'many'" in said
    assert "atlantis" in said.partition("nowhere was not submitted")[2].splitlines()[0]
    assert "does not ask the sites for the resource licences" in said


@pytest.mark.slow
def test_snakemake_s_own_harness_passes(broker):
    command = (
        "pytest",
        "-q",
        "--noconftest",
        "-c",
        os.devnull,
        "-p",
        "no:cacheprovider",
        HERE / "harness.py",
    )
    done = subprocess.run(
        command, cwd=broker.directory, env=variables(broker), capture_output=True, text=True
    )
    assert "2 passed" in done.stdout, done.stdout + done.stderr


@pytest.mark.slow
def test_a_failed_rule_gives_its_reason_and_its_logs_and_leaves_no_output(broker):
    write(
        broker,
        """
rule bad:
    output: "out"
    log: "bad.log"
    threads: 2
    resources: mem="2GB", runtime="1h", site="here"
    shell: "echo half > {output}; echo logged > {log}; expr 6000 + 1 >&2; exit 3"
""",
    )
    said = snakemake(broker, "--keep-incomplete", status=1)
    job = last_job(broker)
    assert f"broker job {job.id} failed at here: {job.reason}" in said
    assert "6001" in said
    asked = job.spec.resources
    assert (asked.cpus_per_task, asked.memory_per_node, asked.walltime_s) == (2, 2 * 10**9, 3600)
    assert broker.read("out") == "half\n"
    snakemake(broker, "--rerun-incomplete", "--force", status=1)
    assert files_in(broker.directory) == {"Snakefile", "bad.log"}
    assert broker.read("bad.log") == "logged\n"


@pytest.mark.slow
def test_checkpoints_and_groups_run_and_a_rerun_replaces_a_directory(broker):
    write(
        broker,
        """
def parts(wildcards):
    directory = checkpoints.split.get().output[0]
    return expand("loud/{part}", part=sorted(glob_wildcards(directory + "/{part,[a-z]}").part))
rule join:
    input: parts
    output: "joined"
    shell: "cat {input} > {output}"
checkpoint split:
    input: "letters"
    output: directory("parts")
    shell: "mkdir {output}; for each in $(cat {input}); do echo $each > {output}/$each; done"
rule double:
    input: "parts/{part}"
    output: temp("doubled/{part}")
    group: "both"
    shell: "cat {input} {input} > {output}"
rule shout:
    input: "doubled/{part}"
    output: "loud/{part}"
    group: "both"
    shell: "tr a-z A-Z < {input} > {output}"
""",
        {"letters": "a b"},
    )
    assert snakemake(broker).count("is broker job") == 4
    assert broker.read("joined").split() == list("AABB")
    (broker.directory / "joined").unlink()
    assert snakemake(broker).count("is broker job") == 1
    assert "Nothing to be done" in snakemake(broker)
    (broker.directory / "letters").write_text("c")
    snakemake(broker)
    assert broker.read("joined").split() == list("CC")
    parts = {"parts/c", "parts/.snakemake_timestamp", "loud/a", "loud/b", "loud/c"}
    assert files_in(broker.directory) == {"Snakefile", "letters", "joined", *parts}


@pytest.mark.slow
def test_sources_from_elsewhere_packages_config_and_odd_names_arrive_as_they_are(broker):
    name = """it's "$HOME" \\n; é"""
    write(
        broker,
        """
import helper
import tomlkit
include: "rules/write.smk"
""",
        {
            "helper.py": "WORD = 'module'",
            "note.txt": "note",
            "settings.yaml": "file: configfile",
            "run/sheet.txt": "sheet",
            "rules/write.smk": """
SHEET = open("sheet.txt").read()
rule write:
    input: workflow.source_path("../note.txt")
    output: "out/{name}.txt"
    run:
        import six
        words = helper.WORD, open(input[0]).read(), SHEET, config["file"], config["given"], wildcards.name
        open(output[0], "w").write("|".join(words))
""",
        },
    )
    options = ("--directory", "run", "--configfile", "settings.yaml", "--broker-sources", "sheet.txt")
    snakemake(broker, f"out/{name}.txt", *options, "--broker-packages", "six", "--config", "given=a $b's")
    assert broker.read(f"run/out/{name}.txt") == f"module|note|sheet|configfile|a $b's|{name}"


@pytest.mark.slow
def test_a_rule_that_would_have_other_inputs_at_the_site_fails(broker):
    write(
        broker,
        """
import glob
rule first:
    input: sorted(glob.glob("data/*"))[:1] if len(glob.glob("data/*")) > 1 else []
    output: "out"
    shell: "cat {input} /dev/null > {output}"
""",
        {"data/a": "a", "data/b": "b"},
    )
    assert "The inputs of rule first are [] at the site, but ['data/a']" in snakemake(broker, status=1)
    assert not (broker.directory / "out").exists()


@pytest.mark.slow
def test_ctrl_c_cancels_the_jobs(broker):
    write(broker, 'rule slow:\n    output: "out"\n    shell: "touch {output}; sleep 600"\n')
    process = start(broker, *ON_BROKER)
    [job] = until(lambda: broker.client.jobs(state="running"))
    until(lambda: b"rule slow" in b"".join(broker.client.logs(job.id)))
    process.send_signal(signal.SIGINT)
    finish(process, status=1)
    assert broker.finish(job.id).state == "cancelled"
    assert files_in(broker.directory) == {"Snakefile"}

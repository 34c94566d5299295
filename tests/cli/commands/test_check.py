import os

import pytest

JSDL = """\
<JobDefinition xmlns="http://schemas.ggf.org/jsdl/2005/11/jsdl"><JobDescription>
  <JobIdentification><JobName>count</JobName></JobIdentification>
  <Application><POSIXApplication xmlns="http://schemas.ggf.org/jsdl/2005/11/jsdl-posix">
    <Executable>/usr/bin/wc</Executable><Argument>a b</Argument>
  </POSIXApplication></Application>
  <Resources><TotalCPUCount><Exact>2</Exact></TotalCPUCount></Resources>
  <DataStaging><FileName>a b</FileName><CreationFlag>overwrite</CreationFlag>
    <Source><URI>{source}</URI></Source>
  </DataStaging>
</JobDescription></JobDefinition>
"""
SWEEP = "#!/bin/sh\n#SBATCH --array=2-4\n#SBATCH --nodes=2 --mem=1G --time=01:00:00\ntrue\n"


def test_json_has_the_documented_keys_and_needs_no_daemon(own):
    (own.directory / "job.jsdl").write_text(JSDL.format(source="https://example.org/a"))
    [job] = own.json("check", "job.jsdl")
    expected = {
        "name": "count",
        "command": ["/usr/bin/wc", "a b"],
        "env": {},
        "cpus": 2,
        "memory_bytes": None,
        "walltime_s": None,
        "inputs": [{"source": "https://example.org/a", "name": "a b"}],
    }
    assert {key: job[key] for key in expected} == expected
    assert not os.path.exists(own.paths.log)


def test_json_expands_arrays_and_gives_totals(own):
    (own.directory / "sweep.sh").write_text(SWEEP)
    jobs = own.json("check", "sweep.sh")
    assert [(job["index"], job["memory_bytes"], job["walltime_s"]) for job in jobs] == [
        (index, 2 * 2**30, 3600) for index in (2, 3, 4)
    ]


def test_each_element_has_its_line_and_fate(own):
    (own.directory / "sweep.sh").write_text(SWEEP)
    lines = own("check", "sweep.sh").stdout.splitlines()
    assert lines[0].endswith("3 jobs")
    assert any(line.startswith("2 ") and "--array" in line and "used" in line for line in lines)


@pytest.mark.parametrize(
    ("source", "warning"),
    [
        ("file:///absent/a", "is not here"),
        ("gsiftp://me:hunter2@example.org/a", "gsiftp is not among"),
    ],
)
def test_what_only_stops_a_submit_is_a_warning(own, source, warning):
    (own.directory / "job.jsdl").write_text(JSDL.format(source=source))
    result = own("check", "job.jsdl")
    assert warning in result.stderr
    assert "hunter2" not in result.stdout + result.stderr + own("check", "job.jsdl", "--json").stdout


@pytest.mark.parametrize(
    ("name", "text", "said"),
    [
        ("cut.jsdl", JSDL[:200], "cut.jsdl:3: "),
        ("notes.txt", "buy milk\n", "neither a job description"),
        ("empty.sh", "", "is empty"),
        ("plot.py", "print(1)\n", "--in plot.py -- python3 plot.py"),
    ],
)
def test_files_that_are_refused(own, name, text, said):
    (own.directory / name).write_text(text)
    assert said in own.refusal("check", name)


def test_convert_reads_back_as_the_same_job(own):
    (own.directory / "job.rsl").write_text('&(executable=/bin/echo)(arguments="é b")(maxWallTime=5)')
    (own.directory / "job.jsdl").write_text(own("convert", "job.rsl", "--to", "jsdl").stdout)
    [before], [after] = own.json("check", "job.rsl"), own.json("check", "--strict", "job.jsdl")
    assert (before["command"], before["walltime_s"]) == (["/bin/echo", "é b"], 300)
    assert after | {"format": ""} == before | {"format": ""}

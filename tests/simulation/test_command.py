import json
from xml.etree import ElementTree

import pytest

from broker.cli.main import main
from broker.simulation.placers import STANDARD
from broker.simulation.swf import TraceJob
from tests.bench import placement
from tests.simulation.traces import SMALL, line, random_jobs


@pytest.fixture
def simulate(capfd, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("BROKER_HOME", str(tmp_path / "home"))

    def simulate(*words, trace=SMALL, status=0):
        assert main(["simulate", str(trace), *words]) == status
        assert not (tmp_path / "home").exists()
        return capfd.readouterr()

    return simulate


def test_the_table_and_the_plot_have_a_row_for_each_policy(simulate, tmp_path):
    trace = tmp_path / "<a&b>.swf"
    trace.write_bytes(SMALL.read_bytes())
    summary, headings, *rows = simulate("--plot", "p.svg", trace=trace).out.splitlines()
    assert summary.startswith("7 jobs (3 skipped)") and headings.split()[:2] == ["POLICY", "SLOWDOWN"]
    assert tuple(row.split()[0] for row in rows) == STANDARD
    texts = {each.text for each in ElementTree.parse(tmp_path / "p.svg").iter()}
    assert {
        "<a&b>.swf: load 70%, 50% of the jobs ours",
        *STANDARD,
        *(row.split()[1] for row in rows),
    } <= texts


def test_json_has_each_run_and_follows_the_options(simulate):
    options = "--policy Round-Robin,random --sites 2,1 --load 90% --ours 1 --seeds 2 --half second --json"
    report = json.loads(simulate(*options.split()).out)
    assert (report["jobs"], report["site_cpus"], report["load"]) == (4, [4, 2], 0.9)
    assert [result["policy"] for result in report["results"]] == ["round-robin", "random"]
    for result in report["results"]:
        assert result["others"] is None
        assert result["ours"]["slowdown"] == sum(run["ours"]["slowdown"] for run in result["runs"]) / 2


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--load 70", "write it as 70% or 0.7"),
        ("--ours nan", "--ours: 'nan' is not a share"),
        ("--sites 4,0", "such as 50,30,20"),
        ("--seeds 2.5", "not a whole number"),
        ("--refresh 0s", "not from 1s to 1d"),
        ("--plot p.png", "name a .svg file"),
        ("--plot nowhere/p.svg", "a directory that exists"),
        ("--policy earliest", "earliest-finish"),
    ],
)
def test_a_bad_option_is_refused_before_any_work(simulate, words, message):
    output = simulate(*words.split(), status=2)
    assert message in output.err and not output.out


def test_a_missing_trace_is_named(simulate):
    assert "cannot read the trace gone.swf" in simulate(trace="gone.swf", status=2).err


def test_the_study_reports_the_cases_in_which_jobs_wait(tmp_path, monkeypatch, capsys):
    queues, idle, report = tmp_path / "queues", tmp_path / "idle", tmp_path / "runs.json"
    queues.write_text("".join(map(line, random_jobs(1, 80))))
    idle.write_text("".join(line(TraceJob(at, 9, 1, 9, at)) for at in range(40)))
    monkeypatch.setattr("sys.argv", ["placement", str(queues), str(idle), "--seeds=1", f"--json={report}"])
    placement.main()
    cases, printed = json.loads(report.read_text()), capsys.readouterr().out
    assert {title.partition(",")[0] for title in cases} == {"queues"}
    assert [printed.count(f"| {title} |") for title in cases] == [1, 1, 1, 1]

"""Run the examples of the reference pages as they are printed, except for the stand-ins named here."""

import sys
import threading
import tomllib
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from broker.config.settings import parse_settings
from tests.lab import lab
from tests.manual import stage
from tests.manual.pages import example, examples
from tests.system.harness import lab_site, local_site, open_directory, running

# The test below skips the examples that begin like this. Each value says what tests them instead, or why
# nothing can.
ELSEWHERE = {
    "make ": "these are the tests",
    ". .venv/bin/activate": "test_the_readme_leads_to_jobs_on_a_real_cluster",
    "broker submit --cpus 8": "test_the_readme_leads_to_jobs_on_a_real_cluster",
    "broker check job.sh": "test_the_readme_leads_to_jobs_on_a_real_cluster",
    "broker stop\nmkdir": "tests/systemd",
    "sed -i": "tests/systemd",
    "python3 -m venv /opt": "tests/systemd",
    "install -o broker": "tests/systemd",
    "broker backup /var/lib": "tests/systemd",
    "broker sites  ": "tests/systemd",
    "export BROKER_URL": "tests/daemon/api and tests/client",
    "sudo -u postgres": "tests/system/test_store.py",
    "lib=$(dirname": "tests/drmaa/v2",
    "broker site login": "tests/cli/commands/test_site_login.py",
    "broker simulate": "needs a trace that is not ours; tests/simulation",
    "python -m tests.bench.placement": "needs traces that are not ours; tests/simulation",
    ".venv/bin/python -m tests.release.snapshot": "rewrites the checkout; tests/release",
    "broker run --python requirements.txt fit.py\nbroker run --conda": "tests/environments",
    "python train.py --multirun": "tests/submitit",
    "snakemake --executor broker": "tests/snakemake",
    "broker ls 12": "tests/system/test_running_jobs_at_sites.py",
    "broker submit --time 4h -- jupyter": "tests/system/test_running_jobs.py, with another server",
    "broker web": "tests/web",
    "ssh -t -L": "tests/web",
}
GUIDES = ("docs/tutorial.md", "docs/recipes.md")  # test_guides.py runs these pages.
BENCHMARKS = "docs/performance.md"  # `make bench` runs the commands on this page.
TYPED = [
    each
    for each in examples("sh", "console")
    if each.page not in (*GUIDES, BENCHMARKS) and not each.script.startswith(tuple(ELSEWHERE))
]
SMALLER = {r"\b12\b": "last", "1-200%20": "1-3%2"}


@pytest.fixture
def broker(tmp_path):
    roomy = {"cpus": 16, "memory": "64G", "shared_paths": [str(tmp_path)]}
    sites = {name: local_site(tmp_path / name, **roomy) for name in ("alpha", "beta")}
    with running(tmp_path, sites) as broker:
        stage.furnish(broker.directory)
        yield broker


@pytest.fixture
def web_server(broker):
    with HTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=broker.directory / "served")
    ) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.slow
@pytest.mark.parametrize("typed", TYPED, ids=str)
def test_commands_and_their_jobs_succeed(broker, web_server, typed):
    here = broker.directory
    broker("sites")
    stand_ins = {
        "https://data.example.org": web_server,
        "sftp://store.example.org/~": f"file://{here}",
        '/scratch/me|/backups|/tmp(?=")': here,
        r"\$X509_USER_PROXY": "proxy",
        "~/.tokens/store": "token",
        ' && arch == "x86_64"': "",
    }
    stage.type_in(broker, typed.script, SMALLER | stand_ins)


def test_no_excuse_outlives_its_example():
    scripts = [each.script for each in examples("sh", "console")]
    assert [start for start in ELSEWHERE if not any(script.startswith(start) for script in scripts)] == []


@pytest.mark.lab
def test_the_readme_leads_to_jobs_on_a_real_cluster(tmp_path):
    with open_directory() as shared, running(tmp_path, {}) as broker:
        stage.furnish(broker.directory)
        (broker.home / ".ssh").mkdir()
        (broker.home / ".ssh/config").write_text(lab.SSH_CONFIG.read_text())
        (broker.directory / "requirements.txt").write_text("six\n")
        (broker.directory / "fit.py").write_text("import six\n")
        first = example("README.md", ". .venv/bin/activate").script
        stage.type_in(broker, first, {r"\. \.venv/\S+": "", "me@login.example.org": "slurm"})
        assert [(job.site, job.state) for job in broker.client.jobs(all=True)][-1] == ("alpha", "done")

        broker.configure({"alpha": lab_site("slurm", shared)})
        broker("reload")
        stage.type_in(broker, example("README.md", "broker submit").script, SMALLER)
        assert broker.read("analysed") == "a line\n" * 2
        stage.type_in(broker, example("docs/batch-scripts.md", "broker check").script, {"job.sh": "batch.sh"})


@pytest.mark.parametrize(
    ("beginning", "printed"), [("from broker.client", "done 0 1 data.txt\n\n"), ("import asyncio", "done\n")]
)
def test_the_client_programs(broker, beginning, printed):
    assert stage.run(broker, sys.executable, "-c", example("docs/api.md", beginning).text) == printed


@pytest.mark.lab
@pytest.mark.slow
def test_the_java_program(broker):
    body = example("docs/drmaa-java.md", "Session session").text.replace("1, 100, 1", "1, 2, 1")
    main = f"public static void main(String[] words) throws Exception {{{body}}}"
    (broker.directory / "Main.java").write_text(f"import org.ggf.drmaa.*; class Main {{{main}}}")
    printed = stage.run(broker, "sh", "-c", 'java -cp "$(broker drmaa jar)" Main.java')
    assert printed == "1.1 exited with 0\n1.2 exited with 0\n"


def test_the_policy_plug_in(tmp_path, monkeypatch):
    project = tomllib.loads(example("docs/scheduling.md", "# pyproject.toml").text)["project"]
    [(group, entries)] = project["entry-points"].items()
    (tmp_path / "my_package.py").write_text(example("docs/scheduling.md", "from broker.matching").text)
    (info := tmp_path / "my_package-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: my-package\nVersion: 1\n")
    (info / "entry_points.txt").write_text(f"[{group}]\ngreen = {entries['green']}\n")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    sites = {
        name: local_site(tmp_path / name, attributes={"g_per_kwh": g})
        for name, g in [("coal", 900), ("wind", 9)]
    }
    with running(tmp_path, sites, scheduling={"policy": "green"}) as broker:
        broker("sites")
        assert broker.finish(broker.submit("--", "true")).site == "wind"


@pytest.mark.parametrize(
    "config", [each for each in examples("toml") if "[project." not in each.text], ids=str
)
def test_configs_load_and_say_something(config):
    assert parse_settings(config.text, "/etc/broker.toml") != parse_settings("", "/etc/broker.toml")


def test_job_files_are_read(broker):
    jsdl, sweep = (example("docs/jsdl.md", start).text for start in ("<JobDefinition", "<Sweep"))
    files = {
        jsdl: ["train.sh", "--seed=1"],
        jsdl.replace("</JobDefinition>", f"{sweep}</JobDefinition>"): ["train.sh", "--seed=50"],
        example("docs/jsdl.md", "<job>").text: ["/opt/bin/solve"],
        example("docs/grid-formats.md", "& (rsl").text: ["fold", "-n", "5", "two words"],
        example("docs/grid-formats.md", "EXECUTABLE").text: ["fold", "", "1"],
    }
    for name in ("scripts/train.sh", "fold", "in."):
        (broker.directory / name).parent.mkdir(exist_ok=True)
        (broker.directory / name).touch()
    for text, command in files.items():
        (broker.directory / "job").write_text(text)
        program, *arguments = broker.json("check", "job")[-1]["command"]
        assert [program.removeprefix("./"), *arguments] == command
        assert [line for line in broker("check", "job").stderr.splitlines() if "--array" not in line] == []

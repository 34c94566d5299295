"""The manual lists every variable that a job gets, with the right value."""

import re

from broker.model.spec import Fact
from tests.manual.pages import ROOT, code_names, section
from tests.system.harness import local_site, running

PAGE = "docs/variables.md"
LISTED = set(re.findall(r"^\| `(\w+)`", section(PAGE, "Variables of every job"), re.MULTILINE))


def test_the_list_matches_the_model():
    assert set(Fact) == LISTED


def test_the_page_has_every_variable_that_the_site_scripts_export():
    scripts = "".join(path.read_text() for path in (ROOT / "broker/remote/scripts").glob("*.sh"))
    exported = set(re.findall(r"\bexport ([A-Z]\w+)", scripts))
    assert exported
    assert exported - code_names(PAGE) == set()


def test_a_job_gets_exactly_the_listed_variables(tmp_path):
    with running(tmp_path, {"alpha": local_site(tmp_path)}) as broker:
        layout = ("--tasks", "2", "--cpus-per-task", "3", "--no-launcher")
        script = 'env; pwd >directory; cp "$BROKER_NODEFILE" hosts'
        printed = broker("run", "--array", "7", "--name", "demo", *layout, "--", "sh", "-c", script).stdout
        variables = dict(re.findall(r"^(BROKER_\w+)=(.*)", printed, re.MULTILINE))
        assert set(variables) == LISTED
        expected = {
            "BROKER_JOB_ID": "1.7",
            "BROKER_ARRAY_ID": "1",
            "BROKER_INDEX": "7",
            "BROKER_JOB_NAME": "demo",
            "BROKER_SITE": "alpha",
            "BROKER_CPUS": "6",
            "BROKER_CPUS_PER_TASK": "3",
            "BROKER_TASKS": "2",
            "BROKER_NODES": "1",
            "BROKER_WORKDIR": broker.read("directory").strip(),
        }
        assert {name: variables[name] for name in expected} == expected
        assert len(broker.read("hosts").splitlines()) == 2

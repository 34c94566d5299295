import re

import pytest

from broker.cli.command import argument
from broker.cli.commands.ps import ps
from broker.client import Client
from broker.config import settings, values
from broker.daemon.api.application import ALL_ROUTES
from tests.cli.driver import installation
from tests.manual.pages import PAGES
from tests.release import snapshot, surfaces
from tests.release.surfaces import SURFACES


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    with installation(home, home) as installed:
        yield installed


@pytest.mark.parametrize("name", SURFACES)
def test_the_surface_is_as_recorded(name, broker):
    facts = set(SURFACES[name](broker))
    assert not snapshot.broken(name, facts), "programs that rely on these facts would break"
    assert not facts - snapshot.recorded(name), "record what is new: python -m tests.release.snapshot"


@pytest.mark.parametrize(
    ("name", "pattern"),
    [
        ("cli", r"^([\w ]+): requires"),
        ("cli", r": (--?[\w-]+)"),
        ("config", r"([a-z_]+)(?:\.NAME)?$"),
        ("openapi", r"^((?:GET|POST) /(?!v1/drmaa)\S+) is "),
        ("json_fields", r"^the hook's \w+: \.?(\w+)"),
        ("metrics", r"^(broker_\w+) is a "),
    ],
)
def test_the_manual_shows_what_is_recorded(name, pattern):
    manual = "".join(page.read_text() for page in PAGES)
    facts = (fact for fact in snapshot.recorded(name) if " = " not in fact)
    names = {found[1] for fact in facts if (found := re.search(pattern, fact))}
    assert names
    assert [
        each for each in names if not re.search(rf"(?<![\w-]){re.escape(each)}(_total)?(?![\w-])", manual)
    ] == []


@pytest.mark.parametrize(
    ("name", "owner", "attribute", "replacement", "lost"),
    [
        ("cli", ps, "arguments", ps.arguments[:-1], "ps: --json"),
        ("cli", ps, "arguments", (*ps.arguments, argument("--x", required=True)), "ps: requires 0"),
        ("config", settings, "_QUEUE_READERS", {"enabled": values.flag}, "sites.NAME.qos"),
        ("config", values, "period", values.count, 'sites.NAME.poll = "90s"'),
        ("openapi", surfaces, "ALL_ROUTES", ALL_ROUTES[1:], "GET /v1/status is status"),
        ("python", Client, "why", lambda self, job: None, "broker.client.Client.why(id)"),
    ],
)
def test_a_break_is_caught(monkeypatch, name, owner, attribute, replacement, lost):
    monkeypatch.setattr(owner, attribute, replacement)
    assert lost in snapshot.broken(name, set(SURFACES[name](None)))


def test_recording_adds_freely_and_drops_only_by_force(monkeypatch, tmp_path):
    monkeypatch.setattr(snapshot, "SNAPSHOTS", tmp_path)
    snapshot.record({"cli": {"old"}}, force=False)
    snapshot.record({"cli": {"old", "new"}}, force=False)
    with pytest.raises(SystemExit, match="cli: old"):
        snapshot.record({"cli": {"new"}}, force=False)
    assert snapshot.recorded("cli") == {"old", "new"}
    snapshot.record({"cli": {"new"}}, force=True)
    assert snapshot.recorded("cli") == {"new"}

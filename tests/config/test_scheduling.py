import sys

import pytest

from broker.config.policies import load_policy
from broker.config.settings import parse_settings
from broker.matching.policies import EarliestFinish, Prospect
from broker.model.errors import InvalidError
from broker.model.inventory import Maintenance
from broker.model.scheduling import UserSettings
from broker.model.sites import SiteSettings

PROSPECT = Prospect(
    site=SiteSettings(name="a"),
    queue="q",
    position=0,
    last_turn=0,
    cpus=1,
    capacity=8,
    startable=1,
    run_s=60,
    turnover_s=60,
    past_wait_s=None,
    transfer_s=0,
)
FAULTY = """
from broker.matching.policies import Policy

class Raising(Policy):
    def score(self, prospect):
        return {"oops": 1 / 0}

class Undefined(Policy):
    def score(self, prospect):
        return {"oops": float("nan")}
"""


def parse(text):
    return parse_settings(text, "broker.toml")


@pytest.fixture
def outside(tmp_path, monkeypatch):
    (info := tmp_path / "faulty-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: faulty\nVersion: 1\n")
    targets = {
        "raising": "faulty:Raising",
        "nan": "faulty:Undefined",
        "gone": "faulty:Gone",
        "odd": "builtins:dict",
    }
    (info / "entry_points.txt").write_text(
        "[broker.policies]\n" + "\n".join(map(" = ".join, targets.items()))
    )
    (tmp_path / "faulty.py").write_text(FAULTY)
    monkeypatch.syspath_prepend(tmp_path)
    yield
    load_policy.cache_clear()
    sys.modules.pop("faulty", None)


def test_scheduling_is_read():
    scheduling = parse(
        '[scheduling]\npolicy = "Round-Robin"\nageing = "2h"\nmax_moves = 0\nmax_jobs = 9\n'
        "users.ann = { share = 2, max_cpus = 64 }\nprojects.ice.share = 0.5"
    ).scheduling
    assert (scheduling.policy, scheduling.ageing, scheduling.max_moves) == ("round-robin", 7200, 0)
    assert scheduling.for_user("ann") == UserSettings(share=2, max_jobs=9, max_cpus=64)
    assert scheduling.projects == {"ice": 0.5}


def test_maintenance_is_read():
    text = "[sites.a]\nmaintenance = [{ from = 1971-01-01T01:00:00+01:00, until = 1971-01-01 02:00:00Z }]"
    assert parse(text).sites["a"].maintenance == (Maintenance(start=31536000, end=31543200),)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[scheduling]\npolicy = "cheap"', "did you mean 'cheapest'"),
        ('[scheduling]\npolicy = "gone"', "cannot load faulty:Gone"),
        ('[scheduling]\npolicy = "odd"', "not a subclass of Policy"),
        ("[scheduling]\nusers.ann.share = 0", "users.ann.share: expected a number from"),
        ("[scheduling]\nhalf_life = 0", "above zero"),
        ("[sites.a]\nprice = nan", "price: expected a number"),
        ("[sites.a]\nbudget = 100", "without a `price`"),
        ("[sites.a]\nmaintenance = { from = 2030-01-01 }", "a date with its time"),
        ("[sites.a]\nmaintenance = { from = 2030-01-01T00:00:00 }", "a later `until`"),
    ],
)
def test_mistakes_are_named_with_their_line(outside, text, message):
    with pytest.raises(InvalidError, match=f"^broker.toml:2: .*{message}"):
        parse(text)


@pytest.mark.parametrize("name", ["raising", "nan"])
def test_the_default_policy_replaces_a_faulty_one(outside, caplog, name):
    for _ in range(2):
        assert load_policy(name).score(PROSPECT) == EarliestFinish().score(PROSPECT)
    assert caplog.text.count(f"the policy {name} failed") == 1

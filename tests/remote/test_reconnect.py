from itertools import pairwise

import pytest

from broker.model.sites import SiteSettings
from broker.model.states import Health
from broker.remote.reconnect import ReconnectPolicy


def tries_during(seconds, pacing, hosts, connected):
    now, tries = 0.0, []
    while now < seconds:
        for _ in range(hosts):
            if pacing.allows(now):
                pacing.note_try(now)
                tries.append(now)
        pacing.note_round(connected=connected)
        now += max(pacing.back_off(), pacing.budget_delay(now)) + 0.001
    return tries


@pytest.mark.parametrize("connected", [False, True], ids=["outage", "flapping"])
@pytest.mark.parametrize(("per_hour", "hosts"), [(1, 1), (5, 3), (60, 1), (60, 4)])
def test_no_hour_exceeds_the_budget(per_hour, hosts, connected):
    tries = tries_during(5 * 3600, ReconnectPolicy(per_hour, hosts), hosts, connected)
    assert len(tries) >= 2 * per_hour
    assert all(later - earlier >= 3600 for earlier, later in zip(tries, tries[per_hour:], strict=False))


def test_retries_start_quickly_and_never_become_rare():
    tries = tries_during(5 * 3600, ReconnectPolicy(60, 1), 1, connected=False)
    gaps = [later - earlier for earlier, later in pairwise(tries)]
    assert gaps[0] < 0.5
    assert gaps[10] >= 30
    assert max(gaps) < 125


def test_a_success_ends_the_back_off():
    pacing = ReconnectPolicy(60, 1)
    pacing.note_round(connected=False)
    assert pacing.back_off() > 0
    pacing.note_round(connected=True)
    assert pacing.back_off() == 0


async def test_a_bug_while_connecting_shows_as_the_sites_reason(world, monkeypatch, caplog):
    monkeypatch.setattr("broker.remote.login.connect_to_host", lambda *_: 1 / 0)
    login = await world.started(SiteSettings(name="alpha"), Health.DOWN)
    assert "a fault of its own (ZeroDivisionError" in login.reason
    assert "Traceback" in caplog.text

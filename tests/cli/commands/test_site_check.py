"""What `site add` and `site check` find out, and what they say to put in the config."""

import os
import re
import subprocess

import pytest

from broker.daemon.sites.config_advice import advice_on_accounts
from broker.model.sites import SiteSettings
from broker.remote.site_facts import parse_facts
from tests.lab.lab import SSH_CONFIG

LISTING = "account|a|short\naccount|a|long,short\naccount|b|\nqos|short|01:00:00|\nqos|long||\nqos|other||\n"


@pytest.mark.lab
def test_following_the_advice_gives_a_working_site(own):
    said = own("site", "add", "centre", "--ssh-config", str(SSH_CONFIG)).stdout
    assert "standard (at most 02:00:00 a job and 10 jobs)" in said
    assert "$SCRATCH is /scratch/labuser" in said and "Lmod" in said
    lines = re.findall(r"put `(.*)` under \[sites.centre\]", said)
    assert lines == ['account = "lab"', 'spool = "$SCRATCH/broker"']
    refused = own("site", "check", "centre", status=1).stdout
    assert "Centre policy: name the project" in refused and lines[0] in refused

    own.config.write_text(f"{own.config.read_text()}{lines[0]}\n")
    own("reload")
    steps = {step["step"]: step["detail"] for step in own.json("site", "check", "centre")}
    assert (steps["accounts"], steps["result"]) == ("lab; jobs use lab", "centre runs jobs")


@pytest.mark.lab
@pytest.mark.slow
def test_a_spool_that_is_noexec_and_nearly_full(own, tmp_path):
    (disk := tmp_path / "disk").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m,noexec", "tmpfs", disk], check=True)
    try:
        own("site", "add", "small", "--local", "--scheduler", "direct", "--spool", str(disk / "spool"))
        with own.start("site", "check", "small") as check:
            notes = [line for line in check.stdout if line.startswith("note")]
        assert len(notes) == 2 and "is mounted noexec" in notes[0] and "of 8M free" in notes[1]
        assert os.listdir(disk) == ["spool"]
        assert "note" not in own("site", "check", "local").stdout
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)


@pytest.mark.parametrize(
    ("settings", "oks", "words"),
    [
        (
            {"account": "A"},
            [True, True],
            'long, short (at most 01:00:00 a job); to choose one, put `qos = "long"`',
        ),
        ({"account": "c"}, [False, True], "c is not among your accounts there (a, b)"),
        ({"account": "a", "qos": "other"}, [True, False], "other is not among your QOS"),
        ({"name": "alpha@ada"}, [True, True], "repeat `broker site add alpha` with --account 'a'"),
        ({"name": "alpha@+physics"}, [True, True], '`account = "a"` under [sites.alpha.community.physics]'),
    ],
)
def test_advice_on_accounts(settings, oks, words):
    steps = list(advice_on_accounts(SiteSettings(**{"name": "alpha"} | settings), parse_facts(LISTING)))
    assert [step.ok for step in steps] == oks
    assert words in "\n".join(step.detail for step in steps)

"""The sites' caches, through a daemon. tests/staging/test_delta.py has what is sent of a changed tree."""

import os
import shutil

import pytest

from broker.model.indices import Indices
from broker.model.resources import Needs
from broker.model.spec import Array, Input, Output, Workplace
from broker.model.states import Cause
from broker.staging.store.site_packs import LARGE, PackName
from broker.staging.upload.site_cache import packs_to_evict
from tests.cli.driver import until
from tests.staging import servers
from tests.staging.archives import fill, results
from tests.system.harness import Installation, local_site, running

AT_A = Needs(sites=("a",))


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    top = tmp_path_factory.mktemp("cache")
    sites = {
        name: local_site(top / name, cache=size) for name, size in (("a", "10M"), ("b", "10M"), ("off", 0))
    }
    with running(top, sites) as broker:
        yield broker


@pytest.fixture
def broker(daemon, tmp_path):
    daemon.client.clean()
    return Installation(daemon.home, tmp_path)


def entries(broker, site="a"):
    return sorted((broker.home.parent / site).glob("spool/*/cache/*[0-9]"), key=os.path.getmtime)


def run(broker, script, *sources, needs=AT_A, **fields):
    """What the job printed, and whether a large input had to be sent."""
    before = broker.metric("broker_staged_bytes_total", direction="in")
    view = broker.finish(broker.sh(script, inputs=tuple(map(Input, sources)), needs=needs, **fields))
    assert view.state == "done", view.reason
    sent = broker.metric("broker_staged_bytes_total", direction="in") - before
    return broker.read(f"broker-{view.id}.out"), sent >= LARGE


def test_an_input_is_sent_once_until_it_changes(broker):
    fill(broker.directory, {"it's big": "a" * LARGE})
    before = broker.metric("broker_staged_bytes_total", direction="out")
    assert [run(broker, "head -c 1 *", "it's big") for _ in range(2)] == [("a", True), ("a", False)]
    assert broker.metric("broker_staged_bytes_total", direction="out") - before < LARGE
    status = os.stat(broker.directory / "it's big")
    fill(broker.directory, {"it's big": "b" * LARGE})
    os.utime(broker.directory / "it's big", ns=(status.st_atime_ns, status.st_mtime_ns))
    assert run(broker, "head -c 1 *", "it's big") == ("b", True)


def test_jobs_submitted_together_share_one_transfer_under_any_name(broker):
    fill(broker.directory, {"big": "a" * LARGE})
    before = broker.metric("broker_staged_bytes_total", direction="in")
    jobs = [broker.job("cat", name, inputs=(Input("big", name),), needs=AT_A) for name in ("x", "y/z", "big")]
    assert {view.state for view in broker.client.wait(*jobs)} == {"done"}
    assert LARGE < broker.metric("broker_staged_bytes_total", direction="in") - before < 2 * LARGE


def test_a_job_that_writes_to_its_input_harms_no_other(broker):
    fill(broker.directory, {"big": "a" * LARGE})
    script = "head -c 1 big >r{index}; test -w big && echo x | dd of=big conv=notrunc"
    array, outputs = Array(Indices.of([1, 2, 3])), (Output("r{index}"),)
    broker.finish(broker.sh(script, inputs=(Input("big"),), outputs=outputs, array=array, needs=AT_A))
    assert [broker.read(f"r{n}") for n in (1, 2, 3)] == ["a"] * 3
    assert run(broker, "head -c 1 big; echo -n z >>big", "big") == ("a", False)
    assert results(broker.directory)["big"] == "a" * LARGE + "z"


def test_a_later_input_replaces_part_of_a_cached_one(broker):
    fill(broker.directory, {"d/big": "a" * LARGE, "d/state": "old", "saved/state": "new"})
    for _ in range(2):
        job = broker.job("cat", "state", inputs=(Input("d", "."), Input("saved/state", "state")), needs=AT_A)
        broker.finish(job)
        assert broker.read(f"broker-{job}.out") == "new"


def edit(pack):
    with open(pack, "r+b") as file:
        file.seek(10_000)
        file.write(b"X")


DAMAGE = {
    "purged": lambda pack: shutil.rmtree(pack.parent),
    "removed": os.unlink,
    "unsealed": lambda pack: os.unlink(f"{pack}.seal"),
    "cut short": lambda pack: os.truncate(pack, 5),
    "edited": edit,
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_cache_is_not_believed(broker, damage):
    fill(broker.directory, {"d/big": "a" * LARGE, "d/e/small": "s"})
    script, whole = "cat d/e/small; tr -d X <d/big | wc -c", f"s{LARGE}\n"
    assert [run(broker, script, "d") for _ in range(2)] == [(whole, True), (whole, False)]
    (pack := max(entries(broker), key=os.path.getsize)).chmod(0o600)
    DAMAGE[damage](pack)
    assert run(broker, script, "d") == (whole, True)


@pytest.mark.slow
@pytest.mark.parametrize("purged", ["cache", "upload"])
def test_a_purge_before_the_start_never_leaves_a_job_short_of_its_input(tmp_path, purged):
    """The site's `mv`, with which the runner claims the job, does the purging."""
    victim = "../../cache" if purged == "cache" else "../packs/*-$(ls -S ../packs | tail -n 1 | sed s/.*-//)"
    fill(tmp_path, {"bin/mv": f'#!/bin/sh\n[ "$1" != ticket.ready ] || rm -r {victim}\nexec /bin/mv "$@"\n'})
    (tmp_path / "bin/mv").chmod(0o755)
    with running(tmp_path, {"a": local_site(tmp_path, prelude=f"PATH={tmp_path}/bin:$PATH")}) as broker:
        fill(broker.directory, {"d/big": "a" * LARGE, "d/small": "s"})
        view = broker.finish(broker.job("cat", "d/small", inputs=(Input("d"),)))
        if purged == "cache":
            assert (broker.read("broker-1.out"), list(tmp_path.glob("spool/*/cache"))) == ("s", [])
        else:
            assert view.cause is Cause.NOT_STARTED and "its inputs could not be unpacked" in view.reason


@pytest.mark.parametrize("end", ["exit 1", "kill -KILL 0"])
def test_an_input_whose_unpacking_was_cut_short_does_not_come_home(tmp_path, end):
    cut_short = f'/bin/tar "$@"; echo half >big; {end}'
    fill(tmp_path, {"bin/tar": f'#!/bin/sh\n[ -e "$BROKER_STDOUT" ] || exec /bin/tar "$@"\n{cut_short}\n'})
    (tmp_path / "bin/tar").chmod(0o755)
    (there := tmp_path / "there").mkdir()
    given, named = {"big": "a" * LARGE, "small": "s"}, {"outputs": (Output("big"),)}
    with running(tmp_path, {"a": local_site(tmp_path, prelude=f"PATH={tmp_path}/bin:$PATH")}) as broker:
        fill(broker.directory, given)
        for fields in ({}, named, named | {"workplace": Workplace.SITE_DIR, "workdir": str(there)}):
            view = broker.finish(broker.job("true", inputs=tuple(map(Input, given)), **fields))
            assert view.state == "failed"
            at_home = {path.name: path.read_text() for path in broker.directory.glob("[bs][im]*")}
            assert at_home == given


def test_the_input_used_longest_ago_makes_room(broker):
    fill(broker.directory, {name: name * LARGE for name in "xyz"} | {"huge": "h" * 3 * LARGE})
    order = ["x", "y", "x", "z", "huge", "x", "y"]
    assert [run(broker, "true", name)[1] for name in order] == [True, True, False, True, True, False, True]
    assert len(entries(broker)) == 2
    assert not any(entry.stat().st_mode & 0o222 for entry in entries(broker))


def test_what_an_upload_is_using_is_not_evicted():
    new, old, used = (PackName(name, "me", "key", 6) for name in ("new", "old", "used"))
    assert packs_to_evict([new, old, used], 12, []) == {"used"}
    assert packs_to_evict([new, old, used], 12, ["used"]) == {"old"}


def test_a_size_of_zero_turns_the_cache_off(broker):
    fill(broker.directory, {"big": "a" * LARGE})
    assert [run(broker, "true", "big", needs=Needs(sites=("off",)))[1] for _ in range(2)] == [True, True]
    assert not entries(broker, "off")


def test_the_contents_of_a_url_are_sent_once(broker, tmp_path):
    with servers.web(tmp_path) as web:
        for letter, sent in (("a", True), ("a", False), ("b", True)):
            fill(tmp_path, {"big": letter * LARGE})
            assert run(broker, "head -c 1 big", f"{web.url}/big") == (letter, sent)


def test_a_job_goes_where_its_input_is_also_after_a_restart(broker):
    for site in "ab":
        fill(broker.directory, {site: site * LARGE})
        run(broker, "true", site, needs=Needs(sites=(site,)))
    for restarts in (False, True):
        if restarts:
            broker.kill()
            until(lambda: all(site.state == "up" for site in broker.client.sites()))
        for site in "bbaa":
            assert run(broker, "echo $BROKER_SITE", site, needs=Needs()) == (f"{site}\n", False)

"""Files on their way to a site and back."""

import os
import subprocess
from contextlib import contextmanager

import pytest

from broker.model.indices import Indices
from broker.model.spec import Array, IfExists, Input, Output, Stream, Workplace
from broker.model.states import Cause, Control
from broker.model.units import KIB, MIB
from tests.cli.driver import gated, until
from tests.sshd.server import Sshd
from tests.staging.archives import contents, fill, results
from tests.system.harness import QUICK, Installation, leftovers, local_site, running

AWKWARD = [
    *("two words", "it's", 'say "x"', "line\nbreak", "$(touch pwned)", "`id`", "a\\nb", "-rf", "å∑😀"),
    *("*", "[a]", " ", ".hidden", "..dots", "~", "n" * 200),
]


def inputs(*sources):
    return tuple(map(Input, sources))


def done(broker, job):
    view = broker.finish(job)
    assert view.state == "done", view.reason
    return view


@contextmanager
def small_disk(path):
    path.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", path], check=True)
    try:
        yield lambda: subprocess.run(["mount", "-o", "remount,size=20m", path], check=True)
    finally:
        subprocess.run(["umount", "--lazy", path], check=True)


def test_files_directories_and_patterns_keep_their_places(here, tmp_path_factory):
    elsewhere = tmp_path_factory.mktemp("elsewhere")
    fill(elsewhere, {"far": "far"})
    fill(
        here.directory,
        {"d/e/f": "f", "p/a.c": "a", "p/b.c": "b", "p/c.h": "c", "tool": "echo ran", "in": "in"},
    )
    (here.directory / "d/empty").mkdir()
    (here.directory / "d/link").symlink_to(elsewhere / "far")
    given = (
        *inputs("d", str(elsewhere / "far")),
        *(Input("p/*.c", is_pattern=True), Input("p/*.h", "headers", is_pattern=True)),
        *(Input("tool", "bin/tool", executable=True), Input(name="made/up", text="text")),
    )
    job = here.sh(
        "find . -type f -o -empty | sort; bin/tool; cat d/link made/up -", inputs=given, stdin=Stream("in")
    )
    before = results(here.directory)
    done(here, job)
    names = "bin/tool d/e/f d/empty d/link far headers/c.h made/up p/a.c p/b.c"
    assert here.read(f"broker-{job}.out").split() == [
        *(f"./{name}" for name in names.split()),
        "ran",
        "fartextin",
    ]
    assert results(here.directory) == before


@pytest.mark.parametrize("named", [False, True])
def test_awkward_names_go_and_come_back(here, named):
    fill(here.directory, given := {name: name for name in AWKWARD})
    outputs = tuple(Output(f"{name}.new") for name in AWKWARD) if named else None
    script = 'for name; do cat "./$name" "./$name" >"./$name.new"; done'
    done(here, here.sh(script, *AWKWARD, inputs=inputs(*AWKWARD), outputs=outputs))
    assert results(here.directory) == given | {f"{name}.new": name * 2 for name in AWKWARD}


def test_a_name_need_not_be_utf8(here):
    fill(here.directory, {"d/\udcff": "x", "\udcfe": "old"})
    view = done(here, here.sh("cat d/* >$(printf '\\376')", inputs=inputs("d")))
    assert results(here.directory) == {"d/\udcff": "x", "\udcfe": "x", f"\udcfe.before-{view.id}": "old"}
    assert "\\udcfe is now" in view.notes[0]


def test_an_array_shares_an_input_and_each_job_has_its_own_copy(here):
    fill(here.directory, {"table": "x" * 200 * KIB, **{f"part{n}": str(n) for n in range(1, 5)}})
    before = here.metric("broker_staged_bytes_total", direction="in")
    script = "cat part{index} >>table; tail -c 2 table >sum{index}"
    array = Array(Indices.of(range(1, 5)))
    done(
        here,
        here.sh(script, inputs=inputs("table", "part{index}"), outputs=(Output("sum{index}"),), array=array),
    )
    assert [here.read(f"sum{n}") for n in range(1, 5)] == ["x1", "x2", "x3", "x4"]
    assert here.metric("broker_staged_bytes_total", direction="in") - before < 400 * KIB


@pytest.mark.parametrize(
    ("script", "changed"),
    [
        ("echo -n more >>a", {"a": "Amore"}),
        ("mv a c", {"c": "A"}),
        ("mv a b", {"b": "A"}),
        ("mv a t; mv b a; mv t b", {"a": "B", "b": "A"}),
        ("cp -p a b", {"b": "A"}),
        ("gzip a; mv a.gz c.gz; gunzip c.gz", {"c": "A"}),
        ("tar cf t a; mkdir d; tar xf t -C d; rm t", {"d/a": "A"}),
        ("echo -n new >b; touch -t 200001010000 b", {"b": "new"}),
        ("touch a; chmod 400 b", {}),
    ],
)
def test_what_the_job_changed_comes_back_whatever_its_time(here, script, changed):
    fill(here.directory, given := {"a": "A", "b": "B"})
    done(here, job := here.sh(script, inputs=inputs("a", "b")))
    earlier = {f"{name}.before-{job}": given[name] for name in changed.keys() & given.keys()}
    assert results(here.directory) == given | changed | earlier


def test_an_unchanged_input_is_not_sent_back_nor_put_over_an_edit(here, tmp_path_factory):
    fill(here.directory, {"data": "x" * MIB})
    before, gate = (
        here.metric("broker_staged_bytes_total", direction="out"),
        tmp_path_factory.mktemp("g") / "g",
    )
    here.reach(job := here.job(*gated(gate), inputs=inputs("data")), "running")
    fill(here.directory, {"data": "edited"})
    gate.touch()
    done(here, job)
    assert results(here.directory) == {"data": "edited"}
    assert here.metric("broker_staged_bytes_total", direction="out") - before < 100 * KIB


def test_jobs_that_write_one_name_keep_all_their_results(here):
    array = Array(Indices.of(range(1, 5)))
    done(here, job := here.sh("echo -n {index} >r.txt", array=array))
    assert sorted(results(here.directory).values()) == ["1", "2", "3", "4"]
    assert sum("was taken" in "".join(view.notes) for view in here.client.jobs(job)) == 3


def test_an_array_appends_to_one_file(here):
    outputs, array = (Output("r", if_exists=IfExists.APPEND),), Array(Indices.of(range(1, 5)))
    done(
        here, here.sh("echo {index} | tee r", outputs=outputs, stdout=Stream("log", append=True), array=array)
    )
    assert sorted(here.read("r").split()) == sorted(here.read("log").split()) == ["1", "2", "3", "4"]
    until(lambda: not os.listdir(here.home / "state/depot"))


def test_links_and_special_files(here):
    view = done(
        here, here.sh("echo -n f >f; ln f hard; ln -s f soft; ln -s /etc/passwd out; mkfifo pipe; chmod +x f")
    )
    assert results(here.directory) == {"f": "f", "hard": "f", "soft": "f"}
    assert (here.directory / "soft").is_symlink() and os.access(here.directory / "f", os.X_OK)
    assert sorted(note.partition(" was left out")[0] for note in view.notes) == ["pipe", "the link out"]


def test_a_named_output_that_is_a_link_comes_as_its_target(here):
    script = "mkdir run3; echo -n r >run3/r; ln -s run3 latest; ln -s $PWD/run3/r best; ln -s nothing broken"
    view = here.finish(here.sh(script, outputs=tuple(map(Output, ("latest", "best", "broken")))))
    assert results(here.directory) == {"latest/r": "r", "best": "r"}
    assert view.reason.endswith("not produced: broken (it is a link to nothing, which does not exist)")


def test_a_missing_output_fails_the_job_and_keeps_nothing_else_back(here):
    view = here.finish(here.sh("echo said; echo -n a >a", outputs=(Output("a"), Output("b"))))
    assert (view.state, view.cause, view.exit_code) == ("failed", Cause.MISSING_OUTPUT, 0)
    assert view.reason.endswith("not produced: b")
    assert (here.read("a"), here.read(f"broker-{view.id}.out")) == ("a", "said\n")


def test_a_late_input_that_is_gone_at_the_upload_fails_only_its_job(here):
    fill(here.directory, {"in1": "", "in2": ""})
    late = (Input("in{index}", late=True),)
    job = here.job("cat", "in{index}", inputs=late, array=Array(Indices.of([1, 2])), hold=True)
    (here.directory / "in2").unlink()
    here.client.control(Control.RELEASE, job)
    first, second = here.client.wait(job)
    assert (first.state, second.state, second.cause) == ("done", "failed", Cause.MISSING_INPUT)
    assert "in2 does not exist" in second.reason


@pytest.mark.lab
def test_unreadable_outputs(tmp_path):
    with (
        Sshd() as sshd,
        running(tmp_path, {"far": {**sshd.config(), "scheduler": "direct", **QUICK}}) as broker,
    ):
        done(broker, broker.sh("mkdir d; echo -n r >d/r; chmod 0 d/r d"))
        assert results(broker.directory) == {"d/r": "r"}

        (anothers := sshd.home / "anothers").touch(0o600)
        fields = {"workplace": Workplace.SITE_DIR, "workdir": ".", "outputs": (Output("anothers"),)}
        kept, given_up = (broker.sh("echo said", **fields) for _ in range(2))
        for job in (kept, given_up):
            until(lambda job=job: contents(broker.directory).get(f"broker-{job}.out") == "said\n")
            broker.reach(job, "staging-out", "not transferred: .*Permission denied")
        broker.client.control(Control.CANCEL, given_up)
        assert broker.finish(given_up).state == "cancelled"
        anothers.chmod(0o644)
        done(broker, kept)


@pytest.mark.lab
def test_a_full_disk_at_home_loses_nothing(local_daemon, tmp_path):
    with small_disk(tmp_path / "small") as enlarge:
        broker = Installation(local_daemon.home, tmp_path / "small")
        job = broker.sh("echo said; yes | head -c 3000000 >big")
        broker.reach(job, "staging-out", "not transferred: .*No space left")
        assert broker.read(f"broker-{job}.out") == "said\n"
        assert "big" not in os.listdir(broker.directory)
        enlarge()
        done(broker, job)
        assert results(broker.directory) == {"big": "y\n" * 1_500_000}


@pytest.mark.lab
def test_a_full_disk_at_the_site_is_named_and_outlasted(tmp_path):
    site = local_site(tmp_path)
    with small_disk(tmp_path / "spool") as enlarge, running(tmp_path, {"here": site}) as broker:
        fill(broker.directory, {"big": "x" * 3 * MIB})
        job = broker.job("wc", "-c", "big", inputs=inputs("big"))
        broker.reach(job, "waiting", "its disk is full")
        enlarge()
        done(broker, job)
        assert broker.read(f"broker-{job}.out") == f"{3 * MIB} big\n"
        until(lambda: not leftovers(site))

        fill(broker.directory, {"cached": "x" * 8 * MIB, "wide": "w" * 3 * MIB})
        done(broker, broker.job("true", inputs=inputs("cached")))
        until(lambda: not leftovers(site))
        packs = list(tmp_path.glob("spool/*/cache/*"))
        script = f"test $(cat a b c d | wc -c) = {12 * MIB}"
        done(broker, broker.sh(script, inputs=tuple(Input("wide", name) for name in "abcd")))
        assert packs and not any(map(os.path.exists, packs)), "the cache gives way when the disk is full"

        view = broker.finish(broker.job("true", inputs=tuple(Input("wide", name) for name in "abcdefg")))
        assert view.cause in (Cause.NOT_STARTED, Cause.DISK_FULL) and "disk" in view.reason
        assert set(results(broker.directory)) == {"big", "cached", "wide"}


@pytest.mark.lab
def test_a_full_disk_under_the_snapshots_refuses_the_submit_and_leaves_nothing(tmp_path):
    (tmp_path / "home/state").mkdir(parents=True, mode=0o700)
    store = tmp_path / "home/state/snapshots"
    with small_disk(store) as enlarge, running(tmp_path, {"here": local_site(tmp_path)}) as broker:
        for files in ({"in/big": "x" * 5 * MIB}, {f"in/{n}": str(n) * 100 * KIB for n in range(10, 20)}):
            fill(broker.directory, files)
            said = broker.refusal("submit", "--in", "in", "--", "true")
            assert f"the snapshot store {store}" in said and "No space left on device" in said
            assert not list(store.rglob("*.pack")) and not broker.client.jobs(all=True)
            (broker.directory / "in/big").unlink(missing_ok=True)
        enlarge()
        broker("run", "--in", "in", "--", "test", "-s", "in/10")

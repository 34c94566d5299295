"""Data sets as a person uses them, at two plain sites."""

import os
import shutil
from pathlib import Path

import pytest

from broker.client import AsyncClient
from broker.model.errors import InvalidError, NotFoundError, WrongStateError
from broker.model.indices import Indices
from broker.model.spec import Array, Dependency, Input, Output, Stream, Workplace
from broker.model.states import Cause, Control
from broker.model.units import MIB
from tests.cli.driver import until
from tests.staging import servers
from tests.staging.archives import results
from tests.system.data_sets import copies, on, publishing, reading, sent, tree, two_sites, write
from tests.system.harness import Installation

ODD = {
    "-n": b"1",
    "a b/new\nline": b"22",
    "it's $(x) \\n*": b"",
    os.fsdecode(b"\xff"): b"4444",
    "d/run": b"5",
}


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    with two_sites(tmp_path_factory.mktemp("data")) as broker:
        yield broker


@pytest.fixture
def broker(daemon, tmp_path):
    (tmp_path / "work").mkdir()
    return Installation(daemon.home, tmp_path / "work")


def done(broker, job):
    for view in broker.client.wait(job):
        assert view.state == "done", (view.reason, view.notes)
    return broker.client.job(job)


def test_a_directory_goes_from_here_to_one_site_and_on_to_another(broker, tmp_path):
    source = write(tmp_path / "my data", ODD)
    (source / "d/run").chmod(0o755)
    os.utime(source / "-n", (1e9, 1e9))
    (source / "empty").mkdir()
    (source / "inner").symlink_to("d/run")
    assert broker("data", "add", "odd", "../my data", "--site", "a").stdout.endswith("in 6 files, at a\n")
    job = broker.submit("--site", "b", "--in", "data://odd", "--", "sh", "-c", "readlink odd >r")
    done(broker, job)
    made = copies(broker, "odd")
    assert results(broker.directory) == {"r": made["b"].path + "\n"}
    assert not os.path.lexists(broker.directory / "odd")
    for copy in (Path(each.path) for each in made.values()):
        assert tree(copy) == tree(source)
        modes = [(copy / name).stat().st_mode & 0o777 for name in (".", "d/run")]
        assert ([mode & 0o322 for mode in modes], (copy / "-n").stat().st_mtime) == ([0o100, 0o100], 1e9)
    assert "a, b" in broker("data", "ls").stdout
    broker("data", "rm", "odd")
    assert not any(Path(each.path).parent.exists() for each in made.values())
    assert len(tree(source)) == 9
    assert "no data set 'odd'" in broker.refusal("data", "rm", "odd")


async def test_one_file_from_a_server_is_a_data_set(broker, tmp_path):
    with servers.web(write(tmp_path, {"f": b"text"})) as web:
        async with AsyncClient(broker.paths) as client:
            added = await client.add_data_set("file", f"{web.url}/f")
            with pytest.raises(InvalidError, match="404"):
                await client.add_data_set("none", f"{web.url}/missing")
    assert "s3cret" not in added.origin and not copies(broker, "none")
    other = {"a": "b", "b": "a"}[added.copies[0].site]
    inputs = (Input("data://file", "in/f"),)
    done(
        broker,
        broker.sh(
            "cat in/f >r",
            inputs=inputs,
            outputs=(Output("r"), Output("i*/*", None, True, optional=True)),
            **on(other),
        ),
    )
    assert results(broker.directory) == {"r": "text"}
    assert not os.listdir(broker.home / "state/depot")


def test_a_directory_at_a_site_is_used_where_it_is_and_never_changed(broker, tmp_path):
    own = write(tmp_path / "own", {"f": b"mine"})
    (own / "raw").symlink_to(write(tmp_path / "elsewhere", {"g": b"linked"}))
    broker("data", "add", "own", f"site://b{own}/")
    assert done(broker, broker.sh("cat own/f", **reading("own"))).site == "b"
    done(broker, broker.sh("cat own/raw/g >r", **reading("own", at="a")))
    assert tree(Path(copies(broker, "own")["a"].path)) == {"f": b"mine", "raw": None, "raw/g": b"linked"}
    broker.client.clean()
    assert list(copies(broker, "own")) == ["b", "a"]
    assert "in a spool" in broker.refusal("data", "add", "x", f"site://a{copies(broker, 'own')['a'].path}")
    assert "is your own, and stays" in broker("data", "rm", "own").stderr
    assert (own / "f").read_text() == "mine" and (own / "f").stat().st_mode & 0o200


def test_a_directory_that_has_changed_is_no_longer_the_data_set(broker, tmp_path):
    own = write(tmp_path / "own", {"f": b"old"})
    os.utime(own / "f", (1e9, 1e9))
    broker.client.add_data_set("edited", f"site://a{own}")
    (own / "f").write_text("new")
    view = broker.finish(broker.job("true", **reading("edited")))
    assert view.cause is Cause.MISSING_INPUT and f"a:{own}" in view.reason


def test_no_pattern_brings_a_data_set_home(broker, tmp_path):
    broker.client.add_data_set("kept", str(write(tmp_path / "s", {"big.txt": bytes(MIB)})), site="a")
    before = broker.metric("broker_staged_bytes_total", direction="out")
    outputs = (Output("*", is_pattern=True), Output("*/*.txt", is_pattern=True))
    done(broker, broker.sh("mkdir d; echo -n 1 >d/r.txt", outputs=outputs, **reading("kept")))
    failed = broker.finish(broker.sh("echo -n 2 >left; false", outputs=(), **reading("kept")))
    broker.client.fetch(failed.id, all=True)
    assert results(broker.directory) == {"d/r.txt": "1", "left": "2"}
    assert not os.path.lexists(broker.directory / "kept")
    assert broker.metric("broker_staged_bytes_total", direction="out") - before < MIB
    assert tree(Path(copies(broker, "kept")["a"].path)) == {"big.txt": bytes(MIB)}


def test_links_in_a_published_directory_do_not_dangle(broker):
    write(broker.directory, {"given": b"input"})
    script = """mkdir -p out/d side; echo -n 1 >out/f; echo -n 2 >side/g; ln -s ../f out/d/inner
        ln -s "$PWD/out/f" out/d/absolute; ln -s ../given out/input; ln -s ../side "out/a
b"; echo -n sum >out/summary"""
    done(broker, broker.sh(script, inputs=(Input("given"),), **publishing("linked", "out/summary", at="a")))
    copy = Path(copies(broker, "linked")["a"].path)
    until(lambda: not list(copy.parents[3].glob("b?????????????")))
    assert tree(copy) == {
        "f": b"1",
        "d": None,
        "d/inner": "../f",
        "d/absolute": ".././f",
        "summary": b"sum",
        "input": b"input",
        "a\nb": None,
        "a\nb/g": b"2",
    }
    assert results(broker.directory) == {"given": "input", "out/summary": "sum"}


@pytest.mark.parametrize(
    ("script", "said"),
    [
        ("mkdir out; echo -n 1 >out/f; false", "code 1"),
        ("echo -n 1 >f", "not produced: out/"),
        ("mkdir out; echo -n 1 >out/f", "not produced: summary"),
        ("mkdir out; echo -n 1 >out/f; : >summary; ln -s /nowhere out/l", "out/l leads to /nowhere"),
        ("mkdir out; echo -n 1 >out/f; : >summary; ln -s .. out/up", "which contains it"),
    ],
)
def test_a_job_that_fails_publishes_nothing_and_keeps_its_files(broker, script, said):
    outputs = publishing("never", *["summary"] * ("out" in script))
    view = broker.finish(broker.sh(script, **outputs))
    assert view.state == "failed" and said in view.reason
    assert not copies(broker, "never")
    broker.client.fetch(view.id, all=True)
    assert "1" in results(broker.directory).values()


def test_each_job_of_an_array_follows_its_own_data_set(broker):
    for site, indices in (("a", [1, 4]), ("b", [2, 3])):
        broker.sh("mkdir out", array=Array(Indices.of(indices)), **publishing("part-{index}", at=site))
    after = tuple(Dependency(each.id) for each in broker.client.jobs(all=True, fold=True, limit=2))
    job = broker.sh(
        "test -d part-{index}", array=Array(Indices.span(1, 4)), after=after, **reading("part-{index}")
    )
    assert [(view.state, view.site) for view in broker.client.wait(job)] == [
        ("done", site) for site in "abba"
    ]
    assert [list(copies(broker, f"part-{index}")) for index in range(1, 5)] == [[site] for site in "abba"]


def test_packed_jobs_read_and_publish_data_sets(broker, tmp_path):
    broker.client.add_data_set("common", str(write(tmp_path / "s", {"f": b"1"})), site="b")
    files = ("--in", "data://common", "--out", "f=data://packed-{index}")
    done(broker, broker.submit("--pack", "--array", "1-2", *files, "--", "cp", "common/f", "f"))
    assert Path(copies(broker, "packed-2")["b"].path).read_text() == "1"


def test_a_reader_is_told_to_retry_a_publisher_that_has_failed(broker):
    publisher = broker.submit("--out", "f=data://never", "--", "false")
    assert broker.finish(publisher).state == "failed"
    refusal = broker.refusal("submit", "--after", publisher, "--in", "data://never", "--", "true")
    assert "no data set 'never'" in refusal
    assert "`broker retry` it first" in refusal


def test_what_cannot_work_is_refused_at_the_submit(broker):
    broker.client.add_data_set("taken", str(write(broker.directory, {"taken/f": b""}) / "taken"))
    promiser = broker.job("true", hold=True, **publishing("promised"))
    reader = broker.job("true", hold=True, **reading("taken"))
    for fields, said in [
        (publishing("taken"), "exists, and never changes"),
        (publishing("promised"), f"job {promiser} will publish"),
        (publishing("a/b"), "cannot name a data set"),
        ({**publishing("same"), "array": Array(Indices.span(1, 2))}, "as in data://same-{index}"),
        (reading("promised"), f"add --after {promiser}"),
        (reading("unknown"), "no data set 'unknown'"),
        ({**reading("taken"), "workplace": Workplace.IN_PLACE}, "private directory"),
        ({**reading("taken"), "outputs": (Output("taken/x"),)}, "read-only"),
        ({"inputs": (Input("."), Input("data://taken"))}, "in the way"),
        ({"outputs": (Output(".", "data://all"),)}, "one file or subdirectory"),
        ({"outputs": (Output("d", "data://one"), Output("d/e", "data://two"))}, "overlap"),
        ({"stdin": Stream("data://taken")}, "standard stream"),
    ]:
        with pytest.raises((InvalidError, NotFoundError, WrongStateError)) as refusal:
            broker.job("true", **fields)
        assert said in str(refusal.value)
    assert f"job {reader} needs" in broker.refusal("data", "rm", "taken")
    assert "never changes" in broker.refusal("data", "add", "taken", "taken")
    assert "write site://a/nowhere" in broker.refusal("data", "add", "x", "/nowhere", "--site", "a")
    assert "does not exist" in broker.refusal("data", "add", "x", "site://a/nowhere")
    assert "no site 'c'" in broker.refusal("data", "add", "x", "taken", "--site", "c")
    assert "x" not in [each.name for each in broker.client.data_sets()]
    broker.client.control(Control.CANCEL, promiser, reader)
    broker.client.add_data_set("promised", str(broker.directory))
    assert "never changes" in broker.refusal("retry", promiser)


def test_a_purged_copy_is_made_again_unless_it_was_the_only_one(broker, tmp_path):
    source = write(tmp_path / "s", {"f": b"1", "g": b"22"})
    broker.client.add_data_set("purged", str(source), site="a")
    done(broker, broker.job("true", **reading("purged", at="b")))
    a, b = (Path(copies(broker, "purged")[site].path) for site in "ab")

    def purge(path):
        path.parent.chmod(0o700)
        path.unlink()

    purge(b / "f")
    done(broker, broker.sh("cat purged/f", **reading("purged", at="b")))
    assert tree(b) == tree(source)
    purge(a / "g"), purge(b / "f")
    view = broker.finish(broker.job("true", **reading("purged")))
    assert view.cause is Cause.MISSING_INPUT and "has no whole copy" in view.reason
    broker.client.clean()
    assert (tree(a), tree(b)) == ({"f": b"1"}, {"g": b"22"})
    shutil.copy(source / "g", a)
    broker.client.retry(view.id)
    done(broker, view.id)


def test_clean_frees_extra_copies_only(broker, tmp_path):
    for name in ("extra", "used", "last"):
        broker.client.add_data_set(name, str(write(tmp_path / "s", {"f": b"1"})), site="a")
    done(broker, broker.job("true", **reading("extra", "used", "last", at="b")))
    waiting = broker.job("true", hold=True, **reading("used"))
    Path(copies(broker, "last")["a"].path).chmod(0o700)
    Path(copies(broker, "last")["a"].path, "f").unlink()
    extra = Path(copies(broker, "extra")["b"].path)
    stray = write(extra.parents[1] / "0123", {"f": b"from before a restore"})
    shown = broker("clean", "--dry-run").stdout
    assert "extra copies of data sets" in shown and "without a record" in shown and extra.exists()
    broker("clean")
    assert [list(copies(broker, name)) for name in ("extra", "used", "last")] == [["a"], ["a", "b"], ["b"]]
    assert not extra.parent.exists() and (stray / "f").exists()
    broker.client.control(Control.CANCEL, waiting)


def test_a_job_goes_to_the_site_of_its_url_which_is_copied_there(broker, tmp_path):
    own = write(tmp_path / "own dir", {"big": bytes(8 * MIB), "edited": b"old"})
    before, inputs = sent(broker), (Input(f"site://b{own}", "in"),)
    job = broker.sh("echo -n new >in/edited; wc -c <in/big >r", inputs=inputs, hold=True)
    assert {each.site: each.missing_bytes for each in broker.client.why(job).verdicts} == {
        "a": 8 * MIB + 3,
        "b": 0,
    }
    broker.client.control(Control.RELEASE, job)
    assert done(broker, job).site == "b"
    assert results(broker.directory) == {"in/edited": "new", "r": f"{8 * MIB}\n"}
    assert (own / "edited").read_text() == "old" and sent(broker) - before < MIB
    done(broker, broker.sh("test -s in/big", inputs=inputs, array=Array(Indices.span(1, 2)), **on("b")))

"""Copies and publishing, with the daemon killed, the connection cut or the bytes damaged at each step."""

import os
from pathlib import Path

import pytest

from broker.model.indices import Indices
from broker.model.resources import Resources
from broker.model.spec import Array, Input
from broker.model.states import Control
from broker.model.units import MIB
from broker.staging.data_sets.pieces import PIECE_BYTES
from tests.cli.driver import until
from tests.sshd.relay import Relay
from tests.sshd.server import Sshd
from tests.staging.archives import results
from tests.system.data_sets import WAIT, copies, on, publishing, reading, sent, tree, two_sites, write
from tests.system.harness import QUICK

WRITING_SECOND, READING_SECOND = (f"*{word}={PIECE_BYTES // MIB}*" for word in ("seek", "skip"))
LARGE = {"large": os.urandom(MIB) * (PIECE_BYTES // MIB) + b"the rest"}


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    with two_sites(tmp_path_factory.mktemp("faults")) as broker:
        yield broker


def assert_whole_and_nothing_else(broker, name, site, files):
    copy = Path(copies(broker, name)[site].path)
    assert tree(copy) == files
    assert set(os.listdir(copy.parent)) <= {name, ".journal"}
    broker.client.remove_data_set(name)
    assert not copy.parent.exists()


@pytest.mark.parametrize(("tool", "pattern"), [("tar", "xof*"), ("chmod", "u+r,a-w*"), ("mv", "*/.part *")])
def test_a_kill_at_a_step_of_a_copy_leaves_nothing_half_made(broker, tmp_path, tool, pattern):
    broker.client.add_data_set(tool, str(write(tmp_path, files := {"f": b"1", "g": b"22"})), site="a")
    with broker.tools.trap(tool, pattern) as reached:
        job = broker.sh(f"cat {tool}/f {tool}/g", **reading(tool, at="b"))
        reached()
        assert (copy := copies(broker, tool)["b"]).state == "partial" and not os.path.exists(copy.path)
        broker.kill()
    broker("sites")
    assert broker.finish(job).state == "done" and b"".join(broker.client.logs(job)) == b"122"
    assert_whole_and_nothing_else(broker, tool, "b", files)


def test_a_copy_resumes_within_a_file_and_holds_up_no_other_job(broker, tmp_path):
    broker.client.add_data_set("large", f"site://a{write(tmp_path, LARGE)}")
    with broker.tools.trap("dd", WRITING_SECOND) as reached:
        fields = reading("large", at="b")
        jobs = [broker.job("true", resources=Resources(walltime_s=60 + n), **fields) for n in range(5)]
        jobs.append(broker.job("true", array=Array(Indices.span(1, 2)), **fields))
        reached()
        said = "b: copying the data set large from a, 64M of 64M"
        until(lambda: broker.client.job(jobs[1]).reason == said)
        assert all(said in broker(*words).stdout for words in (["ps"], ["why", jobs[0]]))
        [transfer] = next(broker.client.progress(jobs[1])).transfers
        assert transfer.activity == "copying the data set large from a"
        assert broker.finish(broker.job("true", **on("b"))).state == "done"
        broker.kill()
    broker("sites")
    assert {view.state for view in broker.client.wait(*jobs)} == {"done"}
    assert sent(broker, "b") < MIB
    assert_whole_and_nothing_else(broker, "large", "b", LARGE)


def test_an_add_outlasts_the_daemon_and_mends_what_was_damaged_meanwhile(broker, tmp_path):
    with broker.tools.trap("dd", WRITING_SECOND) as reached:
        adding = broker.start("data", "add", "added", str(write(tmp_path, LARGE)), "--site", "b")
        reached()
        assert "incomplete" in broker.refusal("submit", "--in", "data://added", "--", "true")
        assert "copying the data set added from the gateway" in broker("data", "ls").stdout
        part = Path(copies(broker, "added")["b"].path).with_name(".part")
        broker.kill()
        with open(part / "large", "r+b") as file:
            file.write(b"damage")
    broker("sites")
    assert adding.communicate() == ("added: 64M in 1 file, at b\n", "")
    assert_whole_and_nothing_else(broker, "added", "b", LARGE)


def test_bytes_that_change_on_the_way_are_sent_again(broker, tmp_path):
    broker.client.add_data_set("one", f"site://a{write(tmp_path, {'f': b'right'})}/f")
    with broker.tools.trap("dd", "*seek=*", 'rm "$0.trap"; tr r f | $real "$@"; exit') as reached:
        job = broker.job("cat", "one", **reading("one", at="b"))
        reached()
    assert broker.finish(job).state == "done" and b"".join(broker.client.logs(job)) == b"right"
    assert "a checksum at b differs" in broker.log


def test_a_cancelled_copy_is_cleared_away(broker, tmp_path):
    broker.client.add_data_set("unwanted", str(write(tmp_path, {"f": b"1"})), site="a")
    with broker.tools.trap("tar", "xof*") as reached:
        job = broker.job("true", **reading("unwanted", at="b"))
        reached()
        directory = Path(copies(broker, "unwanted")["b"].path).parent
        broker.client.control(Control.CANCEL, job)
    until(lambda: list(copies(broker, "unwanted")) == ["a"])
    assert not directory.exists()


def test_a_site_without_room_or_tools_is_given_up(broker, tmp_path):
    broker.client.add_data_set("wide", str(write(tmp_path, {"f": bytes(MIB)})), site="a")
    with broker.tools.trap("df", "*/b/spool/*", "echo 'disk 100 99 1 99% /'; exit"):
        view = broker.finish(broker.job("true", **reading("wide", at="b")))
    assert view.state == "failed" and "it needs 1M, and 1K are free" in view.reason
    assert list(copies(broker, "wide")) == ["a"]
    with broker.tools.trap("tar", "xof*", "exit 127"):
        view = broker.finish(broker.job("true", **reading("wide", at="b")))
    assert view.state == "failed" and "b lacks a command" in view.reason


@pytest.mark.parametrize(("tool", "pattern"), [("mv", "*/work/out?*"), ("chmod", "u+r,a-w*")])
def test_publishing_is_repeated_after_a_kill(broker, tool, pattern):
    name = f"made-{tool}"
    with broker.tools.trap(tool, pattern) as reached:
        job = broker.sh(f"mkdir out; echo -n 1 >out/{name}", **publishing(name, f"out/{name}", at="a"))
        reached()
        assert not copies(broker, name)
        broker.kill()
    broker("sites")
    assert broker.finish(job).state == "done" and results(broker.directory)[f"out/{name}"] == "1"
    assert_whole_and_nothing_else(broker, name, "a", {name: b"1"})


def test_a_job_does_not_start_on_a_copy_that_was_purged_after_its_check(broker, tmp_path):
    broker.client.add_data_set("late", f"site://a{write(tmp_path, {'f': b'1', 'g': b'2'})}")
    broker.finish(broker.job("true", **reading("late", at="b")))
    with broker.tools.trap("tar", "xof*") as reached:
        job = broker.sh("cat late/*", **reading("late", at="b"))
        reached()
        (copy := Path(copies(broker, "late")["b"].path)).chmod(0o700)
        (copy / "f").unlink()
    view = broker.finish(job)
    assert view.state == "failed" and "the data set late lost files" in view.reason
    broker.client.retry(job)
    assert broker.finish(job).state == "done" and b"".join(broker.client.logs(job)) == b"12"


def test_a_url_input_resumes_after_a_kill(broker, tmp_path):
    os.utime(write(tmp_path, {"f": bytes(3 * MIB)}) / "f", (1e9, 1e9))
    depot = broker.home / "state/depot"
    with broker.tools.trap("tail", "-c +1 *", f'$real "$@" | head -c {2 * MIB}; {WAIT}; exit 1'):
        job = broker.sh("wc -c <f", inputs=(Input(f"site://a{tmp_path}/f"),), **on("b"))
        until(lambda: any(each.stat().st_size > MIB for each in depot.glob("download-*/files")))
        broker.kill()
    with broker.tools.trap("tail", "-c +[1-9][0-9][0-9]*", "true") as resumed:
        broker("sites")
        resumed()
    assert broker.finish(job).state == "done" and int(b"".join(broker.client.logs(job))) == 3 * MIB
    until(lambda: not os.listdir(depot))


@pytest.mark.lab
def test_a_copy_resumes_after_the_connection_is_cut(tmp_path):
    with Sshd() as sshd, Relay(sshd.port) as relay:
        far = {**sshd.config(port=relay.port), "scheduler": "direct", **QUICK}
        with two_sites(tmp_path, far=far) as broker:
            broker.client.add_data_set("large", f"site://a{write(tmp_path / 'source', LARGE)}")
            with broker.tools.trap("dd", READING_SECOND) as reached:
                job = broker.job("true", **reading("large", at="far"))
                reached()
                relay.cut()
            assert broker.finish(job).state == "done"
            assert relay.connections == 2 and PIECE_BYTES < sent(broker, "far") < PIECE_BYTES + MIB
            assert_whole_and_nothing_else(broker, "large", "far", LARGE)

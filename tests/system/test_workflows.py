"""Jobs that depend on jobs, tables, throttles and retries, through the command line."""

from broker.model.states import AT_SITE, Cause
from tests.cli.driver import gated
from tests.staging.archives import fill, results


def test_a_child_waits_for_its_parent_and_reads_its_output(here, tmp_path):
    parent = here.submit("--", *gated(tmp_path / "gate", after="echo -n made >made"))
    child = here.submit("--after", parent, "--in", "made", "--", "cp", "made", "copy")
    here.reach(child, "waiting", f"it waits for job {parent}$")
    (tmp_path / "gate").touch()
    here("wait", child)
    assert here.read("copy") == "made"


def test_a_failed_parent_fails_its_descendants_and_the_advice_mends_it(here, tmp_path):
    parent = here.submit("--hold", "--", "test", "-e", str(tmp_path / "mended"))
    child = here.submit("--after", parent, "--", "true")
    grandchild = here.submit("--after", child, "--", "true")
    regardless = here.submit("--after-any", parent, "--", "true")
    here("release", parent)
    assert here.finish(regardless).state == "done"
    assert [here.finish(job).cause for job in (child, grandchild)] == [Cause.DEPENDENCY] * 2
    assert f"`broker retry {parent} {child}`" in here.client.job(child).reason
    (tmp_path / "mended").touch()
    here("retry", "--failed", parent, child, grandchild)
    here("wait", parent, child, grandchild)
    assert here.client.job(child).started_at >= here.client.job(parent).ended_at


def test_arrays_follow_index_by_index(here, tmp_path):
    (tmp_path / "gate1").touch()
    command = gated(
        tmp_path / "gate{index}", before="[ {index} != 3 ] || exit", after="echo -n {index} >p{index}"
    )
    parent = here.submit("--array", "1-3", "--", *command)
    child = here.submit(
        "--array", "1-3", "--after-each", parent, "--in", "p{index}", "--", "cp", "p{index}", "c{index}"
    )
    assert [here.finish(f"{child}.{index}").state for index in (1, 3)] == ["done", "failed"]
    assert here.client.job(f"{child}.2").state == "waiting"
    (tmp_path / "gate2").touch()
    here("wait", child, status=1)
    assert (here.read("c1"), here.read("c2")) == ("1", "2")
    assert "has no index 4" in here.refusal("submit", "--array", "1-4", "--after-each", parent, "--", "true")


def test_a_spreadsheet_makes_one_job_a_row(here):
    given = {"a.fq": "A", "b c.fq": "B"}
    fill(here.directory, given)
    (here.directory / "t.csv").write_bytes(
        '\ufeffsample;reads\r\nliver;a.fq\r\n"$(x); y";b c.fq\r\n'.encode()
    )
    here("wait", here.submit("--each", "t.csv", "--in", "{reads}", "--", "cp", "{reads}", "{sample}.bam"))
    (here.directory / "t.csv").unlink()
    assert results(here.directory) == given | {"liver.bam": "A", "$(x); y.bam": "B"}


def test_a_throttle_bounds_the_jobs_at_the_sites(here):
    here("wait", job := here.submit("--array", "1-7%2", "--", "true"))
    out, most = set(), 0
    for change in here.client.events(job, after=0):
        (out.add if change.state in AT_SITE else out.discard)(change.job)
        most = max(most, len(out))
    assert most == 2


def test_retries_end_with_success_or_their_budget(here, tmp_path):
    script = 'echo >>"$0"; [ $(wc -l <"$0") = 3 ]'
    jobs = [
        here.submit("--retries", count, "--", "sh", "-c", script, str(tmp_path / count)) for count in "15"
    ]
    codes = [[attempt.exit_code for attempt in here.finish(job).attempts] for job in jobs]
    assert codes == [[1, 1], [1, 1, 0]]


def test_a_job_begins_no_sooner_than_asked(here):
    here.reach(far := here.submit("--begin", "+1h", "--", "true"), "waiting", "its time to begin is in")
    view = here.finish(here.submit("--begin", "+2s", "--", "true"))
    assert view.state == "done" and view.attempts[0].placed_at.timestamp() >= view.spec.begin - 1e-3
    assert here.client.job(far).state == "waiting"

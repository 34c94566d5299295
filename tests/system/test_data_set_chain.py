"""Three chained jobs over one data set move it once, run where it is, and bring only their summary home."""

import secrets
import time
from pathlib import Path

import pytest

from broker.model.units import GIB, MIB, format_size
from tests.lab import lab
from tests.system.data_sets import copies, sent
from tests.system.harness import QUICK, lab_site, local_site, running


def chain(broker, tag):
    """Return the sites at which the jobs ran."""
    steps = [
        ("--in", "data://raw", "--out", f"out/=data://one-{tag}", "mkdir out && cp raw/blob out/"),
        (
            "--in",
            f"data://one-{tag}",
            "--in",
            "data://raw",
            "--out",
            f"out/=data://two-{tag}",
            "mkdir out && cmp raw/blob one-*/blob && cksum <raw/blob >out/sum",
        ),
        ("--in", f"data://two-{tag}", "--out", f"summary-{tag}", f"cp two-*/sum summary-{tag}"),
    ]
    jobs = []
    for *options, script in steps:
        jobs.append(
            broker.submit(*options, *(["--after", jobs[-1]] if jobs else []), "--", "sh", "-c", script)
        )
    broker("wait", *jobs)
    return [broker.client.job(job).site for job in jobs]


def run_twice(broker, source, size, first, other):
    source.mkdir()
    with open(source / "blob", "wb") as file:
        for _ in range(size // MIB):
            file.write(secrets.token_bytes(1024) * 1024)
    began = time.monotonic()
    broker("data", "add", "raw", str(source), "--site", first)
    added = time.monotonic()
    (source / "blob").unlink()

    assert chain(broker, "x") == [first] * 3 and size <= sent(broker) < size + MIB
    held = broker.submit("--hold", "--in", "data://raw", "--", "true")
    verdicts = {each.site: each for each in broker.client.why(held).verdicts if each.fit != "never"}
    assert (verdicts[first].missing_bytes, verdicts[other].missing_bytes) == (0, size)
    why = broker("why", held).stdout
    assert f"  {format_size(size)} (" in why
    broker("cancel", held)

    broker("site", "drain", first)
    drained = time.monotonic()
    assert chain(broker, "y") == [other] * 3
    assert size <= sent(broker, other) < size + MIB and list(copies(broker, "raw")) == [first, other]
    assert broker.read("summary-x") == broker.read("summary-y") and str(size) in broker.read("summary-x")
    assert broker.metric("broker_staged_bytes_total", direction="out") < MIB
    assert sum(each.stat().st_size for each in broker.home.rglob("*") if each.is_file()) < 16 * MIB
    status = Path(f"/proc/{broker.client.status().pid}/status").read_text()
    peak = int(status.split("VmHWM:")[1].split()[0]) * 1024
    assert peak < 300 * MIB
    print(
        f"{why}add {added - began:.0f} s, second chain {time.monotonic() - drained:.0f} s, {peak // MIB} MiB"
    )
    for each in broker.client.data_sets():
        assert broker.client.remove_data_set(each.name) == []


def test_a_chain_at_plain_sites(tmp_path):
    with running(tmp_path, {name: local_site(tmp_path / name) for name in "ab"}) as broker:
        run_twice(broker, tmp_path / "source", 32 * MIB, "b", "a")


@pytest.mark.lab
@pytest.mark.slow
@pytest.mark.timeout(900)
def test_a_chain_over_two_gibibytes_at_clusters(tmp_path, shared):
    spool = f"spool-{secrets.token_hex(4)}"  # The centre's scratch space is too small.
    sites = {"sge": lab_site("sge", shared), "centre": {**lab.site_values("centre"), **QUICK, "spool": spool}}
    try:
        with running(tmp_path, sites) as broker:
            run_twice(broker, tmp_path / "source", 2 * GIB, "centre", "sge")
    finally:
        lab.ssh("centre", f"chmod -R u+w {spool}; rm -rf {spool}")

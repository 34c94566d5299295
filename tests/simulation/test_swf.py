import gzip
import random

import pytest

from broker.model.errors import InvalidError
from broker.simulation import swf
from broker.simulation.swf import TraceJob, read_trace
from tests.simulation.traces import SMALL, line, random_jobs

GOOD = line(TraceJob(0, 10, 1, 60, 1))


@pytest.fixture
def read(tmp_path):
    def read(data):
        (tmp_path / "t.swf").write_bytes(data if isinstance(data, bytes) else data.encode())
        return read_trace(str(tmp_path / "t.swf"))

    return read


def test_the_jobs_that_ran_come_in_order_of_submission():
    trace = read_trace(str(SMALL))
    assert trace.jobs == [
        (0, 600, 4, 1200, 1),
        (30, 95.5, 2, 300, 2),
        (200, 1500, 6, 1400, 1),
        (400, 8, 1, None, 2),
        (650, 900, 2, 3600, 3),
        (900, 300, 1, 600, 1),
        (1000, 120, 4, 600, -1),
    ]
    assert trace.skipped == 3
    assert (trace.half("first"), trace.half("second")) == (trace.jobs[:3], trace.jobs[3:])


@pytest.mark.parametrize(
    "saved",
    [
        gzip.compress,
        lambda data: b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n\r\n"),
        lambda data: data.replace(b"\n", b"\r").replace(b" ", b"\t"),
        lambda data: b"; Ume\xe5\n" + data.rstrip(),
    ],
)
def test_compression_and_encoding_make_no_difference(read, saved):
    assert read(saved(SMALL.read_bytes())) == read_trace(str(SMALL))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("; only a header\n", "has no job"),
        (GOOD + "1 2 3\n", "t.swf:2: the line has 3 fields"),
        (GOOD.replace(" 10 ", " ten "), r"t.swf:1: field 4 \(run time\) is 'ten'"),
        (GOOD.replace(" 10 ", " nan "), "field 4"),
        (GOOD.replace(" 60 ", " -7 "), "field 9"),
        (GOOD.replace(" 60 ", " 1e30 "), r"field 9 \(requested time\)"),
        (gzip.compress(GOOD.encode() * 9)[:-12], "damaged gzip"),
        (gzip.compress(b"0" * 10**6), "t.swf:1: the line has over 4096 characters"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "gzip",
)
def test_a_bad_trace_is_refused_with_the_place(read, data, message):
    with pytest.raises(InvalidError, match=message):
        read(data)


def test_extra_columns_are_ignored_and_a_job_without_an_end_is_skipped(read):
    trace = read(GOOD.rstrip() + " {7,7} q_1d 1:ppn=2#excl\n" + GOOD.replace(" 10 ", " -1359980917 "))
    assert trace == (read(GOOD).jobs, 1)


def test_too_many_lines_are_refused(read, monkeypatch):
    monkeypatch.setattr(swf, "MAX_LINES", 3)
    assert len(read(GOOD * 3).jobs) == 3
    with pytest.raises(InvalidError, match="over 3 lines"):
        read(GOOD * 4)


def test_what_is_written_reads_back_and_damage_gives_at_worst_a_refusal(read):
    refused = 0
    for seed in range(150):
        jobs, rng = random_jobs(seed, 8), random.Random(seed)
        data = "".join(map(line, jobs)).encode()
        data = bytearray(gzip.compress(data, mtime=0) if seed % 2 else data)
        assert read(bytes(data)).jobs == jobs
        data[rng.randrange(len(data))] = rng.choice(b"-.e;9 \n\0\xff")
        try:
            assert all(job.cpus > 0 and job.run_s > 0 for job in read(bytes(data)).jobs)
        except InvalidError:
            refused += 1
    assert 0 < refused < 150

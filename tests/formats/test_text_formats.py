"""What holds for every format that is not XML."""

import pytest

from broker.formats.reading import FormatError
from tests.formats.text_formats import SAMPLES, damaged, is_taken_by_the_daemon, read, refusal

NAMES = [
    *("slurm.sh", "pbspro.sh", "torque.sh", "gridengine.sh", "lsf.sh"),
    *("gram.rsl", "arc.xrsl", "fold.jt", "diamond.dag"),
]
FILES = {"fold.jt": (SAMPLES / "fold.jt").read_text()}


@pytest.mark.parametrize("name", NAMES)
def test_line_ends_and_a_byte_order_mark_change_nothing(name):
    text = (SAMPLES / name).read_text()
    for variant in ("\ufeff" + text.replace("\n", "\r\n"), text.replace("\n", "\r")):
        assert read(variant, files=FILES) == read(text, files=FILES)


@pytest.mark.parametrize("name", NAMES)
def test_a_damaged_file_is_refused_by_line_or_gives_sound_jobs(name):
    refused = 0
    for at, text in enumerate(damaged((SAMPLES / name).read_text(), seed=5, count=500)):
        try:
            reading = read(text, files=FILES, portable=at % 2 == 0)
        except FormatError as error:
            assert 1 <= error.line <= text.count("\n") + 1, text
            refused += 1
        else:
            assert reading is None or all(map(is_taken_by_the_daemon, reading.jobs)), text
    assert refused > 30


@pytest.mark.parametrize(
    "text",
    [
        "#SBATCH --mem={}",
        "#SBATCH --export=A=1 {}",
        "#PBS -l select={}",
        "&(executable=/a)(count='{}')",
        "&(executable=/a)(arguments=$('{}'))",
        "&(executable=/a)(inputFiles=('/{}' ''))",
        "EXECUTABLE = /a\nNP = {}",
        "EXECUTABLE = /a\nRANK = 1 '{}'",
        "JOB A {}",
    ],
)
def test_a_password_is_never_repeated(text):
    assert "s3cr" not in str(
        refusal(text.format("ftp://me:s3cret-s3cret-s3cret-s3cret-s3cr@t@example.org/a"))
    )


@pytest.mark.parametrize(
    ("start", "piece", "times"),
    [
        ("", "#SBATCH -t 5\n", 2001),
        ("#PBS -l ", "a,", 2001),
        ("#PBS -N ", "a", 16_385),
        ("&(arguments=", "a ", 200_001),
        ("", "NAME = a\n", 1001),
        ("NAME = ", "a", 2**20 + 1),
        ("JOB a a.jt\n", "RETRY a 1\n", 250_000),
    ],
)
def test_input_past_a_limit_is_refused(start, piece, times):
    assert "at most" in refusal(start + piece * times).problem

import re

import pytest

from broker.model.errors import InvalidError
from broker.model.ids import JobId
from broker.model.placeholders import expand
from broker.model.spec import JobSpec
from tests.formats.test_options import applied

USING = JobSpec(("work", "{a}", "{b}", "{x}"))


@pytest.mark.parametrize(
    ("typed", "values"),
    [
        ("0.10, 1e-3,-1,2024-01-05", "0.10 1e-3 -1 2024-01-05"),
        ("1-3,7", "1 2 3 7"),
        ("-2-2:2", "-2 0 2"),
        ("08-10", "08 09 10"),
        ("0.1-0.3:0.1", "0.1 0.2 0.3"),
        (r"[1\,2],1\-5,5\%2,1\..2", "[1,2] 1-5 5%2 1..2"),
    ],
)
def test_the_values_of_an_axis(typed, values):
    assert [value for (value,) in applied(f"--grid 'a={typed}'", USING).array.rows] == values.split()


def test_axes_multiply_with_each_other_and_a_table():
    spec = applied("--each rows.tsv --grid a=p,q --grid b=1-2%3 --label 'run={x}{a}'", USING)
    jobs = [expand(spec, JobId(1, index)) for index in spec.array.indices]
    assert " ".join("".join(job.command[1:]) for job in jobs) == "p11 p21 q11 q21 p13 p23 q13 q23"
    assert (jobs[-1].labels, spec.array.throttle) == ({"run": "3q"}, 3)


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("--grid 1,2", "write NAME=VALUES"),
        ("--grid a=1,,2", "empty value"),
        ("--grid a=5-1", "does not count upwards"),
        ("--grid a=0.1-0.5", "needs a step"),
        ("--grid a=1..5", "write a range as 1-5"),
        ("--grid a=range(1,5)", "without brackets"),
        ("--grid a=1-3,2", "'2' twice"),
        ("--grid a=1 --grid a=2", "gets values twice"),
        ("--grid c=1,2", "nothing uses {c}"),
        ("--grid a=1-99999999999 --grid b=1,2", "not 99,999,999,999 x 2"),
        ("--grid a=1 --array 1-2", "--grid index=RANGE"),
        ("--sheet one", "add --each TABLE"),
        ("--label a", "write a=VALUE"),
        ("--label a=1 --label a=2", "keep one"),
    ],
)
def test_refusals_name_the_fix(line, said):
    with pytest.raises(InvalidError, match=re.escape(said)):
        applied(line, USING)

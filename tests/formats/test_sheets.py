import csv
import io
import random

import pytest

from broker.formats.reading import FormatError
from broker.formats.sheets import read_sheet
from broker.model.indices import Indices
from broker.model.spec import Array

EXPECTED = Array(Indices.span(1, 2), columns=("sample", "note"), rows=(("a", "1,5"), ("é", "")))


@pytest.mark.parametrize(
    "text",
    [
        "sample\tnote\na\t1,5\né\t\n",
        'sample,note\na,"1,5"\né,',
        "\ufeffsample;note\r\na;1,5\r\né;\r\n",
        "sample;note\ra;1,5\ré;\r",
        '\n"sample","note"\n\n"a","1,5"\n,\n"é",""\n\n',
        'sample, note\n a , "1,5"\né, \n',
        "sep=;\r\nsample;note\r\na;1,5\r\né;\r\n",
        ";;;\n;sample;note;\n;a;1,5;\n;é;;\n",
    ],
)
def test_every_way_of_saving_gives_the_same_jobs(text):
    assert read_sheet(text.encode(), "samples.csv") == EXPECTED


def test_one_column_is_not_split():
    assert read_sheet(b"title\nred, white; blue\n", "list.txt").rows == (("red, white; blue",),)


def test_a_column_may_be_called_index():
    assert read_sheet(b"index\nACGT\n", "a.tsv").index_name is None


@pytest.mark.parametrize(
    ("data", "line", "said"),
    [
        (b"", None, "no jobs"),
        (b"a,b\n", None, "no jobs"),
        (b"a,a\n1,2\n", 1, "2 columns are called 'a'"),
        (b"{a},b\n1,2\n", 1, "braces"),
        (b"a,b\n\n1,2,3\n", 3, "'3' is in column 3, which has no name"),
        (b"a,b\n1\n", 2, "1 cell for 2 columns"),
        (b'a,b\n1,"2\n3,4\n', 2, "cannot read this row"),
        (b"a,b\n1,\xe9\n", 2, "not UTF-8"),
        (b"My samples,\nname,size\nx,1\n", 2, "no title above"),
    ],
)
def test_refusals_name_the_line(data, line, said):
    with pytest.raises(FormatError) as refusal:
        read_sheet(data, "s.csv")
    assert refusal.value.line == line
    assert said in refusal.value.problem


def test_what_a_spreadsheet_writes_reads_back():
    draw = random.Random(3)
    for _ in range(200):
        rows = tuple(
            tuple("<" + "".join(draw.choices("ab ,;\t\"'\né$", k=5)) + ">" for _ in range(3))
            for _ in range(4)
        )
        saved = io.StringIO()
        csv.writer(saved, delimiter=draw.choice(",;\t")).writerows([("x", "y", "z"), *rows])
        assert read_sheet(saved.getvalue().encode(), "s.csv").rows == rows
